#include "engine/rma/direct.h"

#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/rma/initiator.h"
#include "engine/rma/mr_table.h"
#include "engine/rndv/rndv.h"
#include "link/revoke.h"

/* The bytes are good only if the region was open until all had been read. */
static bool read_region(struct channel *channel, const struct window *window, uint64_t offset,
			const struct buffer *to)
{
	struct buffer from;

	return window && channel->engine->tunables.copy != ENGINE_COPY_STAGED &&
	       !extent_slice(&window->extent, offset, to->len, FI_REMOTE_READ, &from) &&
	       !transfer_read(channel, to, &from) && sighting_holds(window->sighting);
}

/*
 * A peer that has answered may have changed the memory since. Its result then replaces all that was
 * read here, so none of that result may have come yet.
 */
bool direct_take_over(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_ASKED)) && op->transfer.remote.count &&
	       !op->transfer.front) {
		const struct place *place = &op->transfer.place;

		if (!transfer_helper_is_silent(channel))
			return true;
		if (!order_is_clear(channel, op->transfer.until))
			return false;
		if (!read_region(channel, board_find(channel, place->key), place->offset,
				 &op->buffer)) {
			op->transfer.remote.count = 0;
			return false;
		}
		if (!baton_withdraw_unanswered(&channel->link, BATON_SHORT_READS,
					       op->transfer.ticket))
			return true;
		direct_note_absence(channel, op);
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

/* Where the access's memory is mapped here: or VIEW_PENDING, or NULL. */
CLT_INLINE char *find_place(struct channel *channel, const struct access *access,
			    const struct buffer *memory)
{
	if (memory->count != 1 || !peer_shares_memory(channel) ||
	    (access->request.flags & FI_ATOMIC &&
	     !atomic_is_native(access->atomic.type, memory->iov[0].iov_base)))
		return NULL;
	return view_find(channel, memory->iov[0]);
}

/* A short read of private memory, from a peer that did not answer the last one. */
static CLT_NOINLINE bool read_unasked(struct channel *channel, const struct window *window,
				      const struct access *access)
{
	const struct request *request = &access->request;
	struct buffer to;

	if ((request->flags & ENGINE_ACCESS_FLAGS) != (FI_RMA | FI_READ) ||
	    request->len > SHORT_ACCESS || !direct_peer_is_absent(channel) ||
	    !follows_nothing(channel))
		return false;
	buffer_set(&to, request->iov, request->count, request->len);
	return read_region(channel, window, access->offset, &to);
}

static bool apply(struct channel *channel, const struct access *access, char *place)
{
	const struct sighting *sighting = &channel->window.sighting;
	const struct request *request = &access->request;

	if (!direct_is_long_write(access))
		return direct_apply(channel, access, place);
	if (!writer_copy(&channel->link, place, request->iov, request->count, access->key,
			 sighting->notice, sighting->serial))
		return false;
	atomic_thread_fence(memory_order_seq_cst);
	channel->engine->stats.mapped_bytes += request->len;
	return true;
}

/* Only the target refuses an access: a key that is wrong now may be right when the frame comes. */
enum direct direct_try(struct channel *channel, const struct access *access)
{
	const struct window *window = board_find(channel, access->key);
	struct buffer memory;
	bool noticed;
	char *place;

	if (!window || extent_slice(&window->extent, access->offset, access->request.len,
				    frame_rights(access_frame_flags(access)), &memory))
		return DIRECT_NEVER;
	place = find_place(channel, access, &memory);
	noticed = direct_is_noticed(window, access);
	if (clt_unlikely(place == VIEW_PENDING || (place && !follows_nothing(channel)) ||
			 (noticed && !link_reserve(&channel->link, 1, 0))))
		return DIRECT_LATER;
	if (!(place ? apply(channel, access, place) : read_unasked(channel, window, access)))
		return DIRECT_NEVER;
	if (clt_unlikely(noticed))
		access_publish(&channel->link, access, FRAME_TOUCHED, 0, 0);
	return DIRECT_DONE;
}
