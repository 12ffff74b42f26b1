/* Messages between hosts: their bytes, their order, and when they complete. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/sys.h"
#include "remote/suite.h"

enum {
	BURST = 300,
	MIXED = 12,
	FLOOD = 2000,
	PATIENCE_MS = 20000,
	NAP_MS = 300,
	REST_ROUNDS = 20,
	THREADS = 3,
	PER_THREAD = 2 * WAYS
};

/* Each side of every boundary between two ways of travelling. */
static const size_t edges[] = { 0,      1,      40,     41,      4096,    4097,   8192,
				8193,   16384,  16385,  65536,   65537,   180224, 180225,
				262144, 262145, 524289, 2097152, 2097153, BULK };

static void echo_edges(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	for (size_t i = 0; i < CLT_COUNT(edges); i++) {
		receive_and_check(self, edges[i], i);
		send_and_wait(self, edges[i], i);
	}
}

static struct stats exchange_edges(void (*echo)(struct process *parent))
{
	struct process *child = child_on(AWAY, echo);
	struct endpoint *self;

	setenv("FI_CLEAT_STATS", "on", 1);
	self = open_towards(child, NULL);
	assert_int_equal(self->name.len, 64);
	for (size_t i = 0; i < CLT_COUNT(edges); i++) {
		char *buf = post_receive(self, edges[i], i);

		send_and_wait(self, edges[i], i);
		assert_int_equal(expect_message(self, buf, edges[i], i).source, self->peer);
	}
	child_finish(child);
	return endpoint_close_with_stats(self);
}

static void every_length_arrives_whole(void **state)
{
	struct stats stats = exchange_edges(echo_edges);

	assert_int_equal(stat_of(&stats, "remote_links"), 1);
	assert_int_equal(stat_of(&stats, "lost_links"), 0);
	assert_int_equal(stat_of(&stats, "staged_bytes"), 0);
	assert_true(stat_of(&stats, "direct_bytes") >= BULK);
}

enum rest_case {
	POSTED,
	UNEXPECTED,
	ENGINE_AWAY,
	TRUNCATED,
	REST_CASES
};

static void send_rests(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	greet(self);
	for (uint64_t tag = 0; tag < REST_CASES; tag++) {
		await_cue(parent);
		/* The second send shows that the first holds nothing up. */
		send_and_wait(self, WITH_REST, tag);
		expect_done(self->tx, post_send(self, INLINE, MARKER_TAG,
						FI_COMPLETION | FI_TRANSMIT_COMPLETE));
		cue(parent);
	}
}

static void a_long_eager_message_arrives_whatever_its_receiver_does(void **state)
{
	struct process *child = child_on(AWAY, send_rests);
	struct endpoint *self;
	struct stats stats;

	setenv("FI_CLEAT_STATS", "on", 1);
	self = open_towards(child, NULL);
	greet(self);
	for (enum rest_case tag = 0; tag < REST_CASES; tag++) {
		size_t room = tag == TRUNCATED ? WITH_REST / 2 : WITH_REST;
		char *buf = blank_new(WITH_REST);

		if (tag != UNEXPECTED)
			POST(try_receive(self, FI_ADDR_UNSPEC, buf, room, tag, 0, FI_COMPLETION));
		cue(child);
		(tag == ENGINE_AWAY ? idle_until_cue : await_cue)(child);
		if (tag == UNEXPECTED)
			POST(try_receive(self, FI_ADDR_UNSPEC, buf, room, tag, 0, FI_COMPLETION));
		expect_error(self->rx, buf, tag == TRUNCATED ? FI_ETRUNC : 0);
		expect_payload(buf, room, tag);
		expect_blank(buf + room, WITH_REST - room);
		receive_and_check(self, INLINE, MARKER_TAG);
	}
	child_finish(child);
	stats = endpoint_close_with_stats(self);
	assert_int_equal(stat_of(&stats, "direct_bytes"), 0);
}

static void echo_rests(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	for (uint64_t tag = 0; tag < REST_ROUNDS; tag++) {
		receive_and_check(self, WITH_REST, tag);
		send_and_wait(self, WITH_REST, tag);
	}
}

static void a_polling_receiver_is_spared_the_copy(void **state)
{
	struct process *child = child_on(AWAY, echo_rests);
	struct endpoint *self;
	struct stats stats;

	setenv("FI_CLEAT_STATS", "on", 1);
	self = open_towards(child, NULL);
	for (uint64_t tag = 0; tag < REST_ROUNDS; tag++) {
		char *buf = post_receive(self, WITH_REST, tag);

		send_and_wait(self, WITH_REST, tag);
		expect_message(self, buf, WITH_REST, tag);
	}
	child_finish(child);
	stats = endpoint_close_with_stats(self);
	assert_true(stat_of(&stats, "in_place_bytes") > WITH_REST / 2);
}

