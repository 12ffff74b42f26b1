/* What an access waits for, and what it must not. The access model has every pair of operations. */
#include <errno.h>
#include <poll.h>

#include "base/sys.h"
#include "provider/one_sided.h"

enum {
	TURNS = 2000, /* far more than a read waits for a silent target */
};

static struct endpoint *a, *b;
static char *target;

/* Afterwards the link is open, and a shared region is mapped. */
static void open_with_region(const struct options *options)
{
	open_pair(options, &a, &b);
	target = target_new(LARGE);
	region_open(b, target, LARGE, ANY_ACCESS, KEY);
	assert_ok(read_and_wait(a, blank_new(1), 1, 0, KEY));
}

static void run_without_target(void)
{
	b->paused = true;
	for (int turn = 0; turn < TURNS; turn++)
		progress();
	b->paused = false;
}

static void post_fenced_read(char *buf, size_t len)
{
	const struct fi_msg_rma read = { .msg_iov = &(struct iovec){ buf, len },
					 .iov_count = 1,
					 .addr = a->peer,
					 .rma_iov = &(struct fi_rma_iov){ 0, len, KEY },
					 .rma_iov_count = 1,
					 .context = buf };

	POST(fi_readmsg(a->ep, &read, FI_FENCE));
}

static const struct options fenced = { .caps = ONE_SIDED | FI_FENCE };

static void follow_sends(void)
{
	for (uint64_t tag = 0; tag < 3 * PATHS * PATHS; tag++) {
		size_t sent = path_lengths[tag % PATHS], way = tag / PATHS / PATHS;
		size_t len = clt_min(sent, path_lengths[tag / PATHS % PATHS]);
		char *buf = payload_new(len, ~tag);

		POST(try_receive(b, FI_ADDR_UNSPEC, target, sent, tag, 0, 0));
		post_send(a, sent, tag, 0);
		if (way == 0)
			post_read(a, buf, len, 0, KEY);
		else if (way == 1)
			post_fenced_read(buf, len);
		else
			post_write(a, buf, len, 0, KEY);
		run_without_target();
		expect_many_done(a->tx, 2);
		expect_done(b->rx, target);
		expect_payload(way == 2 ? target : buf, len, way == 2 ? ~tag : tag);
	}
}

static void follow_sends_on_one_link(void)
{
	open_with_region(&fenced);
	follow_sends();
}

static void an_access_follows_the_send_before_it(void **state)
{
	for_each_path(follow_sends_on_one_link);
}

static int hide_callers(const char *call)
{
	return strncmp(call, "accept4", strlen("accept4")) ? 0 : EAGAIN;
}

static void follow_sends_on_two_links(void)
{
	struct stats stats;

	setenv("FI_CLEAT_STATS", "on", 1);
	open_pair(&fenced, &a, &b);
	clt_fault_hook = hide_callers;
	post_send(a, TINY, MARKER_TAG, 0);
	post_send(b, TINY, MARKER_TAG, 0);
	clt_fault_hook = NULL;
	receive_and_check(a, TINY, MARKER_TAG);
	receive_and_check(b, TINY, MARKER_TAG);
	expect_many_done(a->tx, 1);
	target = target_new(LARGE);
	region_open(b, target, LARGE, ANY_ACCESS, KEY);
	follow_sends();
	stats = endpoint_close_with_stats(a);
	assert_int_equal(stat_of(&stats, "links"), 2);
	endpoint_close_with_stats(b);
}

static void order_holds_where_a_pair_has_two_links(void **state)
{
	for_each_memory(follow_sends_on_two_links);
}

/* The target has seen both of our messages, and has yet to read our answer to its own. */
static void pass_what_needs_no_order(void)
{
	char *unmatched, *answered, *buf = blank_new(LARGE);

	open_with_region(&one_sided);
	payload_fill(target, LARGE, 1);
	unmatched = post_send(a, LARGE, 2, 0);
	answered = post_send(b, LARGE, 3, 0);
	await_arrival(a, b);
	b->paused = true;
	receive_and_check(a, LARGE, 3);
	for (size_t path = 0; path < PATHS; path++) {
		assert_ok(read_and_wait(a, buf, path_lengths[path], 0, KEY));
		expect_payload(buf, path_lengths[path], 1);
	}
	b->paused = false;
	expect_done(b->tx, answered);
	receive_and_check(b, LARGE, 2);
	expect_done(a->tx, unmatched);
}

