/* A sender that outruns its receiver. */
#include "provider/one_sided.h"
#include "support/output.h"

#define STORE_SIZE CLT_MIB

enum {
	MAX_SENDS = 100000,
	REFUSALS = 2000
};

static void open_with_small_store(struct endpoint **a, struct endpoint **b)
{
	setenv("FI_CLEAT_UNEXPECTED_SIZE", "1 MiB", 1);
	open_pair(NULL, a, b);
	transfer(*a, *b, TINY, 0);
}

/* With no room past its budget, the store holds its senders back for as long as a test needs. */
static void open_with_small_limit(struct endpoint **a, struct endpoint **b)
{
	setenv("FI_CLEAT_BACKLOG_LIMIT", "1 MiB", 1);
	open_with_small_store(a, b);
}

/* Sends tags from 0 until progress no longer helps, and returns how many were accepted. */
static size_t send_until_refused(struct endpoint *from, size_t len, bool inject)
{
	for (size_t tag = 0; tag < MAX_SENDS; tag++) {
		char *out = payload_new(len, tag);
		ssize_t result;
		int tries = 0;

		do {
			result = inject ? fi_tinject(from->ep, out, len, from->peer, tag)
					: try_send(from, out, len, tag, 0);
			progress();
		} while (result == -FI_EAGAIN && ++tries < REFUSALS);
		if (result == -FI_EAGAIN)
			return tag;
		assert_ok(result);
	}
	fail_msg("the sender never met -FI_EAGAIN");
	return 0;
}

/* Takes whatever is next, to show that the order held. */
static void receive_in_order(struct endpoint *to, size_t len, size_t first, size_t end)
{
	for (size_t tag = first; tag < end; tag++)
		expect_message(to, post_receive_from(to, FI_ADDR_UNSPEC, len, 0, ANY_TAG), len,
			       tag);
}

static void accepted_injects_need_no_more_calls(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path_lengths[path] <= INJECT_LIMIT; path++) {
		size_t count;

		a->paused = false;
		b->paused = true;
		count = send_until_refused(a, path_lengths[path], true);
		assert_true(count > 0);
		a->paused = true;
		b->paused = false;
		receive_in_order(b, path_lengths[path], 0, count);
	}
}

static void sends_wait_for_room_and_keep_their_order(void **state)
{
	struct endpoint *a, *b;
	struct stats stats;
	size_t count;

	b = endpoint_open(NULL);
	setenv("FI_CLEAT_STATS", "on", 1);
	a = endpoint_open(NULL);
	endpoint_insert(a, &b->name);
	b->paused = true;
	count = 5 * a->info->tx_attr->size;
	for (size_t tag = 0; tag < count; tag++)
		assert_ok(try_send(a, payload_new(TINY, tag), TINY, tag, 0));

	/* An inject may not overtake them. */
	progress();
	b->paused = false;
	POST(fi_tinject(a->ep, payload_new(TINY, count), TINY, a->peer, count));
	receive_in_order(b, TINY, 0, count + 1);
	expect_many_done(a->tx, count);
	stats = endpoint_close_with_stats(a);
	assert_true(stat_of(&stats, "queued") > 0);
	unsetenv("FI_CLEAT_STATS");
}

static void a_waiting_send_can_be_cancelled(void **state)
{
	struct endpoint *a, *b;
	char *cancelled[PATHS], *kept;
	size_t count;

	open_pair(NULL, &a, &b);
	b->paused = true;
	count = send_until_refused(a, TINY, true);
	for (size_t path = 0; path < PATHS; path++)
		cancelled[path] = post_send(a, path_lengths[path], MAX_SENDS, 0);
	kept = post_send(a, TINY, count, 0);
	for (size_t i = 0; i < PATHS; i++) {
		char *out = cancelled[(i + 1) % PATHS];

		assert_ok(fi_cancel(&a->ep->fid, out));
		assert_int_equal(expect_error(a->tx, out, FI_ECANCELED).entry.flags,
				 FI_SEND | FI_TAGGED);
	}
	b->paused = false;
	receive_in_order(b, TINY, 0, count + 1);
	expect_done(a->tx, kept);
	expect_nothing(a->tx);
}

static void a_send_that_has_left_ends_once_despite_a_cancel(void **state)
{
	struct endpoint *a, *b;
	char *out;

	open_pair(NULL, &a, &b);
	out = post_send(a, LARGE, 1, 0);
	await_arrival(a, b);
	fi_cancel(&a->ep->fid, out);
	receive_and_check(b, LARGE, 1);
	expect_done(a->tx, out);
	expect_nothing(a->tx);
}

