/* The CUDA backend and source, against the stand-in driver. */
#include <cleat/cuda.h>
#include <cleat/events.h>
#include <errno.h>
#include <pthread.h>
#include <string.h>
#include <sys/mman.h>

#include "cuda/stand_in.h"
#include "support/test.h"

#define PAGES(count) ((size_t)(count)*64 * CLT_KIB)
#define BOTH (CLEAT_READ | CLEAT_WRITE)

static struct cleat_cache_attr attr;
static struct cleat_cache *cache;
static struct cleat_event events[8];
static size_t event_count;

static void use_device(int ordinal)
{
	void *context;
	int device;

	cuCtxGetCurrent(&context);
	if (context)
		cuCtxPopCurrent_v2(&context);
	cuDeviceGet(&device, ordinal);
	cuDevicePrimaryCtxRetain(&context, device);
	cuCtxPushCurrent_v2(context);
}

static uintptr_t allocate(size_t len)
{
	uintptr_t addr;

	assert_ok(cuMemAlloc_v2(&addr, len));
	return addr;
}

static char *map(void *at, size_t len, int protection)
{
	char *memory = mmap(at, len, protection, MAP_PRIVATE | MAP_ANONYMOUS | (at ? MAP_FIXED : 0),
			    -1, 0);

	assert_ptr_not_equal(memory, MAP_FAILED);
	return memory;
}

static struct cleat_cache_stats stats(void)
{
	struct cleat_cache_stats now;

	assert_ok(cleat_cache_stats(cache, &now));
	return now;
}

static int open_pinning(void **state)
{
	use_device(0);
	return cleat_cuda_open(&attr.backend) || cleat_cache_open(&attr, &cache);
}

static int close_pinning(void **state)
{
	return cleat_cache_close(cache) || cleat_cuda_close(&attr.backend) ||
	       stand_in_pinned_count() || cuDevicePrimaryCtxReset_v2(0);
}

/* Fills the buffer, and has the device fetch it through its pinned pages. */
static void upload(char *buffer, size_t len, char value)
{
	uintptr_t device = allocate(len);
	struct cleat_region *region;
	char last;

	memset(buffer, value, len);
	assert_ok(cleat_cache_get(cache, buffer, len, BOTH, &region));
	assert_ok(cuMemcpyHtoD_v2(device, buffer, len));
	cleat_cache_put(cache, region);
	assert_ok(cuMemcpyDtoH_v2(&last, device + len - 1, 1));
	assert_int_equal(last, value);
	assert_ok(cuMemFree_v2(device));
}

static void replaced_pages_are_pinned_afresh(void **state)
{
	char *buffer = map(NULL, PAGES(1), PROT_READ | PROT_WRITE);

	upload(buffer, PAGES(1), 1);
	upload(buffer, PAGES(1), 2);
	assert_int_equal(stats().hits, stats().mode == CLEAT_MODE_FULL);
	upload(map(buffer, PAGES(1), PROT_READ | PROT_WRITE), PAGES(1), 3);
	assert_int_equal(stats().hits, stats().mode == CLEAT_MODE_FULL);
	munmap(buffer, PAGES(1));
}

static void freed_memory_is_unpinned_when_the_program_chooses(void **state)
{
	char *buffer = map(NULL, PAGES(1), PROT_READ | PROT_WRITE);

	assert_null(attr.backend.background_dereg);
	upload(buffer, PAGES(1), 1);
	munmap(buffer, PAGES(1));
	assert_int_equal(stand_in_pinned_count(), stats().mode == CLEAT_MODE_FULL);
	assert_ok(cleat_cache_progress(cache));
	assert_int_equal(stand_in_pinned_count(), 0);
}

