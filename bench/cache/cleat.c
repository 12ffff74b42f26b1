#include "cache/subject.h"

#include <string.h>

#include <cleat/cache.h>

#include "common/measure.h"

static struct cleat_cache *cache;

static int register_region(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	count_registration();
	*handle = addr;
	return 0;
}

static void deregister_region(void *context, void *handle)
{
}

const char *subject_name(void)
{
	return "cleat";
}

void subject_open(void)
{
	struct cleat_cache_attr attr = { .backend = { .reg = register_region,
						      .dereg = deregister_region } };
	int error = cleat_cache_open(&attr, &cache);
	struct cleat_cache_stats stats;

	if (error)
		bench_fail("cleat_cache_open: %s", strerror(-error));
	if (cleat_cache_stats(cache, &stats) || stats.mode != CLEAT_MODE_FULL)
		bench_fail("this needs both userfaultfd and the hooks; CLEAT_LOG=info says more");
}

static void use(void *addr, size_t len, unsigned access)
{
	struct cleat_region *region;
	int error = cleat_cache_get(cache, addr, len, access, &region);

	if (error)
		bench_fail("cleat_cache_get: %s", strerror(-error));
	cleat_cache_put(cache, region);
}

void subject_use(void *addr, size_t len)
{
	use(addr, len, CLEAT_READ | CLEAT_WRITE);
}

void subject_use_vouched(void *addr, size_t len)
{
	use(addr, len, CLEAT_READ | CLEAT_WRITE | CLEAT_VOUCH);
}
