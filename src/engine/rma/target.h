/* One-sided accesses, at their target. */
#ifndef ENGINE_RMA_TARGET_H
#define ENGINE_RMA_TARGET_H

#include "engine/core/state.h"

/* Handles every frame that starts an access. */
int serve_frame(struct channel *channel, const struct arrival *arrival);

/*
 * A long access is an operation with OP_SERVED, whose buffer may be touched only between these two
 * calls. The first fails once it has nothing more to move: its region has closed, which sets its
 * error, or it was withdrawn.
 */
bool serve_enter(struct op *op);
void serve_leave(struct op *op);

/* Sends the refusal of such an operation, unless there is no room. */
bool serve_refuse(struct channel *channel, const struct op *op);

/* In place of its report. A failure is the initiator's to hear of. */
void serve_end(struct engine *engine, struct op *op);

#endif
