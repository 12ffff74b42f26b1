/* Accesses that need nothing from the target: the initiator reaches its memory itself. */
#ifndef ENGINE_RMA_DIRECT_H
#define ENGINE_RMA_DIRECT_H

#include "engine/core/order.h"
#include "engine/core/peer_map.h"
#include "engine/rma/initiator.h"
#include "engine/rma/mr_table.h"
#include "link/shm/writers.h"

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

CLT_INLINE void direct_touch(const struct access *access, char *place)
{
	const struct request *request = &access->request;
	struct atomic atomic = access->atomic;

	if (request->flags & FI_ATOMIC && !request->count)
		atomic_apply(atomic, place, NULL, request->len);
	for (size_t i = 0, at = 0; i < request->count; at += request->iov[i++].iov_len) {
		const struct iovec *piece = &request->iov[i];

		if (request->flags & FI_ATOMIC)
			atomic_apply(atomic_from(atomic, at), place + at, piece->iov_base,
				     piece->iov_len);
		else if (request->flags & FI_WRITE)
			direct_move(place + at, piece->iov_base, piece->iov_len);
		else
			direct_move(piece->iov_base, place + at, piece->iov_len);
	}
	/* A write is complete when every core can see it, and a read before all that follows. */
	if ((request->flags & ENGINE_ACCESS_FLAGS) == (FI_RMA | FI_WRITE))
		atomic_thread_fence(memory_order_seq_cst);
	else
		atomic_thread_fence(memory_order_acquire);
}

CLT_INLINE bool direct_is_allowed(const struct channel *channel)
{
	return sighting_holds(channel->window.sighting) &&
	       !atomic_load(&channel->link.tx.peer->closed);
}

/*
 * For an access to the channel's window. False if that closed first: an update has then changed
 * nothing, and what a read has brought may be what the program stored afterwards.
 */
CLT_INLINE bool direct_apply(struct channel *channel, const struct access *access, char *place)
{
	bool allowed;

	if (access_frame_flags(access) & FRAME_WRITES) {
		writer_begin(&channel->link, access->key);
		allowed = direct_is_allowed(channel);
		if (clt_likely(allowed))
			direct_touch(access, place);
		writer_end(&channel->link);
	} else {
		direct_touch(access, place);
		allowed = sighting_holds(channel->window.sighting);
	}
	if (clt_likely(allowed))
		channel->engine->stats.mapped_bytes += access->request.len;
	return allowed;
}

CLT_INLINE bool direct_is_long_write(const struct access *access)
{
	return (access->request.flags & ENGINE_ACCESS_FLAGS) == (FI_RMA | FI_WRITE) &&
	       access->request.len > SHORT_ACCESS;
}

/* Whether the target must hear of the access. */
CLT_INLINE bool direct_is_noticed(const struct window *window, const struct access *access)
{
	return access->request.flags & FI_REMOTE_CQ_DATA ||
	       window->extent.counted & frame_rights(access_frame_flags(access));
}

/* The common case, with no calls: the last region and view again, with nothing to wait for. */
CLT_INLINE bool direct_again(struct channel *channel, const struct access *access)
{
	const struct window *window = &channel->window;
	struct buffer memory;
	char *place;

	if (!channel->view || direct_is_long_write(access) || !window_shows(window, access->key) ||
	    window->extent.memory.count != 1 || channel->states & STATE_BIT(OP_ASKED) ||
	    !order_is_known_clear(channel) || direct_is_noticed(window, access) ||
	    extent_slice(&window->extent, access->offset, access->request.len,
			 frame_rights(access_frame_flags(access)), &memory))
		return false;
	place = view_address(channel->view, memory.iov[0]);
	if (!place ||
	    (access->request.flags & FI_ATOMIC && !atomic_is_native(access->atomic.type, place)))
		return false;
	return direct_apply(channel, access, place);
}

enum direct direct_try(struct channel *channel, const struct access *access);

CLT_INLINE enum direct direct_access(struct channel *channel, const struct access *access)
{
	return peer_shares_memory(channel) || channel->accesses.absent ? direct_try(channel, access)
								       : DIRECT_NEVER;
}

/* Until the peer has come to this read's frame, later reads do not ask it first. */
static inline void direct_note_absence(struct channel *channel, const struct op *read)
{
	channel->accesses.absent = true;
	channel->accesses.unheard = read->transfer.until;
}

static inline bool direct_peer_is_absent(struct channel *channel)
{
	if (channel->accesses.absent)
		channel->accesses.absent =
			link_still_unread(&channel->link, channel->accesses.unheard);
	return channel->accesses.absent;
}

/* Finishes the short reads that a silent peer has not served. True if some may yet need it. */
bool direct_take_over(struct channel *channel);

#endif
