/*
 * The source for device memory. Caches need only the driver's buffer IDs. Events need CUPTI, which
 * has room for one subscriber in a process, so that is left alone until someone wants them.
 *
 * CUPTI calls back around the driver's calls, however the program reached them. Only memory whose
 * every way of ending has a callback is claimed. That leaves out pools and graphs, where a launch
 * can free, and ranges that the program maps itself.
 */
#include <cleat/cuda.h>

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/cuda/allocations.h"
#include "backends/cuda/driver.h"
#include "base/log.h"
#include "base/sys.h"
#include "base/table.h"

/* The driver takes address space in blocks, and packs small allocations into them. */
#define BLOCK (2 * CLT_MIB)
#define ALIGNMENT ((size_t)256)

/* Sanitizers reserve terabytes, which would take minutes to ask about. */
#define LARGEST_RESERVATION ((size_t)1 << 40)

enum {
	MOST_DEVICES = 256
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for adding and removing */
static struct cleat_source *source;
static void *subscriber;
static struct cleat_memory devices[MOST_DEVICES]; /* by ordinal */

static int read_device(int ordinal, struct cleat_memory *memory)
{
	int device, domain = 0, bus = 0, slot = 0, result = cuda.device_get(&device, ordinal);

	if (!result)
		result = cuda.device_attribute(&domain, DEVICE_PCI_DOMAIN, device);
	if (!result)
		result = cuda.device_attribute(&bus, DEVICE_PCI_BUS, device);
	if (!result)
		result = cuda.device_attribute(&slot, DEVICE_PCI_DEVICE, device);
	*memory = (struct cleat_memory){ .pci_domain = domain, .pci_bus = bus, .pci_device = slot };
	return result;
}

static int read_devices(void)
{
	int count = 0, result = cuda.device_count(&count);

	for (int i = 0; i < count && i < MOST_DEVICES && !result; i++)
		result = read_device(i, &devices[i]);
	return cuda_errno(result);
}

static struct cleat_memory memory_on(uint32_t ordinal, bool managed)
{
	struct cleat_memory memory = { 0 };

	if (ordinal < MOST_DEVICES)
		memory = devices[ordinal];
	memory.type = managed ? CLEAT_MEMORY_MANAGED : CLEAT_MEMORY_DEVICE;
	return memory;
}

static void note_allocation(uint32_t id, const struct cupti_call *call)
{
	const struct alloc_parameters *plain = call->parameters;
	const struct pitch_parameters *rows = call->parameters;
	struct allocation allocation = { .context = call->context };
	uint32_t ordinal = MOST_DEVICES;

	cupti.device_of(call->context, &ordinal);
	allocation.memory = memory_on(ordinal, id == CALL_ALLOC_MANAGED);
	allocation.addr = id == CALL_ALLOC_PITCH ? *rows->addr : *plain->addr;
	allocation.len = id == CALL_ALLOC_PITCH ? *rows->pitch * rows->height : plain->len;
	if (allocation.len)
		allocations_add(&allocation);
}

static void on_call(uint32_t id, const struct cupti_call *call)
{
	const uintptr_t *freed = call->parameters;

	if (id == CALL_ALLOC || id == CALL_ALLOC_PITCH || id == CALL_ALLOC_MANAGED) {
		if (call->has_returned && *call->result == CUDA_OK)
			note_allocation(id, call);
	} else if (call->has_returned) {
		allocations_after_free(*freed);
	} else {
		allocations_before_free(*freed);
	}
}

/*
 * A module's managed variables end with it, and can only have been adopted. A library's are shared
 * between contexts, so the module's context says nothing about theirs.
 */
static void on_callback(void *unused, enum cupti_domain domain, uint32_t id, const void *data)
{
	if (domain == DOMAIN_CALLS)
		on_call(id, data);
	else if (domain == DOMAIN_RESOURCES && id == RESOURCE_MODULE_ENDS)
		allocations_drop(NULL, true);
	else if (domain == DOMAIN_RESOURCES)
		allocations_drop(*(void *const *)data, false);
}

/* What the driver says of an address. The length is 0 where it has nothing. */
struct pointer {
	void *context, *pool;
	unsigned type, managed, plain, ordinal;
	uintptr_t start;
	size_t len;
	uint64_t id;
};

static struct pointer ask_about(uintptr_t addr)
{
	static const enum pointer_attribute asked[] = { POINTER_CONTEXT,     POINTER_POOL,
							POINTER_MEMORY_TYPE, POINTER_IS_MANAGED,
							POINTER_IS_PLAIN,    POINTER_DEVICE,
							POINTER_START,       POINTER_SIZE,
							POINTER_BUFFER_ID };
	struct pointer is = { 0 };
	void *values[] = { &is.context, &is.pool,  &is.type, &is.managed, &is.plain,
			   &is.ordinal, &is.start, &is.len,  &is.id };