static void a_filling_store_gets_headers_only(void **state)
{
	enum {
		COUNT = 200
	};
	struct endpoint *a, *b;
	struct event event;
	size_t stored = 0;

	open_with_small_store(&a, &b);
	for (size_t tag = 0; tag < COUNT; tag++) {
		post_send(a, MEDIUM, tag, 0);
		progress();
	}
	await_arrival(a, b);
	while (poll_event(a->tx, &event))
		stored++;
	assert_in_range(stored, 1, STORE_SIZE / MEDIUM);

	receive_and_check(b, MEDIUM, COUNT - 1);
	receive_in_order(b, MEDIUM, 0, COUNT - 1);
	expect_many_done(a->tx, COUNT - stored);

	/* With the store empty, a send no longer waits for its receive. */
	transfer(a, b, TINY, 1);
	send_and_wait(a, MEDIUM, 2);
	receive_and_check(b, MEDIUM, 2);
}

static void check_full_store(size_t len)
{
	struct endpoint *a, *b;

	stop_ticks();
	open_with_small_limit(&a, &b);
	for (int round = 0; round < 2; round++) {
		size_t count = send_until_refused(a, len, true);

		assert_true(count > 1);
		assert_true(count * len <= 2 * STORE_SIZE);
		receive_and_check(b, len, count - 1);
		receive_in_order(b, len, 0, count - 1);
		transfer(a, b, len, MAX_SENDS);
		free_buffers();
	}
}

static void a_full_store_refuses_injects_and_loses_none(void **state)
{
	check_full_store(SMALL);
	check_full_store(TINY);
}

static void sends_that_wait_are_refused_at_the_hard_limit_and_none_is_lost(void **state)
{
	struct endpoint *a, *b;
	size_t count;

	stop_ticks();
	open_with_small_limit(&a, &b);
	output_capture();
	count = send_until_refused(a, 200, false);
	expect_one_line("process", "FI_CLEAT_BACKLOG_LIMIT");
	receive_in_order(b, 200, 0, count);
	expect_many_done(a->tx, count);
	transfer(a, b, 200, MAX_SENDS);
}

static void accesses_wait_for_room_and_keep_their_order(void **state)
{
	uint64_t *cell = (uint64_t *)blank_new(sizeof(*cell)), *values;
	struct endpoint *a, *b;
	size_t count;

	open_pair(&(struct options){ .caps = ONE_SIDED }, &a, &b);
	region_open(b, cell, sizeof(*cell), ANY_ACCESS, KEY);
	count = 3 * a->info->tx_attr->size;
	values = (uint64_t *)blank_new(2 * count * sizeof(*values));
	*cell = 0;
	b->paused = true;
	for (size_t i = 0; i < count; i++) {
		values[i] = i + 1;
		assert_ok(fi_fetch_atomic(a->ep, &values[i], 1, NULL, &values[count + i], NULL,
					  a->peer, 0, KEY, FI_UINT64, FI_ATOMIC_WRITE, NULL));
	}
	b->paused = false;
	expect_many_done(a->tx, count);
	for (size_t i = 0; i < count; i++)
		assert_int_equal(values[count + i], i);
}

static void a_fence_that_waits_for_its_match_waits_for_the_earlier_ones(void **state)
{
	struct endpoint *a, *b;

	open_pair(&(struct options){ .caps = FI_FENCE }, &a, &b);
	for (int round = 0; round < 2; round++) {
		char *in = post_receive(b, TINY, 2), *out;

		send_and_wait(a, TINY, 1);
		out = post_send(a, TINY, 2, FI_COMPLETION | FI_FENCE | FI_MATCH_COMPLETE);
		expect_nothing(a->tx);
		receive_and_check(b, TINY, 1);
		expect_message(b, in, TINY, 2);
		expect_done(a->tx, out);
	}
}

static void check_awaited_message(size_t len, bool inject)
{
	const size_t count = 5 * STORE_SIZE / clt_max(len, 200);
	struct endpoint *a, *b;
	char *last;

	open_with_small_store(&a, &b);
	last = post_receive(b, len, count);
	for (size_t tag = 0; tag <= count; tag++) {
		char *out = payload_new(len, tag);

		if (inject)
			POST(fi_tinject(a->ep, out, len, a->peer, tag));
		else
			assert_ok(try_send(a, out, len, tag, 0));
	}
	expect_message(b, last, len, count);
	receive_in_order(b, len, 0, count);
	expect_many_done(a->tx, inject ? 0 : count + 1);
	clean_up(NULL);
}