static void overlaps_give_way_unless_they_are_held(void **state)
{
	char *buffer = map(NULL, PAGES(3), PROT_READ | PROT_WRITE);
	struct cleat_region *held, *refused;

	upload(buffer, PAGES(2), 1);
	upload(buffer + PAGES(1), PAGES(2), 2);
	assert_ok(cleat_cache_get(cache, buffer, PAGES(2), BOTH, &held));
	assert_int_equal(cleat_cache_get(cache, buffer, PAGES(3), BOTH, &refused), -EEXIST);
	assert_int_equal(cleat_cuda_close(&attr.backend), -EBUSY);
	cleat_cache_put(cache, held);
	upload(buffer, PAGES(3), 3);
	munmap(buffer, PAGES(3));
}

static void a_full_driver_evicts(void **state)
{
	char *buffer = map(NULL, PAGES(20), PROT_READ | PROT_WRITE);

	for (char i = 0; i < 20; i++)
		upload(buffer + PAGES(i), PAGES(1), i);
	munmap(buffer, PAGES(20));
}

static void read_only_memory_is_pinned_for_reading(void **state)
{
	char *buffer = map(NULL, PAGES(1), PROT_READ);
	struct cleat_region *region;

	assert_int_equal(cleat_cache_get(cache, buffer, PAGES(1), BOTH, &region), -EFAULT);
	assert_ok(cleat_cache_get(cache, buffer, PAGES(1), CLEAT_READ, &region));
	cleat_cache_put(cache, region);
	munmap(buffer, PAGES(1));
}

static void *work_without_a_context(void *results)
{
	struct cleat_backend backend;
	struct cleat_region *region;
	int *result = results;
	void *context;

	result[0] = cleat_cuda_open(&backend);
	result[1] = cleat_cache_get(cache, &attr, sizeof(attr), BOTH, &region);
	if (!result[1])
		cleat_cache_put(cache, region);
	cleat_cache_flush(cache);
	cuCtxGetCurrent(&context);
	return context;
}

static void any_thread_may_use_the_cache(void **state)
{
	void *left_current;
	pthread_t thread;
	int results[2];

	assert_ok(pthread_create(&thread, NULL, work_without_a_context, results));
	assert_ok(pthread_join(thread, &left_current));
	assert_int_equal(results[0], -ENXIO);
	assert_ok(results[1]);
	assert_null(left_current);
	assert_int_equal(stand_in_pinned_count(), 0);
}

/* As a network card's registration would, a handle stays with its first allocation. */
static int bind_to_allocation(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	*handle = (void *)stand_in_serial((uintptr_t)addr);
	return 0;
}

static void unbind(void *context, void *handle)
{
}

static int open_binding(void **state)
{
	use_device(0);
	attr.backend = (struct cleat_backend){ .reg = bind_to_allocation, .dereg = unbind };
	event_count = 0;
	return cleat_cache_open(&attr, &cache);
}

static int close_binding(void **state)
{
	cleat_cuda_source_remove();
	return cleat_cache_close(cache) || cuDevicePrimaryCtxReset_v2(0) ||
	       cuDevicePrimaryCtxReset_v2(-1);
}

/* Fails on a stale region. Gives whether it was a hit. */
static bool get_hits(uintptr_t addr)
{
	uint64_t hits = stats().hits;
	struct cleat_region *region;

	assert_ok(cleat_cache_get(cache, (void *)addr, PAGES(1), BOTH, &region));
	assert_int_equal((uintptr_t)cleat_region_handle(region), stand_in_serial(addr));
	cleat_cache_put(cache, region);
	return stats().hits > hits;
}

static void freed_device_memory_misses(void **state)
{
	uintptr_t addr = allocate(PAGES(1));

	assert_ok(cleat_cuda_source_add());
	for (int way = 0; way < 4; way++) {
		assert_false(get_hits(addr));
		assert_true(get_hits(addr));
		if (way < 2)
			assert_ok(cuMemFree_v2(addr));
		else
			assert_ok(way == 2 ? cuMemFreeAsync(addr, NULL)
					   : cuDevicePrimaryCtxReset_v2(0));
		assert_ok(cuStreamSynchronize(NULL));
		assert_int_equal(allocate(PAGES(1)), addr);
	}
	assert_false(get_hits(addr));
}

