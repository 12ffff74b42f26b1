/* A peer acts at the worst moment of a transfer. The operation may fail, but must not lie. */
#include "base/sys.h"
#include "provider/one_sided.h"

/* The peer, and the memory that is being read from it. */
static struct {
	struct endpoint *owner;
	struct fid_mr *mr; /* NULL for a send's buffer */
	char *memory;
	size_t len;
} source;

static bool is_direct_read(const char *call)
{
	return !strncmp(call, "process_vm_readv", strlen("process_vm_readv"));
}

/* The reader has made all its checks, and is about to enter the kernel. */
static int take_source_back(const char *call)
{
	if (!is_direct_read(call))
		return 0;
	clt_fault_hook = NULL;
	if (source.mr)
		region_close(source.owner, source.mr);
	else
		endpoint_close(source.owner);
	payload_fill(source.memory, source.len, 2);
	return 0;
}

static struct endpoint *open_reader(size_t len)
{
	struct endpoint *reader;

	require_direct_reads();
	setenv("FI_CLEAT_COPY", "direct", 1);
	open_pair(&one_sided, &reader, &source.owner);
	transfer(source.owner, reader, TINY, 0);
	source.mr = NULL;
	source.len = len;
	return reader;
}

static void a_receive_fails_if_its_sender_closes_during_the_copy(void **state)
{
	struct endpoint *reader = open_reader(LARGE);

	source.memory = post_send(source.owner, LARGE, 1, 0);
	clt_fault_hook = take_source_back;
	expect_error(reader->rx, post_receive(reader, LARGE, 1), FI_ESHUTDOWN);
	assert_null(clt_fault_hook);
}

static struct endpoint *senders[2];
static unsigned direct_reads;

static int close_senders(const char *call)
{
	if (is_direct_read(call) && !direct_reads++) {
		endpoint_close(senders[0]);
		endpoint_close(senders[1]);
	}
	return 0;
}

/* Both receives are served in one round, so no bell has told of the second sender's close. */
static void a_sender_that_has_just_closed_is_not_read(void **state)
{
	struct endpoint *reader = open_reader(LARGE);

	for (size_t i = 0; i < 2; i++) {
		senders[i] = endpoint_open(NULL);
		endpoint_insert(senders[i], &reader->name);
		post_send(senders[i], LARGE, i, 0);
		await_arrival(senders[i], reader);
	}
	direct_reads = 0;
	clt_fault_hook = close_senders;
	post_receive(reader, LARGE, 0);
	post_receive(reader, LARGE, 1);
	for (size_t i = 0; i < 2; i++)
		assert_int_equal(await_event(reader->rx).entry.err, FI_ESHUTDOWN);
	assert_int_equal(direct_reads, 1);
}

/* The target makes no progress until the reader has gone to its memory. */
static void expect_refusal_during_the_copy(struct endpoint *reader)
{
	struct patience patience = { 0 };
	char *in = blank_new(source.len);

	source.owner->paused = true;
	clt_fault_hook = take_source_back;
	post_read(reader, in, source.len, 0, KEY);
	while (clt_fault_hook)
		keep_waiting(&patience, "a read of the target's memory");
	source.owner->paused = false;
	expect_error(reader->tx, in, FI_EKEYREJECTED);
}

static struct endpoint *open_region_reader(size_t len)
{
	struct endpoint *reader = open_reader(len);

	source.memory = payload_new(len, 1);
	source.mr = region_open(source.owner, source.memory, len, ANY_ACCESS, KEY);
	return reader;
}

static void a_long_read_takes_no_byte_from_a_region_that_has_closed(void **state)
{
	struct endpoint *reader = open_region_reader(LARGE);
	char *in = blank_new(LARGE);

	post_read(reader, in, LARGE, 0, KEY);
	region_close(source.owner, source.mr);
	expect_error(reader->tx, in, FI_EKEYREJECTED);
	expect_blank(in, LARGE);
}

static void a_long_read_fails_if_its_region_closes_during_the_copy(void **state)
{
	expect_refusal_during_the_copy(open_region_reader(LARGE));
}

static void a_short_read_fails_if_its_region_closes_during_the_copy(void **state)
{
	expect_refusal_during_the_copy(open_region_reader(TINY));
}

