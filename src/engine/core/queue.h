/* The sends and RMA operations that wait on a channel, for room or behind a fence. */
#ifndef ENGINE_CORE_QUEUE_H
#define ENGINE_CORE_QUEUE_H

#include "engine/core/state.h"

/* Starts them, in order, as far as there is room. */
void queue_start(struct channel *channel);

/* The same, and then says whether a new operation with those flags may start too. */
bool queue_admits(struct channel *channel, uint64_t flags);

/* Whether the first of them waits for earlier operations to end. */
bool queue_is_fenced(struct channel *channel);

/* Whether one more may wait. The first refusal is printed. */
bool queue_has_room(struct channel *channel);

bool queue_cancel(struct engine *engine, const void *context);

#endif
