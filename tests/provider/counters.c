/* Counters of messages. Those of one-sided operations are tested beside them. */
#include "provider/suite.h"

enum {
	CNTR_EVENTS_BYTES = 1
};

static void every_message_counts_once_at_each_end(void **state)
{
	struct endpoint *a, *b;

	a = endpoint_open(&(struct options){ .counted = FI_SEND });
	b = endpoint_open(&(struct options){ .counted = FI_RECV });
	endpoint_insert(a, &b->name);
	for (size_t path = 0; path < PATHS; path++) {
		transfer(a, b, path_lengths[path], path);
		assert_int_equal(fi_cntr_read(a->cntr), path + 1);
		assert_int_equal(fi_cntr_read(b->cntr), path + 1);
	}
	POST(fi_tinject(a->ep, "", 1, a->peer, 9));
	assert_int_equal(fi_cntr_read(a->cntr), PATHS + 1);
	expect_nothing(a->tx);

	/* Looking at a message is not receiving it. */
	assert_ok(try_receive(b, FI_ADDR_UNSPEC, a, 0, 9, 0, FI_PEEK));
	expect_done(b->rx, a);
	assert_int_equal(fi_cntr_read(b->cntr), PATHS);
	assert_int_equal(fi_cntr_readerr(b->cntr), 0);
}

static void a_counter_can_count_bytes(void **state)
{
	struct endpoint *a, *b;

	open_pair(&(struct options){ .counted = FI_SEND | FI_RECV,
				     .counter_events = CNTR_EVENTS_BYTES },
		  &a, &b);
	transfer(a, b, TINY, 1);
	transfer(a, b, LARGE, 2);
	assert_int_equal(fi_cntr_read(a->cntr), TINY + LARGE);
	assert_int_equal(fi_cntr_read(b->cntr), TINY + LARGE);
}

static void a_wait_makes_progress_and_ends_at_an_error(void **state)
{
	struct endpoint *a, *b;

	open_pair(&(struct options){ .counted = FI_RECV }, &a, &b);
	transfer(a, b, TINY, 0);
	b->paused = true;
	assert_int_equal(fi_cntr_wait(b->cntr, 2, 0), -FI_ETIMEDOUT);
	assert_int_equal(fi_cntr_wait(b->cntr, 2, 2), -FI_ETIMEDOUT);
	post_receive(b, TINY, 1);
	post_send(a, TINY, 1, 0);
	assert_ok(fi_cntr_wait(b->cntr, 2, -1));

	post_receive(b, TINY - 1, 2);
	post_send(a, TINY, 2, 0);
	assert_int_equal(fi_cntr_wait(b->cntr, 3, -1), -FI_EAVAIL);
	assert_int_equal(fi_cntr_read(b->cntr), 2);
	assert_int_equal(fi_cntr_readerr(b->cntr), 1);
}

static void the_program_changes_a_counter(void **state)
{
	struct fid_cntr *cntr = endpoint_open(&(struct options){ .counted = FI_SEND })->cntr;

	assert_ok(fi_cntr_set(cntr, 40));
	assert_ok(fi_cntr_add(cntr, 2));
	assert_ok(fi_cntr_seterr(cntr, 6));
	assert_ok(fi_cntr_adderr(cntr, 1));
	assert_int_equal(fi_cntr_read(cntr), 42);
	assert_int_equal(fi_cntr_readerr(cntr), 7);
	assert_int_equal(fi_close(&cntr->fid), -FI_EBUSY);
}

int counter_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_message_counts_once_at_each_end),
		TEST(a_counter_can_count_bytes),
		TEST(a_wait_makes_progress_and_ends_at_an_error),
		TEST(the_program_changes_a_counter),
	};

	return cmocka_run_group_tests_name("counters", tests, NULL, NULL);
}
