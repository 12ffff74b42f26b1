/* Copies and round trips that an engine leaves out, among bare engines in one process. */
#include <stdlib.h>

#include "base/sys.h"
#include "engine/core/channel.h"
#include "support/test.h"

enum {
	ENGINES = 8,
	FLOOD = 2000,
	FLOOD_LEN = 4000,
	LONG = 300000,
};

struct pending {
	bool is_done;
	struct completion result;
};

static struct engine *engines[ENGINES];
static char out[LONG], in[LONG];

static void on_completion(const struct completion *completion)
{
	if (completion->entry.op_context)
		*(struct pending *)completion->entry.op_context =
			(struct pending){ true, *completion };
}

static int look_up(struct av_ops *av_ops, fi_addr_t addr, struct address *address)
{
	*address = *engine_name(engines[addr]);
	return 0;
}

static void poll_all(void)
{
	for (size_t i = 0; i < ENGINES; i++)
		engine_poll(engines[i]);
}

static const struct completion *await(struct pending *pending)
{
	while (!pending->is_done)
		poll_all();
	return &pending->result;
}

static struct request request_for(char *bytes, size_t len, fi_addr_t peer, uint64_t tag,
				  struct pending *pending)
{
	if (pending)
		*pending = (struct pending){ 0 };
	return (struct request){ .buffer = BUFFER_AT(bytes, len),
				 .addr = peer,
				 .tag = tag,
				 .flags = FI_TAGGED | FI_COMPLETION,
				 .context = pending };
}

static void send_tagged(size_t from, size_t to, size_t len, uint64_t tag, uint64_t flags,
			struct pending *pending)
{
	struct request request = request_for(out, len, to, tag, pending);

	request.flags |= flags;
	assert_ok(engine_send(engines[from], &request));
}

static void receive(size_t at, size_t from, size_t len, uint64_t tag, struct pending *pending)
{
	struct request request = request_for(memset(in, 0, len), len, from, tag, pending);

	assert_ok(engine_receive(engines[at], &request));
}

static void pass(size_t from, size_t to, size_t len)
{
	struct pending sent, received;

	receive(to, from, len, 0, &received);
	send_tagged(from, to, len, 0, 0, &sent);
	assert_int_equal(await(&received)->entry.len, len);
	assert_ok(await(&sent)->error);
	assert_ok(memcmp(in, out, len));
}

static int open_engines(void **state)
{
	static const _Atomic uint64_t version = 1;
	static struct av_ops av_ops = { .version = &version,
					.lookup = look_up,
					.reverse = av_no_reverse };
	struct engine_config config = { .queue_size = FLOOD,
					.tunables = engine_default_tunables,
					.complete = on_completion };

	config.tunables.copy = ENGINE_COPY_STAGED;
	for (size_t i = 0; i < LONG; i++)
		out[i] = (char)(i * 31 + i / 251 + 1);
	for (size_t i = 0; i < ENGINES; i++) {
		assert_ok(engine_open(&config, &engines[i]));
		engine_bind(engines[i], &(struct engine_binding){ .av_ops = &av_ops });
	}
	for (size_t i = 0; i < ENGINES; i++)
		pass(i, 0, 1);
	return 0;
}

static int close_engines(void **state)
{
	for (size_t i = 0; i < ENGINES; i++)
		engine_close(engines[i]);
	return 0;
}

static void a_message_to_self_fills_its_receive_within_the_send(void **state)
{
	struct pending received;

	receive(0, 0, LONG - 1, 0, &received);
	send_tagged(0, 0, LONG, 0, 0, NULL);
	assert_ok(memcmp(in, out, LONG - 1));
	assert_int_equal(await(&received)->error, FI_ETRUNC);
	assert_int_equal(in[LONG - 1], 0);
}

static void a_message_to_self_does_not_pass_one_in_the_ring(void **state)
{
	struct pending first, second;

	for (size_t len = 2; len <= LONG; len *= LONG / 2) {
		send_tagged(0, 0, 1, 0, 0, NULL);
		receive(0, 0, LONG, 0, &first);
		receive(0, 0, LONG, 0, &second);
		send_tagged(0, 0, len, 0, 0, NULL);
		assert_int_equal(await(&first)->entry.len, 1);
		assert_int_equal(await(&second)->entry.len, len);
		assert_ok(memcmp(in, out, len));
	}
}

