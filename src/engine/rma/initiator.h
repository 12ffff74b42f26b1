/*
 * One-sided accesses, at the end that starts them. wire.h has the protocol.
 *
 * Short accesses take effect in the order of their frames, and order.h says what else they follow.
 * Long ones are transfers, which later operations overtake unless the engine is ordered.
 */
#ifndef ENGINE_RMA_INITIATOR_H
#define ENGINE_RMA_INITIATOR_H

#include "engine/core/completion.h"

#define ACCESS_KINDS (FI_RMA | FI_ATOMIC)

enum {
	SHORT_ACCESS = ENGINE_INJECT_LIMIT
};

/* The flags of an access's frames. */
CLT_INLINE unsigned access_frame_flags(const struct access *access)
{
	uint64_t flags = access->request.flags;
	bool writes = flags & FI_ATOMIC ? access->atomic.op != FI_ATOMIC_READ : flags & FI_WRITE;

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
CLT_INLINE void access_publish(struct link *link, const struct access *access, unsigned kind,
			       uint64_t ticket, size_t payload_len)
{
	struct frame *frame = link_slot(link);

	frame->word[WORD_TICKET] = ticket;
	frame->word[WORD_KEY] = access->key;
	frame->word[WORD_OFFSET] = access->offset;
	frame->word[WORD_ACCESS_DATA] = access->request.data;
	if (kind != FRAME_WRITE)
		frame->word[WORD_SHAPE] = ((union shape){ { access->request.len, access->atomic.op,
							    access->atomic.type } })
						  .bits;
	link_publish(link, kind, access_frame_flags(access),
		     kind == FRAME_WRITE ? WRITE_WORDS : ACCESS_WORDS, payload_len);
	stand_in_note_access(link);
}

/* A slow path gets this copy, so that the fast path's access can stay in registers. */
CLT_INLINE const struct access *access_copy(struct access *copy, struct iovec *first,
					    const struct access *access)
{
	request_copy(&copy->request, first, &access->request);
	copy->key = access->key;
	copy->offset = access->offset;
	copy->atomic = (struct atomic){ access->atomic.op, access->atomic.type,
					access->atomic.operand, access->atomic.compare };
	return copy;
}

/* Long reads ask in frames that may take the room for replies, so their number is bounded. */
static inline bool access_is_at_limit(const struct channel *channel)
{
	return channel->accesses.count >= channel->engine->queue_size;
}

/* Starts an access at the head of OP_QUEUED, if it can. */
bool access_start_queued(struct channel *channel, struct op *op);

/* For op_complete, just before the report. */
void access_end(struct op *op);

/* Frame handlers. */
int access_on_result(struct channel *channel, const struct arrival *arrival);
int access_on_refusal(struct channel *channel, const struct arrival *arrival);

/* What a long read sends in place of PULL and of DONE. They give false if they must wait. */
bool access_pull(struct channel *channel, struct op *op);
bool access_conclude(struct channel *channel, struct op *op);

#endif
