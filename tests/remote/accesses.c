/* RMA and atomics between hosts. */
#include <stdlib.h>
#include <unistd.h>

#include "remote/suite.h"
#include "support/access.h"

enum {
	KEY = 7,
	OFFSET = 13,
	ADDS = 200,
	PAST_EVERY_RING = 22600,
	IN_PIECES = 65 * CLT_MIB + 9 /* more than one landing takes */
};

static const struct options one_sided = { .caps = ONE_SIDED };

static size_t region_len;

static void serve_region(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	char *memory = blank_new(OFFSET + region_len);

	region_open(self, memory, OFFSET + region_len, ANY_ACCESS, KEY);
	cue(parent);
	await_cue(parent);
	expect_blank(memory, OFFSET);
	expect_payload(memory + OFFSET, region_len, region_len);
	expect_blank(memory + OFFSET + region_len, GUARD);
}

static void write_and_read_back(struct endpoint *self, size_t len)
{
	char *buf = blank_new(len);

	assert_int_equal(read_and_wait(self, buf, len, OFFSET, KEY + 1), FI_EKEYREJECTED);
	assert_int_equal(read_and_wait(self, buf, len, OFFSET + region_len, KEY), FI_EFAULT);
	expect_blank(buf, len);
	payload_fill(buf, len, len);
	assert_int_equal(write_and_wait(self, buf, len, 0, KEY + 1), FI_EKEYREJECTED);
	assert_ok(write_and_wait(self, buf, len, OFFSET, KEY));
	blank_fill(buf, len);
	assert_ok(read_and_wait(self, buf, len, OFFSET, KEY));
	expect_payload(buf, len, len);
	expect_blank(buf + len, GUARD);
}

static struct stats access_lengths(const size_t *lengths, size_t count)
{
	struct process *child;
	struct endpoint *self;

	region_len = lengths[count - 1];
	child = child_on(AWAY, serve_region);
	unsetenv("FI_CLEAT_COPY");
	setenv("FI_CLEAT_STATS", "on", 1);
	self = open_towards(child, &one_sided);
	await_cue(child);
	for (size_t i = 0; i < count; i++)
		write_and_read_back(self, lengths[i]);
	cue(child);
	child_finish(child);
	return endpoint_close_with_stats(self);
}

static void accesses_keep_to_their_key_and_range(void **state)
{
	struct stats stats =
		access_lengths((const size_t[]){ INLINE, COPIED, 10000, LENT, BULK }, 5);

	assert_int_equal(stat_of(&stats, "direct_bytes"), LENT + BULK);
}

static void a_target_without_bulk_transfers_is_pulled_from(void **state)
{
	struct stats stats;

	setenv("FI_CLEAT_COPY", "staged", 1);
	stats = access_lengths((const size_t[]){ LENT }, 1);
	assert_int_equal(stat_of(&stats, "staged_bytes"), LENT);
}

static void a_very_long_access_lands_in_pieces(void **state)
{
	struct stats stats;

#ifdef __SANITIZE_THREAD__
	skip(); /* checking that many bytes takes ten seconds there */
#endif
	stats = access_lengths((const size_t[]){ IN_PIECES }, 1);
	assert_int_equal(stat_of(&stats, "direct_bytes"), IN_PIECES);
}

static void add_many(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	uint64_t old, least = 0;

	for (int i = 0; i < ADDS; i++) {
		assert_ok(fetch_and_wait(self, FI_SUM, 1, &old, 0, KEY));
		assert_true(old >= least);
		least = old + 1;
	}
}

static void local_and_remote_atomics_lose_no_update(void **state)
{
	struct process *children[] = { child_on(HOME, add_many), child_on(AWAY, add_many),
				       child_on(THIRD, add_many) };
	struct endpoint *self = endpoint_open(&one_sided);
	static uint64_t sum;

	region_open(self, &sum, sizeof(sum), ANY_ACCESS, KEY);
	for (size_t i = 0; i < CLT_COUNT(children); i++)
		add_peer(self, children[i]);
	for (size_t i = 0; i < CLT_COUNT(children); i++)
		child_finish(children[i]);
	assert_int_equal(sum, CLT_COUNT(children) * ADDS);
}

static int verdict;

static void write_with_a_pause(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	char *buf = payload_new(BULK, 1);

	greet(self);
	post_write(self, buf, BULK, 0, KEY);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, 1));
	self->paused = true;
	idle_until_cue(parent);
	assert_int_equal(await_event(self->tx).entry.err, verdict);
	send_and_wait(self, BULK, 2);
}

static struct process *start_writer(int expected)
{
	verdict = expected;
	return child_on(AWAY, write_with_a_pause);
}

/* By the time that the region closes, the network has been told where the bytes are to go. */
static void a_region_that_closes_under_a_write_is_left_alone(void **state)
{
	struct process *child = start_writer(FI_EKEYREJECTED);
	struct endpoint *self = open_towards(child, &one_sided);
	char *memory = blank_new(BULK);
	struct fid_mr *mr = region_open(self, memory, BULK, ANY_ACCESS, KEY);

	greet(self);
	receive_and_check(self, 0, 1);
	region_close(self, mr);
	cue(child);
	receive_and_check(self, BULK, 2);
	expect_blank(memory, BULK);
	child_finish(child);
}

