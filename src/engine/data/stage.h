/* Writing a frame's payload, through the caches or past them: whichever is faster on this link. */
#ifndef ENGINE_DATA_STAGE_H
#define ENGINE_DATA_STAGE_H

#include "engine/core/state.h"

/* Below this, the fence after a copy past the caches costs more than it saves. */
#define STAGE_MEASURED_SIZE (MOST_PREPARED + 1)

CLT_NOINLINE void stage_measured(struct channel *channel, void *payload, const struct iovec *iov,
				 size_t offset, size_t len);

/* For a frame that has been reserved. */
CLT_INLINE void stage(struct channel *channel, unsigned words, const struct iovec *iov,
		      size_t count, size_t offset, size_t len)
{
	void *payload = link_payload(&channel->link, words, len);

	if (len >= STAGE_MEASURED_SIZE)
		stage_measured(channel, payload, iov, offset, len);
	else if (clt_likely(count == 1))
		copy_in(payload, (const char *)iov[0].iov_base + offset, len);
	else
		iov_gather(payload, iov, offset, len);
}

/* Bytes for each frame of a staged message. Shorter ones let the receiver start sooner. */
static inline size_t fragment_size(size_t message_len)
{
	return message_len <= 2 * BLOCK_SIZE ? BLOCK_SIZE / 2 : BLOCK_SIZE;
}

#endif
