/* The interval tree and the set of spans, against plain arrays. */
#include <stdlib.h>

#include "events/spans.h"
#include "support/test.h"

enum {
	SPACE = 500,
	NODES = 200,
	STEPS = 20000
};

static unsigned seed = 1;

static struct range random_range(void)
{
	uintptr_t start = rand_r(&seed) % SPACE;
	size_t most = rand_r(&seed) % 8 ? 6 : SPACE;

	return (struct range){ start, clt_min(start + 1 + rand_r(&seed) % most, SPACE) };
}

static size_t count_found(const struct range_tree *tree, struct range range)
{
	size_t count = 0;

	for (struct range_node *node = range_first(tree, range); node;
	     node = range_next(node, range))
		count++;
	return count;
}

static void the_tree_finds_what_overlaps_and_what_covers(void **state)
{
	static struct range_node nodes[NODES];
	struct range_tree tree = { 0 };

	for (int step = 0; step < STEPS; step++) {
		struct range_node *node = &nodes[rand_r(&seed) % NODES];
		struct range asked = random_range();
		size_t overlapping = 0, covering = 0;

		if (node->range.end) {
			range_remove(&tree, node);
			node->range = (struct range){ 0, 0 };
		} else {
			node->range = random_range();
			range_insert(&tree, node);
		}
		for (node = nodes; node < nodes + NODES; node++) {
			overlapping +=
				node->range.start < asked.end && node->range.end > asked.start;
			covering += range_covers(node->range, asked);
		}
		assert_int_equal(count_found(&tree, asked), overlapping);
		assert_int_equal(count_found(&tree, range_covering(asked)), covering);
	}
}

static void check_spans(size_t capacity)
{
	static struct span storage[SPACE];
	unsigned flags[SPACE] = { 0 };
	struct spans spans;

	spans_init(&spans, storage, capacity);
	for (int step = 0; step < STEPS / 10; step++) {
		struct range range = random_range();
		unsigned flag = rand_r(&seed) % 4;

		if (flag)
			spans_add(&spans, range, flag);
		else
			spans_remove(&spans, range);
		for (uintptr_t at = 0; at < SPACE; at++) {
			const struct span *span = spans_at(&spans, at);

			if (at >= range.start && at < range.end)
				flags[at] = flag;
			if (span)
				assert_int_equal(span->flags, flags[at]);
			else if (capacity == SPACE)
				assert_int_equal(flags[at], 0);
		}
		assert_true(spans.count <= capacity);
	}
}

static void spans_keep_the_last_word_on_each_address(void **state)
{
	check_spans(SPACE);
}

static void full_spans_leave_out_but_never_invent(void **state)
{
	check_spans(5);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(the_tree_finds_what_overlaps_and_what_covers),
		cmocka_unit_test(spans_keep_the_last_word_on_each_address),
		cmocka_unit_test(full_spans_leave_out_but_never_invent),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