static void a_flood_never_stops_the_message_that_is_awaited(void **state)
{
	for (int inject = 0; inject < 2; inject++) {
		check_awaited_message(TINY, inject);
		check_awaited_message(inject ? INJECT_LIMIT : 200, inject);
	}
}

static void a_flood_at_the_hard_limit_fails_both_ends_by_name(void **state)
{
	struct patience patience = { 0 };
	struct endpoint *a, *b;
	char *awaited, *out = payload_new(SMALL, 1);
	ssize_t result;

	open_with_small_limit(&a, &b);
	awaited = post_receive(b, TINY, 2);
	output_capture();
	while (!(result = fi_tinject(a->ep, out, SMALL, a->peer, 1)) || result == -FI_EAGAIN)
		keep_waiting(&patience, "the flood to fail");
	assert_int_equal(result, -FI_ECONNABORTED);
	expect_error(b->rx, awaited, FI_ENOBUFS);
	assert_non_null(strstr(output_release(), "FI_CLEAT_BACKLOG_LIMIT"));

	/* The pair stays failed until both programs have acted. */
	assert_int_equal(fi_tinject(a->ep, out, SMALL, a->peer, 1), -FI_ECONNABORTED);
	endpoint_reinsert(a, &b->name);
	expect_error(a->tx, post_send(a, TINY, 3, FI_COMPLETION | FI_DELIVERY_COMPLETE),
		     FI_ECONNABORTED);
	endpoint_reinsert(a, &b->name);
	endpoint_reinsert(b, &a->name);
	transfer(a, b, TINY, 4);
	transfer(b, a, TINY, 5);
}

static void a_full_store_holds_up_no_acknowledgement(void **state)
{
	struct endpoint *a, *b;

	stop_ticks();
	open_with_small_store(&a, &b);
	send_until_refused(a, SMALL, true);
	for (size_t path = 0; path < PATHS; path++) {
		char *out = post_send(b, path_lengths[path], path, FI_MATCH_COMPLETE);

		receive_and_check(a, path_lengths[path], path);
		expect_done(b->tx, out);
	}
}

static void unmatched_large_messages_block_no_other(void **state)
{
	enum {
		COUNT = 5000
	};
	char *out = payload_new(LARGE, 1);
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < COUNT; i++)
		POST(try_send(a, out, LARGE, 1, 0));
	transfer(a, b, LARGE, 2);
	transfer(a, b, TINY, 3);
}

static void check_stalled_receivers(void)
{
	enum {
		STALLED = 6
	};
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < STALLED; i++) {
		struct endpoint *stalled = endpoint_open(NULL);

		endpoint_insert(a, &stalled->name);
		post_send(a, 2 * CLT_MIB, 1, 0);
		await_arrival(a, stalled);
		post_receive(stalled, 2 * CLT_MIB, 1);
		stalled->paused = true;
		for (size_t tag = 0; tag < 30; tag++)
			post_send(a, MEDIUM, tag, 0);
	}
	endpoint_insert(a, &b->name);
	for (size_t path = 0; path < PATHS; path++) {
		post_send(a, path_lengths[path], path, 0);
		receive_and_check(b, path_lengths[path], path);
	}
}

static void stalled_receivers_delay_no_other(void **state)
{
	for_each_copy_mode(check_stalled_receivers);
}

int flow_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(accepted_injects_need_no_more_calls),
		TEST(sends_wait_for_room_and_keep_their_order),
		TEST(a_waiting_send_can_be_cancelled),
		TEST(a_send_that_has_left_ends_once_despite_a_cancel),
		TEST(a_filling_store_gets_headers_only),
		TEST(a_full_store_refuses_injects_and_loses_none),
		TEST(sends_that_wait_are_refused_at_the_hard_limit_and_none_is_lost),
		TEST(accesses_wait_for_room_and_keep_their_order),
		TEST(a_fence_that_waits_for_its_match_waits_for_the_earlier_ones),
		TEST(a_flood_never_stops_the_message_that_is_awaited),
		TEST(a_flood_at_the_hard_limit_fails_both_ends_by_name),
		TEST(a_full_store_holds_up_no_acknowledgement),
		TEST(unmatched_large_messages_block_no_other),
		TEST(stalled_receivers_delay_no_other),
	};

	return cmocka_run_group_tests_name("flow control", tests, NULL, NULL);
}
