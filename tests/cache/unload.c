/* libc keeps jumping into the library after a dlclose, so it must stay. */
#include <cleat/cache.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "support/test.h"

static int reg(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	return 0;
}

static void dereg(void *context, void *handle)
{
}

#define FROM(library, function) ((__typeof__(&(function)))dlsym(library, #function))

static void memory_can_be_unmapped_after_dlclose_with_a_live_region(void **state)
{
	static struct cleat_cache *cache;
	struct cleat_cache_attr attr = { .backend = { .reg = reg, .dereg = dereg } };
	void *library = dlopen(getenv("LIBCLEAT"), RTLD_NOW);
	void *addr = mmap(NULL, 1, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct cleat_region *region;

	assert_non_null(library);
	assert_int_equal(FROM(library, cleat_cache_open)(&attr, &cache), 0);
	assert_int_equal(FROM(library, cleat_cache_get)(cache, addr, 1, CLEAT_READ, &region), 0);
	assert_int_equal(dlclose(library), 0);
	assert_int_equal(munmap(addr, 1), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(memory_can_be_unmapped_after_dlclose_with_a_live_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
