/* The stand-in's devices, contexts and callbacks. */
#include "cuda/stand_in_parts.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/util.h"

#define MEMORY (512 * CLT_MIB)
#define BLOCK (2 * CLT_MIB)
#define RESERVATION (16 * CLT_MIB) /* follows the rest of the memory */

enum {
	DEVICES = 2,
	MOST_ALLOCATIONS = 64,
	ALIGNMENT = 512,
	CALL_MAP = 551,
	CALL_ALLOC_ASYNC = 598,
	CALL_ALLOC_FROM_POOL = 611,
	LIBRARY_VARIABLE = 0 /* made by no call */
};

pthread_mutex_t stand_in_lock = PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;

struct stand_in_totals stand_in_totals;

static struct piece pieces[MOST_ALLOCATIONS];

static int contexts[DEVICES] = { 0, 1 }; /* each holds its device's ordinal */
static unsigned context_flags[DEVICES];
static _Thread_local int *stack[4];
static _Thread_local unsigned depth;
static _Thread_local bool calling_back;
static uintptr_t base;
static int file = -1;

static struct {
	cupti_callback *callback;
	void *context;
	bool enabled[DOMAIN_RESOURCES + 1][1024];
} tool;

static void before_fork(void)
{
	pthread_mutex_lock(&stand_in_lock);
}

static void in_parent(void)
{
	pthread_mutex_unlock(&stand_in_lock);
}

/* The lock has another thread's ID, so only ThreadSanitizer takes note of the unlock. */
static void in_child(void)
{
	pthread_mutex_unlock(&stand_in_lock);
	stand_in_lock = (pthread_mutex_t)PTHREAD_RECURSIVE_MUTEX_INITIALIZER_NP;
	stand_in_totals = (struct stand_in_totals){ 0 };
	memset(pieces, 0, sizeof(pieces));
	memset(context_flags, 0, sizeof(context_flags));
	file = -1;
	depth = 0;
	stand_in_forget_host();
	stand_in_forget_streams();
}

