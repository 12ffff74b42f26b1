#include "engine/msg/match_queues.h"

#include "engine/core/order.h"
#include "engine/msg/backlog.h"
#include "engine/rndv/rndv.h"

enum {
	DEFAULT_MIN_MULTI_RECV = 64
};

void inbox_init(struct inbox *inbox)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		match_init(&inbox->posted[tagged]);
		match_init(&inbox->unexpected[tagged]);
	}
	match_init(&inbox->claimed);
	store_init(&inbox->store);
	inbox->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
}

static void drop_messages(struct engine *engine, struct match_queue *queue)
{
	struct match_entry *entry, *next;

	TAILQ_FOREACH_SAFE (entry, &queue->entries, order, next) {
		if (message_of(entry)->channel->engine == engine) {
			match_remove(queue, entry);
			inbox_drop(message_of(entry));
		}
	}
}

void inbox_drop_messages(struct engine *engine)
{
	struct inbox *inbox = &engine->home->inbox;

	for (size_t tagged = 0; tagged < 2; tagged++)
		drop_messages(engine, &inbox->unexpected[tagged]);
	drop_messages(engine, &inbox->claimed);
}

void inbox_destroy(struct inbox *inbox)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		match_destroy(&inbox->posted[tagged]);
		match_destroy(&inbox->unexpected[tagged]);
	}
	match_destroy(&inbox->claimed);
	store_destroy(&inbox->store);
}

static void unpost(struct engine *engine, struct op *op)
{
	struct completion result = result_of_posted(op);

	completion_copy(&op->result, &result);
	op_note_source(op, op->entry.key.source);
	match_remove(posted_queue(engine->home, op->flags), &op->entry);
}

static void unpost_multi(struct engine *engine, struct op *whole)
{
	match_remove(posted_queue(engine->home, whole->flags), &whole->entry);
	multi_release(engine, whole);
}

struct op *inbox_carve(struct engine *engine, struct op *whole, size_t len)
{
	struct op *part = clt_pool_get(&engine->home->ops);
	struct iovec *room = &whole->buffer.iov[0];

	if (part) {
		struct iovec taken = { room->iov_base, clt_min(len, room->iov_len) };

		part->result = whole->result;
		part->result.entry.buf = taken.iov_base;
		part->flags = (whole->flags & ~FI_MULTI_RECV) | OP_IS_PART;
		part->whole = whole;
		buffer_set(&part->buffer, &taken, 1, taken.iov_len);
		room->iov_base = (char *)room->iov_base + taken.iov_len;
		room->iov_len -= taken.iov_len;
		whole->multi.users++;
	}
	if (!part || room->iov_len < whole->multi.min_room)
		unpost_multi(engine, whole);
	return part;
}

struct op *inbox_take_receive(struct channel *channel, const struct envelope *envelope)
{
	struct engine *engine = channel->engine;
	struct match_queue *posted = &engine->home->inbox.posted[envelope->flags & FRAME_TAGGED];
	const struct match_key key = { envelope->tag, 0, channel->source };
	struct op *op;

	do {
		struct match_entry *entry = match_find_receive(posted, &key);

		if (!entry)
			return NULL;
		op = op_of(entry);
		if (op->flags & FI_MULTI_RECV)
			op = inbox_carve(engine, op, envelope->len);
		else
			unpost(engine, op);
	} while (!op);
	describe_receipt(op, channel, envelope, op->buffer.len);
	engine->stats.received++;
	return op;
}

struct message *inbox_hold(struct channel *channel, const struct envelope *envelope,
			   size_t payload_size)
{
	struct message *message = store_get(&channel->engine->inbox.store, payload_size);

	if (!message)
		return NULL;
	message->channel = channel;
	message->envelope = *envelope;
	message->is_offer = false;
	backlog_add(channel, message->size);
	return message;
}

void inbox_queue(struct message *message)
{
	struct channel *channel = message->channel;
	struct engine *engine = channel->engine;

	message->entry.key = (struct match_key){ message->envelope.tag, 0, channel->source };
	match_append(&engine->home->inbox.unexpected[message->envelope.flags & FRAME_TAGGED],
		     &message->entry);
	engine->stats.unexpected++;
}

bool inbox_queue_offer(struct channel *channel, const struct envelope *envelope,
		       const struct offer *offer)
{
	size_t size = offer->remote.count * sizeof(struct iovec);
	struct message *message = inbox_hold(channel, envelope, sizeof(offer->ticket) + size);

	if (!message)
		return false;
	message->is_offer = true;
	message->iov_count = offer->remote.count;
	memcpy(message->payload, &offer->ticket, sizeof(offer->ticket));
	memcpy(message->payload + sizeof(offer->ticket), offer->remote.iov, size);
	inbox_queue(message);
	return true;
}

static void accept_stored_offer(const struct message *message, struct op *op)
{
	struct offer offer;

	memcpy(&offer.ticket, message->payload, sizeof(offer.ticket));
	buffer_set(&offer.remote, (const void *)(message->payload + sizeof(offer.ticket)),
		   message->iov_count, message->envelope.len);
	transfer_accept(message->channel, op, &offer);
}

void inbox_deliver(struct message *message, struct op *op)
{
	struct channel *channel = message->channel;

	if (message->is_offer) {
		accept_stored_offer(message, op);
	} else {
		buffer_write(&op->buffer, 0, message->payload, message->envelope.len);
		op_complete(channel->engine, op);
	}
	inbox_drop(message);
}

void inbox_drop(struct message *message)
{
	struct channel *channel = message->channel;
	size_t size = message->size;

	store_put(&channel->engine->inbox.store, message);
	backlog_remove(channel, size);
	if (clt_unlikely(channel->matches.answer_owed))
		order_answer_matches(channel);
	channel_release(channel);
}

void inbox_fail_receive(struct engine *engine, struct op *op, int error)
{
	if (op->flags & FI_MULTI_RECV) {
		op->result.error = error;
		unpost_multi(engine, op);
	} else {
		unpost(engine, op);
		op_fail(engine, op, error);
	}
}

bool inbox_fail_receives_from(struct engine *engine, uint64_t source, int error)
{
	struct match_entry *entry, *next;
	bool found = false;

	for (size_t tagged = 0; tagged < 2; tagged++) {
		TAILQ_FOREACH_SAFE (entry, &engine->home->inbox.posted[tagged].entries, order,
				    next) {
			if (entry->key.source == source) {
				inbox_fail_receive(engine, op_of(entry), error);
				found = true;
			}
		}
	}
	return found;
}
