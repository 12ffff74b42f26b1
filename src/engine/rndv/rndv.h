/*
 * Moving the bytes of a message whose RTS has been matched.
 *
 * While the sender keeps calling in, it stages the bytes from the front and both cores copy at
 * once. When it falls silent, the receiver reads from the end of its buffer directly, until the two
 * meet. The sender's buffer is busy until FIN, and no one writes another's private memory.
 *
 * Each link also measures whether to read directly from the start. With a core to spare, the time
 * that passes decides. With traffic both ways the work does: one copy by the kernel against two of
 * ours. Where peers share a core, reading directly also saves waiting for the sender's turn.
 */
#ifndef ENGINE_RNDV_RNDV_H
#define ENGINE_RNDV_RNDV_H

#include "engine/core/state.h"

/* More than is ever in flight, so a sample sees the waits too. */
enum {
	RNDV_SAMPLE_SIZE = 2 * CLT_MIB
};

/* What an RTS says. Without iovecs, the sender's bytes cannot be read directly. */
struct rts {
	uint64_t ticket;
	struct buffer remote;
	const void *bytes; /* the whole message, or NULL */
};

/* The operation's result is filled in; its buffer may be shorter than the message. */
void rndv_accept(struct channel *channel, struct op *op, const struct rts *rts);

/* Reserves an RTS, with that many words and so long a payload, and gives it a ticket. */
bool rndv_reserve_rts(struct channel *channel, struct op *op, unsigned words, size_t size);

/* The same, with the operation's iovecs in place as its payload. */
bool rndv_prepare_rts(struct channel *channel, struct op *op, unsigned words);

/* Copies from the peer's memory. After an error but -EFAULT, only mapped regions can be read. */
int rndv_read(struct channel *channel, const struct buffer *to, const struct buffer *from);

/* Reads the last bytes that have yet to move. Returns how many, or 0 if it cannot. */
size_t rndv_read_end(struct channel *channel, struct op *op, size_t most);

/* Whether what has been read directly ends otherwise than the last time, and so is fresh data. */
bool rndv_bytes_are_new(struct channel *channel, const struct op *op);

/* Whether we have waited long enough for the peer's help. */
bool rndv_sender_is_silent(struct channel *channel);

/* The send that a frame with that many words is about, or NULL. */
struct op *rndv_find_send(struct channel *channel, const struct arrival *arrival, unsigned words);

/* Frame handlers. */
int rndv_on_cts(struct channel *channel, const struct arrival *arrival);
int rndv_on_data(struct channel *channel, const struct arrival *arrival);
int rndv_on_fin(struct channel *channel, const struct arrival *arrival);

/* These return whether they have more to do that needs nothing from the peer. */
bool rndv_advance_sends(struct channel *channel);
bool rndv_advance_receives(struct channel *channel);

#endif
