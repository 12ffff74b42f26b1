/*
 * Times copies to a GPU from buffers that come from malloc and go back to it: as they are, and
 * pinned through the cache. It loads the driver itself, so that it builds without CUDA.
 */
#include <dlfcn.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include <cleat/cuda.h>

enum {
	SIZE = 4 * 1024 * 1024,
	COPIES = 50,
};

int cuInit(unsigned flags);
int cuDevicePrimaryCtxRetain(void **context, int device);
int cuCtxPushCurrent_v2(void *context);
int cuMemAlloc_v2(uintptr_t *device, size_t len);
int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t len);
int cuMemcpyDtoH_v2(void *to, uintptr_t from, size_t len);
int cuStreamSynchronize(void *stream);

#define CU(name, ...) check_cuda(((__typeof__(name) *)find(#name))(__VA_ARGS__), #name)

static void *find(const char *name)
{
	static void *driver;
	void *function;

	if (!driver)
		driver = dlopen("libcuda.so.1", RTLD_NOW);
	function = driver ? dlsym(driver, name) : NULL;
	if (!function)
		errx(1, "%s", dlerror());
	return function;
}

static void check_cuda(int result, const char *call)
{
	if (result)
		errx(1, "%s gave CUDA error %d", call, result);
}

static void check(int result, const char *call)
{
	if (result)
		errx(1, "%s: %s", call, strerror(-result));
}

static double seconds(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (double)now.tv_sec + (double)now.tv_nsec / 1e9;
}

/* Gives the time that it took, pinning included. */
static double upload(struct cleat_cache *cache, uintptr_t device, const char *buffer)
{
	struct cleat_region *region = NULL;
	double start = seconds();

	if (cache)
		check(cleat_cache_get(cache, buffer, SIZE, CLEAT_READ | CLEAT_WRITE, &region),
		      "cleat_cache_get");
	CU(cuMemcpyHtoD_v2, device, buffer, SIZE);
	CU(cuStreamSynchronize, NULL);
	if (cache)
		cleat_cache_put(cache, region);
	return seconds() - start;
}

static void measure(const char *title, struct cleat_cache *cache, uintptr_t device)
{
	double spent = 0;

	for (int i = 1; i <= COPIES; i++) {
		char *buffer = malloc(SIZE), last;

		if (!buffer)
			err(1, "malloc");
		spent += upload(cache, device, memset(buffer, i, SIZE));
		CU(cuMemcpyDtoH_v2, &last, device + SIZE - 1, sizeof(last));
		if (last != i)
			errx(1, "copy %d brought the wrong bytes", i);
		free(buffer);
	}
	printf("%-18s %6.2f GB/s\n", title, (double)SIZE * COPIES / spent / 1e9);
}

int main(void)
{
	struct cleat_cache_attr attr = { 0 };
	struct cleat_cache_stats stats;
	struct cleat_cache *cache;
	uintptr_t device;
	void *context;

	CU(cuInit, 0);
	CU(cuDevicePrimaryCtxRetain, &context, 0);
	CU(cuCtxPushCurrent_v2, context);
	CU(cuMemAlloc_v2, &device, SIZE);
	measure("pageable", NULL, device);

	check(cleat_cuda_open(&attr.backend), "cleat_cuda_open");
	check(cleat_cache_open(&attr, &cache), "cleat_cache_open");
	measure("through the cache", cache, device);
	cleat_cache_stats(cache, &stats);
	printf("%d of %d copies hit\n", (int)stats.hits, COPIES);
	check(cleat_cache_close(cache), "cleat_cache_close");
	check(cleat_cuda_close(&attr.backend), "cleat_cuda_close");
	return 0;
}
