/* Senders that outrun their receivers, and more busy peers than there is room for. */
#include <malloc.h>
#include <unistd.h>

#include "survival/suite.h"

enum {
	REFUSALS = 100, /* in a row, with the receiver making progress in between */
	SLACK_KIB = 16 * 1024,
};

static size_t store_kib(void)
{
	return is_full_run() ? 256 * 1024 : 4 * 1024;
}

/* Makes the call with rising numbers until progress no longer helps. Returns how many it took. */
static size_t flood(ssize_t (*call)(struct endpoint *from, size_t number), struct endpoint *from)
{
	size_t count = 0;

	for (int refusals = 0; refusals < REFUSALS;) {
		ssize_t result = call(from, count);

		if (result == -FI_EAGAIN) {
			refusals++;
			progress();
		} else {
			assert_ok(result);
			refusals = 0;
			assert_in_range(++count, 1, 10000000);
		}
	}
	return count;
}

static size_t flood_len;

static ssize_t inject(struct endpoint *from, size_t number)
{
	char bytes[INJECT_LIMIT];

	payload_fill(bytes, flood_len, number);
	return fi_tinject(from->ep, bytes, flood_len, from->peer, number);
}

static void take(struct endpoint *to, char *in, uint64_t tag, uint64_t ignore)
{
	POST(try_receive(to, to->peer, in, flood_len, tag, ignore, 0));
	expect_message(to, in, flood_len, tag);
}

static void expect_growth_under(long before, size_t kib)
{
	long growth;

	malloc_trim(0);
	growth = resident_kib() - before;
	if (is_full_run())
		print_message("memory has grown by %ld KiB\n", growth);
	assert_true(SANITIZED || growth < (long)kib);
}

static void a_flood_meets_eagain_within_the_limit_and_loses_nothing(void **state)
{
	static const size_t lengths[] = { 8, 1500, INJECT_LIMIT };

	if (!is_full_run())
		setenv("FI_CLEAT_UNEXPECTED_SIZE", "4M", 1);
	stop_ticks(); /* at which a receiver that takes nothing would let more in */
	for (size_t i = 0; i < CLT_COUNT(lengths); i++) {
		char *in = blank_new(lengths[i]);
		struct endpoint *a, *b;
		size_t count;
		long before;

		flood_len = lengths[i];
		open_pair(NULL, &a, &b);
		transfer(a, b, TINY, 0);
		malloc_trim(0);
		before = resident_kib();
		count = flood(inject, a);
		expect_growth_under(before, store_kib() + SLACK_KIB);
		take(b, in, count - 1, 0);
		expect_growth_under(before, store_kib() * 5 / 4 + SLACK_KIB);
		for (size_t tag = 0; tag < count - 1; tag++)
			take(b, in, tag, ANY_TAG);
		expect_growth_under(before, SLACK_KIB);
		transfer(a, b, LARGE, 1);
	}
}

static ssize_t write_with_data(struct endpoint *from, size_t number)
{
	return fi_inject_writedata(from->ep, &number, sizeof(number), number, from->peer, 0, KEY);
}

static void writes_with_data_wait_while_the_targets_queue_is_not_read(void **state)
{
	struct endpoint *a, *b;
	size_t count;

	open_pair(&everything, &a, &b);
	region_open(b, blank_new(sizeof(size_t)), sizeof(size_t), ANY_ACCESS, KEY);
	transfer(a, b, TINY, 0);
	count = flood(write_with_data, a);
	assert_in_range(count, 100000, 300000);
	for (size_t number = 0; number < count; number++)
		assert_int_equal(expect_done(b->rx, NULL).entry.data, number);
}

/* Returns how many messages the link took while its reader was not looking. */
static size_t fill_and_drain(struct endpoint *hub, struct endpoint *peer, fi_addr_t addr, char *in)
{
	size_t count;

	hub->peer = addr;
	peer->paused = true;
	count = flood(inject, hub);
	for (size_t tag = 0; tag < count; tag++)
		take(peer, in, tag, ANY_TAG);
	return count;
}

static void idle_links_give_their_rings_to_busy_ones(void **state)
{
	enum {
		PEERS = 24
	};
	struct endpoint *hub = endpoint_open(NULL), *peers[PEERS];
	struct patience patience = { 0 };
	char *in = blank_new(TINY);
	size_t depth[PEERS];

	flood_len = TINY;
	for (size_t i = 0; i < PEERS; i++) {
		peers[i] = endpoint_open(NULL);
		endpoint_insert(peers[i], &hub->name);
		endpoint_insert(hub, &peers[i]->name);
		transfer(hub, peers[i], TINY, 0);
		depth[i] = fill_and_drain(hub, peers[i], i, in);
	}
	while (fill_and_drain(hub, peers[PEERS - 1], PEERS - 1, in) < depth[0] * 2 / 3)
		keep_waiting(&patience, "a ring to grow");
	/* The first readers have yet to see that their rings shrank. */
	for (size_t round = 0; round < 2; round++)
		for (size_t i = 0; i < PEERS; i++)
			assert_true(fill_and_drain(hub, peers[i], i, in) > 0);
}

int overload_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_flood_meets_eagain_within_the_limit_and_loses_nothing),
		TEST(writes_with_data_wait_while_the_targets_queue_is_not_read),
		TEST(idle_links_give_their_rings_to_busy_ones),
	};

	return cmocka_run_group_tests_name("overload", tests, NULL, NULL);
}
