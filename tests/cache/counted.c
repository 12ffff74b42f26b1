#include "cache/counted.h"

#include <string.h>

#include "base/sys.h"

struct counted backend;
struct cleat_cache *cache;

static _Thread_local size_t own_attempts;

static int count_reg(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	int error = backend.on_reg ? backend.on_reg(addr, len) : 0;

	assert_ptr_equal(context, &backend);
	assert_int_equal(((uintptr_t)addr | len) % PAGE, 0);
	assert_in_range(access, CLEAT_READ, READ_WRITE);
	own_attempts++;
	backend.attempts++;
	backend.registered += !error || error == CLEAT_DO_NOT_RETAIN;
	*handle = addr;
	return error;
}

static void count_dereg(void *context, void *handle)
{
	if (backend.on_dereg)
		backend.on_dereg(handle);
	backend.deregistered++;
}

void open_cache(struct cleat_cache_attr attr)
{
	attr.backend = (struct cleat_backend){ .reg = count_reg,
					       .dereg = count_dereg,
					       .context = &backend };
	if (backend.in_background)
		attr.backend.background_dereg = count_dereg;
	assert_int_equal(cleat_cache_open(&attr, &cache), 0);
}

void open_full_cache(void)
{
	open_cache((struct cleat_cache_attr){ 0 });
	need_sources(CLEAT_SOURCE_HOOKS | CLEAT_SOURCE_KERNEL);
}

struct cleat_region *get(const void *addr, size_t len, unsigned access)
{
	struct cleat_region *region;

	assert_int_equal(cleat_cache_get(cache, addr, len, access, &region), 0);
	return region;
}

bool hits_with(const void *addr, size_t len, unsigned access)
{
	size_t before = own_attempts;

	cleat_cache_put(cache, get(addr, len, access));
	return own_attempts == before;
}

bool hits(const void *addr, size_t len)
{
	return hits_with(addr, len, READ_WRITE);
}

void warm(const void *addr, size_t len)
{
	hits(addr, len);
	assert_true(hits(addr, len) && hits(addr, len));
}

void warm_vouched(const void *addr)
{
	for (int i = 0; i < 3; i++)
		assert_int_equal(hits_with(addr, 1, CLEAT_READ | CLEAT_VOUCH), i > 0);
}

struct cleat_cache_stats stats(void)
{
	struct cleat_cache_stats now;

	assert_int_equal(cleat_cache_stats(cache, &now), 0);
	return now;
}

/* The library registers a mapping with its lock held, so this is a way to act under that lock. */
static void (*under_lock)(void);

static int act_on_register(const char *call)
{
	if (strstr(call, "UFFDIO_REGISTER")) {
		clt_fault_hook = NULL;
		under_lock();
	}
	return 0;
}

void do_under_lock(const void *unwatched, void (*action)(void))
{
	under_lock = action;
	clt_fault_hook = act_on_register;
	hits(unwatched, 1);
	assert_null(clt_fault_hook);
}