	if (cuda.pointer_attributes(CLT_COUNT(asked), asked, values, addr) ||
	    addr - is.start >= is.len)
		is.len = 0;
	return is;
}

/*
 * For pools, graphs and cuMemMap. The range can be a whole reservation, in which each mapping has a
 * buffer ID of its own. A graph's allocation keeps its ID even if a launch gives it other memory.
 */
static void narrow_to_mapping(uintptr_t addr, struct pointer *is)
{
	uintptr_t start = 0, end = is->start + is->len;
	uint64_t block = 0;
	size_t len = 0;

	cuda.pointer_attribute(&start, POINTER_MAPPING_START, addr);
	cuda.pointer_attribute(&len, POINTER_MAPPING_SIZE, addr);
	cuda.pointer_attribute(&block, POINTER_BLOCK_ID, addr);
	is->start = clt_max(is->start, start);
	is->len = addr - start < len ? clt_min(end, start + len) - is->start : 0;
	is->id = clt_mix(is->id) + block;
}

static int identify(void *unused, const void *addr, struct cleat_allocation *allocation)
{
	struct pointer is = ask_about((uintptr_t)addr);

	if (!is.len || !(is.managed || is.type == MEMORY_TYPE_DEVICE))
		return -ENOENT;
	if (!is.plain && !is.managed)
		narrow_to_mapping((uintptr_t)addr, &is);
	*allocation = (struct cleat_allocation){ .addr = (void *)is.start,
						 .len = is.len,
						 .id = is.id,
						 .memory = memory_on(is.ordinal, is.managed) };
	return is.len ? 0 : -ENOENT;
}

/* Gives whether CUPTI will tell of its end. */
static bool describe(uintptr_t addr, struct allocation *allocation)
{
	struct pointer is = ask_about(addr);

	*allocation = (struct allocation){ is.start, is.len, memory_on(is.ordinal, is.managed),
					   is.context, .adopted = true };
	/* The driver describes pinned host memory too, and a pool's memory can be managed. */
	return is.len && !is.pool && (is.managed || (is.plain && is.type == MEMORY_TYPE_DEVICE));
}

static bool adopt(uintptr_t addr, struct allocation *allocation)
{
	int error;

	do {
		uint64_t frees = allocations_frees();

		error = describe(addr, allocation) ? allocations_adopt(allocation, frees) : -ENOENT;
	} while (error == -EAGAIN);
	return !error;
}

/* Asks at the start of each block, and all through a block that is seen to be in use. */
static void adopt_range(uintptr_t addr, uintptr_t end)
{
	struct allocation allocation;
	uintptr_t used_until = 0;

	while (addr < end) {
		adopt(addr, &allocation);
		if (allocation.len) {
			addr = clt_align_up(allocation.addr + allocation.len, ALIGNMENT);
			used_until = clt_align_up(addr, BLOCK);
		} else {
			addr = clt_align_up(addr + 1, addr < used_until ? ALIGNMENT : BLOCK);
		}
	}
}

/* The driver keeps no list. Its addresses are inaccessible mappings, or its device files'. */
static void adopt_existing(void)
{
	FILE *maps = fopen("/proc/self/maps", "re");
	char *line = NULL, *rest;
	size_t size = 0;

	if (!maps) {
		clt_warn("earlier CUDA allocations will not be replayed: %s", strerror(errno));
		return;
	}
	while (getline(&line, &size, maps) > 0) {
		uintptr_t start = strtoul(line, &rest, 16), end = strtoul(rest + 1, &rest, 16);

		if (end - start <= LARGEST_RESERVATION &&
		    (!strncmp(rest, " ---", 4) || strstr(rest, " /dev/nvidia-uvm")))
			adopt_range(start, end);
	}
	free(line);
	fclose(maps);
}

/*
 * An adopted one is asked about anew. It may have been waiting for a stream to free it, and the
 * only callback of such a free comes when it is queued.
 */
static bool find_live(uintptr_t addr, struct allocation *found)
{
	bool is_listed = allocations_find(addr, found);

	if ((is_listed && !found->adopted) || adopt(addr, found))
		return true;
	if (is_listed)
		allocations_after_free(addr);
	return false;
}

static int locate(void *unused, const void *addr, size_t len, struct cleat_memory *memory)
{
	uintptr_t start = (uintptr_t)addr;
	struct allocation found;

	if (!find_live(start, &found) || len > found.addr + found.len - start)
		return -ENOENT;
	*memory = found.memory;
	return 0;
}

static void replay(void *unused, cleat_event_fn *report, void *context)
{
	allocations_replay(report, context);
}

static int enable_callbacks(void)
{
	static const uint32_t calls[] = {
		CALL_FREE,  CALL_FREE_ASYNC,  CALL_FREE_ASYNC_PER_THREAD, CALL_CLOSE_IPC,
		CALL_ALLOC, CALL_ALLOC_PITCH, CALL_ALLOC_MANAGED
	};
	int result = cupti.enable(true, subscriber, DOMAIN_RESOURCES, RESOURCE_CONTEXT_ENDS);

	if (!result)
		result = cupti.enable(true, subscriber, DOMAIN_RESOURCES, RESOURCE_MODULE_ENDS);
	for (size_t i = 0; i < CLT_COUNT(calls) && !result; i++)
		result = cupti.enable(true, subscriber, DOMAIN_CALLS, calls[i]);
	return result;
}

static int subscribe(void)
{
	int result = cupti.subscribe(&subscriber, on_callback, NULL);

	if (!result) {
		result = enable_callbacks();
		if (result)
			cupti.unsubscribe(subscriber);
	}
	if (!result)
		return 0;
	clt_warn("CUPTI gave error %d", result);
	return result == CUPTI_TAKEN ? -EBUSY : -EIO;
}

static int start(void *unused)
{
	int error = cupti_load();

	if (!error)
		error = subscribe();
	if (!error)
		adopt_existing();
	return error;
}

static void stop(void *unused)
{
	cupti.unsubscribe(subscriber);
	allocations_drop(NULL, false);
}

static int add(void)
{
	static const struct cleat_source_attr attr = { .start = start,
						       .stop = stop,
						       .replay = replay,
						       .locate = locate,
						       .identify = identify };
	int error = cuda_load();

	if (!error)
		error = read_devices();
	return error ? error : cleat_source_add(&attr, &source);
}

int cleat_cuda_source_add(void)
{
	int error;

	pthread_mutex_lock(&lock);
	error = source ? -EEXIST : add();
	pthread_mutex_unlock(&lock);
	return error;
}

int cleat_cuda_source_remove(void)
{
	int error;

	pthread_mutex_lock(&lock);
	error = source ? cleat_source_remove(source) : -ENOENT;
	if (!error)
		source = NULL;
	pthread_mutex_unlock(&lock);
	return error;
}