/* The source finds it, and has missed its only callback. */
static uintptr_t free_across_the_start(void)
{
	uintptr_t addr = allocate(PAGES(1));

	assert_ok(cuMemFreeAsync(addr, NULL));
	assert_ok(cleat_cuda_source_add());
	assert_ok(cuStreamSynchronize(NULL));
	return addr;
}

static void a_free_that_was_pending_leaves_no_claim(void **state)
{
	uintptr_t addr = free_across_the_start(), pooled;

	assert_ok(cuMemAllocAsync(&pooled, PAGES(1), NULL));
	assert_int_equal(pooled, addr);
	assert_false(get_hits(pooled) || get_hits(pooled));
}

static void a_free_that_was_pending_hides_no_later_allocation(void **state)
{
	uintptr_t addr = free_across_the_start(), variable;
	size_t len;

	assert_ok(cuLibraryGetManaged(&variable, &len, NULL, "variable"));
	assert_int_equal(variable, addr);
	assert_false(get_hits(variable + PAGES(2)));
	assert_ok(cuLibraryUnload(NULL));
	assert_ok(cuLibraryGetManaged(&variable, &len, NULL, "variable"));
	assert_false(get_hits(variable + PAGES(2)));
}

static void a_variable_ends_with_its_library(void **state)
{
	uintptr_t addr;
	size_t len;

	assert_ok(cleat_cuda_source_add());
	for (int load = 0; load < 2; load++) {
		assert_ok(cuLibraryGetManaged(&addr, &len, NULL, "variable"));
		assert_false(get_hits(addr));
		assert_true(get_hits(addr));
		assert_ok(cuLibraryUnload(NULL));
	}
}

static void unclaimed_device_memory_is_not_retained(void **state)
{
	uintptr_t plain = allocate(PAGES(1)), pooled;

	assert_false(get_hits(plain) || get_hits(plain));
	assert_ok(cleat_cuda_source_add());
	assert_ok(cuMemAllocAsync(&pooled, PAGES(1), NULL));
	assert_false(get_hits(pooled) || get_hits(pooled));
	assert_ok(cuMemAllocFromPoolAsync(&pooled, PAGES(1), NULL, NULL));
	assert_false(get_hits(pooled) || get_hits(pooled));
	assert_true(get_hits(plain) || get_hits(plain));
	assert_ok(cleat_cuda_source_remove());
	assert_false(get_hits(plain) || get_hits(plain));
}

static void keep_event(void *context, const struct cleat_event *event)
{
	if (event->source == CLEAT_SOURCE_PROGRAM && event_count < CLT_COUNT(events))
		events[event_count++] = *event;
}

static struct cleat_handler *subscribe(void)
{
	struct cleat_handler_attr wish = { .handle = keep_event,
					   .mask = CLEAT_EVENT_MAPPED | CLEAT_EVENT_UNMAPPED,
					   .flags = CLEAT_REPLAY };
	struct cleat_handler *handler;

	assert_ok(cleat_events_subscribe(&wish, &handler));
	return handler;
}

static void expect_event(size_t index, enum cleat_event_type type, uintptr_t addr, size_t len,
			 enum cleat_memory_type memory_type, int ordinal)
{
	const struct cleat_event *event = &events[index];

	assert_int_equal(event->type, type);
	assert_ptr_equal(event->addr, addr);
	assert_int_equal(event->len, len);
	assert_int_equal(event->memory.type, memory_type);
	assert_int_equal(event->memory.pci_domain, STAND_IN_PCI_DOMAIN);
	assert_int_equal(event->memory.pci_bus, STAND_IN_FIRST_BUS + ordinal);
	assert_int_equal(event->memory.pci_device, STAND_IN_PCI_DEVICE);
}

