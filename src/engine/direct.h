/* Accesses that need nothing from the target: the initiator reaches its memory itself. */
#ifndef ENGINE_DIRECT_H
#define ENGINE_DIRECT_H

#include "engine/state.h"

enum direct {
	DIRECT_DONE,
	DIRECT_LATER, /* progress will clear what is in its way */
	DIRECT_NEVER,
};

enum direct direct_try(struct channel *channel, const struct access *access);

CLT_INLINE enum direct direct_access(struct channel *channel, const struct access *access)
{
	return channel->accesses.absent ? direct_try(channel, access) : DIRECT_NEVER;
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