static void an_access_waits_for_no_receive_and_no_reply(void **state)
{
	require_direct_reads();
	for_each_memory(pass_what_needs_no_order);
}

/* The notices fill several rings, and the message lies in the last. */
static void a_send_is_found_behind_many_notices(void **state)
{
	enum {
		NOTICES = 100
	};
	char *buf = blank_new(TINY);
	fi_addr_t itself;

	a = endpoint_open(&one_sided);
	b = endpoint_open(&one_sided);
	itself = endpoint_insert(a, &a->name);
	endpoint_insert(a, &b->name);
	target = shared_new(TINY);
	region_open(b, target, TINY, ANY_ACCESS, KEY);
	assert_ok(read_and_wait(a, buf, 1, 0, KEY));
	POST(try_receive(b, FI_ADDR_UNSPEC, target, TINY, 1, 0, 0));
	b->paused = true;
	for (int i = 0; i < NOTICES; i++) {
		/* A send to anyone makes the next access look through the ring. */
		POST(fi_tinject(a->ep, NULL, 0, itself, 2));
		POST(fi_inject_writedata(a->ep, "", 1, 0, a->peer, 0, KEY));
	}
	send_and_wait(a, TINY, 1);
	post_read(a, buf, TINY, 0, KEY);
	run_without_target();
	expect_done(a->tx, buf);
	expect_payload(buf, TINY, 1);
}

static void a_long_read_follows_a_short_one_on_request(void **state)
{
	char *flag = blank_new(TINY), *data = blank_new(MEDIUM);

	require_direct_reads();
	setenv("FI_CLEAT_COPY", "direct", 1);
	open_with_region(&(struct options){ .caps = ONE_SIDED, .msg_order = FI_ORDER_RAR });
	b->paused = true;
	post_read(a, flag, TINY, 0, KEY);
	post_read(a, data, MEDIUM, 0, KEY);
	/* Each completes in the round that reads its bytes. */
	expect_done(a->tx, flag);
	expect_done(a->tx, data);
}

/* The target may never come to the read, so the reader cannot wait for a frame alone. */
static void a_sleeping_reader_wakes_when_a_send_is_taken(void **state)
{
	char *buf = blank_new(TINY);
	struct pollfd bell = { .events = POLLIN };
	struct patience patience = { 0 };
	struct fid *queue;

	require_direct_reads();
	open_with_region(&(struct options){ .caps = ONE_SIDED, .wait_obj = FI_WAIT_FD });
	queue = &a->tx->fid;
	assert_ok(fi_control(queue, FI_GETWAIT, &bell.fd));
	b->paused = true;
	POST(try_receive(b, FI_ADDR_UNSPEC, target, TINY, 1, 0, 0));
	send_and_wait(a, TINY, 1);
	/* A target that has completed a receive stops at a message that has none. */
	send_and_wait(a, TINY, 2);
	post_read(a, buf, TINY, 0, KEY);
	while (fi_trywait(a->fabric, &queue, 1))
		keep_waiting(&patience, "the reader to sleep");
	fi_cq_read(b->rx, NULL, 0);
	assert_int_equal(poll(&bell, 1, PATIENCE_MS), 1);
	b->paused = false;
	expect_done(a->tx, buf);
	expect_payload(buf, TINY, 1);
}

int order_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(an_access_follows_the_send_before_it),
		TEST(order_holds_where_a_pair_has_two_links),
		TEST(an_access_waits_for_no_receive_and_no_reply),
		TEST(a_send_is_found_behind_many_notices),
		TEST(a_long_read_follows_a_short_one_on_request),
		TEST(a_sleeping_reader_wakes_when_a_send_is_taken),
	};

	return cmocka_run_group_tests_name("orders", tests, NULL, NULL);
}
