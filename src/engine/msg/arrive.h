/* The frames that bring a message. Each handler gives FRAME_TAKEN, FRAME_LEFT or an error. */
#ifndef ENGINE_MSG_ARRIVE_H
#define ENGINE_MSG_ARRIVE_H

#include "engine/msg/match_queues.h"

CLT_INLINE struct envelope envelope_of(const struct arrival *arrival, size_t len)
{
	return (struct envelope){ arrival_word(arrival, WORD_TAG), arrival_word(arrival, WORD_DATA),
				  len, arrival->head.flags };
}

CLT_INLINE struct match_queue *posted_for(struct engine *srx, const struct arrival *arrival)
{
	return &srx->queues.posted[arrival->head.flags & FRAME_TAGGED];
}

/*
 * The common case, with no calls: a whole message that fits its receive, which is a plain one.
 * Returns false, having done nothing, for anything else. home is engine->home.
 */
CLT_INLINE bool arrive_plainly(struct engine *engine, struct engine *srx, struct channel *channel,
			       const struct arrival *arrival, bool may_search)
{
	struct envelope envelope = envelope_of(arrival, arrival->head.len);
	struct match_queue *posted = posted_for(srx, arrival);
	struct match_entry *entry = TAILQ_FIRST(&posted->entries);
	const struct match_key key = { envelope.tag, 0, channel->source };
	struct completion result;
	const void *payload;
	uint64_t flags;
	struct op *op;

	if (arrival->head.kind != FRAME_MESSAGE || !entry)
		return false;
	if (!match_accepts(&entry->key, &key)) {
		entry = may_search ? match_search_receives(posted, &key) : NULL;
		if (!entry)
			return false;
	}
	op = op_of(entry);
	flags = op->flags;
	payload = link_arrival_payload(&channel->link, arrival, MESSAGE_WORDS);
	if (clt_unlikely(!payload ||
			 flags & (FI_MULTI_RECV | ENGINE_BY_PROXY | ENGINE_NAME_UNKNOWN_SOURCE) ||
			 op->buffer.count != 1 || envelope.len > op->buffer.len))
		return false;
	copy_out(op->buffer.iov[0].iov_base, payload, envelope.len);
	result = result_of_posted(op);
	describe_message(&result, channel, &envelope, SIZE_MAX);
	match_remove(posted, entry);
	op_free(srx, op);
	report(engine, &result, flags);
	engine->stats.received++;
	engine->completed = true;
	return true;
}

int arrive_message(struct channel *channel, const struct arrival *arrival);
int arrive_first(struct channel *channel, const struct arrival *arrival);
int arrive_more(struct channel *channel, const struct arrival *arrival);
int arrive_rts(struct channel *channel, const struct arrival *arrival);

#endif
