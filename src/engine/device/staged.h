/*
 * A program's buffer in device memory, as a packer whose bytes pass through pinned memory.
 *
 * Packing reads a chunk ahead, so the device copies while the CPU does. Unpacking only queues its
 * copies: the bytes are in device memory after device_wait.
 */
#ifndef ENGINE_DEVICE_STAGED_H
#define ENGINE_DEVICE_STAGED_H

#include <stdatomic.h>

#include "base/pool.h"
#include "engine/device/device.h"
#include "engine/device/stream.h"

/* What the driver says of an address in device memory. */
struct device_place {
	void *context;
	int ordinal;
	uintptr_t start; /* of its allocation */
	size_t len;
	uint64_t id;
	bool has_handle;  /* its allocation can be exported */
	bool copies_wait; /* it has SYNC_MEMOPS */
};

/* False for host memory. */
bool device_locate(const void *addr, struct device_place *place);

/* The bytes from start up to end, in pinned memory once the ticket has been served. */
struct chunk {
	struct pinned pinned;
	size_t start, end;
	uint64_t ticket;
};

struct device_buffer {
	struct packer packer;
	struct buffer memory; /* the program's */
	struct device_place place;
	struct device_stream *stream;
	uint64_t ticket; /* of its last copy */
	struct chunk now, next;
	struct clt_pool *pool;       /* that it came from, if any */
	atomic_size_t *import_users; /* counts it while it reads a peer's memory: see ipc.h */
};

static inline struct device_buffer *device_buffer_of(const struct buffer *buffer)
{
	return CLT_CONTAINER(buffer->packer, struct device_buffer, packer);
}

/*
 * If any of the buffer's memory is a device's, this opens the device buffer, puts it in the
 * buffer's place and gives 1. Otherwise it gives 0 or an error. Its copies follow all earlier ones.
 */
int device_open(struct device_buffer *device, struct buffer *buffer);

/*
 * The same with a device buffer from the pool, whose copies may share a batch with earlier ones.
 * Without is_exact it may reach past its memory, as a receive may that is longer than its message.
 */
int device_open_from(struct clt_pool *pool, struct buffer *buffer, bool is_exact);

/* Waits for its copies. Both give false if any has failed. */
bool device_wait(struct device_buffer *device);
bool device_close(struct device_buffer *device);

/* Queues the copy of its first chunk, so that one wait can serve several buffers. */
void device_prefetch(struct device_buffer *device);

/* Before up to a chunk's length is packed, which cannot fail after this has given true. */
bool device_fetch(struct device_buffer *device, size_t offset, size_t len);

/* Before a wait of any length. Pinned memory is never freed, so what was fetched leaves it. */
void device_set_aside(struct device_buffer *device);

/* For a buffer with iovecs. Queues a copy of that many bytes from device memory to its start. */
void device_copy_from(struct device_buffer *device, uintptr_t from, size_t len);

#endif
