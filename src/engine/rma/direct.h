/* RMA operations that need nothing from the target: the initiator reaches its memory itself. */
#ifndef ENGINE_RMA_DIRECT_H
#define ENGINE_RMA_DIRECT_H

#include "engine/core/order.h"
#include "engine/core/peer_map.h"
#include "engine/rma/initiator.h"
#include "engine/rma/mr_table.h"
#include "link/writers.h"

enum direct {
	DIRECT_DONE,
	DIRECT_LATER, /* progress will clear what is in its way */
	DIRECT_NEVER,
};

/* A word goes in one store, since the other end may be polling it and may reset it at once. */
CLT_INLINE void direct_move(char *to, const char *from, size_t len)
{
	if (len == sizeof(uint64_t))
		memcpy(to, from, sizeof(uint64_t));
	else if (len == sizeof(uint32_t))
		memcpy(to, from, sizeof(uint32_t));
	else if (len)
		memcpy(to, from, len);
}

CLT_INLINE void direct_touch(const struct rma_op *rma_op, char *place)
{
	const struct request *request = &rma_op->request;
	struct atomic atomic = rma_op->atomic;

	if (request->flags & FI_ATOMIC && !request->buffer.count)
		atomic_apply(atomic, place, NULL, request->buffer.len);
#pragma GCC unroll 4 /* see buffer_set */
	for (size_t i = 0, at = 0; i < ENGINE_IOV_LIMIT; at += request->buffer.iov[i++].iov_len) {
		const struct iovec *piece = &request->buffer.iov[i];

		if (i == request->buffer.count)
			break;
		if (request->flags & FI_ATOMIC)
			atomic_apply(atomic_from(atomic, at), place + at, piece->iov_base,
				     piece->iov_len);
		else if (request->flags & FI_WRITE)
			direct_move(place + at, piece->iov_base, piece->iov_len);
		else
			direct_move(piece->iov_base, place + at, piece->iov_len);
	}
	/* A write is complete when every core can see it, and a read before all that follows. */
	if ((request->flags & ENGINE_RMA_FLAGS) == (FI_RMA | FI_WRITE))
		atomic_thread_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_acquire);
}

CLT_INLINE bool direct_is_allowed(const struct channel *channel)
{
	return mr_ref_holds(channel->rma.cached_mr.mr_ref) &&
	       !atomic_load(&channel->link.tx.peer->closed);
}

/*
 * For an RMA operation to the channel's cached_mr. False if that closed first: an update has then
 * changed nothing, and what a read has brought may be what the program stored afterwards.
 */
CLT_INLINE bool direct_apply(struct channel *channel, const struct rma_op *rma_op, char *place)
{
	bool allowed;

	if (rma_frame_flags(rma_op) & FRAME_WRITES) {
		writer_begin(&channel->link, rma_op->key);
		allowed = direct_is_allowed(channel);
		if (clt_likely(allowed))
			direct_touch(rma_op, place);
		writer_end(&channel->link);
	} else {
		direct_touch(rma_op, place);
		allowed = mr_ref_holds(channel->rma.cached_mr.mr_ref);
	}
	if (clt_likely(allowed))
		channel->engine->stats.mapped_bytes += rma_op->request.buffer.len;
	return allowed;
}

CLT_INLINE bool direct_is_long_write(const struct rma_op *rma_op)
{
	return (rma_op->request.flags & ENGINE_RMA_FLAGS) == (FI_RMA | FI_WRITE) &&
	       rma_op->request.buffer.len > SHORT_RMA;
}

/* Whether the target must hear of the operation. */
CLT_INLINE bool direct_tells_target(const struct cached_mr *cached_mr, const struct rma_op *rma_op)
{
	return rma_op->request.flags & FI_REMOTE_CQ_DATA ||
	       cached_mr->extent.counted & frame_rights(rma_frame_flags(rma_op));
}

/* A packer's bytes can only go by frames. An atomic that fetches nothing has no buffer at all. */
CLT_INLINE bool direct_can_copy(const struct request *request)
{
	return request->buffer.count || !request->buffer.len ||
	       (request->flags & (FI_ATOMIC | FI_HMEM)) == FI_ATOMIC;
}

/* The common case, with no calls: the last region and mapping again, with nothing to wait for. */
CLT_INLINE bool direct_again(struct channel *channel, const struct rma_op *rma_op)
{
	const struct cached_mr *cached_mr = &channel->rma.cached_mr;
	struct buffer memory;
	char *place;

	if (!channel->peer_map || !direct_can_copy(&rma_op->request) ||
	    direct_is_long_write(rma_op) || !cached_mr_holds(cached_mr, rma_op->key) ||
	    cached_mr->extent.memory.count != 1 || channel->states & STATE_BIT(OP_ASKED) ||
	    !order_is_known_clear(channel) || direct_tells_target(cached_mr, rma_op) ||
	    extent_slice(&cached_mr->extent, rma_op->offset, rma_op->request.buffer.len,
			 frame_rights(rma_frame_flags(rma_op)), &memory))
		return false;
	place = peer_map_address(channel->peer_map, memory.iov[0]);
	if (!place ||
	    (rma_op->request.flags & FI_ATOMIC && !atomic_is_native(rma_op->atomic.type, place)))
		return false;
	return direct_apply(channel, rma_op, place);
}

enum direct direct_try(struct channel *channel, const struct rma_op *rma_op);

CLT_INLINE enum direct direct_start(struct channel *channel, const struct rma_op *rma_op)
{
	return peer_shares_memory(channel) || channel->order.peer_is_absent
		       ? direct_try(channel, rma_op)
		       : DIRECT_NEVER;
}

/* Finishes the short reads that a silent peer has not served. True if some may yet need it. */
bool direct_take_over(struct channel *channel);

#endif