static void echo_by_staging(struct process *parent)
{
	setenv("FI_CLEAT_COPY", "staged", 1);
	echo_edges(parent);
}

/* It declines as a sender that cannot register its buffer does. */
static void a_peer_without_bulk_transfers_is_pulled_from(void **state)
{
	struct stats stats = exchange_edges(echo_by_staging);

	assert_int_equal(stat_of(&stats, "direct_bytes"), 0);
	assert_true(stat_of(&stats, "staged_bytes") >= BULK);
}

static void send_mixed(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	for (size_t i = 0; i < MIXED; i++)
		post_send(self, way_lengths[i % WAYS], i, FI_COMPLETION);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, MARKER_TAG));
	expect_many_done(self->tx, MIXED);
}

static void one_wildcard_sees_each_host_in_order(void **state)
{
	struct process *children[] = { child_on(HOME, send_mixed), child_on(AWAY, send_mixed),
				       child_on(THIRD, send_mixed) };
	size_t next[CLT_COUNT(children)] = { 0 };
	struct endpoint *self;
	struct stats stats;
	char *buf = blank_new(BULK);

	setenv("FI_CLEAT_STATS", "on", 1);
	setenv("FI_CLEAT_LINK_AHEAD", "0", 1); /* or both ends might call at once */
	self = endpoint_open(NULL);
	for (size_t i = 0; i < CLT_COUNT(children); i++)
		add_peer(self, children[i]);
	for (size_t i = 0; i < CLT_COUNT(children) * MIXED; i++) {
		struct event event;

		POST(try_receive(self, FI_ADDR_UNSPEC, buf, BULK, 0, ~MARKER_TAG, FI_COMPLETION));
		event = expect_done(self->rx, buf);
		assert_in_range(event.source, 0, CLT_COUNT(children) - 1);
		assert_int_equal(event.entry.tag, next[event.source]++);
		assert_int_equal(event.entry.len, way_lengths[event.entry.tag % WAYS]);
		expect_payload(buf, event.entry.len, event.entry.tag);
	}
	for (size_t i = 0; i < CLT_COUNT(children); i++)
		child_finish(children[i]);
	stats = endpoint_close_with_stats(self);
	assert_int_equal(stat_of(&stats, "links"), 3);
	assert_int_equal(stat_of(&stats, "remote_links"), 2);
}

static void split(char *buf, size_t len, size_t first, struct iovec iov[4])
{
	iov[0] = (struct iovec){ buf, first };
	iov[1] = (struct iovec){ buf + first, 0 };
	iov[2] = (struct iovec){ buf + first, len / 2 - first };
	iov[3] = (struct iovec){ buf + len / 2, len - len / 2 };
}

static void send_pieces_then_whole(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	struct iovec iov[4];

	for (size_t i = 0; i < WAYS; i++) {
		split(payload_new(way_lengths[i], i), way_lengths[i], 1, iov);
		POST(fi_tsendv(self->ep, iov, NULL, 4, self->peer, i, iov));
		expect_done(self->tx, iov);
		send_and_wait(self, way_lengths[i], i);
	}
}

static void pieces_and_truncation_keep_to_their_buffers(void **state)
{
	struct process *child = child_on(AWAY, send_pieces_then_whole);
	struct endpoint *self = open_towards(child, NULL);
	struct iovec iov[4];

	for (size_t i = 0; i < WAYS; i++) {
		size_t len = way_lengths[i];
		char *buf = blank_new(len);

		split(buf, len, 3, iov);
		POST(fi_trecvv(self->ep, iov, NULL, 4, self->peer, i, 0, buf));
		expect_message(self, buf, len, i);
		buf = post_receive(self, len - 3, i);
		assert_int_equal(expect_error(self->rx, buf, FI_ETRUNC).entry.olen, 3);
		expect_payload(buf, len - 3, i);
		expect_blank(buf + len - 3, GUARD);
	}
	child_finish(child);
}

static void inject_burst(struct endpoint *self)
{
	char *bufs[BURST];

	for (size_t i = 0; i < BURST; i++)
		bufs[i] = payload_new(INLINE, i);
	for (size_t i = 0; i < BURST; i++)
		POST(fi_tinject(self->ep, bufs[i], INLINE, self->peer, i));
}

