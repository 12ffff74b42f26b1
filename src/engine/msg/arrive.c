#include "engine/msg/arrive.h"

#include "engine/rndv/rndv.h"

enum {
	NEAR_FRAMES = 2
};

/* A stored message joins the queue only when it is whole, so it is matched again then. */
static void finish_arriving(struct channel *channel)
{
	struct message *message = channel->arriving.message;
	struct op *op = channel->arriving.op;

	channel->arriving.message = NULL;
	channel->arriving.op = NULL;
	if (message && channel->arriving.in_parts)
		op = posted_take(channel, &message->envelope);
	channel->engine->completed |= op != NULL;
	if (!message)
		op_complete(channel->engine, op);
	else if (op)
		unexpected_take(message, op);
	else
		unexpected_append(message);
}

static int add_part(struct channel *channel, const void *payload, size_t len)
{
	size_t at = channel->arriving.at;

	if (channel->arriving.op)
		buffer_write(&channel->arriving.op->buffer, at, payload, len);
	else
		copy_out(channel->arriving.message->payload + at, payload, len);
	channel->arriving.at += len;
	if (channel->arriving.at == channel->arriving.len)
		finish_arriving(channel);
	return FRAME_TAKEN;
}

static bool is_arriving(const struct channel *channel)
{
	return channel->arriving.op || channel->arriving.message;
}

static int start_arriving(struct channel *channel, const struct arrival *arrival, unsigned words,
			  size_t total)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, words);
	struct envelope envelope = envelope_of(arrival, total);
	size_t len = arrival->head.len;

	if (!payload || is_arriving(channel) || len > total || total > ENGINE_EAGER_LIMIT)
		return -EPROTO;
	channel->arriving.op = posted_take(channel, &envelope);
	if (!channel->arriving.op) {
		/* A program that gets a completion often posts again, which saves a copy. */
		if (channel->engine->completed)
			return FRAME_LEFT;
		channel->arriving.message = unexpected_hold(channel, &envelope, total);
		if (!channel->arriving.message)
			return FRAME_LEFT;
	}
	channel->arriving.at = 0;
	channel->arriving.len = total;
	channel->arriving.in_parts = len < total;
	return add_part(channel, payload, len);
}

static void expect_later_message(struct channel *channel, const struct match_queue *posted,
				 uint32_t skipped)
{
	struct arrival later;

	if (link_peek_past(&channel->link, skipped, &later))
		match_expect(
			posted,
			&(struct match_key){ arrival_word(&later, WORD_TAG), 0, channel->source },
			skipped == NEAR_FRAMES);
}

int arrive_message(struct channel *channel, const struct arrival *arrival)
{
	struct engine *engine = channel->engine;
	const struct match_queue *posted = posted_for(engine->srx, arrival);

	if (posted->count > MATCH_DEEP_QUEUE) {
		expect_later_message(channel, posted, 2 * NEAR_FRAMES);
		expect_later_message(channel, posted, NEAR_FRAMES);
	}
	if (arrive_plainly(engine, engine->srx, channel, arrival, true))
		return FRAME_TAKEN;
	return start_arriving(channel, arrival, MESSAGE_WORDS, arrival->head.len);
}

int arrive_first(struct channel *channel, const struct arrival *arrival)
{
	return start_arriving(channel, arrival, FIRST_WORDS, arrival_word(arrival, WORD_LEN));
}

int arrive_more(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, MORE_WORDS);
	size_t len = arrival->head.len;

	if (!payload || !is_arriving(channel) || len > channel->arriving.len - channel->arriving.at)
		return -EPROTO;
	return add_part(channel, payload, len);
}

int arrive_rts(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, RTS_WORDS);
	struct envelope envelope = envelope_of(arrival, arrival_word(arrival, WORD_LEN));
	struct rts rts = { .ticket = arrival_word(arrival, WORD_RTS_TICKET) };
	struct op *op;

	if (!payload || !buffer_parse(&rts.remote, payload, arrival->head.len, envelope.len))
		return -EPROTO;
	op = posted_take(channel, &envelope);
	if (op) {
		rndv_accept(channel, op, &rts);
		return FRAME_TAKEN;
	}
	return unexpected_queue_rts(channel, &envelope, &rts) ? FRAME_TAKEN : FRAME_LEFT;
}
