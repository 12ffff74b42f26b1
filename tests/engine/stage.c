/*
 * Staging past the caches. A missing store fence corrupts data too rarely to wait for, so the code
 * is compiled here with its streaming store, its fence and its clock replaced by counters.
 */
#include <immintrin.h>

#include "base/sys.h"
#include "link/link.h"
#include "support/payload.h"
#include "support/test.h"

static struct {
	size_t streamed, unfenced; /* bytes */
	uint64_t now, streaming_ns, caching_ns;
} machine;

static void stream(__m128i *to, __m128i value)
{
	_mm_store_si128(to, value);
	machine.streamed += sizeof(value);
	machine.unfenced += sizeof(value);
}

/* A copy takes as long as the test says for its way. */
static uint64_t read_clock(void)
{
	return machine.now += machine.streamed ? machine.streaming_ns : machine.caching_ns;
}

static char *block;

#define swap_stage(link, len, staged) false
#define link_payload(link, words, len) block
#define link_stage(link, len) ((struct staged){ block, 0 })
#define _mm_stream_si128 stream
#define __builtin_ia32_sfence() (machine.unfenced = 0)
#define clt_now_ns read_clock
#include "engine/data/copy.c"  /* NOLINT(bugprone-suspicious-include) */
#include "engine/data/stage.c" /* NOLINT(bugprone-suspicious-include) */

enum {
	LEN = 16001,
	COPIES = 2000,
	FAST = 1000,
	SLOW = 3000
};

/* Returns how many of the copies went past the caches. */
static unsigned stage_many(bool is_remote, uint64_t streaming_ns, uint64_t caching_ns)
{
	struct frame frame;
	struct link link = { .tx.ring = &frame, .caps = is_remote ? 0 : LINK_SHARES_MEMORY };
	struct stage_tuners tuners = { 0 };
	char *from = payload_new(LEN, 1), *to = block = blank_new(LEN);
	unsigned streamed = 0;

	machine.streaming_ns = streaming_ns;
	machine.caching_ns = caching_ns;
	for (size_t i = 0; i < COPIES; i++) {
		const struct buffer pieces = { LEN, 2, { { { from, i }, { from + i, LEN - i } } } };

		blank_fill(to, LEN);
		machine.streamed = 0;
		stage_any(&link, &tuners, 0, &pieces, 0, LEN);
		/* The frame is published next, by a store that could overtake these. */
		assert_int_equal(machine.unfenced, 0);
		assert_ok(memcmp(to, from, LEN));
		expect_blank(to + LEN, GUARD);
		streamed += machine.streamed != 0;
	}
	free_buffers();
	return streamed;
}

static void streaming_stores_are_used_where_faster_and_always_fenced(void **state)
{
	assert_in_range(stage_many(false, FAST, SLOW), COPIES * 8 / 10, COPIES);
}

static void streaming_stores_are_only_tried_where_slower(void **state)
{
	assert_in_range(stage_many(false, SLOW, FAST), 1, COPIES / 10);
}

static void bytes_for_another_host_stay_in_the_caches(void **state)
{
	assert_int_equal(stage_many(true, FAST, SLOW), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(streaming_stores_are_used_where_faster_and_always_fenced),
		cmocka_unit_test(streaming_stores_are_only_tried_where_slower),
		cmocka_unit_test(bytes_for_another_host_stay_in_the_caches),
	};

	return cmocka_run_group_tests_name("stage", tests, NULL, NULL);
}
