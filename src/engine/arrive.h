/* The frames that bring a message. Each handler gives FRAME_TAKEN, FRAME_LEFT or an error. */
#ifndef ENGINE_ARRIVE_H
#define ENGINE_ARRIVE_H

#include "engine/inbox.h"

CLT_INLINE struct envelope envelope_of(const struct arrival *arrival, size_t len)
{
	return (struct envelope){ arrival_word(arrival, WORD_TAG), arrival_word(arrival, WORD_DATA),
				  len, arrival->head.flags };
}

/* The start of a message that is sent at once; all of it, if len is the envelope's. */
int arrive_eagerly(struct channel *channel, struct envelope envelope, const void *payload,
		   size_t len);

/* A whole message for a plain receive needs no state, so it skips the general case. */
CLT_INLINE int arrive_message(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, MESSAGE_WORDS);
	struct envelope envelope = envelope_of(arrival, arrival->head.len);
	struct engine *engine = channel->engine;
	struct completion result;
	struct op *op;
	uint64_t flags;

	if (clt_unlikely(!payload))
		return -EPROTO;
	op = inbox_find_receive(channel, &envelope);
	if (clt_unlikely(!op || op->flags & FI_MULTI_RECV))
		return arrive_eagerly(channel, envelope, payload, envelope.len);
	buffer_write(&op->buffer, 0, payload, envelope.len);
	match_remove(&engine->inbox.posted[envelope.flags & FRAME_TAGGED], &op->entry);
	result = (struct completion){ .entry = { op->entry.context, op->result.entry.flags },
				      .source = FI_ADDR_NOTAVAIL };
	flags = op->flags;
	describe_message(&result, channel, &envelope, op->buffer.len);
	op_free(engine, op);
	report(engine, &result, flags);
	engine->stats.received++;
	engine->completed = true;
	return FRAME_TAKEN;
}

int arrive_first(struct channel *channel, const struct arrival *arrival);
int arrive_more(struct channel *channel, const struct arrival *arrival);
int arrive_offer(struct channel *channel, const struct arrival *arrival);

#endif
