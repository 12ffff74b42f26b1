/*
 * RMA and atomic operations, at the end that starts them. wire.h has the protocol.
 *
 * Short operations take effect in the order of their frames, and order.h says what else they
 * follow. Long ones go by rendezvous, which later operations overtake unless the engine is ordered.
 */
#ifndef ENGINE_RMA_INITIATOR_H
#define ENGINE_RMA_INITIATOR_H

#include "engine/core/completion.h"

#define RMA_KINDS (FI_RMA | FI_ATOMIC)

enum {
	SHORT_RMA = ENGINE_INJECT_LIMIT
};

/* The flags of an RMA operation's frames. */
CLT_INLINE unsigned rma_frame_flags(const struct rma_op *rma_op)
{
	uint64_t flags = rma_op->request.flags;
	bool writes = flags & FI_ATOMIC ? rma_op->atomic.op != FI_ATOMIC_READ : flags & FI_WRITE;

	return (flags & FI_READ ? FRAME_READS : 0) | (writes ? FRAME_WRITES : 0) |
	       (flags & FI_ATOMIC ? FRAME_IS_ATOMIC : 0) |
	       (flags & FI_REMOTE_CQ_DATA ? FRAME_HAS_DATA : 0);
}

CLT_INLINE uint64_t frame_rights(unsigned flags)
{
	return (flags & FRAME_READS ? FI_REMOTE_READ : 0) |
	       (flags & FRAME_WRITES ? FI_REMOTE_WRITE : 0);
}

/* Finishes a frame about an RMA operation. It has been reserved, and its payload is in place. */
CLT_INLINE void rma_publish(struct link *link, const struct rma_op *rma_op, unsigned kind,
			    uint64_t ticket, size_t payload_len)
{
	struct frame *frame = link_slot(link);

	frame->word[WORD_TICKET] = ticket;
	frame->word[WORD_KEY] = rma_op->key;
	frame->word[WORD_OFFSET] = rma_op->offset;
	frame->word[WORD_RMA_DATA] = rma_op->request.data;
	if (kind != FRAME_WRITE)
		frame->word[WORD_SHAPE] =
			((union shape){ { rma_op->request.buffer.len, rma_op->atomic.op,
					  rma_op->atomic.type } })
				.bits;
	link_publish(link, kind, rma_frame_flags(rma_op),
		     kind == FRAME_WRITE ? WRITE_WORDS : RMA_WORDS, payload_len);
	if (clt_unlikely(link_wants_wake_up(link, WAKE_FOR_RMA)))
		link->ops->wake_progress_thread(link, WAKE_FOR_RMA);
}

/* Long reads ask in frames that may take the room for replies, so their number is bounded. */
static inline bool rma_is_at_limit(const struct channel *channel)
{
	return channel->rma.count >= channel->engine->queue_size;
}

/* For a channel from route_ready(). False unless it is done, in memory that is mapped here. */
bool rma_at_once(struct engine *engine, struct channel *channel, const struct rma_op *rma_op);

/* Starts any operation that nothing waits ahead of, unless it has to wait itself. */
bool rma_start(struct channel *channel, const struct rma_op *rma_op);

/* Starts or queues it. Gives 0, -FI_EAGAIN or -FI_ENOMEM. */
int rma_on(struct channel *channel, const struct rma_op *rma_op);

/* Frame handlers. */
int rma_on_result(struct channel *channel, const struct arrival *arrival);
int rma_on_refusal(struct channel *channel, const struct arrival *arrival);

#endif
