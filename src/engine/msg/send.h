/* Starting a send. */
#ifndef ENGINE_MSG_SEND_H
#define ENGINE_MSG_SEND_H

#include "engine/core/state.h"

#define INLINE_SIZE frame_room(MESSAGE_WORDS)

/* A short send with nothing ahead of it is over when its frame is written. False for any other. */
bool send_at_once(struct engine *engine, const struct request *request);

/* Starts or queues any send. Gives 0, -FI_EAGAIN or -FI_ENOMEM. */
int send_on(struct channel *channel, const struct request *request);

/* The same for one with a device buffer. It is no inject. */
int send_from_device(struct channel *channel, const struct request *request);

/* Completes the operations whose frames the peer has consumed. */
void send_note_deliveries(struct channel *channel);

/* Fills the receive of a message to the engine itself, if it is posted and nothing is ahead. */
bool send_to_self(struct channel *channel, const struct request *request);

#endif
