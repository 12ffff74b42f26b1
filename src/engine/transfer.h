/*
 * Moving the bytes of an offer that has been matched.
 *
 * While the sender keeps calling in, it stages the bytes from the front and both cores copy at
 * once. When it falls silent, the receiver reads from the end of its buffer directly, until the two
 * meet. The sender's buffer is busy until DONE, and no one ever writes another process's memory.
 */
#ifndef ENGINE_TRANSFER_H
#define ENGINE_TRANSFER_H

#include "engine/state.h"

/* The operation's result is filled in; its buffer may be shorter than the offer. */
void transfer_accept(struct channel *channel, struct op *op, const struct offer *offer);

/* Frame handlers. */
int transfer_on_pull(struct channel *channel, const struct arrival *arrival);
int transfer_on_data(struct channel *channel, const struct arrival *arrival);
int transfer_on_done(struct channel *channel, const struct arrival *arrival);

/* These return whether they have more to do that needs nothing from the peer. */
bool transfer_push(struct channel *channel);
bool transfer_fetch(struct channel *channel);

#endif