static void a_short_send_that_awaits_its_match_brings_its_bytes(void **state)
{
	struct pending sent, received;

	for (size_t len = 1; len <= ENGINE_INJECT_LIMIT; len *= 8) {
		uint64_t stored = engines[0]->stats.unexpected;

		send_tagged(1, 0, len, 0, FI_MATCH_COMPLETE, &sent);
		while (engines[0]->stats.unexpected == stored)
			poll_all();
		poll_all();
		assert_false(sent.is_done);
		receive(0, 1, len, 0, &received);
		assert_ok(memcmp(in, out, len));
		assert_ok(await(&sent)->error);
		assert_int_equal(await(&received)->entry.len, len);
	}
}

static void flood(void)
{
	for (size_t i = 0; i < FLOOD; i++)
		send_tagged(1, 0, FLOOD_LEN, 1, 0, NULL);
}

/* The clock decides how long a wait lasts, so this bound leaves room for a busy machine. */
static void a_flood_stays_with_its_sender_while_another_peer_is_heard(void **state)
{
	flood();
	for (size_t i = 0; i < FLOOD; i++)
		pass(2, 0, 1);
	assert_in_range(engines[0]->stats.unexpected, 1, FLOOD / 2);
}

static void a_flood_is_stored_when_the_other_peer_waits_for_its_end(void **state)
{
	struct pending last, received;

	receive(0, 2, 1, 0, &received);
	flood();
	send_tagged(1, 0, 1, 1, 0, &last);
	await(&last);
	send_tagged(2, 0, 1, 0, 0, NULL);
	assert_ok(await(&received)->error);
}

static bool has_come(size_t from, uint64_t tag)
{
	struct request peek = { .addr = from, .tag = tag, .flags = FI_TAGGED | FI_PEEK };

	return !engine_peek(engines[0], &peek, &(struct completion){ 0 });
}

/* In these two each peer takes each part, since the order in which they are polled matters. */
static void the_end_of_a_flood_comes_while_another_peer_goes_on(void **state)
{
	uint64_t deadline = clt_now_ns() + 20 * (uint64_t)1000000000;

	for (size_t busy = 1, other = 2; other; busy++, other--) {
		for (size_t i = 0; i < 20; i++)
			send_tagged(other, 0, FLOOD_LEN, 1, 0, NULL);
		send_tagged(other, 0, 1, 2, 0, NULL);
		while (!has_come(other, 2)) {
			assert_true(clt_now_ns() < deadline);
			pass(busy, 0, 1);
		}
	}
}

static void a_peer_that_is_always_ahead_does_not_hide_another(void **state)
{
	struct pending received;

	for (size_t i = 0; i < 100; i++)
		pass(1 + i % 2, 0, 1);
	for (size_t busy = 1, other = 2; other; busy++, other--) {
		send_tagged(other, 0, 1, 2, 0, NULL);
		for (size_t i = 0; !has_come(other, 2); i++) {
			assert_in_range(i, 0, FLOOD);
			receive(0, busy, 1, 0, &received);
			send_tagged(busy, 0, 1, 0, 0, NULL);
			await(&received);
		}
	}
}

static void only_traffic_both_ways_makes_blocks_of_swap(void **state)
{
	for (int i = 0; i < 10; i++)
		pass(1, 0, LONG);
	assert_int_equal(engines[0]->iface.swap_blocks + engines[1]->iface.swap_blocks, 0);
	for (size_t i = 0; i < 40; i++) {
		memset(out, (int)i, LONG / 2);
		pass(i % 2, !(i % 2), LONG - i * 7001);
	}
	/* The same blocks go back and forth. */
	assert_in_range(engines[0]->iface.swap_blocks + engines[1]->iface.swap_blocks,
			LONG / BLOCK_SIZE, LONG / BLOCK_SIZE + 2);
}

static void answers_of_a_few_lines_go_back_in_one_block(void **state)
{
	for (size_t i = 0; i < 1000; i++) {
		memset(out, (int)i, MOST_PREPARED);
		pass(i % 2, !(i % 2), MOST_EXPECTED + 1 + i * 2);
	}
	assert_int_equal(engines[0]->iface.swap_blocks + engines[1]->iface.swap_blocks, 1);
}