static void receive_burst(struct endpoint *self)
{
	for (size_t i = 0; i < BURST; i++)
		expect_message(self, post_receive_from(self, self->peer, INLINE, 0, ANY_TAG),
			       INLINE, i);
}

/* The first burst waits for the link, and the second is held to be packed. */
static void inject_and_idle(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	for (int round = 0; round < 2; round++) {
		inject_burst(self);
		idle_until_cue(parent);
	}
}

static void bursts_are_packed_and_arrive_with_no_further_call(void **state)
{
	struct process *child = child_on(AWAY, inject_and_idle);
	struct endpoint *self;
	struct stats stats;

	setenv("FI_CLEAT_STATS", "on", 1);
	self = open_towards(child, NULL);
	for (int round = 0; round < 2; round++) {
		receive_burst(self);
		cue(child);
	}
	child_finish(child);
	stats = endpoint_close_with_stats(self);
	assert_true(stat_of(&stats, "remote_frames") >= 2 * BURST);
	assert_true(stat_of(&stats, "remote_packets") < stat_of(&stats, "remote_frames"));
}

static void inject_and_close(struct process *parent)
{
	inject_burst(open_towards(parent, NULL));
}

static void inject_and_exit(struct process *parent)
{
	inject_burst(open_towards(parent, NULL));
	exit(0);
}

static void outlive_a_sender(size_t exits)
{
	struct process *child = child_on(AWAY, exits ? inject_and_exit : inject_and_close);
	struct endpoint *self = open_towards(child, NULL);

	self->paused = true;
	child_finish(child);
	self->paused = false;
	self->peer = FI_ADDR_UNSPEC;
	receive_burst(self);
	endpoint_close(self);
}

static void injects_outlive_their_sender(void **state)
{
	in_rounds(2, outlive_a_sender);
}

static void idle_then_receive(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	greet(self);
	cue(parent);
	idle_until_cue(parent);
	for (uint64_t tag = 1; tag <= 4; tag++)
		receive_and_check(self, tag % 2 ? INLINE : LENT, tag);
	idle_until_cue(parent);
}

static void completion_levels_wait_for_what_they_name(void **state)
{
	struct process *child = child_on(AWAY, idle_then_receive);
	struct endpoint *self = open_towards(child, NULL);

	greet(self);
	await_cue(child);
	child_stop(child);
	post_send(self, INLINE, 1, FI_COMPLETION | FI_TRANSMIT_COMPLETE);
	post_send(self, LENT, 2, FI_COMPLETION | FI_TRANSMIT_COMPLETE);
	post_send(self, INLINE, 3, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	post_send(self, LENT, 4, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_nothing(self->tx);
	child_resume(child);
	for (int i = 0; i < 2; i++)
		assert_in_range(await_event(self->tx).entry.tag, 1, 2);
	expect_nothing(self->tx);
	cue(child);
	expect_many_done(self->tx, 2);
	cue(child);
	child_finish(child);
}

static void flood(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	struct patience patience = { 0 };
	char *buf = blank_new(COPIED);
	uint64_t sent_at = clt_now_ns();
	size_t sent = 0;

	greet(self);
	for (bool told = false; sent < FLOOD;) {
		payload_fill(buf, COPIED, sent);
		if (!fi_tinject(self->ep, buf, COPIED, self->peer, sent)) {
			sent++;
			sent_at = clt_now_ns();
			patience = (struct patience){ 0 };
		} else if (!told && clt_now_ns() - sent_at > NAP_MS * 1000000ULL) {
			/* By the clock, since a much longer stall at the limit ends the link. */
			tell(parent, &sent, sizeof(sent));
			told = true;
		} else {
			keep_waiting(&patience, "room to send");
		}
	}
}

static void a_flood_is_held_back_and_nothing_is_lost(void **state)
{
	struct process *child = child_on(AWAY, flood);
	struct endpoint *self;
	size_t sent;

	setenv("FI_CLEAT_UNEXPECTED_SIZE", "1m", 1);
	setenv("FI_CLEAT_BACKLOG_LIMIT", "1m", 1);
	self = open_towards(child, NULL);
	greet(self);
	hear(child, &sent, sizeof(sent));
	assert_true(sent < FLOOD);
	for (size_t i = 0; i < FLOOD; i++)
		expect_message(self, post_receive_from(self, FI_ADDR_UNSPEC, COPIED, 0, ANY_TAG),
			       COPIED, i);
	child_finish(child);
}

static struct endpoint *shared;
static pthread_barrier_t all_done;

/* A completion may be another thread's, so buffers last until all have finished. */
static void exchange(size_t index)
{
	for (size_t i = 0; i < PER_THREAD; i++) {
		post_receive(shared, way_lengths[i % WAYS], index * PER_THREAD + i);
		post_send(shared, way_lengths[i % WAYS], index * PER_THREAD + i, FI_COMPLETION);
	}
	for (size_t i = 0; i < PER_THREAD; i++) {
		struct event event = await_event(shared->rx);

		assert_ok(event.entry.err);
		expect_payload(event.entry.op_context, event.entry.len, event.entry.tag);
	}
	expect_many_done(shared->tx, PER_THREAD);
	pthread_barrier_wait(&all_done);
}

static void exchange_in_threads(struct process *other)
{
	shared = open_towards(other, &(struct options){ .threading = FI_THREAD_SAFE });
	pthread_barrier_init(&all_done, NULL, THREADS);
	run_threads(THREADS, exchange);
	pthread_barrier_destroy(&all_done);
}

static void threads_share_an_endpoint(void **state)
{
	struct process *child = child_on(AWAY, exchange_in_threads);

	exchange_in_threads(child);
	child_finish(child);
}

static const struct options sleeping = { .wait_obj = FI_WAIT_FD };

static void sleep_for(struct fid_cq *cq, const void *context)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), 1);
	assert_ptr_equal(entry.op_context, context);
}