static void events_carry_type_and_bus_address(void **state)
{
	struct cleat_handler *handler = subscribe();
	uintptr_t rows, managed, none;
	size_t pitch;

	assert_ok(cleat_cuda_source_add());
	assert_ok(cuMemAllocPitch_v2(&rows, &pitch, 100, 10, 4));
	use_device(1);
	assert_ok(cuMemAllocManaged(&managed, 1000, 1));
	assert_int_equal(cuMemAlloc_v2(&none, 1024 * CLT_MIB), CUDA_NO_MEMORY);
	assert_ok(cuMemFree_v2(rows));
	assert_ok(cleat_events_unsubscribe(handler));
	assert_int_equal(event_count, 3);
	expect_event(0, CLEAT_EVENT_MAPPED, rows, 10 * pitch, CLEAT_MEMORY_DEVICE, 0);
	expect_event(1, CLEAT_EVENT_MAPPED, managed, 1000, CLEAT_MEMORY_MANAGED, 1);
	expect_event(2, CLEAT_EVENT_UNMAPPED, rows, 10 * pitch, CLEAT_MEMORY_DEVICE, 0);
}

static void earlier_allocations_are_replayed(void **state)
{
	uintptr_t first = allocate(100), hole = allocate(5000), small = allocate(300), large, late;
	struct cleat_memory memory;

	use_device(1);
	large = allocate(5 * CLT_MIB);
	assert_ok(cuMemFree_v2(hole));
	assert_ok(cleat_cuda_source_add());
	late = allocate(2 * CLT_MIB);
	assert_ok(cleat_events_unsubscribe(subscribe()));
	assert_int_equal(event_count, 4);
	expect_event(0, CLEAT_EVENT_MAPPED, first, 100, CLEAT_MEMORY_DEVICE, 0);
	expect_event(1, CLEAT_EVENT_MAPPED, small, 300, CLEAT_MEMORY_DEVICE, 0);
	expect_event(2, CLEAT_EVENT_MAPPED, large, 5 * CLT_MIB, CLEAT_MEMORY_DEVICE, 1);
	expect_event(3, CLEAT_EVENT_MAPPED, late, 2 * CLT_MIB, CLEAT_MEMORY_DEVICE, 1);

	assert_ok(cleat_memory_locate((void *)(large + 9), 1000, &memory));
	assert_int_equal(memory.pci_bus, STAND_IN_FIRST_BUS + 1);
	assert_ok(cleat_memory_locate(&memory, sizeof(memory), &memory));
	assert_int_equal(memory.type, CLEAT_MEMORY_HOST);
}

static void misuse_is_refused(void **state)
{
	void *profiler;

	assert_int_equal(cleat_cuda_open(NULL), -EINVAL);
	assert_int_equal(cleat_cuda_close(&attr.backend), -EINVAL);
	assert_int_equal(cleat_cuda_source_remove(), -ENOENT);
	assert_ok(cuptiSubscribe(&profiler, (cupti_callback *)(void *)unbind, NULL));
	assert_int_equal(cleat_cuda_source_add(), -EBUSY);
	assert_ok(cuptiUnsubscribe(profiler));
	assert_ok(cleat_cuda_source_add());
	assert_int_equal(cleat_cuda_source_add(), -EEXIST);
}

#define PINNING(test) cmocka_unit_test_setup_teardown(test, open_pinning, close_pinning)
#define BINDING(test) cmocka_unit_test_setup_teardown(test, open_binding, close_binding)

int main(void)
{
	const struct CMUnitTest tests[] = {
		PINNING(replaced_pages_are_pinned_afresh),
		PINNING(overlaps_give_way_unless_they_are_held),
		PINNING(a_full_driver_evicts),
		PINNING(read_only_memory_is_pinned_for_reading),
		PINNING(any_thread_may_use_the_cache),
		PINNING(freed_memory_is_unpinned_when_the_program_chooses),
		BINDING(freed_device_memory_misses),
		BINDING(a_free_that_was_pending_leaves_no_claim),
		BINDING(a_free_that_was_pending_hides_no_later_allocation),
		BINDING(a_variable_ends_with_its_library),
		BINDING(unclaimed_device_memory_is_not_retained),
		BINDING(events_carry_type_and_bus_address),
		BINDING(earlier_allocations_are_replayed),
		BINDING(misuse_is_refused),
	};

	return cuInit(0) ? SKIPPED : cmocka_run_group_tests(tests, NULL, NULL);
}