static void fetching_a_stored_offer_leaves_other_messages_in_their_rings(void **state)
{
	struct pending received;
	uint64_t stored = engines[0]->stats.unexpected + 1;

	engines[0]->tunables.copy = ENGINE_COPY_DIRECT;
	send_tagged(1, 0, LONG, 0, 0, NULL);
	while (engines[0]->stats.unexpected < stored)
		poll_all();
	pass(2, 0, 1);
	for (size_t i = 0; i < 8; i++)
		send_tagged(2, 0, FLOOD_LEN, 1, 0, NULL);
	receive(0, 1, LONG, 0, &received);
	engine_poll(engines[0]);
	assert_int_equal(engines[0]->stats.unexpected, stored);
	assert_int_equal(await(&received)->entry.len, LONG);
}

static void an_exchange_with_many_peers_keeps_to_few_blocks(void **state)
{
	unsigned populated = 0;

	for (size_t i = 0; i < 500; i++) {
		size_t peer = 1 + i % (ENGINES - 1);

		memset(out, (int)i, BLOCK_SIZE);
		pass(0, peer, i % 3 ? BLOCK_SIZE : 1000);
		pass(peer, 0, 1);
	}
	for (size_t i = 0; i < BLOCK_COUNT; i++)
		populated += engines[0]->iface.staging.block[i].populated;
	assert_in_range(populated, 1, 3 * ENGINES);
}

static size_t packed_bytes;

static void count_packed(struct packer *packer, size_t offset, void *to, size_t len)
{
	memset(to, 0, len);
	packed_bytes += len;
}

static void a_peer_cannot_have_a_message_packed_twice(void **state)
{
	struct packer packer = { .pack = count_packed };
	struct pending sent;
	struct request request = request_for(NULL, 0, 0, 0, &sent);
	struct channel *to_sender = clt_table_get(&engines[0]->channel_by_key, engines[1]->own_key);

	request.buffer = (struct buffer){ .len = 8, .packer = &packer };
	request.flags |= FI_MATCH_COMPLETE;
	assert_ok(engine_send(engines[1], &request));
	assert_true(put_reply(&to_sender->link, FRAME_CTS, 0, engines[1]->last_ticket, 8));
	while (!sent.is_done && packed_bytes == 8)
		poll_all();
	assert_int_equal(packed_bytes, 8);
	assert_int_equal(sent.result.error, FI_EIO);
}

/* MPI_Comm_free discards in this way, and has no one to tell. */
static void a_discard_leaves_the_news_of_a_broken_link_to_a_receive(void **state)
{
	struct request any = { .addr = FI_ADDR_UNSPEC, .flags = FI_TAGGED | FI_PEEK | FI_DISCARD };
	struct completion result;

	pass(1, 0, 1);
	channel_abort(clt_table_get(&engines[0]->channel_by_key, engines[1]->own_key), ETIMEDOUT,
		      NULL);
	poll_all();
	engine_peek(engines[0], &any, &result);
	any.flags &= ~FI_DISCARD;
	assert_int_equal(engine_peek(engines[0], &any, &result), -FI_ETIMEDOUT);
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, open_engines, close_engines)
	const struct CMUnitTest tests[] = {
		TEST(a_message_to_self_fills_its_receive_within_the_send),
		TEST(a_message_to_self_does_not_pass_one_in_the_ring),
		TEST(a_short_send_that_awaits_its_match_brings_its_bytes),
		TEST(a_flood_stays_with_its_sender_while_another_peer_is_heard),
		TEST(a_flood_is_stored_when_the_other_peer_waits_for_its_end),
		TEST(the_end_of_a_flood_comes_while_another_peer_goes_on),
		TEST(a_peer_that_is_always_ahead_does_not_hide_another),
		TEST(only_traffic_both_ways_makes_blocks_of_swap),
		TEST(answers_of_a_few_lines_go_back_in_one_block),
		TEST(fetching_a_stored_offer_leaves_other_messages_in_their_rings),
		TEST(an_exchange_with_many_peers_keeps_to_few_blocks),
		TEST(a_peer_cannot_have_a_message_packed_twice),
		TEST(a_discard_leaves_the_news_of_a_broken_link_to_a_receive),
	};

	return cmocka_run_group_tests_name("shortcuts", tests, NULL, NULL);
}
