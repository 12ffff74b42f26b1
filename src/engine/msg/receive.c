#include "engine/msg/receive.h"

#include "engine/msg/backlog.h"
#include "engine/rndv/device.h"

enum {
	NEAR_FRAMES = 2
};

CLT_INLINE struct match_queue *unexpected_queue(struct engine *engine, uint64_t flags)
{
	return &engine->queues.unexpected[!!(flags & FI_TAGGED)];
}

static void take_message(struct match_queue *queue, struct match_entry *entry, struct op *op)
{
	struct message *message = message_of(entry);
	struct channel *channel = message->channel;
	bool discard = op->flags & FI_DISCARD;

	match_remove(queue, entry);
	describe_receipt(op, channel, &message->envelope, discard ? SIZE_MAX : op->buffer.len);
	if (discard)
		buffer_set(&op->buffer, NULL, 0, 0);
	channel->engine->stats.received++;
	unexpected_take(message, op);
}

CLT_INLINE void post(struct engine *engine, struct op *op, const struct match_key *key,
		     void *context)
{
	op->entry.key = (struct match_key){ key->tag, key->ignore, key->source };
	op->entry.context = context;
	match_append(posted_queue(engine, op->flags), &op->entry);
}

static void post_multi(struct engine *engine, struct op *whole, const struct match_key *key)
{
	struct match_queue *unexpected = unexpected_queue(engine, whole->flags);
	struct match_queue *posted = posted_queue(engine, whole->flags);
	size_t posted_before = posted->count;
	struct match_entry *entry;

	whole->multi.min_room = clt_max(engine->queues.min_multi_recv, 1);
	whole->multi.users = 1;
	post(engine, whole, key, whole->result.entry.op_context);
	while (posted->count > posted_before && (entry = match_find_message(unexpected, key))) {
		struct op *part = posted_carve(engine, whole, message_of(entry)->envelope.len);

		if (part)
			take_message(unexpected, entry, part);
	}
}

static void peek(struct engine *engine, struct match_entry *entry, struct op *op)
{
	struct match_queue *unexpected = unexpected_queue(engine, op->flags);

	if (op->flags & FI_DISCARD) {
		take_message(unexpected, entry, op);
		return;
	}
	describe_receipt(op, message_of(entry)->channel, &message_of(entry)->envelope, SIZE_MAX);
	if (op->flags & FI_CLAIM) {
		match_remove(unexpected, entry);
		entry->context = op->result.entry.op_context;
		match_append(&engine->queues.claimed, entry);
	}
	op_complete(engine, op);
}

