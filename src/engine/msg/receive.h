/* Receives, and the frames that bring their messages. */
#ifndef ENGINE_MSG_RECEIVE_H
#define ENGINE_MSG_RECEIVE_H

#include "engine/msg/match_queues.h"

/* Posts a plain receive, or fills it from a whole stored message. False for anything else. */
bool receive_at_once(struct engine *engine, const struct request *request);

/* For any other. The source is 0 for anyone. -FI_ENOMSG: a peek or a claim has found nothing. */
int receive_from(struct engine *engine, const struct request *request, uint64_t source);

/* The same for a peek, whose result is wanted at once and is not reported. */
int receive_peek(struct engine *engine, const struct request *request, uint64_t source,
		 struct completion *result);

CLT_INLINE struct envelope envelope_of(const struct arrival *arrival, size_t len)
{
	return (struct envelope){ arrival_word(arrival, WORD_TAG), arrival_word(arrival, WORD_DATA),
				  len, arrival->head.flags };
}

CLT_INLINE struct match_queue *posted_for(struct engine *srx, unsigned frame_flags)
{
	return frame_flags & FRAME_TAGGED ? &srx->queues.posted[true] : &srx->queues.posted[false];
}

/* Whether a receive can take a message of that length in one copy, and end in one entry. */
CLT_INLINE bool is_plain_receive(const struct buffer *buffer, uint64_t flags, size_t len)
{
	return !(flags & (FI_MULTI_RECV | ENGINE_BY_PROXY | ENGINE_NAME_UNKNOWN_SOURCE)) &&
	       buffer_takes_at_once(buffer, len);
}

/* Fills such a receive, and completes its result. */
CLT_INLINE struct completion fill_receive(struct completion result, const struct buffer *buffer,
					  struct channel *channel, const struct envelope *envelope,
					  const void *payload)
{
	copy_out(buffer->iov[0].iov_base, payload, envelope->len);
	describe_message(&result, channel, envelope, SIZE_MAX);
	channel->engine->stats.received++;
	return result;
}

/*
 * The common case, with no calls: a whole message that fits its receive, which is a plain one.
 * Returns false, having done nothing, for anything else. srx is engine->srx.
 */
CLT_INLINE bool fill_plainly(struct engine *engine, struct engine *srx, struct channel *channel,
			     const struct envelope *envelope, const void *payload, bool may_search)
{
	struct match_queue *posted = posted_for(srx, envelope->flags);
	struct match_entry *entry = TAILQ_FIRST(&posted->entries);
	const struct match_key key = { envelope->tag, 0, channel->source };
	struct completion result;
	uint64_t flags;
	struct op *op;

	if (clt_unlikely(!entry))
		return false;
	if (clt_unlikely(!match_accepts(&entry->key, &key))) {
		entry = may_search ? match_search_receives(posted, &key) : NULL;
		if (!entry)
			return false;
	}
	op = op_of(entry);
	flags = op->flags;
	if (clt_unlikely(!is_plain_receive(&op->buffer, flags, envelope->len)))
		return false;
	result = fill_receive(result_of_posted(op), &op->buffer, channel, envelope, payload);
	match_remove(posted, entry);
	op_free(srx, op);
	report(engine, &result, flags);
	engine->completed = true;
	return true;
}

/* The same for a frame, of any kind. */
CLT_INLINE bool arrive_plainly(struct engine *engine, struct engine *srx, struct channel *channel,
			       const struct arrival *arrival, bool may_search)
{
	struct envelope envelope;
	const void *payload;

	if (clt_unlikely(arrival->head.kind != FRAME_MESSAGE))
		return false;
	payload = link_arrival_payload(&channel->link, arrival, MESSAGE_WORDS);
	if (clt_unlikely(!payload))
		return false;
	envelope = envelope_of(arrival, arrival->head.len);
	return fill_plainly(engine, srx, channel, &envelope, payload, may_search);
}

/*
 * Takes and consumes up to so many more of them, while they fit in their frames. Gives how many.
 * On its own, this loop keeps its state in registers.
 */
CLT_NOINLINE unsigned arrive_in_burst(struct channel *channel, unsigned most);

/* Frame handlers. */
int arrive_message(struct channel *channel, const struct arrival *arrival);
int arrive_first(struct channel *channel, const struct arrival *arrival);
int arrive_more(struct channel *channel, const struct arrival *arrival);
int arrive_rts(struct channel *channel, const struct arrival *arrival);

#endif
