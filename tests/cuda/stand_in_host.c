/* The stand-in's pinning of host memory, and its copies. */
#include "cuda/stand_in_parts.h"

#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#define ARENA (256 * CLT_MIB)

enum {
	SLOTS = 16
};

/* Only the first kind fills its slot in the ring. io_uring cannot pin read-only memory. */
enum {
	REGISTERED,
	REGISTERED_READ_ONLY,
	ALLOCATED
};

static struct io_uring ring;
static struct piece pins[SLOTS];
static _Atomic unsigned pin_count;
static size_t pageable_bytes;
static char *arena; /* of allocated memory */

static char *reserve(void *addr, size_t len)
{
	return mmap(addr, len, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED : 0), -1,
		    0);
}

bool stand_in_start_host(void)
{
	return !io_uring_queue_init(1, &ring, 0) && !io_uring_register_buffers_sparse(&ring, SLOTS);
}

void stand_in_forget_host(void)
{
	memset(pins, 0, sizeof(pins));
	pin_count = 0;
}

/* By bytes: neighbours in one page do not overlap. */
static struct piece *pin_in(uintptr_t addr, size_t len)
{
	for (struct piece *pin = pins; pin < pins + SLOTS; pin++)
		if (pin->len && addr < pin->addr + pin->len && pin->addr < addr + len)
			return pin;
	return NULL;
}

const struct piece *stand_in_pin_at(uintptr_t addr)
{
	return pin_in(addr, 1);
}

unsigned stand_in_pinned_count(void)
{
	return pin_count;
}

size_t stand_in_pageable_bytes(void)
{
	LOCKED;

	return pageable_bytes;
}

/* The real driver fails when the kernel gives it such an address for memory of its own. */
bool stand_in_has_unmapped_pin(void)
{
	for (const struct piece *pin = pins; pin < pins + SLOTS; pin++) {
		uintptr_t start = clt_align_down(pin->addr, getpagesize());

		if (pin->len && msync((void *)start, pin->addr + pin->len - start, MS_ASYNC))
			return true;
	}
	return false;
}

static int add_pin(void *addr, size_t len, uint32_t kind)
{
	struct iovec range = { addr, len };
	int slot = 0, filled = 0, result = stand_in_begin_unsafe_call();

	if (result)
		return result;
	if (pin_in((uintptr_t)addr, len))
		return CUDA_ALREADY_PINNED;
	while (slot < SLOTS && pins[slot].len)
		slot++;
	if (slot == SLOTS)
		return CUDA_NO_MEMORY;
	if (kind == REGISTERED)
		filled = io_uring_register_buffers_update_tag(&ring, slot, &range, NULL, 1);
	if (filled < 0)
		return filled == -ENOMEM ? CUDA_NO_MEMORY : CUDA_BAD_VALUE;
	pins[slot] = stand_in_piece((uintptr_t)addr, len, kind);
	pin_count++;
	return CUDA_OK;
}

static void drop_pin(struct piece *pin)
{
	io_uring_register_buffers_update_tag(&ring, pin - pins, &(struct iovec){ 0 }, NULL, 1);
	if (pin->made_by == ALLOCATED)
		reserve((void *)pin->addr, pin->len);
	pin->len = 0;
	pin_count--;
}

void stand_in_drop_pins(const int *context)
{
	for (struct piece *pin = pins; pin < pins + SLOTS; pin++)
		if (pin->len && pin->context == context)
			drop_pin(pin);
}

int cuMemHostRegister_v2(void *addr, size_t len, unsigned flags)
{
	LOCKED;

	return add_pin(addr, len, flags & PIN_READ_ONLY ? REGISTERED_READ_ONLY : REGISTERED);
}

int cuMemHostUnregister(void *addr)
{
	LOCKED;
	int result = stand_in_begin_unsafe_call();
	struct piece *pin;

	if (result)
		return result;
	stand_in_wait_for_kernel();
	pin = pin_in((uintptr_t)addr, 1);
	if (!pin || pin->addr != (uintptr_t)addr)
		return CUDA_NOT_PINNED;
	drop_pin(pin);
	return CUDA_OK;
}

/* The lowest address that fits, so that allocations lie end to end. */
int cuMemHostAlloc(void **addr, size_t len, unsigned flags)
{
	LOCKED;
	uintptr_t at = (uintptr_t)(arena = arena ?: reserve(NULL, ARENA));

	for (const struct piece *taken; (taken = pin_in(at, len));)
		at = clt_align_up(taken->addr + taken->len, getpagesize());
	if (at + len > (uintptr_t)arena + ARENA)
		return CUDA_NO_MEMORY;
	*addr = mmap((void *)at, len, PROT_READ | PROT_WRITE,
		     MAP_SHARED | MAP_ANONYMOUS | MAP_FIXED, -1, 0);
	return *addr == MAP_FAILED ? CUDA_NO_MEMORY : add_pin(*addr, len, ALLOCATED);
}

int cuMemFreeHost(void *addr)
{
	return cuMemHostUnregister(addr);
}

static ssize_t move_pinned(int slot, bool upload, int file, void *host, size_t len, uint64_t offset)
{
	struct io_uring_sqe *request = io_uring_get_sqe(&ring);
	struct io_uring_cqe *completion;
	int result;

	if (upload)
		io_uring_prep_write_fixed(request, file, host, len, offset, slot);
	else
		io_uring_prep_read_fixed(request, file, host, len, offset, slot);
	io_uring_submit(&ring);
	while (io_uring_wait_cqe(&ring, &completion))
		continue;
	result = completion->res;
	io_uring_cqe_seen(&ring, completion);
	return result;
}

/* The first byte decides: a copy that begins in a pinned range must end there. */
static int move(bool upload, uintptr_t device, void *host, size_t len)
{
	const struct piece *pin = pin_in((uintptr_t)host, 1);
	const struct piece *first = stand_in_piece_in(device, 1);
	const struct piece *last = stand_in_piece_in(device + len - 1, 1);
	uint64_t offset;
	ssize_t moved;
	int file;

	if (!first || !last || last->offset - first->offset != last->addr - first->addr ||
	    (pin && (uintptr_t)host + len > pin->addr + pin->len))
		return CUDA_BAD_VALUE;
	file = first->file;
	offset = first->offset + (device - first->addr);
	pageable_bytes += pin ? 0 : len;
	if (pin && pin->made_by == REGISTERED)
		moved = move_pinned(pin - pins, upload, file, host, len, offset);
	else
		moved = upload ? pwrite(file, host, len, (off_t)offset)
			       : pread(file, host, len, (off_t)offset);
	return moved == (ssize_t)len ? CUDA_OK : CUDA_BAD_VALUE;
}

static int move_between_devices(uintptr_t to, uintptr_t from, size_t len)
{
	void *bytes = calloc(1, len);
	int result = move(false, from, bytes, len);

	if (!result)
		result = move(true, to, bytes, len);
	free(bytes);
	return result;
}

int stand_in_copy(uintptr_t to, uintptr_t from, size_t len)
{
	bool to_device = stand_in_is_device_address(to);

	if (stand_in_is_device_address(from))
		return to_device ? move_between_devices(to, from, len)
				 : move(false, from, (void *)to, len);
	if (to_device)
		return move(true, to, (void *)from, len);
	memcpy((void *)to, (void *)from, len);
	return CUDA_OK;
}

int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t len)
{
	LOCKED;

	return move(true, to, (void *)from, len);
}

int cuMemcpyDtoH_v2(void *to, uintptr_t from, size_t len)
{
	LOCKED;

	return move(false, from, to, len);
}
