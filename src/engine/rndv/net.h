/*
 * What the engine does only on links between hosts, to keep copies out of long messages.
 *
 * An eager message is zero-copy: its frames point into the program's buffer, and it completes when
 * the transport has returned that. Only such a one may be longer than ENGINE_EAGER_LIMIT. A
 * rendezvous is a bulk transfer: in place of CTS the receiver sends BULK_CTS, and the transport
 * carries the bytes from buffer to buffer, a piece at a time from the end. A sender that cannot do
 * so answers DECLINE, and then gets a CTS as usual.
 */
#ifndef ENGINE_RNDV_NET_H
#define ENGINE_RNDV_NET_H

#include "engine/core/state.h"

enum {
	NET_LONGEST_COPIED = 8 * CLT_KIB,
	NET_LONGEST_UNPOLLED = 128 * CLT_KIB,
	NET_MOST_ZCOPY_FRAMES = 256, /* unconsumed; it bounds what a receiver has to hold */
};

/* A rendezvous's bulk_key is one of these, or the key of the one under way. */
enum {
	BULK_UNTRIED,
	BULK_DECLINED
};

static inline bool eager_zcopy_suits(const struct channel *channel, const struct buffer *buffer)
{
	return channel->link.caps & LINK_ZCOPY && buffer->len > NET_LONGEST_COPIED &&
	       buffer->count == 1 && !(channel->states & CHANNEL_OPENING);
}

static inline bool eager_zcopy_has_room(struct link *link)
{
	if (link->tx.sequence - link_peek_credit(link).consumed < NET_MOST_ZCOPY_FRAMES)
		return true;
	link_ask_for_credit(link);
	return false;
}

/* Whether a send is to poll. In a run of long ones, the earlier would wait for the run to end. */
static inline bool rndv_net_is_in_a_run(const struct channel *channel, size_t len)
{
	return len > NET_LONGEST_UNPOLLED && link_is_remote(&channel->link) &&
	       channel->states & (STATE_BIT(OP_EAGER_ZCOPY) | STATE_BIT(OP_RTS_SENT));
}

/* What a send with these flags has to hear from the other host. */
static inline unsigned rndv_net_asks(uint64_t flags)
{
	unsigned injected = flags & FI_INJECT ? LINK_INJECTED : 0;

	if (flags & FI_DELIVERY_COMPLETE)
		return injected | LINK_ASK_CREDIT;
	return injected | (flags & FI_TRANSMIT_COMPLETE ? LINK_ASK_ARRIVAL : 0);
}

/* For an accepted rendezvous. Returns whether it now waits in OP_BULK_RECV. */
bool rndv_net_receive(struct channel *channel, struct op *op);

/* Sends those bytes to a bulk receive, or declines. A reply has been reserved. */
void rndv_net_send(struct channel *channel, const struct buffer *bytes, uint64_t ticket,
		   uint64_t key, uint64_t region);

/* A refused read fails once the transport has given its buffer back. */
void rndv_net_refuse(struct channel *channel, struct op *op, int error);

/* Frame handlers. */
int rndv_net_on_cts(struct channel *channel, const struct arrival *arrival);
int rndv_net_on_decline(struct channel *channel, const struct arrival *arrival);

/* Moves on the operations that the transport has finished with. */
void rndv_net_advance(struct channel *channel);

#endif
