/*
 * One-sided accesses, at the end that starts them. wire.h has the protocol.
 *
 * Short accesses take effect in the order of their frames, and order.h says what else they follow.
 * Long ones are transfers, which later operations overtake unless the engine is ordered.
 */
#ifndef ENGINE_RMA_INITIATOR_H
#define ENGINE_RMA_INITIATOR_H

#include "engine/core/completion.h"

#define RMA_KINDS (FI_RMA | FI_ATOMIC)

enum {
	SHORT_RMA = ENGINE_INJECT_LIMIT
};

/* The flags of an access's frames. */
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

/* Finishes a frame about an access. It has been reserved, and its payload is in place. */
CLT_INLINE void rma_publish(struct link *link, const struct rma_op *rma_op, unsigned kind,
			    uint64_t ticket, size_t payload_len)
{
	struct frame *frame = link_slot(link);

	frame->word[WORD_TICKET] = ticket;
	frame->word[WORD_KEY] = rma_op->key;
	frame->word[WORD_OFFSET] = rma_op->offset;
	frame->word[WORD_RMA_DATA] = rma_op->request.data;
	if (kind != FRAME_WRITE)
		frame->word[WORD_SHAPE] = ((union shape){ { rma_op->request.len, rma_op->atomic.op,
							    rma_op->atomic.type } })
						  .bits;
	link_publish(link, kind, rma_frame_flags(rma_op),
		     kind == FRAME_WRITE ? WRITE_WORDS : RMA_WORDS, payload_len);
	standby_note_rma(link);
}

/* A slow path gets this copy, so that the fast path's access can stay in registers. */
CLT_INLINE const struct rma_op *rma_op_copy(struct rma_op *copy, struct iovec *first,
					    const struct rma_op *rma_op)
{
	request_copy(&copy->request, first, &rma_op->request);
	copy->key = rma_op->key;
	copy->offset = rma_op->offset;
	copy->atomic = (struct atomic){ rma_op->atomic.op, rma_op->atomic.type,
					rma_op->atomic.operand, rma_op->atomic.compare };
	return copy;
}

/* Long reads ask in frames that may take the room for replies, so their number is bounded. */
static inline bool rma_is_at_limit(const struct channel *channel)
{
	return channel->accesses.count >= channel->engine->queue_size;
}

/* Starts an access at the head of OP_QUEUED, if it can. */
bool rma_start_queued(struct channel *channel, struct op *op);

/* For op_complete, just before the report. */
void rma_end(struct op *op);

/* Frame handlers. */
int rma_on_result(struct channel *channel, const struct arrival *arrival);
int rma_on_refusal(struct channel *channel, const struct arrival *arrival);

/* What a long read sends in place of PULL and of DONE. They give false if they must wait. */
bool rma_send_cts(struct channel *channel, struct op *op);
bool rma_send_fin(struct channel *channel, struct op *op);

#endif
