/* The sends that wait on a channel. */
#ifndef ENGINE_MSG_SEND_H
#define ENGINE_MSG_SEND_H

#include "engine/core/state.h"

/* Starts queued sends, in order, as far as there is room. */
void send_queued(struct channel *channel);

/* Whether the first of them waits for earlier operations to end. */
bool send_is_fenced(struct channel *channel);

/* Completes the sends whose frames the peer has consumed. */
void send_note_deliveries(struct channel *channel);

/* The channel for a new operation, connected if need be. It may still be opening. */
int send_find_channel(struct engine *engine, fi_addr_t addr, struct channel **channel);

/* 0 if one more operation may wait for room, or what the call returns. */
int send_may_queue(struct channel *channel);

/* Gives what the call returns, for a request whose start gave that error or 0. */
ssize_t post_result(struct engine *engine, const struct request *request, uint64_t direction,
		    ssize_t error);

bool send_cancel(struct engine *engine, const void *context);

#endif
