/* The stand-in's pinning of host memory, and its copies. */
#include "cuda/stand_in.h"

#include <liburing.h>
#include <unistd.h>

enum {
	SLOTS = 8,
	CUDA_NOT_PINNED = 713
};

static struct io_uring ring;
static struct iovec pinned[SLOTS];
static bool read_only[SLOTS]; /* io_uring cannot pin such memory, so the slot stays empty */

bool stand_in_start_host(void)
{
	return !io_uring_queue_init(1, &ring, 0) && !io_uring_register_buffers_sparse(&ring, SLOTS);
}

static int slot_in(const char *addr, size_t len)
{
	for (int slot = 0; slot < SLOTS; slot++) {
		const char *start = pinned[slot].iov_base;

		if (start && addr < start + pinned[slot].iov_len && start < addr + len)
			return slot;
	}
	return -1;
}

unsigned stand_in_pinned_count(void)
{
	unsigned count = 0;

	for (int slot = 0; slot < SLOTS; slot++)
		count += pinned[slot].iov_base != NULL;
	return count;
}

static bool has_context(void)
{
	void *context;

	return !cuCtxGetCurrent(&context) && context;
}

int cuMemHostRegister_v2(void *addr, size_t len, unsigned flags)
{
	struct iovec range = { addr, len };
	int slot = 0, filled = 0;

	if (!has_context())
		return CUDA_NO_CONTEXT;
	if (slot_in(addr, len) >= 0)
		return CUDA_ALREADY_PINNED;
	while (slot < SLOTS && pinned[slot].iov_base)
		slot++;
	if (slot == SLOTS)
		return CUDA_NO_MEMORY;
	read_only[slot] = flags & PIN_READ_ONLY;
	if (!read_only[slot])
		filled = io_uring_register_buffers_update_tag(&ring, slot, &range, NULL, 1);
	if (filled < 0)
		return filled == -ENOMEM ? CUDA_NO_MEMORY : CUDA_BAD_VALUE;
	pinned[slot] = range;
	return CUDA_OK;
}

int cuMemHostUnregister(void *addr)
{
	int slot = slot_in(addr, 1);

	if (!has_context())
		return CUDA_NO_CONTEXT;
	if (slot < 0 || pinned[slot].iov_base != addr)
		return CUDA_NOT_PINNED;
	pinned[slot] = (struct iovec){ 0 };
	io_uring_register_buffers_update_tag(&ring, slot, &pinned[slot], NULL, 1);
	return CUDA_OK;
}

static ssize_t write_pinned(int slot, int file, const void *from, size_t len, uint64_t offset)
{
	struct io_uring_cqe *completion;
	int result;

	io_uring_prep_write_fixed(io_uring_get_sqe(&ring), file, from, len, offset, slot);
	io_uring_submit(&ring);
	while (io_uring_wait_cqe(&ring, &completion))
		continue;
	result = completion->res;
	io_uring_cqe_seen(&ring, completion);
	return result;
}

/* A source that is pinned only in part fails, as it does with the real driver. */
int cuMemcpyHtoD_v2(uintptr_t to, const void *from, size_t len)
{
	uint64_t offset;
	int file = stand_in_file(to, &offset), slot = slot_in(from, len);
	ssize_t written = slot < 0 || read_only[slot] ? pwrite(file, from, len, (off_t)offset)
						      : write_pinned(slot, file, from, len, offset);

	return written == (ssize_t)len ? CUDA_OK : CUDA_BAD_VALUE;
}

int cuMemcpyDtoH_v2(void *to, uintptr_t from, size_t len)
{
	uint64_t offset;
	int file = stand_in_file(from, &offset);

	return pread(file, to, len, (off_t)offset) == (ssize_t)len ? CUDA_OK : CUDA_BAD_VALUE;
}
