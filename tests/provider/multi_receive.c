/* Buffers that take several messages. */
#include "provider/suite.h"

enum {
	MINIMUM = 64
};

static char *post_buffer(struct endpoint *to, size_t len)
{
	size_t minimum = MINIMUM;
	struct iovec iov = { blank_new(len), len };
	struct fi_msg msg = { &iov, NULL, 1, FI_ADDR_UNSPEC, iov.iov_base, 0 };

	assert_ok(fi_setopt(&to->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum,
			    sizeof(minimum)));
	POST(fi_recvmsg(to->ep, &msg, FI_MULTI_RECV));
	return iov.iov_base;
}

/* The CQ data is the seed of the payload. */
static void send_untagged(struct endpoint *from, size_t len, uint64_t seed)
{
	char *out = payload_new(len, seed);

	POST(fi_senddata(from->ep, out, len, NULL, seed, from->peer, out));
}

/*
 * Reads up to the buffer's release, which may have an entry of its own, and returns the number of
 * messages. Each is wiped once checked, so that a later write or an overlap shows.
 */
static size_t read_until_release(struct endpoint *to, char *buffer, size_t len)
{
	struct fi_cq_err_entry entry;
	size_t count = 0;

	do {
		entry = expect_done(to->rx, buffer).entry;
		if (!(entry.flags & FI_RECV))
			continue;
		assert_in_range((uintptr_t)entry.buf, (uintptr_t)buffer,
				(uintptr_t)buffer + len - entry.len);
		expect_payload(entry.buf, entry.len, entry.data);
		blank_fill(entry.buf, entry.len);
		count++;
	} while (!(entry.flags & FI_MULTI_RECV));
	expect_blank(buffer, len + GUARD);
	return count;
}

static void messages_lie_one_after_another(void **state)
{
	struct endpoint *a, *b;
	char *buffer;

	open_pair(NULL, &a, &b);
	buffer = post_buffer(b, 10 * SMALL);
	for (size_t i = 0; i < 3; i++) {
		struct event event;

		send_untagged(a, SMALL, i);
		event = expect_done(b->rx, buffer);
		assert_int_equal(event.entry.flags, FI_RECV | FI_MSG | FI_REMOTE_CQ_DATA);
		assert_ptr_equal(event.entry.buf, buffer + i * SMALL);
		assert_int_equal(event.entry.len, SMALL);
		assert_int_equal(event.source, b->peer);
		expect_payload(event.entry.buf, SMALL, i);
	}
}

static void a_buffer_is_released_below_the_minimum(void **state)
{
	enum {
		LEN = 4 * MINIMUM
	};
	struct endpoint *a, *b;
	char *first, *second;

	open_pair(NULL, &a, &b);
	first = post_buffer(b, LEN);
	second = post_buffer(b, LEN - 1);
	for (size_t i = 0; i < 7; i++)
		send_untagged(a, MINIMUM, i);
	assert_int_equal(read_until_release(b, first, LEN), 4);
	assert_int_equal(read_until_release(b, second, LEN - 1), 3);
	expect_nothing(b->rx);
}

/* The small message that fills the buffer is likely to finish before the large ones. */
static void check_release_after_all_data(void)
{
	static const size_t lengths[] = { 2 * CLT_MIB, MEDIUM, 300000, SMALL };
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (int unexpected = 0; unexpected < 2; unexpected++) {
		size_t total = 0;

		for (size_t i = 0; i < CLT_COUNT(lengths); total += lengths[i++])
			send_untagged(a, lengths[i], i);
		if (unexpected)
			await_arrival(a, b);
		assert_int_equal(read_until_release(b, post_buffer(b, total), total),
				 CLT_COUNT(lengths));
		expect_many_done(a->tx, CLT_COUNT(lengths));
		expect_nothing(b->rx);
	}
}

static void the_release_comes_after_all_data(void **state)
{
	for_each_copy_mode(check_release_after_all_data);
}

static void waiting_messages_fill_one_buffer_after_another(void **state)
{
	enum {
		EACH = 5,
		BUFFERS = 4
	};
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < (size_t)EACH * BUFFERS; i++)
		send_untagged(a, SMALL, i);
	await_arrival(a, b);
	for (size_t i = 0; i < BUFFERS; i++)
		assert_int_equal(read_until_release(b, post_buffer(b, EACH * SMALL), EACH * SMALL),
				 EACH);
	expect_nothing(b->rx);
}

static void a_message_longer_than_the_buffer_is_cut_and_releases_it(void **state)
{
	struct fi_cq_err_entry entry;
	struct endpoint *a, *b;
	char *buffer;

	open_pair(NULL, &a, &b);
	buffer = post_buffer(b, SMALL);
	send_untagged(a, LARGE, 1);
	entry = expect_error(b->rx, buffer, FI_ETRUNC).entry;
	assert_int_equal(entry.len, SMALL);
	assert_int_equal(entry.olen, LARGE - SMALL);
	if (!(entry.flags & FI_MULTI_RECV))
		assert_true(expect_done(b->rx, buffer).entry.flags & FI_MULTI_RECV);
	expect_payload(buffer, SMALL, 1);
	expect_blank(buffer + SMALL, GUARD);
}

static void cancelling_releases_a_buffer_in_use(void **state)
{
	struct endpoint *a, *b;
	char *buffer;

	open_pair(NULL, &a, &b);
	buffer = post_buffer(b, 2 * SMALL);
	send_untagged(a, SMALL, 1);
	expect_done(b->rx, buffer);
	assert_ok(fi_cancel(&b->ep->fid, buffer));
	assert_true(expect_error(b->rx, buffer, FI_ECANCELED).entry.flags & FI_MULTI_RECV);
	send_untagged(a, SMALL, 2);
	await_arrival(a, b);
	expect_blank(buffer + SMALL, SMALL);
}

static void a_cancel_is_reported_after_the_message_that_was_arriving(void **state)
{
	struct endpoint *a, *b;
	char *buffer;

	setenv("FI_CLEAT_COPY", "staged", 1);
	open_pair(NULL, &a, &b);
	send_untagged(a, LARGE, 1);
	await_arrival(a, b);
	a->paused = true;
	buffer = post_buffer(b, 2 * LARGE);
	assert_ok(fi_cancel(&b->ep->fid, buffer));
	expect_nothing(b->rx);
	a->paused = false;
	assert_false(expect_done(b->rx, buffer).entry.flags & FI_MULTI_RECV);
	expect_payload(buffer, LARGE, 1);
	assert_true(expect_error(b->rx, buffer, FI_ECANCELED).entry.flags & FI_MULTI_RECV);
}

static void the_minimum_reads_back(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	size_t minimum = 0, len = sizeof(minimum);

	post_buffer(self, SMALL);
	assert_ok(
		fi_getopt(&self->ep->fid, FI_OPT_ENDPOINT, FI_OPT_MIN_MULTI_RECV, &minimum, &len));
	assert_int_equal(minimum, MINIMUM);
	assert_int_equal(len, sizeof(minimum));
}

int multi_receive_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(messages_lie_one_after_another),
		TEST(a_buffer_is_released_below_the_minimum),
		TEST(the_release_comes_after_all_data),
		TEST(waiting_messages_fill_one_buffer_after_another),
		TEST(a_message_longer_than_the_buffer_is_cut_and_releases_it),
		TEST(cancelling_releases_a_buffer_in_use),
		TEST(a_cancel_is_reported_after_the_message_that_was_arriving),
		TEST(the_minimum_reads_back),
	};

	return cmocka_run_group_tests_name("multi-receive", tests, NULL, NULL);
}
