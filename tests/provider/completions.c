/* Completion queues, and when an operation completes. */
#include "provider/suite.h"

static void check_format(enum fi_cq_format format, size_t entry_size)
{
	enum {
		COUNT = 3
	};
	char *entries = blank_new(COUNT * entry_size), *in[COUNT];
	struct endpoint *a, *b;

	open_pair(&(struct options){ .format = format }, &a, &b);
	for (size_t i = 0; i < COUNT; i++)
		post_send(a, TINY + i, i, FI_REMOTE_CQ_DATA);
	await_arrival(a, b);
	for (size_t i = 0; i < COUNT; i++)
		in[i] = post_receive(b, SMALL, i);

	assert_int_equal(fi_cq_read(b->rx, entries, COUNT + 1), COUNT);
	expect_blank(entries + COUNT * entry_size, GUARD);
	for (size_t i = 0; i < COUNT; i++) {
		struct fi_cq_tagged_entry found, expected = {
			in[i], FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA, TINY + i, NULL, ~i, i
		};

		memcpy(&found, entries + i * entry_size, entry_size);
		found.buf = NULL; /* defined only for multi-receive buffers */
		assert_memory_equal(&found, &expected, entry_size);
	}
	assert_int_equal(fi_cq_read(b->rx, entries, 1), -FI_EAGAIN);
}

static void each_format_fills_its_own_entries(void **state)
{
	check_format(FI_CQ_FORMAT_CONTEXT, sizeof(struct fi_cq_entry));
	check_format(FI_CQ_FORMAT_MSG, sizeof(struct fi_cq_msg_entry));
	check_format(FI_CQ_FORMAT_DATA, sizeof(struct fi_cq_data_entry));
	check_format(FI_CQ_FORMAT_TAGGED, sizeof(struct fi_cq_tagged_entry));
}

static void a_queue_grows_past_its_size_in_order(void **state)
{
	enum {
		COUNT = 5000,
		EARLY = 3
	};
	char *contexts = blank_new(COUNT);
	struct endpoint *a, *b;

	open_pair(&(struct options){ .cq_size = 4 }, &a, &b);
	for (size_t i = 0; i < COUNT; i++) {
		POST(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, contexts + i));
		POST(fi_send(a->ep, NULL, 0, NULL, a->peer, contexts + i));
		/* So that the queue has wrapped round when it grows. */
		if (i < EARLY)
			expect_done(b->rx, contexts + i);
	}
	expect_many_done(a->tx, COUNT);
	for (size_t i = EARLY; i < COUNT; i++)
		expect_done(b->rx, contexts + i);
	expect_nothing(b->rx);
}

static void queue_an_error(struct endpoint *endpoint, void *context)
{
	POST(fi_recv(endpoint->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, context));
	assert_ok(fi_cancel(&endpoint->ep->fid, context));
}

static void an_error_keeps_its_place_in_the_queue(void **state)
{
	struct fi_cq_tagged_entry entries[4];
	struct fi_cq_err_entry error = { 0 };
	struct endpoint *a, *b;
	char *first, *last;

	open_pair(NULL, &a, &b);
	assert_int_equal(fi_cq_readerr(b->rx, &error, 0), -FI_EAGAIN);
	post_send(a, TINY, 1, 0);
	post_send(a, TINY, 2, 0);
	await_arrival(a, b);
	first = post_receive(b, TINY, 1);
	queue_an_error(b, &error);
	last = post_receive(b, TINY, 2);

	assert_int_equal(fi_cq_read(b->rx, entries, 4), 1);
	assert_ptr_equal(entries[0].op_context, first);
	assert_int_equal(fi_cq_read(b->rx, entries, 4), -FI_EAVAIL);
	assert_int_equal(fi_cq_read(b->rx, entries, 4), -FI_EAVAIL);
	assert_int_equal(fi_cq_readerr(b->rx, &error, 0), 1);
	assert_ptr_equal(error.op_context, &error);
	assert_int_equal(error.flags, FI_RECV | FI_MSG);
	assert_int_equal(fi_cq_readerr(b->rx, &error, 0), -FI_EAGAIN);
	expect_message(b, last, TINY, 2);
}

static void error_data_stays_within_the_callers_buffer(void **state)
{
	enum {
		ROOM = 4
	};
	struct endpoint *self = endpoint_open(NULL);
	struct fi_cq_err_entry *error = (void *)blank_new(sizeof(*error));
	char *data = blank_new(ROOM);

	error->err_data = data;
	error->err_data_size = ROOM;
	queue_an_error(self, self);
	assert_int_equal(fi_cq_readerr(self->rx, error, 0), 1);
	assert_int_equal(error->err, FI_ECANCELED);
	assert_ptr_equal(error->err_data, data);
	assert_true(error->err_data_size <= ROOM);
	expect_blank(data + error->err_data_size, GUARD);
	expect_blank(error + 1, GUARD);

	/* With a size of 0 the pointer is the provider's to set, and not to write through. */
	blank_fill(data, ROOM);
	error->err_data_size = 0;
	queue_an_error(self, self);
	assert_int_equal(fi_cq_readerr(self->rx, error, 0), 1);
	assert_ptr_not_equal(error->err_data, data);
	expect_blank(data, ROOM);
}

