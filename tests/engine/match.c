/* The match queues: what they find, against a plain list, and how much work it takes them. */
#include "engine/msg/match.h"

#include <string.h>

#include "base/sys.h"
#include "base/table.h"
#include "support/test.h"

enum {
	DEEP = 5000,
	SEEDS = 12,
	STEPS = 6000,
	SOURCES = 3,
};

/* What a queue holds. */
enum kind {
	RECEIVES,
	MESSAGES
};

static struct match_queue queue;
static struct match_entry entries[DEEP];
static size_t used;
static uint64_t random_state;
static unsigned allocations;

/* The same entries as the queue has, oldest first. */
static struct match_entry *list[DEEP];
static size_t listed;

static int start_afresh(void **state)
{
	match_destroy(&queue);
	memset(&queue, 0, sizeof(queue));
	match_init(&queue);
	used = listed = allocations = 0;
	clt_fault_hook = NULL;
	return 0;
}

static uint64_t below(uint64_t bound)
{
	return clt_mix(++random_state) % bound;
}

static int count_allocations(const char *call)
{
	allocations++;
	return 0;
}

static int fail_allocations(const char *call)
{
	allocations++;
	return ENOMEM;
}

static int fail_most_allocations(const char *call)
{
	return below(50) ? ENOMEM : 0;
}

static void append(struct match_key key, void *context)
{
	assert_true(used < DEEP);
	entries[used] = (struct match_entry){ .key = key, .context = context };
	list[listed++] = &entries[used];
	match_append(&queue, &entries[used++]);
}

static void remove_at(size_t at)
{
	match_remove(&queue, list[at]);
	for (listed--; at < listed; at++)
		list[at] = list[at + 1];
	assert_int_equal(queue.count, listed);
}

static struct match_entry *find(enum kind kind, struct match_key key)
{
	return kind == RECEIVES ? match_find_receive(&queue, &key)
				: match_find_message(&queue, &key);
}

/* The rule of fi_tagged(3), written apart from the code under test. */
static bool matches(struct match_key receive, struct match_key message)
{
	if (receive.source && receive.source != message.source)
		return false;
	return (receive.tag | receive.ignore) == (message.tag | receive.ignore);
}

/* How varied a run's keys are. */
struct traffic {
	uint64_t tags, masks;
};

/* Both halves of a tag vary, and a mask may cover any of the bits that do. */
static uint64_t spread(uint64_t bits)
{
	return (bits & 7) | bits >> 3 << 56;
}

static struct match_key random_key(enum kind kind, struct traffic traffic)
{
	struct match_key key = { .tag = spread(below(traffic.tags)) };

	key.source = kind == MESSAGES ? 1 + below(SOURCES) : below(SOURCES + 1);
	if (kind == RECEIVES)
		key.ignore = below(100) ? spread(below(traffic.masks)) : UINT64_MAX;
	return key;
}

static void *random_context(void)
{
	return &entries[below(200)];
}

/* Some searches only peek. */
static void compare(const struct match_entry *found, size_t at)
{
	assert_ptr_equal(found, at < listed ? list[at] : NULL);
	if (found && below(8))
		remove_at(at);
}

static void compare_search(enum kind kind, struct traffic traffic)
{
	struct match_key key = random_key(kind == RECEIVES ? MESSAGES : RECEIVES, traffic);
	size_t at = 0;

	while (at < listed &&
	       !(kind == RECEIVES ? matches(list[at]->key, key) : matches(key, list[at]->key)))
		at++;
	if (kind == RECEIVES)
		match_expect(&queue, &key, below(2));
	compare(find(kind, key), at);
}

static void compare_search_by_context(void)
{
	void *context = random_context();
	size_t at = 0;

	while (at < listed && list[at]->context != context)
		at++;
	compare(match_find_context(&queue, context), at);
}

/* The queue fills and empties, first a little and then past the depth that the caches hold. */
static void run_model(enum kind kind, struct traffic traffic)
{
	for (size_t step = 0; step < STEPS; step++) {
		size_t period = step < STEPS / 3 ? 200 : STEPS / 3;
		bool is_filling = step / period % 2;

		if (below(10) < (is_filling ? 8 : 1))
			append(random_key(kind, traffic), random_context());
		else if (below(4))
			compare_search(kind, traffic);
		else if (listed && below(2))
			remove_at(below(listed));
		else
			compare_search_by_context();
	}
}

/* With the most masks, there are more shapes than indexes, and than an index of receives takes. */
static void run_models(enum kind kind, clt_fault_fn *hook)
{
	static const uint64_t tags[] = { 4, 64, 2048 }, masks[] = { 1, 2, 6, 64 };

	for (uint64_t seed = 0; seed < SEEDS; seed++) {
		start_afresh(NULL);
		random_state = seed << 32;
		clt_fault_hook = hook;
		run_model(kind, (struct traffic){ tags[seed % CLT_COUNT(tags)],
						  masks[seed % CLT_COUNT(masks)] });
	}
}

static void a_message_finds_the_oldest_receive_that_takes_it(void **state)
{
	run_models(RECEIVES, NULL);
}

static void a_receive_finds_the_oldest_message_that_it_takes(void **state)
{
	run_models(MESSAGES, NULL);
}

static void a_shortage_of_memory_changes_no_match(void **state)
{
	run_models(RECEIVES, fail_most_allocations);
	run_models(MESSAGES, fail_most_allocations);
}

/* The message with that number, and a receive that takes only it, in one of many shapes. */
static struct match_key key_of(enum kind kind, uint64_t number, unsigned shape)
{
	struct match_key key = { .tag = number << 8, .source = 1 + number % SOURCES };

	if (kind == RECEIVES) {
		key.source *= shape % 2;
		key.ignore = shape / 2;
	}
	return key;
}

