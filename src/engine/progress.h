/* Progress, for callers that hold the engine's lock. Channels may end and be freed in it. */
#ifndef ENGINE_PROGRESS_H
#define ENGINE_PROGRESS_H

#include "engine/core/state.h"

/* Returns whether there is more to do that needs nothing from a peer. */
bool progress(struct engine *engine);

/* Only the links whose bell has rung. */
void progress_bells(struct engine *engine);

#endif
