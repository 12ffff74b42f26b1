/* RMA and atomic operations, at their target. */
#ifndef ENGINE_RMA_TARGET_H
#define ENGINE_RMA_TARGET_H

#include "engine/core/state.h"

/* Handles every frame that starts an RMA operation. */
int rma_target_on_frame(struct channel *channel, const struct arrival *arrival);

#endif
