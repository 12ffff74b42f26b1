/* Writing a frame's payload, through the caches or past them: whichever is faster on this link. */
#ifndef ENGINE_DATA_STAGE_H
#define ENGINE_DATA_STAGE_H

#include "engine/data/buffer.h"
#include "engine/data/tuner.h"
#include "link/link.h"

/* Below this, the fence after a copy past the caches costs more than it saves. */
#define STAGE_MEASURED_SIZE (MOST_PREPARED + 1)

/* The link's tuners are for short and for long fragments. */
CLT_NOINLINE void stage_any(const struct link *link, struct tuner tuners[2], void *payload,
			    const struct buffer *buffer, size_t offset, size_t len);

/* Bytes for each frame, of that many to stage. Shorter frames let the receiver start sooner. */
static inline size_t fragment_size(const struct buffer *buffer, size_t len)
{
	return len <= 2 * BLOCK_SIZE && !buffer_is_on_device(buffer) ? BLOCK_SIZE / 2 : BLOCK_SIZE;
}

#endif
