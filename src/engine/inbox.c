#include "engine/inbox.h"

#include "engine/transfer.h"

enum {
	DEFAULT_MIN_MULTI_RECV = 64,
	/* Any peer may store this much, so that one flood cannot shut out the awaited message. */
	FREE_SHARE = 32 * CLT_KIB,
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

static void tell_pressure(struct channel *channel)
{
	struct link *link = &channel->link;
	unsigned pressure = channel->stored_bytes > FREE_SHARE ? channel->engine->pressure : 0;

	if (!channel->closed && link->rx.pressure != pressure) {
		link->rx.pressure = pressure;
		link_give_credit(link);
	}
}

static enum pressure pressure_at(const struct engine *engine, size_t bytes)
{
	size_t limit = engine->tunables.unexpected_size;

	return (bytes > limit / 4) + (bytes > limit);
}

/* Pressure falls a little later than it rose, so that it does not flap. */
static CLT_NOINLINE void change_pressure(struct channel *channel)
{
	struct engine *engine = channel->engine;
	size_t bytes = engine->inbox.store.bytes;
	enum pressure pressure = pressure_at(engine, bytes);
	struct channel *other;

	if (pressure < engine->pressure)
		pressure = clt_min(engine->pressure, pressure_at(engine, bytes + bytes / 8));
	if (pressure != engine->pressure) {
		engine->pressure = pressure;
		LIST_FOREACH (other, &engine->channels, node)
			tell_pressure(other);
	}
	tell_pressure(channel);
}

static void update_pressure(struct channel *channel)
{
	const struct engine *engine = channel->engine;

	if (engine->pressure || pressure_at(engine, engine->inbox.store.bytes))
		change_pressure(channel);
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
	channel->stored_bytes += message->size;
	update_pressure(channel);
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

void inbox_deliver(struct message *message, struct op *op)
{
	struct channel *channel = message->channel;

	if (message->is_offer) {
		transfer_accept(channel, op, (const struct offer *)message->payload);
	} else {
		buffer_write(&op->buffer, 0, message->payload, message->envelope.len);
		op_complete(channel->engine, op);
	}
	inbox_drop(message);
}

void inbox_drop(struct message *message)
{
	struct channel *channel = message->channel;

	channel->stored_bytes -= message->size;
	store_put(&channel->engine->inbox.store, message);
	update_pressure(channel);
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

void inbox_fail_receives_from(struct engine *engine, uint64_t source, int error)
{
	struct match_entry *entry, *next;

	for (size_t tagged = 0; tagged < 2; tagged++)
		TAILQ_FOREACH_SAFE (entry, &engine->home->inbox.posted[tagged].entries, order, next)
			if (entry->key.source == source)
				inbox_fail_receive(engine, op_of(entry), error);
}
