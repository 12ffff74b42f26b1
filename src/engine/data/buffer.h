/* Memory in up to ENGINE_IOV_LIMIT pieces, addressed by offset. */
#include "engine/engine.h" /* outside the guard, as it ends by including this */

#ifndef ENGINE_DATA_BUFFER_H
#define ENGINE_DATA_BUFFER_H

#include "engine/data/copy.h"

struct buffer {
	size_t len, count;
	struct iovec iov[ENGINE_IOV_LIMIT];
};

CLT_INLINE void buffer_set(struct buffer *buffer, const struct iovec *iov, size_t count, size_t len)
{
	buffer->len = len;
	buffer->count = count;
	for (size_t i = 0; i < count; i++) {
		buffer->iov[i].iov_base = iov[i].iov_base;
		buffer->iov[i].iov_len = iov[i].iov_len;
	}
}

/* Whether its pieces are few enough and add up to its length. */
bool buffer_is_sound(const struct buffer *buffer);

/* Reads a peer's list of iovecs. False unless it is well formed and adds up to len. */
bool buffer_parse(struct buffer *buffer, const void *bytes, size_t size, size_t len);

/* In these, the range lies within the iovecs. */
void iov_slice(const struct iovec *iov, size_t offset, size_t len, struct buffer *slice);
CLT_NOINLINE void iov_gather(void *shared, const struct iovec *iov, size_t offset, size_t len);
void iov_scatter(const struct iovec *iov, size_t offset, const void *shared, size_t len);

/* Drops what does not fit. */
CLT_INLINE void buffer_write(const struct buffer *buffer, size_t offset, const void *shared,
			     size_t len)
{
	if (clt_likely(buffer->count == 1 && offset + len <= buffer->len))
		copy_out((char *)buffer->iov[0].iov_base + offset, shared, len);
	else if (offset < buffer->len)
		iov_scatter(buffer->iov, offset, shared, clt_min(len, buffer->len - offset));
}

#endif
