/* Which receive gets which message. model.c tries the rules at random; these name them. */
#include "provider/suite.h"

static char *peek(struct endpoint *to, uint64_t tag, uint64_t flags)
{
	char *context = blank_new(LARGE);

	assert_ok(try_receive(to, FI_ADDR_UNSPEC, context, 0, tag, 0, FI_PEEK | flags));
	return context;
}

static void tagged_and_untagged_messages_never_meet(void **state)
{
	struct endpoint *a, *b;
	char *tagged;

	open_pair(NULL, &a, &b);
	tagged = post_receive_from(b, FI_ADDR_UNSPEC, TINY, 0, ANY_TAG);
	POST(fi_inject(a->ep, NULL, 0, a->peer));
	send_and_wait(a, TINY, 0);
	expect_message(b, tagged, TINY, 0);
	POST(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, b));
	expect_done(b->rx, b);

	POST(fi_recv(b->ep, NULL, 0, NULL, FI_ADDR_UNSPEC, b));
	send_and_wait(a, 0, 0);
	await_arrival(a, b);
	receive_and_check(b, 0, 0);
}

static void every_tag_bit_counts(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (int bit = 0; bit < 64; bit++)
		send_and_wait(a, TINY, (uint64_t)1 << bit);
	for (int bit = 63; bit >= 0; bit--) {
		uint64_t tag = (uint64_t)1 << bit;

		expect_message(b, post_receive_from(b, FI_ADDR_UNSPEC, TINY, 0, tag), TINY, tag);
	}
}

static void send_order_holds_across_sizes(void **state)
{
	enum {
		COUNT = 3 * PATHS
	};
	struct endpoint *a, *b;
	char *in[COUNT];

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < COUNT; i++)
		post_send(a, path_lengths[i * 3 % PATHS], i, 0);
	for (size_t i = 0; i < COUNT; i++)
		in[i] = post_receive_from(b, FI_ADDR_UNSPEC, LARGE, 0, ANY_TAG);
	expect_many_done(b->rx, COUNT);
	expect_many_done(a->tx, COUNT);
	for (size_t i = 0; i < COUNT; i++)
		expect_payload(in[i], path_lengths[i * 3 % PATHS], i);
}

static void a_directed_receive_takes_only_its_sender(void **state)
{
	struct endpoint *a, *b, *c = endpoint_open(NULL);
	fi_addr_t from_a, from_c;
	char *in;

	open_pair(NULL, &a, &b);
	from_a = b->peer;
	from_c = endpoint_insert(b, &c->name);
	endpoint_insert(c, &b->name);

	in = post_receive_from(b, from_c, SMALL, 1, 0);
	send_and_wait(a, TINY, 1);
	await_arrival(a, b);
	send_and_wait(c, SMALL, 1);
	assert_int_equal(expect_message(b, in, SMALL, 1).source, from_c);

	send_and_wait(c, SMALL, 1);
	await_arrival(c, b);
	expect_message(b, post_receive_from(b, from_c, SMALL, 1, 0), SMALL, 1);
	assert_int_equal(receive_and_check(b, TINY, 1).source, from_a);
}

static void the_address_is_ignored_without_directed_receives(void **state)
{
	struct fi_info *hints = default_hints();
	struct options options = { 0 };
	struct endpoint *a, *b;
	char *in;

	hints->caps = FI_TAGGED;
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &options.info));
	open_pair(&options, &a, &b);
	fi_freeinfo(options.info);
	fi_freeinfo(hints);

	in = post_receive_from(b, endpoint_insert(b, &b->name), TINY, 1, 0);
	send_and_wait(a, TINY, 1);
	expect_message(b, in, TINY, 1);
}

static void a_sender_need_not_be_in_the_address_vector(void **state)
{
	struct endpoint *a = endpoint_open(NULL), *b = endpoint_open(NULL);

	endpoint_insert(a, &b->name);
	for (size_t path = 0; path < PATHS; path++) {
		char *out = post_send(a, path_lengths[path], path, FI_MATCH_COMPLETE);

		assert_int_equal(receive_and_check(b, path_lengths[path], path).source,
				 FI_ADDR_NOTAVAIL);
		expect_done(a->tx, out);
	}
}

static void a_sender_inserted_later_matches_directed_receives(void **state)
{
	struct endpoint *a = endpoint_open(NULL), *b = endpoint_open(NULL);

	endpoint_insert(a, &b->name);
	for (size_t path = 0; path < PATHS; path++)
		post_send(a, path_lengths[path], path, 0);
	await_arrival(a, b);
	endpoint_insert(b, &b->name);
	endpoint_insert(b, &a->name);
	for (size_t path = 0; path < PATHS; path++) {
		size_t len = path_lengths[path];
		char *in = post_receive_from(b, b->peer, len, path, 0);

		assert_int_equal(expect_message(b, in, len, path).source, b->peer);
	}
	expect_many_done(a->tx, PATHS);
	transfer(b, a, LARGE, 9);
}

static void a_peek_that_misses_queues_an_error_and_posts_nothing(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	expect_error(b->rx, peek(b, 1, 0), FI_ENOMSG);
	expect_error(b->rx, peek(b, 1, FI_CLAIM), FI_ENOMSG);
	expect_error(b->rx, peek(b, 1, FI_DISCARD), FI_ENOMSG);
	transfer(a, b, TINY, 1);
}