static void an_error_can_be_put_in_words(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	char *text = blank_new(5);
	struct fi_cq_err_entry error;

	queue_an_error(self, self);
	error = expect_error(self->rx, self, FI_ECANCELED).entry;
	assert_non_null(strcasestr(
		fi_cq_strerror(self->rx, error.prov_errno, error.err_data, NULL, 0), "cancel"));
	assert_non_null(fi_cq_strerror(self->rx, error.prov_errno, error.err_data, text, 5));
	assert_int_equal(strnlen(text, 5), 4);
	expect_blank(text + 5, GUARD);
}

static void selective_completion_reports_only_what_asks(void **state)
{
	struct endpoint *a, *b;

	open_pair(&(struct options){ .bind_flags = FI_SELECTIVE_COMPLETION }, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];
		char *out = payload_new(len, 1), *in = blank_new(len);
		struct patience patience = { 0 };

		POST(fi_trecv(b->ep, in, len, NULL, FI_ADDR_UNSPEC, 1, 0, in));
		POST(fi_tsend(a->ep, out, len, NULL, a->peer, 1, out));
		while (memcmp(in, out, len) != 0)
			keep_waiting(&patience, "a silent message");
		transfer(a, b, len, 2);
	}
	expect_nothing(a->tx);
	expect_nothing(b->rx);
}

static void default_flags_apply_only_to_calls_without_flags(void **state)
{
	struct options options = { .bind_flags = FI_SELECTIVE_COMPLETION,
				   .op_flags = FI_COMPLETION };
	struct endpoint *a, *b;

	open_pair(&options, &a, &b);
	POST(try_receive(b, FI_ADDR_UNSPEC, blank_new(TINY), TINY, 1, 0, 0));
	post_send(a, TINY, 1, 0);
	POST(fi_inject(a->ep, "", 0, a->peer));
	POST(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, b));
	POST(fi_send(a->ep, NULL, 0, NULL, a->peer, a));
	expect_done(a->tx, a);
	expect_done(b->rx, b);
	expect_nothing(a->tx);
	expect_nothing(b->rx);
}

static void selective_completion_still_reports_errors(void **state)
{
	struct endpoint *a, *b;
	char *in = blank_new(1);

	open_pair(&(struct options){ .bind_flags = FI_SELECTIVE_COMPLETION }, &a, &b);
	queue_an_error(b, b);
	expect_error(b->rx, b, FI_ECANCELED);
	POST(try_receive(b, FI_ADDR_UNSPEC, in, 1, 1, 0, 0));
	post_send(a, TINY, 1, 0);
	expect_error(b->rx, in, FI_ETRUNC);
}

static void the_lower_levels_need_no_call_by_the_receiver(void **state)
{
	static const uint64_t levels[] = { 0, FI_INJECT_COMPLETE, FI_TRANSMIT_COMPLETE };

	for (size_t i = 0; i < CLT_COUNT(levels); i++) {
		struct endpoint *a, *b;
		char *out;

		open_pair(NULL, &a, &b);
		b->paused = true;
		out = post_send(a, SMALL, i, levels[i]);
		expect_done(a->tx, out);
		blank_fill(out, SMALL);
		endpoint_close(a);
		receive_and_check(b, SMALL, i);
	}
}

static void delivery_waits_for_the_receiver_but_not_for_a_match(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path_lengths[path] < LARGE; path++) {
		size_t len = path_lengths[path];
		char *out = post_send(a, len, path, FI_DELIVERY_COMPLETE);

		b->paused = true;
		expect_nothing(a->tx);
		b->paused = false;
		expect_done(a->tx, out);
		blank_fill(out, len);
		receive_and_check(b, len, path);
	}
}

static void delivery_means_that_a_posted_buffer_is_filled(void **state)
{
	struct endpoint *a, *b;

	open_pair(&(struct options){ .op_flags = FI_DELIVERY_COMPLETE }, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];
		char *in = post_receive(b, len, path), *out = payload_new(len, path);

		POST(fi_tsend(a->ep, out, len, NULL, a->peer, path, out));
		expect_done(a->tx, out);
		expect_payload(in, len, path);
		expect_message(b, in, len, path);
	}
}

static void match_completion_waits_for_the_receive(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		char *out = post_send(a, path_lengths[path], path, FI_MATCH_COMPLETE);

		await_arrival(a, b);
		expect_nothing(a->tx);
		receive_and_check(b, path_lengths[path], path);
		expect_done(a->tx, out);
	}
}

int completion_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(each_format_fills_its_own_entries),
		TEST(a_queue_grows_past_its_size_in_order),
		TEST(an_error_keeps_its_place_in_the_queue),
		TEST(error_data_stays_within_the_callers_buffer),
		TEST(an_error_can_be_put_in_words),
		TEST(selective_completion_reports_only_what_asks),
		TEST(default_flags_apply_only_to_calls_without_flags),
		TEST(selective_completion_still_reports_errors),
		TEST(the_lower_levels_need_no_call_by_the_receiver),
		TEST(delivery_waits_for_the_receiver_but_not_for_a_match),
		TEST(delivery_means_that_a_posted_buffer_is_filled),
		TEST(match_completion_waits_for_the_receive),
	};

	return cmocka_run_group_tests_name("completions", tests, NULL, NULL);
}
