/* Copies into and out of shared memory, by whichever way is measured to be fastest. */
#ifndef ENGINE_DATA_STAGE_H
#define ENGINE_DATA_STAGE_H

#include "engine/data/buffer.h"
#include "engine/data/tuner.h"

struct link;

/* Below this, the fence after a copy past the caches costs more than it saves. */
#define STAGE_MEASURED_SIZE 2560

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

#endif
