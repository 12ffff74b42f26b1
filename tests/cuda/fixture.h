/* What the CUDA tests share. */
#ifndef TESTS_CUDA_FIXTURE_H
#define TESTS_CUDA_FIXTURE_H

#include <cleat/cuda.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "cuda/memory.h"
#include "support/test.h"

#define PAGES(count) ((size_t)(count)*64 * CLT_KIB)
#define BOTH (CLEAT_READ | CLEAT_WRITE)

/* Asks again and again, for up to 20 s. */
#define assert_soon(condition)                                                                     \
	for (int tries = 0; !(condition); tries++, usleep(1000))                                   \
	assert_true(tries < 20000)

static inline uintptr_t allocate(size_t len)
{
	uintptr_t addr;

	assert_ok(cuMemAlloc_v2(&addr, len));
	return addr;
}

static inline char *map(void *at, size_t len, int protection)
{
	char *memory = mmap(at, len, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0),
			    -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static inline struct cleat_cache_stats stats_of(struct cleat_cache *cache)
{
	struct cleat_cache_stats now;

	assert_ok(cleat_cache_stats(cache, &now));
	return now;
}

#endif
