/* The sends that wait on a channel. */
#ifndef ENGINE_SEND_H
#define ENGINE_SEND_H

#include "engine/state.h"

/* Starts queued sends, in order, as far as there is room. */
void send_queued(struct channel *channel);

/* Completes the sends whose frames the peer has consumed. */
void send_note_deliveries(struct channel *channel);

bool send_cancel(struct engine *engine, const void *context);

#endif
