/*
 * What an RMA operation must follow. A peer acts on frames in order, which leaves two ways to
 * overtake.
 *
 * An RMA operation that needs no frame could pass a message or an update that is still in the ring.
 * Sends keep no record for this, so the operation looks through the unread frames.
 *
 * Any RMA operation could pass the bytes of a rendezvous message. It waits until the peer has read
 * the RTS and has no matched message left to fetch, and so never for a receive that is yet to be
 * posted. A neighbour shows that count in shared memory, and another host gives it in answer to a
 * QUERY.
 */
#ifndef ENGINE_CORE_ORDER_H
#define ENGINE_CORE_ORDER_H

#include "engine/core/state.h"

/* True if nothing has been sent or updated since the ring was last found clear. */
CLT_INLINE bool order_is_known_clear(const struct channel *channel)
{
	return channel->order.clear_at == channel->engine->stats.sent;
}

CLT_INLINE void order_note_update(struct channel *channel)
{
	channel->order.clear_at = UINT64_MAX;
}

/* Whether a neighbour has acted on every message and update before that sequence number. */
bool order_is_clear(struct channel *channel, uint32_t until);

/* For the sender of a message, once its RTS has been reserved. */
static inline void order_note_rts(struct channel *channel)
{
	channel->states |= CHANNEL_RTS_OUT;
	channel->order.after_rts = channel->link.tx.sequence + 1;
}

/* A FIN changes the answer to a QUERY. */
static inline void order_note_fin(struct channel *channel)
{
	channel->order.queried = false;
}

/* For the receiver: 1 when a rendezvous message is matched, and -1 just before its FIN. */
static inline void order_count_fetching(struct channel *channel, int change)
{
	atomic_uint *count = &channel->link.rx.own->fetching;

	/* Release: an RMA operation that follows comes after the message's bytes. */
	atomic_store_explicit(count, atomic_load_explicit(count, memory_order_relaxed) + change,
			      memory_order_release);
}

/* For a channel with CHANNEL_RTS_OUT. Clears that once RMA may start, and gives true. */
bool order_follows_rndv(struct channel *channel);

/* Until the peer has come to this read's frame, later reads do not ask it first. */
static inline void order_note_absence(struct channel *channel, const struct op *read)
{
	channel->order.peer_is_absent = true;
	channel->order.after_revoked = read->rndv.until;
}

static inline bool order_peer_is_absent(struct channel *channel)
{
	if (channel->order.peer_is_absent)
		channel->order.peer_is_absent =
			link_still_unread(&channel->link, channel->order.after_revoked);
	return channel->order.peer_is_absent;
}

/* For a fence with FI_MATCH_COMPLETE: whether receives have taken all our earlier messages. */
bool order_all_matched(struct channel *channel);

/* That operation has left the queue. */
static inline void order_forget_matches(struct channel *channel)
{
	if (channel->order.matches != MATCHES_UNASKED)
		channel->order.matches =
			channel->order.matches == MATCHES_DONE ? MATCHES_UNASKED : MATCHES_OUTDATED;
}

/* Answers the peer's question about that, if it has one and the time has come. */
void order_answer_matches(struct channel *channel);

/* Frame handlers. */
int order_on_query(struct channel *channel, const struct arrival *arrival);
int order_on_answer(struct channel *channel, const struct arrival *arrival);

#endif
