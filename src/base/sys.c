#include "base/sys.h"

#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <time.h>

clt_fault_fn *_Atomic clt_fault_hook;

static void *allocate_zeroed(size_t size, size_t alignment)
{
	void *memory;

	if (clt_fault("malloc") || posix_memalign(&memory, alignment, size))
		return NULL;
	if (alignment == CLT_HUGE_PAGE)
		madvise(memory, size, MADV_HUGEPAGE);
	return memset(memory, 0, size);
}

void *clt_alloc(size_t size)
{
	return allocate_zeroed(size, CLT_CACHE_LINE);
}

void *clt_alloc_dense(size_t size)
{
	return allocate_zeroed(size, size < CLT_HUGE_PAGE ? CLT_CACHE_LINE : CLT_HUGE_PAGE);
}

void *clt_alloc_raw(size_t size)
{
	return clt_fault("malloc") ? NULL : malloc(size);
}

void *clt_realloc(void *memory, size_t size)
{
	return clt_fault("realloc") ? NULL : realloc(memory, size);
}

int clt_map(size_t len, int protection, int flags, int fd, off_t offset, void **addr)
{
	long result = CLT_SYS(mmap(NULL, len, protection, flags, fd, offset));

	if (result < 0)
		return (int)result;
	*addr = (void *)result;
	return 0;
}

int clt_random(void *bytes, size_t len)
{
	long result = CLT_SYS(getrandom(bytes, len, 0));

	return result < 0 ? (int)result : 0;
}

uint64_t clt_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}