static void a_peek_describes_the_message_and_leaves_it(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (uint64_t path = 0; path < PATHS; path++) {
		char *out = post_send(a, path_lengths[path], path, FI_REMOTE_CQ_DATA);
		struct event event;

		await_arrival(a, b);
		event = expect_done(b->rx, peek(b, path, 0));
		assert_int_equal(event.entry.flags, FI_RECV | FI_TAGGED | FI_REMOTE_CQ_DATA);
		assert_int_equal(event.entry.len, path_lengths[path]);
		assert_int_equal(event.entry.tag, path);
		assert_int_equal(event.entry.data, ~path);
		assert_int_equal(event.source, b->peer);
		receive_and_check(b, path_lengths[path], path);
		expect_done(a->tx, out);
	}
}

static void a_claimed_message_is_found_by_its_context_alone(void **state)
{
	struct endpoint *a, *b;
	char *claims[PATHS];

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path < PATHS; path++)
		post_send(a, path_lengths[path], 7, 0);
	await_arrival(a, b);
	for (size_t path = 0; path < PATHS; path++) {
		claims[path] = peek(b, 7, FI_CLAIM);
		assert_int_equal(expect_done(b->rx, claims[path]).entry.len, path_lengths[path]);
	}
	expect_error(b->rx, peek(b, 7, 0), FI_ENOMSG);
	for (size_t path = PATHS; path--;) {
		assert_ok(try_receive(b, 12345, claims[path], LARGE, 0, 0, FI_CLAIM));
		expect_message(b, claims[path], path_lengths[path], 7);
	}
	expect_many_done(a->tx, PATHS);
	assert_true(try_receive(b, FI_ADDR_UNSPEC, claims[0], LARGE, 7, 0, FI_CLAIM) < 0);
}

static void a_discarded_message_is_gone_and_its_send_completes(void **state)
{
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	for (size_t path = 0; path < PATHS; path++) {
		char *claim;

		post_send(a, path_lengths[path], 1, 0);
		post_send(a, path_lengths[path], 1, FI_MATCH_COMPLETE);
		await_arrival(a, b);
		expect_done(b->rx, peek(b, 1, FI_DISCARD));
		claim = peek(b, 1, FI_CLAIM);
		expect_done(b->rx, claim);
		assert_ok(
			try_receive(b, FI_ADDR_UNSPEC, claim, LARGE, 1, 0, FI_CLAIM | FI_DISCARD));
		expect_done(b->rx, claim);
		expect_many_done(a->tx, 2);
		expect_blank(claim + sizeof(struct fi_context2), SMALL);
		expect_error(b->rx, peek(b, 1, 0), FI_ENOMSG);
	}
}

static void a_cancelled_receive_takes_no_message(void **state)
{
	struct endpoint *a, *b;
	char *in[3];

	open_pair(NULL, &a, &b);
	for (size_t i = 0; i < CLT_COUNT(in); i++)
		in[i] = post_receive(b, TINY, 1);
	assert_ok(fi_cancel(&b->ep->fid, in[1]));
	assert_int_equal(expect_error(b->rx, in[1], FI_ECANCELED).entry.flags, FI_RECV | FI_TAGGED);
	send_and_wait(a, TINY, 1);
	send_and_wait(a, TINY, 1);
	expect_message(b, in[0], TINY, 1);
	expect_message(b, in[2], TINY, 1);
	expect_blank(in[1], TINY);

	/* Too late for either: fi_cancel(3) leaves the result open, but there is no second entry.
	 */
	fi_cancel(&b->ep->fid, in[0]);
	fi_cancel(&b->ep->fid, in[1]);
	expect_nothing(b->rx);
}

static void deep_queues_match_in_any_order(void **state)
{
	enum {
		DEPTH = 20000,
		STRIDE = 7919
	};
	uint64_t *in = (void *)blank_new(DEPTH * sizeof(*in));
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	/* First the receives wait, then the messages. */
	for (int round = 0; round < 2; round++) {
		for (int step = 0; step < 2; step++) {
			for (uint64_t i = 0; i < DEPTH; i++) {
				uint64_t tag = i * STRIDE % DEPTH, value = tag + round;

				if (step == round)
					POST(try_receive(b, b->peer, &in[i], sizeof(*in), i, 0, 0));
				else
					POST(fi_tinject(a->ep, &value, sizeof(value), a->peer,
							tag));
			}
			if (step == 0)
				await_arrival(a, b);
		}
		expect_many_done(b->rx, DEPTH);
		for (uint64_t i = 0; i < DEPTH; i++)
			assert_int_equal(in[i], i + round);
	}
}

int matching_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(tagged_and_untagged_messages_never_meet),
		TEST(every_tag_bit_counts),
		TEST(send_order_holds_across_sizes),
		TEST(a_directed_receive_takes_only_its_sender),
		TEST(the_address_is_ignored_without_directed_receives),
		TEST(a_sender_need_not_be_in_the_address_vector),
		TEST(a_sender_inserted_later_matches_directed_receives),
		TEST(a_peek_that_misses_queues_an_error_and_posts_nothing),
		TEST(a_peek_describes_the_message_and_leaves_it),
		TEST(a_claimed_message_is_found_by_its_context_alone),
		TEST(a_discarded_message_is_gone_and_its_send_completes),
		TEST(a_cancelled_receive_takes_no_message),
		TEST(deep_queues_match_in_any_order),
	};

	return cmocka_run_group_tests_name("matching", tests, NULL, NULL);
}
