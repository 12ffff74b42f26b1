/* A program's bytes, addressed by offset. Only this folder's code copies to or from them. */
#ifndef ENGINE_DATA_BUFFER_H
#define ENGINE_DATA_BUFFER_H

#include <sys/uio.h>

#include "engine/data/copy.h"

#define ENGINE_IOV_LIMIT 4
#define ENGINE_MESSAGE_LIMIT ((size_t)1 << 47)

enum memory_type {
	MEMORY_HOST,
	MEMORY_DEVICE, /* the engine's own packer: see device/staged.h */
};

/*
 * Bytes that only their owner can reach, such as a derived datatype's. Each operation asks for its
 * bytes once and in order. The calls come under the engine's lock, so they must not call the
 * engine.
 */
struct packer {
	void (*pack)(struct packer *packer, size_t offset, void *to, size_t len);
	void (*unpack)(struct packer *packer, size_t offset, const void *from, size_t len);
	enum memory_type memory;
	/*
	 * With these two, the engine asks CUDA about the address of one of the bytes. For device
	 * memory it then calls next in place of the others: for the next piece, of 1 to most bytes.
	 */
	const void *address;
	struct iovec (*next)(struct packer *packer, size_t most);
};

/* With a count, its iovecs add up to len. With none, a packer has the bytes. */
struct buffer {
	size_t len, count;
	union {
		struct iovec iov[ENGINE_IOV_LIMIT];
		struct packer *packer;
	};
};

#define BUFFER_AT(base, size) ((struct buffer){ size, 1, { { { (void *)(base), size } } } })

/* Unrolled, since a structure that is indexed by a variable cannot stay in registers. */
CLT_INLINE void buffer_set(struct buffer *buffer, const struct iovec *iov, size_t count, size_t len)
{
	buffer->len = len;
	buffer->count = count;
#pragma GCC unroll 4
	for (size_t i = 0; i < ENGINE_IOV_LIMIT; i++) {
		if (i == count)
			break;
		buffer->iov[i].iov_base = iov[i].iov_base;
		buffer->iov[i].iov_len = iov[i].iov_len;
	}
}

/* For the fast paths, where a copy of the whole structure would keep it out of registers. */
CLT_INLINE void buffer_set_one(struct buffer *buffer, const void *base, size_t len)
{
	buffer->len = buffer->iov[0].iov_len = len;
	buffer->count = 1;
	buffer->iov[0].iov_base = (void *)base;
}

/* Only what is in use, and by fields, so that the original can stay in registers. */
CLT_INLINE void buffer_copy(struct buffer *to, const struct buffer *from)
{
	buffer_set(to, from->iov, from->count, from->len);
	if (!from->count)
		to->packer = from->packer;
}

static inline bool buffer_is_on_device(const struct buffer *buffer)
{
	return !buffer->count && buffer->len && buffer->packer->memory == MEMORY_DEVICE;
}

/* Whether its pieces are few enough and add up to its length. */
bool buffer_is_sound(const struct buffer *buffer);

/* Reads the iovecs of an RTS. They must add up to len, unless there are none to read from. */
bool buffer_parse(struct buffer *buffer, const void *bytes, size_t size, size_t len);

/* In these, the range lies within the buffer. A slice needs iovecs. */
void iov_slice(const struct iovec *iov, size_t offset, size_t len, struct buffer *slice);
CLT_NOINLINE void buffer_gather(void *shared, const struct buffer *buffer, size_t offset,
				size_t len);
CLT_NOINLINE void buffer_scatter(const struct buffer *buffer, size_t offset, const void *shared,
				 size_t len);

/* From the start of one to the start of the other. Both have that many bytes. */
void buffer_move(const struct buffer *to, const struct buffer *from, size_t len);

/* Whether one copy can put that many bytes at its start. */
CLT_INLINE bool buffer_takes_at_once(const struct buffer *buffer, size_t len)
{
	return buffer->count == 1 && len <= buffer->len;
}

/* Drops what does not fit. */
CLT_INLINE void buffer_write(const struct buffer *buffer, size_t offset, const void *shared,
			     size_t len)
{
	if (clt_likely(buffer_takes_at_once(buffer, offset + len)))
		copy_out((char *)buffer->iov[0].iov_base + offset, shared, len);
	else if (offset < buffer->len)
		buffer_scatter(buffer, offset, shared, clt_min(len, buffer->len - offset));
}

#endif
