/* One-sided accesses, at their target. */
#ifndef ENGINE_RMA_TARGET_H
#define ENGINE_RMA_TARGET_H

#include "engine/core/state.h"

/* Handles every frame that starts an access. */
int rma_target_on_frame(struct channel *channel, const struct arrival *arrival);

/*
 * A long access is an operation with OP_AT_TARGET, whose buffer may be touched only between these
 * two calls. The first fails once it has nothing more to move: its region has closed, which sets
 * its error, or it was withdrawn.
 */
bool rma_target_enter(struct op *op);
void rma_target_leave(struct op *op);

/* Sends the refusal of such an operation, unless there is no room. */
bool rma_target_refuse(struct channel *channel, const struct op *op);

/* In place of its report. A failure is the initiator's to hear of. */
void rma_target_end(struct engine *engine, struct op *op);

#endif
