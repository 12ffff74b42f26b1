/* The verbs backend with libibverbs' real fork mode, and a stand-in for the device. */
#include <cleat/verbs.h>
#include <infiniband/verbs.h>
#include <stdlib.h>
#include <sys/personality.h>

#include "events/space.h"

int ibv_dontfork_range(void *base, size_t size);
int ibv_dofork_range(void *base, size_t size);

static struct cleat_cache *cache;
static atomic_size_t registered;
static char *buffer;

/* These take the place of libibverbs' own, and hide the pages as those do. */
struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *addr, size_t length, uint64_t iova,
				unsigned access)
{
	struct ibv_mr *mr = malloc(sizeof(*mr));

	assert_int_equal(ibv_dontfork_range(addr, length), 0);
	*mr = (struct ibv_mr){ .addr = addr, .length = length };
	registered++;
	return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr)
{
	ibv_dofork_range(mr->addr, mr->length);
	free(mr);
	registered--;
	return 0;
}

static struct cleat_cache_stats use_buffer_twice(void)
{
	static struct ibv_pd pd;
	struct cleat_cache_attr attr = { 0 };
	struct cleat_cache_stats stats;
	struct cleat_region *region;

	assert_int_equal(cleat_verbs_open(&pd, 0, &attr.backend), 0);
	assert_int_equal(cleat_cache_open(&attr, &cache), 0);
	need_sources(CLEAT_SOURCE_KERNEL);
	for (int i = 0; i < 2; i++) {
		assert_int_equal(cleat_cache_get(cache, buffer, PAGE, CLEAT_WRITE, &region), 0);
		cleat_cache_put(cache, region);
	}
	assert_int_equal(cleat_cache_stats(cache, &stats), 0);
	return stats;
}

static void look_for_buffer(void *unused)
{
	unsigned char resident;

	_exit(mincore(buffer, PAGE, &resident) != 0);
}

static bool child_has_buffer(void)
{
	return !run_in_child(look_for_buffer, NULL);
}

static void an_idle_region_is_kept_and_a_child_has_it(void)
{
	buffer = map_fresh(PAGE);
	assert_int_equal(ibv_fork_init(), 0);
	assert_int_equal(use_buffer_twice().hits, 1);
	assert_true(child_has_buffer());
}

static void nothing_is_kept_where_the_pages_must_be_hidden(void)
{
	buffer = map_fresh(PAGE);
	assert_int_equal(ibv_fork_init(), 0);
	if (ibv_is_fork_initialized() != IBV_FORK_ENABLED || personality(UNAME26) < 0)
		skip_isolated();
	assert_int_equal(use_buffer_twice().uncached[CLEAT_UNCACHED_BACKEND], 2);
	assert_int_equal(registered, 0);
	assert_true(child_has_buffer());
}

static void without_fork_mode_the_programs_own_advice_stands(void)
{
	buffer = map_fresh(PAGE);
	assert_int_equal(madvise(buffer, PAGE, MADV_DONTFORK), 0);
	assert_int_equal(use_buffer_twice().hits, 1);
	assert_false(child_has_buffer());
}

static void an_idle_key_goes_with_its_memory(void)
{
	buffer = map_fresh(PAGE);
	use_buffer_twice();
	assert_int_equal(registered, 1);
	unmap(BY_LIBC, buffer, PAGE);
	AWAIT(!registered);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(an_idle_region_is_kept_and_a_child_has_it),
		ISOLATED(nothing_is_kept_where_the_pages_must_be_hidden),
		ISOLATED(without_fork_mode_the_programs_own_advice_stands),
		ISOLATED(an_idle_key_goes_with_its_memory),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