/* The two share the region and an inner endpoint. */
static void a_write_lands_though_another_endpoint_closes(void **state)
{
	struct process *child = start_writer(0);
	struct endpoint *self = open_towards(child, &one_sided);
	struct endpoint *other =
		endpoint_open(&(struct options){ .caps = ONE_SIDED, .beside = self });
	char *memory = blank_new(BULK);

	region_open(self, memory, BULK, ANY_ACCESS, KEY);
	greet(self);
	receive_and_check(self, 0, 1);
	endpoint_close(other);
	cue(child);
	receive_and_check(self, BULK, 2);
	expect_payload(memory, BULK, 1);
	child_finish(child);
}

static void read_when_cued(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	char *buf = blank_new(STUCK);

	greet(self);
	await_cue(parent);
	post_read(self, buf, STUCK, 0, KEY);
	expect_done(self->tx, post_send(self, INLINE, 1, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	cue(parent);
	expect_done(self->tx, buf);
	expect_payload(buf, STUCK, 1);
}

static struct fid_mr *inherited;

static void close_inherited(struct process *parent)
{
	assert_ok(fi_close(&inherited->fid));
}

static void a_forked_child_leaves_its_parents_transfers_alone(void **state)
{
	struct process *reader = child_on(AWAY, read_when_cued);
	struct endpoint *self = open_towards(reader, &one_sided);

	inherited = region_open(self, payload_new(STUCK, 1), STUCK, ANY_ACCESS, KEY);
	greet(self);
	self->paused = true;
	cue(reader);
	await_cue(reader);
	child_stop(reader);
	self->paused = false;
	receive_and_check(self, INLINE, 1);
	child_finish(child_start(close_inherited));
	child_resume(reader);
	child_finish(reader);
}

/* It reads a few refusals only when it is held up, so they fill the largest ring. */
static void write_until_held(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);

	/* Naming the parent could make a second link. */
	expect_message(self, post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 2, 0), INLINE, 2);
	for (size_t i = 0; i < PAST_EVERY_RING; i++)
		while (fi_inject_write(self->ep, "", 1, self->peer, 0, KEY))
			usleep(10000);
}

static void a_link_ends_though_its_replies_have_no_room(void **state)
{
	struct process *child = child_on(AWAY, write_until_held);
	struct endpoint *self = open_towards(child, &one_sided);
	char *offered = post_send(self, BULK, 1, FI_COMPLETION);

	send_and_wait(self, INLINE, 2);
	child_finish(child);
	expect_error(self->tx, offered, FI_ESHUTDOWN);
}

enum follower {
	SHORT_READ,
	LONG_READ,
	FETCH,
	WRITE,
	FOLLOWERS
};

enum {
	UNMATCHED_TAG = 99
};

static void receive_into_region(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &one_sided);
	char *memory = blank_new(BULK);

	region_open(self, memory, BULK, ANY_ACCESS, KEY);
	for (uint64_t tag = 0; tag < WAYS * FOLLOWERS; tag++) {
		POST(try_receive(self, FI_ADDR_UNSPEC, memory, BULK, tag, 0, 0));
		cue(parent);
		expect_done(self->rx, memory);
		await_cue(parent);
		expect_payload(memory, INLINE, tag % FOLLOWERS == WRITE ? ~tag : tag);
	}
	receive_and_check(self, BULK, UNMATCHED_TAG);
}

static void follow_a_send(struct endpoint *self, size_t len, uint64_t tag)
{
	enum follower follower = tag % FOLLOWERS;
	size_t access_len = follower == LONG_READ ? len : INLINE;
	char *buf = payload_new(access_len, ~tag);

	post_send(self, len, tag, 0);
	if (follower == WRITE)
		post_write(self, buf, access_len, 0, KEY);
	else if (follower == FETCH)
		POST(fi_fetch_atomic(self->ep, buf, 1, NULL, buf, NULL, self->peer, 0, KEY,
				     FI_UINT64, FI_ATOMIC_READ, buf));
	else
		post_read(self, buf, access_len, 0, KEY);
	expect_many_done(self->tx, 2);
	if (follower != WRITE)
		expect_payload(buf, access_len, tag);
}

/* All the while, an earlier message has no receive. */
static void accesses_follow_the_sends_before_them(void **state)
{
	struct process *child = child_on(AWAY, receive_into_region);
	struct endpoint *self = open_towards(child, &one_sided);
	char *unmatched = post_send(self, BULK, UNMATCHED_TAG, 0);

	for (uint64_t tag = 0; tag < WAYS * FOLLOWERS; tag++) {
		await_cue(child);
		follow_a_send(self, way_lengths[tag / FOLLOWERS], tag);
		cue(child);
	}
	expect_done(self->tx, unmatched);
	child_finish(child);
}

int access_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(accesses_keep_to_their_key_and_range),
		TEST(a_target_without_bulk_transfers_is_pulled_from),
		TEST(a_very_long_access_lands_in_pieces),
		TEST(accesses_follow_the_sends_before_them),
		TEST(local_and_remote_atomics_lose_no_update),
		TEST(a_region_that_closes_under_a_write_is_left_alone),
		TEST(a_write_lands_though_another_endpoint_closes),
		TEST(a_forked_child_leaves_its_parents_transfers_alone),
		TEST(a_link_ends_though_its_replies_have_no_room),
	};

	return cmocka_run_group_tests_name("accesses", tests, NULL, NULL);
}
