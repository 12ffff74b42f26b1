#include "engine/direct.h"

#include "engine/access.h"
#include "engine/board.h"
#include "engine/channel.h"
#include "engine/report.h"
#include "engine/transfer.h"
#include "link/baton.h"

/* The bytes are good only if the region was open until all had been read. */
static bool read_region(struct channel *channel, const struct window *window, uint64_t offset,
			const struct buffer *to)
{
	struct buffer from;

	return window && transfer_may_read(channel) &&
	       !extent_slice(&window->extent, offset, to->len, FI_REMOTE_READ, &from) &&
	       !transfer_read(channel, to, &from) && sighting_holds(window->sighting);
}

bool direct_take_over(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_ASKED)) && op->transfer.remote.count) {
		const struct place *place = &op->transfer.place;

		if (!transfer_helper_is_silent(channel))
			return true;
		if (!access_updates_landed(channel))
			return false;
		if (!read_region(channel, board_find(channel, place->key), place->offset,
				 &op->buffer)) {
			op->transfer.remote.count = 0;
			return false;
		}
		if (!baton_withdraw(&channel->link, BATON_SHORT_READS, op->transfer.ticket))
			return true;
		direct_note_absence(channel, op);
		channel_remove(op);
		op_complete(channel->engine, op);
	}
	return false;
}

static bool follows_nothing(struct channel *channel)
{
	return !(channel->states & STATE_BIT(OP_ASKED)) && access_updates_landed(channel);
}

enum direct direct_try(struct channel *channel, const struct access *access)
{
	const struct request *request = &access->request;
	const struct window *window;
	struct buffer to;
	bool tell;

	if ((request->flags & ENGINE_ACCESS_FLAGS) != (FI_RMA | FI_READ) ||
	    request->len > SHORT_ACCESS || !direct_peer_is_absent(channel) ||
	    !follows_nothing(channel))
		return DIRECT_NEVER;
	window = board_find(channel, access->key);
	tell = window && window->extent.counted & FI_REMOTE_READ;
	if (tell && !link_reserve(&channel->link, 1, 0))
		return DIRECT_LATER;
	buffer_set(&to, request->iov, request->count, request->len);
	if (!read_region(channel, window, access->offset, &to))
		return DIRECT_NEVER;
	if (tell)
		access_publish(&channel->link, access, FRAME_TOUCHED, 0, 0);
	return DIRECT_DONE;
}