/* Once a target has left one short read unanswered, the next goes straight to its memory. */
static void a_read_from_a_silent_target_fails_if_its_region_closes_during_the_copy(void **state)
{
	struct endpoint *reader = open_region_reader(TINY);

	source.owner->paused = true;
	assert_ok(read_and_wait(reader, blank_new(TINY), TINY, 0, KEY));
	expect_refusal_during_the_copy(reader);
}

static void an_empty_read_holds_up_no_read_from_a_silent_target(void **state)
{
	struct endpoint *reader = open_region_reader(TINY);
	char *in = blank_new(TINY);

	source.owner->paused = true;
	assert_ok(fi_readv(reader->ep, NULL, NULL, 0, reader->peer, 0, KEY, NULL));
	assert_ok(fi_read(reader->ep, in, TINY, NULL, reader->peer, 0, KEY, in));
	expect_many_done(reader->tx, 2);
}

/* Returns once the target has begun the write, and says whether some of it is still to come. */
static bool write_is_cut(struct endpoint *from, const char *out, char *target, size_t ahead)
{
	struct patience patience = { 0 };

	blank_fill(target, MEDIUM);
	/* A round of progress takes a limited number of frames, so these move where it ends. */
	while (ahead--)
		assert_ok(fi_tinject(from->ep, NULL, 0, from->peer, 0));
	post_write(from, out, MEDIUM, 0, KEY);
	while (memcmp(target, out, TINY) != 0)
		keep_waiting(&patience, "the start of a write");
	return memcmp(target, out, MEDIUM) != 0;
}

static void the_rest_of_a_write_stays_out_of_a_new_region_with_its_key(void **state)
{
	enum {
		MOST_AHEAD = 500
	};
	char *out = payload_new(MEDIUM, 1), *old = blank_new(MEDIUM), *new = blank_new(MEDIUM);
	struct endpoint *a, *b;
	struct fid_mr *mr;

	open_pair(&one_sided, &a, &b);
	transfer(a, b, TINY, 1);
	mr = region_open(b, old, MEDIUM, ANY_ACCESS, KEY);
	for (size_t ahead = 0; !write_is_cut(a, out, old, ahead); ahead++) {
		assert_true(ahead < MOST_AHEAD);
		expect_done(a->tx, out);
	}
	region_close(b, mr);
	region_open(b, new, MEDIUM, ANY_ACCESS, KEY);
	expect_error(a->tx, out, FI_EKEYREJECTED);
	expect_blank(new, MEDIUM);
}

/* The writer sees that its frame was consumed some rounds before it comes to the refusal. */
static void a_write_fails_though_its_refusal_waits_behind_other_replies(void **state)
{
	enum {
		READS = 500
	};
	char *out = payload_new(TINY, 1), *in = blank_new(READS);
	struct endpoint *a, *b;

	setenv("FI_CLEAT_COPY", "staged", 1);
	open_pair(&one_sided, &a, &b);
	region_open(b, blank_new(TINY), TINY, ANY_ACCESS, KEY);
	assert_ok(write_and_wait(a, out, TINY, 0, KEY));
	a->paused = true;
	for (size_t i = 0; i < READS; i++)
		post_read(a, in + i, 1, 0, KEY);
	post_write(a, out, TINY, 0, OTHER_KEY);
	for (size_t turn = 0; turn <= READS; turn++)
		progress();
	for (size_t i = 0; i < READS; i++)
		expect_done(a->tx, in + i);
	expect_error(a->tx, out, FI_EKEYREJECTED);
}

int race_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_receive_fails_if_its_sender_closes_during_the_copy),
		TEST(a_sender_that_has_just_closed_is_not_read),
		TEST(an_empty_read_holds_up_no_read_from_a_silent_target),
		TEST(a_long_read_takes_no_byte_from_a_region_that_has_closed),
		TEST(a_long_read_fails_if_its_region_closes_during_the_copy),
		TEST(a_short_read_fails_if_its_region_closes_during_the_copy),
		TEST(a_read_from_a_silent_target_fails_if_its_region_closes_during_the_copy),
		TEST(the_rest_of_a_write_stays_out_of_a_new_region_with_its_key),
		TEST(a_write_fails_though_its_refusal_waits_behind_other_replies),
	};

	return cmocka_run_group_tests_name("races", tests, NULL, NULL);
}
