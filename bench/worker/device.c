#include "worker/device.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "common/measure.h"
#include "worker/payload.h"

int cuInit(unsigned flags);
int cuDeviceGetCount(int *count);
int cuDeviceGet(int *device, int ordinal);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxSetCurrent(void *context);
int cuMemAlloc_v2(char **addr, size_t len);
int cuMemcpyHtoD_v2(char *to, const void *from, size_t len);
int cuMemcpyDtoH_v2(void *to, const char *from, size_t len);
int cuStreamSynchronize(void *stream);

#define DRIVER(name) ((__typeof__(name) *)dlsym(driver, #name))
#define MUST(name, ...) must(DRIVER(name)(__VA_ARGS__), #name)

static void *driver;
static char *memory;
static int device;

static void must(int result, const char *call)
{
	if (result)
		bench_fail("%s gave CUDA error %d", call, result);
}

void device_start(unsigned rank)
{
	void *context;
	int count = 0;

	driver = dlopen("libcuda.so.1", RTLD_NOW);
	if (!driver || DRIVER(cuInit)(0) || DRIVER(cuDeviceGetCount)(&count) || !count)
		exit(WORKER_UNAVAILABLE);
	MUST(cuDeviceGet, &device, (int)rank % count);
	MUST(cuDevicePrimaryCtxRetain, &context, device);
	MUST(cuCtxSetCurrent, context);
	MUST(cuMemAlloc_v2, &memory, DEVICE_MEMORY_SIZE);
}

int device_number(void)
{
	return device;
}

char *device_memory(void)
{
	return memory;
}

struct buffers device_buffers(const struct point *point)
{
	size_t stride = clt_align_up(clt_max(point->size, 1), 256); /* as cudaMalloc aligns */
	size_t most = point->pattern == PATTERN_LATENCY ? 1 : WINDOW;

	return (struct buffers){ .out = memory,
				 .in = memory + LONGEST_ON_DEVICE,
				 .stride = stride,
				 .window = clt_min(most, LONGEST_ON_DEVICE / stride) };
}

void device_write(const struct buffers *buffers, size_t size, uint64_t stamp)
{
	size_t len = buffers->window * buffers->stride;
	char *bytes = bench_alloc(len);

	for (size_t i = 0; i < buffers->window; i++)
		payload_write(bytes + i * buffers->stride, size, stamp + i);
	MUST(cuMemcpyHtoD_v2, buffers->out, bytes, len);
	MUST(cuStreamSynchronize, NULL);
	free(bytes);
}

void device_check(const struct buffers *buffers, size_t size, uint64_t stamp)
{
	size_t len = buffers->window * buffers->stride;
	char *bytes = bench_alloc(len);

	MUST(cuMemcpyDtoH_v2, bytes, buffers->in, len);
	for (size_t i = 0; i < buffers->window; i++)
		payload_check(bytes + i * buffers->stride, size, stamp + i);
	free(bytes);
}