/* The pauses let the other side fall asleep at each step of each protocol. */
static void send_sleepily(struct process *parent)
{
	static const uint64_t levels[] = { 0, FI_TRANSMIT_COMPLETE, FI_DELIVERY_COMPLETE };
	struct endpoint *self = open_towards(parent, &sleeping);

	for (size_t i = 0; i < WAYS * CLT_COUNT(levels); i++) {
		usleep(i == 1 ? NAP_MS * 1000 : 2000);
		sleep_for(self->tx, post_send(self, way_lengths[i % WAYS], i,
					      FI_COMPLETION | levels[i / WAYS]));
	}
}

static long processor_ms(void)
{
	struct timespec used;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &used);
	return used.tv_sec * 1000 + used.tv_nsec / 1000000;
}

static void sleepers_are_woken_and_use_no_processor(void **state)
{
	struct process *child = child_on(AWAY, send_sleepily);
	struct endpoint *self = open_towards(child, &sleeping);

	for (size_t i = 0; i < WAYS * 3; i++) {
		char *buf = post_receive(self, way_lengths[i % WAYS], i);
		long before = processor_ms();

		sleep_for(self->rx, buf);
		assert_true(i != 1 || processor_ms() - before < NAP_MS / 3);
		expect_payload(buf, way_lengths[i % WAYS], i);
	}
	child_finish(child);
}

static void answer_and_idle(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	receive_and_check(self, INLINE, 1);
	send_and_wait(self, INLINE, 2);
	idle_until_cue(parent);
}

/* The answer brings credit, which the sleeper has had no need to look at. */
static void a_sleeper_waits_quietly_for_a_stopped_peer(void **state)
{
	struct process *child = child_on(AWAY, answer_and_idle);
	struct endpoint *self = open_towards(child, &sleeping);
	struct fi_cq_tagged_entry entry;
	long before;
	char *buf;

	send_and_wait(self, INLINE, 1);
	receive_and_check(self, INLINE, 2);
	child_stop(child);
	buf = post_send(self, INLINE, 3, FI_COMPLETION | FI_TRANSMIT_COMPLETE);
	before = processor_ms();
	assert_int_equal(fi_cq_sread(self->tx, &entry, 1, NULL, NAP_MS), -FI_EAGAIN);
	assert_in_range(processor_ms() - before, 0, NAP_MS / 6);
	child_resume(child);
	sleep_for(self->tx, buf);
}

int message_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_length_arrives_whole),
		TEST_NEEDING(SOCKETS, a_long_eager_message_arrives_whatever_its_receiver_does),
		TEST_NEEDING(SOCKETS, a_polling_receiver_is_spared_the_copy),
		TEST(a_peer_without_bulk_transfers_is_pulled_from),
		TEST(one_wildcard_sees_each_host_in_order),
		TEST(pieces_and_truncation_keep_to_their_buffers),
		TEST(bursts_are_packed_and_arrive_with_no_further_call),
		TEST(injects_outlive_their_sender),
		TEST(completion_levels_wait_for_what_they_name),
		TEST(a_flood_is_held_back_and_nothing_is_lost),
		TEST(sleepers_are_woken_and_use_no_processor),
		TEST(a_sleeper_waits_quietly_for_a_stopped_peer),
		TEST(threads_share_an_endpoint),
	};

	return cmocka_run_group_tests_name("messages", tests, NULL, NULL);
}
