/*
 * The copies that the process's engines make in one CUDA context.
 *
 * Issuing a copy costs microseconds, and so does waiting for one. So copies to and from pinned
 * memory gather in a batch, which goes to the driver in one call. Queueing a copy gives a ticket,
 * and one wait serves every ticket so far. Copies in a batch have no order among them.
 *
 * After a failure, which in CUDA mostly ends the context too, every wait fails. A stream lasts as
 * long as the process, since freeing pinned memory waits for kernels. Each call takes its lock.
 */
#ifndef ENGINE_DEVICE_STREAM_H
#define ENGINE_DEVICE_STREAM_H

#include <sys/uio.h>

#include "base/util.h"

/* Long enough to hide the cost of issuing a copy, and short enough to overlap with the CPU's. */
#define DEVICE_CHUNK (512 * CLT_KIB)

struct device_stream;

/* Memory that has no context of its own uses the device's primary one. NULL if CUDA fails. */
struct device_stream *stream_for(void *context, int ordinal);

/* As cuda_enter, but it gives true for success, and also fails once the device has been reset. */
bool stream_enter(const struct device_stream *stream, int *saved_mode);

/* From now on the context's plain copies finish before they return. Waits for earlier ones. */
void stream_make_copies_wait(struct device_stream *stream);

struct pinned {
	struct pinned_block *block; /* NULL if the bytes have moved to the heap */
	char *bytes;                /* NULL if it holds none */
};

/* Takes up to two chunks. No copy may be on its way when they are released. */
bool stream_take(struct device_stream *stream, size_t len, struct pinned *pinned);
void stream_release(struct device_stream *stream, struct pinned *pinned);

/* Moves that many to the heap, if it has room. */
void stream_unpin(struct device_stream *stream, struct pinned *pinned, size_t len);

/*
 * These three queue a copy and give its ticket. Adjacent ones with the same buffer ID become one,
 * unless that is 0. An upload is done with the host's bytes when it returns.
 */
uint64_t stream_download(struct device_stream *stream, const struct pinned *to, size_t offset,
			 struct iovec from, uint64_t id);
uint64_t stream_upload(struct device_stream *stream, struct iovec to, const char *from,
		       uint64_t id);
uint64_t stream_copy(struct device_stream *stream, struct iovec to, uintptr_t from);

/* Starts the batch. */
void stream_submit(struct device_stream *stream);

/* Waits for the copy with that ticket and all before it. False if the stream has failed. */
bool stream_wait(struct device_stream *stream, uint64_t ticket);

/* Waits for every copy in the process. */
void streams_wait(void);

#endif