static void fill(enum kind kind, unsigned shapes)
{
	for (size_t i = 0; i < DEEP; i++)
		append(key_of(kind, i, i % shapes), &entries[i]);
}

static void expect_found(enum kind kind, size_t number, unsigned shape)
{
	struct match_key key = key_of(kind == RECEIVES ? MESSAGES : RECEIVES, number, shape);

	assert_ptr_equal(find(kind, key), &entries[number]);
}

/* Returns how many entries were scanned to find the newest, which a list would find last. */
static uint64_t cost_of_search(enum kind kind, unsigned shape)
{
	uint64_t before = queue.scanned;

	expect_found(kind, DEEP - 1, shape);
	/* The count starts again when an index is replaced. */
	return queue.scanned >= before ? queue.scanned - before : queue.scanned;
}

static void traffic_in_order_is_neither_scanned_nor_hashed(void **state)
{
	for (enum kind kind = RECEIVES; kind <= MESSAGES; kind++) {
		start_afresh(NULL);
		clt_fault_hook = count_allocations;
		fill(kind, MATCH_SHAPES);
		for (size_t i = 0; i < DEEP; i++) {
			expect_found(kind, i, i % MATCH_SHAPES);
			match_remove(&queue, &entries[i]);
		}
		assert_int_equal(queue.scanned, 0);
		assert_int_equal(allocations, 0);
	}
}

static void traffic_in_reverse_is_hashed_and_its_large_index_freed(void **state)
{
	for (enum kind kind = RECEIVES; kind <= MESSAGES; kind++) {
		start_afresh(NULL);
		fill(kind, MATCH_SHAPES);
		for (size_t i = DEEP; i--;) {
			expect_found(kind, i, i % MATCH_INDEXES);
			match_remove(&queue, &entries[i]);
			/* The last few make a short queue, which is scanned. */
			assert_true(!queue.scanned || i < 16);
		}
		assert_null(queue.index[0].buckets);
	}
}

static void a_search_by_context_or_in_vain_scans_nothing(void **state)
{
	fill(RECEIVES, MATCH_SHAPES);
	for (size_t i = 0; i < DEEP; i++) {
		assert_ptr_equal(match_find_context(&queue, &entries[i]), &entries[i]);
		assert_null(find(RECEIVES, key_of(MESSAGES, DEEP + i, 0)));
	}
	assert_int_equal(queue.scanned, 0);
}

/* Returns how many entries share a bucket of the first index with an entry, on average. */
static size_t mean_bucket_size(void)
{
	size_t sum = 0;

	for (const struct match_entry *entry = entries; entry < entries + DEEP; entry++) {
		const struct match_entry *other = entry;

		do
			sum++;
		while ((other = other->ring[0].next) && other != entry);
		assert_non_null(other);
	}
	return sum / DEEP;
}

/* MPI libraries put a rank, a communicator and a tag each in its own bits. */
static void keys_spread_over_the_buckets_whichever_bits_differ(void **state)
{
	for (unsigned shift = 0; shift <= 51; shift++) {
		start_afresh(NULL);
		for (uint64_t i = 0; i < DEEP; i++)
			append(shift < 51 ? (struct match_key){ .tag = i << shift, .source = 1 }
					  : (struct match_key){ .source = 1 + i },
			       NULL);
		assert_ptr_equal(find(MESSAGES, entries[DEEP - 1].key), &entries[DEEP - 1]);
		assert_in_range(mean_bucket_size(), 1, 8);
	}
}

static void a_shape_in_steady_use_takes_the_stalest_index(void **state)
{
	const unsigned stalest = 1, newcomer = MATCH_INDEXES;
	unsigned scans = 0;

	fill(MESSAGES, 1);
	for (unsigned shape = 0; shape < MATCH_INDEXES; shape++)
		assert_int_equal(cost_of_search(MESSAGES, shape), 0);
	assert_int_equal(cost_of_search(MESSAGES, 0), 0);
	while (scans < 100 && cost_of_search(MESSAGES, newcomer))
		scans++;
	assert_in_range(scans, 2, 16);
	for (unsigned shape = 0; shape <= newcomer; shape++)
		assert_int_equal(cost_of_search(MESSAGES, shape), shape == stalest ? DEEP - 1 : 0);
}

static void a_queue_is_scanned_only_while_memory_is_short(void **state)
{
	for (enum kind kind = RECEIVES; kind <= MESSAGES; kind++) {
		start_afresh(NULL);
		fill(kind, 1);
		clt_fault_hook = fail_allocations;
		assert_int_equal(cost_of_search(kind, 0), DEEP - 1);
		assert_int_not_equal(allocations, 0);
		clt_fault_hook = NULL;
		assert_int_equal(cost_of_search(kind, 0), 0);
	}
}

int main(void)
{
#define TEST(function) cmocka_unit_test_setup_teardown(function, start_afresh, start_afresh)
	const struct CMUnitTest tests[] = {
		TEST(a_message_finds_the_oldest_receive_that_takes_it),
		TEST(a_receive_finds_the_oldest_message_that_it_takes),
		TEST(a_shortage_of_memory_changes_no_match),
		TEST(traffic_in_order_is_neither_scanned_nor_hashed),
		TEST(traffic_in_reverse_is_hashed_and_its_large_index_freed),
		TEST(a_search_by_context_or_in_vain_scans_nothing),
		TEST(keys_spread_over_the_buckets_whichever_bits_differ),
		TEST(a_shape_in_steady_use_takes_the_stalest_index),
		TEST(a_queue_is_scanned_only_while_memory_is_short),
	};

	return cmocka_run_group_tests_name("match", tests, NULL, NULL);
}