int cuInit(unsigned flags)
{
	LOCKED;

	if (file >= 0)
		return CUDA_OK;
	if (!stand_in_start_host())
		return CUDA_NO_DEVICE;
	if (!base) {
		base = (uintptr_t)mmap(NULL, MEMORY + RESERVATION + BLOCK, PROT_NONE,
				       MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
		base = clt_align_up(base, BLOCK);
		pthread_atfork(before_fork, in_parent, in_child);
	}
	file = memfd_create("device", MFD_CLOEXEC);
	return ftruncate(file, INT64_MAX / 2) ? CUDA_NO_MEMORY : CUDA_OK;
}

bool stand_in_is_device_address(uintptr_t addr)
{
	return addr - base < MEMORY + RESERVATION;
}

uint64_t stand_in_table_offset(uintptr_t addr)
{
	return (addr - base) / ALIGNMENT * sizeof(uint64_t);
}

struct stand_in_totals stand_in_count(void)
{
	LOCKED;

	return stand_in_totals;
}

/* An importer may still read what was exported. */
void stand_in_drop(struct piece *piece)
{
	if (piece->len && piece->exporter) {
		close(piece->file);
		stand_in_totals.mappings--;
	} else if (piece->len && !piece->is_exported) {
		fallocate(file, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, (off_t)piece->offset,
			  (off_t)piece->len);
	}
	piece->len = 0;
}

struct piece *stand_in_piece_number(size_t index)
{
	return index < MOST_ALLOCATIONS ? &pieces[index] : NULL;
}

int cuDeviceGetCount(int *count)
{
	*count = DEVICES;
	return CUDA_OK;
}

/* Handles are not ordinals, so that mixing them up shows. */
int cuDeviceGet(int *device, int ordinal)
{
	*device = -ordinal;
	return CUDA_OK;
}

int cuDeviceGetAttribute(int *value, enum device_attribute attribute, int device)
{
	if (attribute == DEVICE_PCI_BUS)
		*value = STAND_IN_FIRST_BUS - device;
	else
		*value = attribute == DEVICE_PCI_DOMAIN ? STAND_IN_PCI_DOMAIN : STAND_IN_PCI_DEVICE;
	return CUDA_OK;
}

int cuDevicePrimaryCtxRetain(void **context, int device)
{
	*context = &contexts[-device];
	return CUDA_OK;
}

int *stand_in_context(void)
{
	return depth ? stack[depth - 1] : NULL;
}

int cuCtxGetCurrent(void **context)
{
	*context = stand_in_context();
	return CUDA_OK;
}

int cuCtxPushCurrent_v2(void *context)
{
	stack[depth++] = context;
	return CUDA_OK;
}

int cuCtxPopCurrent_v2(void **context)
{
	*context = stack[--depth];
	return CUDA_OK;
}

int cuCtxGetFlags(unsigned *flags)
{
	LOCKED;

	*flags = context_flags[*stand_in_context()] | CONTEXT_MAPS_HOST;
	return CUDA_OK;
}

/* Its documentation does not list the one that every context has. */
int cuCtxSetFlags(unsigned flags)
{
	LOCKED;

	if (flags & CONTEXT_MAPS_HOST)
		return CUDA_BAD_VALUE;
	context_flags[*stand_in_context()] = flags;
	return CUDA_OK;
}

void stand_in_finish_frees(void)
{
	for (struct piece *piece = pieces; piece < pieces + MOST_ALLOCATIONS; piece++)
		if (piece->is_doomed)
			stand_in_drop(piece);
}

static void call_back(enum cupti_domain domain, uint32_t id, const void *data)
{
	calling_back = true;
	if (tool.enabled[domain][id])
		tool.callback(tool.context, domain, id, data);
	calling_back = false;
}

/* The result is NULL before the call acts. */
static void report_call(uint32_t id, const void *parameters, const int *result)
{
	struct cupti_call call = { result != NULL, .parameters = parameters, .result = result,
				   .context = stand_in_context() };

	call_back(DOMAIN_CALLS, id, &call);
}

struct piece *stand_in_piece_in(uintptr_t addr, size_t len)
{
	for (struct piece *piece = pieces; piece < pieces + MOST_ALLOCATIONS; piece++)
		if (piece->len && addr < piece->addr + piece->len && piece->addr < addr + len)
			return piece;
	return NULL;
}

uint64_t stand_in_serial(uintptr_t addr)
{
	LOCKED;

	return stand_in_piece_in(addr, 1) ? stand_in_piece_in(addr, 1)->serial : 0;
}

struct piece stand_in_piece(uintptr_t addr, size_t len, uint32_t made_by)
{
	static uint64_t serial;

	serial++;
	return (struct piece){ addr, len, serial, serial, made_by, .context = stand_in_context() };
}

void stand_in_remap(uintptr_t addr)
{
	LOCKED;

	stand_in_piece_in(addr, 1)->serial = stand_in_piece(0, 0, 0).serial;
}

/* Each allocation has new bytes. Mappings in the reservation lie side by side in the file too. */
static void add_piece(uint32_t id, uintptr_t addr, size_t len)
{
	struct piece *spare = pieces;

	while (spare->len)
		spare++;
	*spare = stand_in_piece(addr, len, id);
	spare->file = file;
	spare->offset = id == CALL_MAP ? addr - base : (spare->serial + 1) * MEMORY;
	if (pwrite(file, &spare->offset, sizeof(spare->offset),
		   (off_t)stand_in_table_offset(addr)) < 0)
		abort();
}

/* The lowest address that fits, so that a freed one is used again at once. */
int stand_in_place(uint32_t id, uintptr_t *addr, size_t len)
{
	uintptr_t at = base;

	if (stand_in_has_unmapped_pin())
		return CUDA_ALREADY_MAPPED;
	for (const struct piece *taken; (taken = stand_in_piece_in(at, len));)
		at = clt_align_up(taken->addr + taken->len, len < BLOCK ? ALIGNMENT : BLOCK);
	if (at + len > base + MEMORY)
		return CUDA_NO_MEMORY;
	add_piece(id, at, len);
	*addr = at;
	return CUDA_OK;
}

static int allocate(uint32_t id, const void *parameters, uintptr_t *addr, size_t len)
{
	LOCKED;
	int result;

	report_call(id, parameters, NULL);
	result = stand_in_context() ? stand_in_place(id, addr, len) : CUDA_NO_CONTEXT;
	report_call(id, parameters, &result);
	return result;
}

int cuMemAlloc_v2(uintptr_t *addr, size_t len)
{
	return allocate(CALL_ALLOC, &(struct alloc_parameters){ addr, len }, addr, len);
}

int cuMemAllocManaged(uintptr_t *addr, size_t len, unsigned flags)
{
	return allocate(CALL_ALLOC_MANAGED, &(struct alloc_parameters){ addr, len }, addr, len);
}

int cuMemAllocAsync(uintptr_t *addr, size_t len, void *stream)
{
	return allocate(CALL_ALLOC_ASYNC, &(struct alloc_parameters){ addr, len }, addr, len);
}

int cuMemAllocFromPoolAsync(uintptr_t *addr, size_t len, void *pool, void *stream)
{
	return allocate(CALL_ALLOC_FROM_POOL, &(struct alloc_parameters){ addr, len }, addr, len);
}

int cuLibraryGetManaged(uintptr_t *addr, size_t *len, void *library, const char *name)
{
	LOCKED;

	*len = BLOCK;
	return stand_in_place(LIBRARY_VARIABLE, addr, *len);
}

/* The library has a module in the last device's context only. */
int cuLibraryUnload(void *library)
{
	LOCKED;
	int *context = &contexts[DEVICES - 1];

	call_back(DOMAIN_RESOURCES, RESOURCE_MODULE_ENDS, &context);
	for (struct piece *piece = pieces; piece < pieces + MOST_ALLOCATIONS; piece++)
		if (piece->made_by == LIBRARY_VARIABLE)
			stand_in_drop(piece);
	return CUDA_OK;
}

int cuMemAllocPitch_v2(uintptr_t *addr, size_t *pitch, size_t width, size_t height, unsigned unit)
{
	*pitch = clt_align_up(width, ALIGNMENT);
	return allocate(CALL_ALLOC_PITCH, &(struct pitch_parameters){ addr, pitch, width, height },
			addr, *pitch * height);
}

static int release(uint32_t id, uintptr_t addr)
{
	LOCKED;
	struct piece *piece = stand_in_piece_in(addr, 1);
	int result = piece && piece->addr == addr ? CUDA_OK : CUDA_BAD_VALUE;

	report_call(id, &addr, NULL);
	if (result == CUDA_OK && id == CALL_FREE_ASYNC)
		piece->is_doomed = true;
	else if (result == CUDA_OK)
		stand_in_drop(piece);
	report_call(id, &addr, &result);
	return result;
}

int cuMemFree_v2(uintptr_t addr)
{
	return release(CALL_FREE, addr);
}

int cuMemFreeAsync(uintptr_t addr, void *stream)
{
	return release(CALL_FREE_ASYNC, addr);
}

int cuMemAddressReserve(uintptr_t *addr, size_t len, size_t alignment, uintptr_t wish,
			uint64_t flags)
{
	*addr = base + MEMORY;
	return len <= RESERVATION ? CUDA_OK : CUDA_NO_MEMORY;
}

int cuMemMap(uintptr_t addr, size_t len, size_t offset, uint64_t handle, uint64_t flags)
{
	LOCKED;

	if (stand_in_piece_in(addr, len))
		return CUDA_BAD_VALUE;
	add_piece(CALL_MAP, addr, len);
	return CUDA_OK;
}

int cuMemUnmap(uintptr_t addr, size_t len)
{
	LOCKED;

	for (struct piece *piece; (piece = stand_in_piece_in(addr, len));)
		stand_in_drop(piece);
	return CUDA_OK;
}

int cuDevicePrimaryCtxReset_v2(int device)
{
	LOCKED;
	int *context = &contexts[-device];

	call_back(DOMAIN_RESOURCES, RESOURCE_CONTEXT_ENDS, &context);
	for (struct piece *piece = pieces; piece < pieces + MOST_ALLOCATIONS; piece++)
		if (piece->context == context)
			stand_in_drop(piece);
	context_flags[-device] = 0;
	stand_in_drop_pins(context);
	stand_in_end_fault();
	return CUDA_OK;
}

/* Small allocations share a mapping, and the range of a mapped one is its whole reservation. */
static void answer(const struct piece *piece, unsigned type, enum pointer_attribute attribute,
		   void *value)
{
	uint32_t id = piece->made_by;
	size_t unit = id == CALL_MAP ? 1 : BLOCK;
	uintptr_t mapping = clt_align_down(piece->addr, unit);

	switch (attribute) {
	case POINTER_CONTEXT:
		*(void **)value = id == CALL_MAP || id == CALL_ALLOC_ASYNC ? NULL : piece->context;
		break;
	case POINTER_COPIES_WAIT:
		*(bool *)value = piece->copies_wait;
		break;
	case POINTER_MEMORY_TYPE:
		*(unsigned *)value = type;
		break;
	case POINTER_BUFFER_ID:
		*(uint64_t *)value = piece->buffer_id;
		break;
	case POINTER_BLOCK_ID:
		*(uint64_t *)value = piece->serial == piece->buffer_id ? 1 : piece->serial;
		break;
	case POINTER_IS_MANAGED:
		*(unsigned *)value = type == MEMORY_TYPE_DEVICE &&
				     (id == CALL_ALLOC_MANAGED || id == CALL_ALLOC_FROM_POOL ||
				      id == LIBRARY_VARIABLE);
		break;
	case POINTER_DEVICE:
		*(int *)value = piece->context ? *piece->context : -2;
		break;
	case POINTER_IS_PLAIN:
		*(int *)value = id == CALL_ALLOC || id == CALL_ALLOC_PITCH;
		break;
	case POINTER_POOL:
		*(void **)value =
			id == CALL_ALLOC_ASYNC || id == CALL_ALLOC_FROM_POOL ? pieces : NULL;
		break;
	case POINTER_START:
		*(uintptr_t *)value = id == CALL_MAP ? base + MEMORY : piece->addr;
		break;
	case POINTER_SIZE:
		*(size_t *)value = id == CALL_MAP ? RESERVATION : piece->len;
		break;
	case POINTER_MAPPING_START:
		*(uintptr_t *)value = mapping;
		break;
	case POINTER_MAPPING_SIZE:
		*(size_t *)value = clt_align_up(piece->addr + piece->len, unit) - mapping;
		break;
	}
}

static bool answer_all(unsigned count, const enum pointer_attribute *attributes, void **values,
		       uintptr_t addr)
{
	LOCKED;
	const struct piece *device = stand_in_piece_in(addr, 1);
	const struct piece *piece = device ? device : stand_in_pin_at(addr);

	for (unsigned i = 0; piece && i < count; i++)
		answer(piece, device ? MEMORY_TYPE_DEVICE : MEMORY_TYPE_PINNED, attributes[i],
		       values[i]);
	return piece;
}

int cuPointerGetAttribute(void *value, enum pointer_attribute attribute, uintptr_t addr)
{
	return answer_all(1, &attribute, &value, addr) ? CUDA_OK : CUDA_BAD_VALUE;
}

/*
 * The real driver may hang when a callback calls it. For unknown memory it leaves some values as
 * they are, and this leaves all. A search of a sanitizer's reservations asks millions of times.
 */
int cuPointerGetAttributes(unsigned count, const enum pointer_attribute *attributes, void **values,
			   uintptr_t addr)
{
	if (calling_back)
		abort();
	if (!base)
		return CUDA_NOT_STARTED;
	/* Its documentation lists none of these. */
	for (unsigned i = 0; i < count; i++)
		if (attributes[i] >= POINTER_MAPPING_SIZE)
			return CUDA_BAD_VALUE;
	if (stand_in_is_device_address(addr) || stand_in_pinned_count())
		answer_all(count, attributes, values, addr);
	return CUDA_OK;
}

int cuptiSubscribe(void **subscriber, cupti_callback *callback, void *context)
{
	if (tool.callback)
		return CUPTI_TAKEN;
	tool.callback = callback;
	tool.context = context;
	*subscriber = &tool;
	return CUDA_OK;
}

int cuptiUnsubscribe(void *subscriber)
{
	memset(&tool, 0, sizeof(tool));
	return CUDA_OK;
}

int cuptiEnableCallback(uint32_t on, void *subscriber, enum cupti_domain domain, uint32_t id)
{
	tool.enabled[domain][id] = on;
	return CUDA_OK;
}

int cuptiGetDeviceId(void *context, uint32_t *ordinal)
{
	*ordinal = *(int *)context;
	return CUDA_OK;
}
