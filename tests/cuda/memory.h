/* Memory of each kind on the stand-in, for tests that are programs of their own too. */
#ifndef TESTS_CUDA_MEMORY_H
#define TESTS_CUDA_MEMORY_H

#include <stdlib.h>
#include <string.h>

#include "cuda/stand_in.h"

enum kind {
	ON_HOST,
	ON_DEVICE,
	IN_POOL, /* which cannot be exported, and has no context */
	KINDS
};

static inline void must(int result)
{
	if (result)
		abort();
}

static inline void use_device(int ordinal)
{
	void *context;
	int device;

	must(cuDeviceGet(&device, ordinal));
	must(cuDevicePrimaryCtxRetain(&context, device));
	must(cuCtxSetCurrent(context));
}

static inline char *memory_new(enum kind kind, size_t len)
{
	uintptr_t addr;

	if (kind == ON_HOST)
		return malloc(len);
	must(kind == ON_DEVICE ? cuMemAlloc_v2(&addr, len) : cuMemAllocAsync(&addr, len, NULL));
	return (char *)addr;
}

static inline void memory_free(void *memory)
{
	if (stand_in_serial((uintptr_t)memory))
		must(cuMemFree_v2((uintptr_t)memory));
	else
		free(memory);
}

/* It runs nothing that is queued, so it shows what has arrived. One side is the host's. */
static inline void memory_copy(void *to, const void *from, size_t len)
{
	if (len && stand_in_serial((uintptr_t)to))
		must(cuMemcpyHtoD_v2((uintptr_t)to, from, len));
	else if (len && stand_in_serial((uintptr_t)from))
		must(cuMemcpyDtoH_v2(to, (uintptr_t)from, len));
	else if (len)
		memcpy(to, from, len);
}

#endif
