/* What RMA keeps in a channel. */
#ifndef ENGINE_RMA_STATE_H
#define ENGINE_RMA_STATE_H

#include "engine/core/op.h"
#include "engine/rma/mr.h"

/* A copy of a slot of the peer's MR table. */
struct cached_mr {
	uint64_t key;
	struct mr_ref mr_ref;
	struct extent extent;
};

struct channel_rma {
	size_t count, pieces_owed;  /* of our operations that have started and not finished */
	size_t written_bytes;       /* by the parts of the peer's unfinished write */
	uint64_t written_region;    /* its serial, or 0 if the first part was refused */
	size_t result_bytes;        /* of the result that the peer's next frame asks for */
	uint16_t refusals;          /* read so far */
	struct cached_mr cached_mr; /* the last one used */
};

#endif
