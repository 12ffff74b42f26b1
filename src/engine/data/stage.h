/* Writing and reading a frame's payload, by whichever way to copy is fastest on this link. */
#ifndef ENGINE_DATA_STAGE_H
#define ENGINE_DATA_STAGE_H

#include "engine/data/buffer.h"
#include "engine/data/tuner.h"
#include "link/link.h"

/* Below this, the fence after a copy past the caches costs more than it saves. */
#define STAGE_MEASURED_SIZE (MOST_PREPARED + 1)

#define STREAM_FRAMES 8 /* written with none read between them */

struct stage_tuners {
	struct tuner pool[3]; /* short fragments, long ones and packers */
	struct tuner swap, out;
};

/* Writes at least STAGE_MEASURED_SIZE bytes of host memory where another core will read them. */
void stage_at(struct stage_tuners *tuners, bool is_swapped, char *to, const struct buffer *buffer,
	      size_t offset, size_t len);

/* Writes the payload of a frame that has been reserved. */
CLT_NOINLINE void stage_any(struct link *link, struct stage_tuners *tuners, unsigned words,
			    const struct buffer *buffer, size_t offset, size_t len);

/* Like buffer_write. */
void unstage(struct stage_tuners *tuners, const struct buffer *buffer, size_t offset,
	     const void *payload, size_t len);

/*
 * Bytes for each frame, of that many to stage. Shorter frames let the receiver start sooner, which
 * gains nothing where swap makes them quick to write, or in the midst of a stream.
 */
static inline size_t fragment_size(const struct link *link, const struct buffer *buffer, size_t len)
{
	return len <= 2 * BLOCK_SIZE && !buffer_is_on_device(buffer) && !link->swap.owned &&
			       link->tx.burst < STREAM_FRAMES
		       ? BLOCK_SIZE / 2
		       : BLOCK_SIZE;
}

#endif