int receive_from(struct engine *engine, const struct request *request, uint64_t source)
{
	const struct match_key key = { request->tag, request->ignore, source };
	uint64_t flags = request->flags;
	bool was_claimed = (flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM;
	struct match_queue *queue =
		was_claimed ? &engine->queues.claimed : unexpected_queue(engine, flags);
	/* A claimed message is found by its context alone: programs pass any tag for it. */
	struct match_entry *entry = was_claimed ? match_find_context(queue, request->context)
						: match_find_message(queue, &key);
	struct op *op;

	if (!entry && flags & (FI_CLAIM | FI_PEEK))
		return -FI_ENOMSG;
	op = op_create(engine, request, FI_RECV, &plain_op_ops);
	if (clt_unlikely(!op))
		return -FI_ENOMEM;
	if (!was_claimed)
		op_note_source(op, source);
	if (flags & FI_PEEK)
		peek(engine, entry, op);
	else if (flags & FI_MULTI_RECV)
		post_multi(engine, op, &key);
	else if (entry)
		take_message(queue, entry, op);
	else
		post(engine, op, &key, request->context);
	return 0;
}

int receive_peek(struct engine *engine, const struct request *request, uint64_t source,
		 struct completion *result)
{
	struct match_entry *entry =
		match_find_message(unexpected_queue(engine, request->flags),
				   &(struct match_key){ request->tag, request->ignore, source });

	clt_assert((request->flags & (FI_PEEK | FI_COMPLETION)) == FI_PEEK);
	if (!entry)
		return -FI_ENOMSG;
	*result = result_of(request, FI_RECV);
	describe_message(result, message_of(entry)->channel, &message_of(entry)->envelope,
			 SIZE_MAX);
	return request->flags & (FI_CLAIM | FI_DISCARD) ? receive_from(engine, request, source) : 0;
}

/* A stored message needs no operation, if it is whole and fits. */
CLT_INLINE bool take_plainly(struct engine *engine, const struct request *request,
			     struct message *message)
{
	struct channel *channel = message->channel;
	struct completion result;

	if (message->is_rts || channel->engine != engine || !engine->ops.spare ||
	    !is_plain_receive(&request->buffer, request->flags, message->envelope.len))
		return false;
	match_remove(unexpected_queue(engine, request->flags), &message->entry);
	result = fill_receive(result_of(request, FI_RECV), &request->buffer, channel,
			      &message->envelope, message->payload);
	report(engine, &result, request->flags);
	unexpected_drop(message);
	return true;
}

bool receive_at_once(struct engine *engine, const struct request *request)
{
	struct match_queue *unexpected = unexpected_queue(engine, request->flags);
	const struct route *route = route_slot(engine, request->addr);
	struct match_key key = { request->tag, request->ignore, 0 };
	struct op *op;

	if (clt_unlikely(request->flags &
			 (FI_CLAIM | FI_PEEK | FI_MULTI_RECV | FI_TRIGGER | FI_HMEM)))
		return false;
	if (request->addr != FI_ADDR_UNSPEC) {
		if (clt_unlikely(!route_is_for(engine, route, request->addr)))
			return false;
		key.source = route->source;
	}
	if (unexpected->count) {
		/* A copy, so that the key can stay in registers. */
		struct match_entry *entry = match_find_message(
			unexpected, &(struct match_key){ key.tag, key.ignore, key.source });

		if (entry)
			return take_plainly(engine, request, message_of(entry));
	}
	op = op_create_bare(engine, request);
	if (clt_likely(op))
		post(engine, op, &key, request->context);
	return op;
}

/* A stored message joins the queue only when it is whole, so it is matched again then. */
static void finish_arriving(struct channel *channel)
{
	struct message *message = channel->msg.arriving.message;
	struct op *op = channel->msg.arriving.op;

	channel->msg.arriving.message = NULL;
	channel->msg.arriving.op = NULL;
	if (message && channel->msg.arriving.in_parts)
		op = posted_take(channel, &message->envelope);
	channel->engine->completed |= op != NULL;
	if (!op)
		unexpected_append(message);
	else if (message)
		unexpected_take(message, op);
	else
		receive_complete(channel, op);
}

/* Where the next byte of the arriving message goes, if all that remain follow it there. */
static char *place_of_rest(const struct channel *channel)
{
	const struct op *op = channel->msg.arriving.op;
	size_t at = channel->msg.arriving.at;

	if (!op)
		return (char *)channel->msg.arriving.message->payload + at;
	return op->buffer.count == 1 && op->buffer.len >= channel->msg.arriving.len
		       ? (char *)op->buffer.iov[0].iov_base + at
		       : NULL;
}

static int add_part(struct channel *channel, const void *payload, size_t len)
{
	struct link *link = &channel->link;
	size_t at = channel->msg.arriving.at, left = channel->msg.arriving.len - at - len;
	bool is_in_place = link->caps & LINK_IN_PLACE && payload == place_of_rest(channel);

	/* The writer is ahead, so the next frame can cross during this copy. */
	if (left)
		link_read_ahead(link, 1);
	if (is_in_place)
		channel->engine->stats.in_place_bytes += len;
	else if (channel->msg.arriving.op)
		unstage(&channel->tuners, &channel->msg.arriving.op->buffer, at, payload, len);
	else
		copy_out(channel->msg.arriving.message->payload + at, payload, len);
	channel->msg.arriving.at += len;
	if (!left)
		finish_arriving(channel);
	else if (link->caps & LINK_IN_PLACE && !is_in_place)
		link->ops->receive_in_place(link, place_of_rest(channel), left);
	return FRAME_TAKEN;
}

static bool is_arriving(const struct channel *channel)
{
	return channel->msg.arriving.op || channel->msg.arriving.message;
}

/*
 * A program that gets a completion often posts again, which saves a copy. Another peer may complete
 * a receive in every round, though, so now and then the message is stored all the same.
 */
static bool waits_for_next_receive(struct channel *channel)
{
	return (channel->engine->completed || channel->engine->matched) &&
	       ++channel->msg.times_left;
}

static int start_arriving(struct channel *channel, const struct arrival *arrival, unsigned words,
			  size_t total)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, words);
	struct envelope envelope = envelope_of(arrival, total);
	size_t len = arrival->head.len;

	if (!payload || is_arriving(channel) || len > total ||
	    total > (link_is_remote(&channel->link) ? ENGINE_ZCOPY_LIMIT : ENGINE_EAGER_LIMIT))
		return -EPROTO;
	channel->msg.arriving.op = posted_take(channel, &envelope);
	if (!channel->msg.arriving.op) {
		if (waits_for_next_receive(channel) ||
		    backlog_can_wait(channel,
				     posted_for(channel->engine->srx, arrival->head.flags)))
			return FRAME_LEFT;
		channel->msg.arriving.message = unexpected_hold(channel, &envelope, total);
		if (!channel->msg.arriving.message)
			return FRAME_LEFT;
	}
	channel->msg.arriving.at = 0;
	channel->msg.arriving.len = total;
	channel->msg.arriving.in_parts = len < total;
	return add_part(channel, payload, len);
}

CLT_FLATTEN unsigned arrive_in_burst(struct channel *channel, unsigned most)
{
	struct engine *engine = channel->engine, *srx = engine->srx;
	struct link *link = &channel->link;
	struct arrival arrival;
	unsigned count = 0;

	for (; count < most && link_peek(link, &arrival) &&
	       arrival.head.len <= frame_room(MESSAGE_WORDS);
	     count++) {
		link_read_ahead(link, READ_AHEAD_SLOTS);
		if (!arrive_plainly(engine, srx, channel, &arrival, false))
			break;
		link_consume(link);
	}
	return count;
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
	const struct match_queue *posted = posted_for(engine->srx, arrival->head.flags);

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

	if (!payload || !is_arriving(channel) ||
	    len > channel->msg.arriving.len - channel->msg.arriving.at)
		return -EPROTO;
	return add_part(channel, payload, len);
}

int arrive_rts(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, RTS_WORDS);
	struct envelope envelope = envelope_of(arrival, arrival_word(arrival, WORD_LEN));
	struct rts rts = { .ticket = arrival_word(arrival, WORD_RTS_TICKET) };
	struct op *op;

	if (envelope.flags & FRAME_HAS_BYTES)
		rts.bytes = payload;
	if (!payload || (rts.bytes && arrival->head.len != envelope.len) ||
	    !buffer_parse(&rts.remote, payload, rts.bytes ? 0 : arrival->head.len, envelope.len))
		return -EPROTO;
	op = posted_take(channel, &envelope);
	if (op) {
		rndv_accept(channel, op, &rts);
		return FRAME_TAKEN;
	}
	return unexpected_queue_rts(channel, &envelope, &rts) ? FRAME_TAKEN : FRAME_LEFT;
}
