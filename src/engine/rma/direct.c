#include "engine/rma/direct.h"

#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/rma/initiator.h"
#include "engine/rma/mr_table.h"
#include "engine/rndv/rndv.h"
#include "link/revoke.h"

/* The bytes are good only if the region was open until all had been read. */
static bool read_region(struct channel *channel, const struct cached_mr *cached_mr, uint64_t offset,
			const struct buffer *to)
{
	struct buffer from;

	return cached_mr && channel->engine->tunables.copy != ENGINE_COPY_STAGED &&
	       !extent_slice(&cached_mr->extent, offset, to->len, FI_REMOTE_READ, &from) &&
	       !rndv_read(channel, to, &from) && mr_ref_holds(cached_mr->mr_ref);
}

/*
 * A peer that has answered may have changed the memory since. Its result then replaces all that was
 * read here, so none of that result may have come yet.
 */
bool direct_take_over(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_ASKED)) && op->rndv.remote.count &&
	       !op->rndv.front) {
		const struct place *place = &op->rndv.place;

		if (!rndv_sender_is_silent(channel))
			return true;
		if (!order_is_clear(channel, op->rndv.until))
			return false;
		if (!read_region(channel, mr_table_find(channel, place->key), place->offset,
				 &op->buffer)) {
			op->rndv.remote.count = 0;
			return false;
		}
		if (!revoke_unanswered(&channel->link, REVOKE_SHORT_READS, op->rndv.ticket))
			return true;
		order_note_absence(channel, op);
		channel_remove(op);
		op_complete(channel->engine, op);
	}
	return false;
}

static bool follows_nothing(struct channel *channel)
{
	return !(channel->states & STATE_BIT(OP_ASKED)) &&
	       order_is_clear(channel, channel->link.tx.sequence);
}

/* Where the operation's memory is mapped here: or PEER_MAP_PENDING, or NULL. */
CLT_INLINE char *find_place(struct channel *channel, const struct rma_op *rma_op,
			    const struct buffer *memory)
{
	if (memory->count != 1 || !peer_shares_memory(channel) ||
	    (rma_op->request.flags & FI_ATOMIC &&
	     !atomic_is_native(rma_op->atomic.type, memory->iov[0].iov_base)))
		return NULL;
	return peer_map_find(channel, memory->iov[0]);
}

/* A short read of private memory, from a peer that did not answer the last one. */
static CLT_NOINLINE bool read_unasked(struct channel *channel, const struct cached_mr *cached_mr,
				      const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;

	if ((request->flags & ENGINE_RMA_FLAGS) != (FI_RMA | FI_READ) ||
	    request->buffer.len > SHORT_RMA || !order_peer_is_absent(channel) ||
	    !follows_nothing(channel))
		return false;
	return read_region(channel, cached_mr, rma_op->offset, &request->buffer);
}

static bool apply(struct channel *channel, const struct rma_op *rma_op, char *place)
{
	const struct mr_ref *mr_ref = &channel->rma.cached_mr.mr_ref;
	const struct request *request = &rma_op->request;

	if (!direct_is_long_write(rma_op))
		return direct_apply(channel, rma_op, place);
	if (!writer_copy(&channel->link, place, request->buffer.iov, request->buffer.count,
			 rma_op->key, mr_ref->mr_slot, mr_ref->serial))
		return false;
	atomic_thread_fence(memory_order_seq_cst);
	channel->engine->stats.mapped_bytes += request->buffer.len;
	return true;
}

/* Only the target refuses: a key that is wrong now may be right when the frame comes. */
enum direct direct_try(struct channel *channel, const struct rma_op *rma_op)
{
	const struct cached_mr *cached_mr = mr_table_find(channel, rma_op->key);
	struct buffer memory;
	bool tells_target;
	char *place;

	if (!cached_mr || !direct_can_copy(&rma_op->request) ||
	    extent_slice(&cached_mr->extent, rma_op->offset, rma_op->request.buffer.len,
			 frame_rights(rma_frame_flags(rma_op)), &memory))
		return DIRECT_NEVER;
	place = find_place(channel, rma_op, &memory);
	tells_target = direct_tells_target(cached_mr, rma_op);
	if (clt_unlikely(place == PEER_MAP_PENDING || (place && !follows_nothing(channel)) ||
			 (tells_target && !link_reserve(&channel->link, 1, 0))))
		return DIRECT_LATER;
	if (!(place ? apply(channel, rma_op, place) : read_unasked(channel, cached_mr, rma_op)))
		return DIRECT_NEVER;
	if (clt_unlikely(tells_target))
		rma_publish(&channel->link, rma_op, FRAME_TOUCHED, 0, 0);
	return DIRECT_DONE;
}
