#include "engine/msg/match_queues.h"

#include "engine/core/order.h"
#include "engine/device/staged.h"
#include "engine/msg/backlog.h"
#include "engine/rndv/device.h"

enum {
	DEFAULT_MIN_MULTI_RECV = 64
};

void match_queues_init(struct match_queues *queues)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		match_init(&queues->posted[tagged]);
		match_init(&queues->unexpected[tagged]);
	}
	match_init(&queues->claimed);
	store_init(&queues->store);
	queues->min_multi_recv = DEFAULT_MIN_MULTI_RECV;
}

static void drop_messages(struct engine *engine, struct match_queue *queue)
{
	struct match_entry *entry, *next;

	TAILQ_FOREACH_SAFE (entry, &queue->entries, order, next) {
		if (message_of(entry)->channel->engine == engine) {
			match_remove(queue, entry);
			unexpected_drop(message_of(entry));
		}
	}
}

void unexpected_drop_all(struct engine *engine)
{
	struct match_queues *queues = &engine->srx->queues;

	for (size_t tagged = 0; tagged < 2; tagged++)
		drop_messages(engine, &queues->unexpected[tagged]);
	drop_messages(engine, &queues->claimed);
}

void match_queues_destroy(struct match_queues *queues)
{
	for (size_t tagged = 0; tagged < 2; tagged++) {
		match_destroy(&queues->posted[tagged]);
		match_destroy(&queues->unexpected[tagged]);
	}
	match_destroy(&queues->claimed);
	store_destroy(&queues->store);
}

/* Ends one use of a multi-receive buffer. The last one reports its release. */
static void multi_release(struct engine *engine, struct op *whole)
{
	if (--whole->multi.users)
		return;
	/* Without an error, the flag alone says that the entry is about no message. */
	whole->result.entry.flags =
		FI_MULTI_RECV | (whole->result.error ? whole->result.entry.flags : 0);
	whole->flags |= FI_COMPLETION;
	op_report(engine, whole);
}

/* The last part to finish carries the buffer's release, so that it follows all the data. */
static void complete_part(struct engine *engine, struct op *part)
{
	struct op *whole = part->whole;
	bool releases = whole->multi.users == 1 && !whole->result.error;

	if (releases) {
		part->result.entry.flags |= FI_MULTI_RECV;
		part->flags |= FI_COMPLETION;
	}
	op_report(engine, part);
	if (releases)
		op_free(engine->srx, whole);
	else
		multi_release(engine, whole);
}

static const struct op_ops part_ops = { .complete = complete_part };

static void unpost(struct engine *engine, struct op *op)
{
	struct completion result = result_of_posted(op);

	completion_copy(&op->result, &result);
	op->ops = &plain_op_ops;
	op_note_source(op, op->entry.key.source);
	match_remove(posted_queue(engine->srx, op->flags), &op->entry);
}

static void unpost_multi(struct engine *engine, struct op *whole)
{
	match_remove(posted_queue(engine->srx, whole->flags), &whole->entry);
	multi_release(engine, whole);
}

/* NULL if memory is short. */
static struct op *create_part(struct engine *srx, struct op *whole, struct iovec memory)
{
	struct op *part = clt_pool_get(&srx->ops);

	if (!part)
		return NULL;
	part->result = whole->result;
	part->result.entry.buf = memory.iov_base;
	part->flags = whole->flags & ~FI_MULTI_RECV;
	part->ops = &part_ops;
	part->whole = whole;
	buffer_set(&part->buffer, &memory, 1, memory.iov_len);
	if (clt_unlikely(whole->flags & FI_HMEM) &&
	    device_open_from(&srx->device_buffers, &part->buffer, false) < 0) {
		op_free(srx, part);
		return NULL;
	}
	return part;
}

struct op *posted_carve(struct engine *engine, struct op *whole, size_t len)
{
	struct iovec *room = &whole->buffer.iov[0];
	struct iovec taken = { room->iov_base, clt_min(len, room->iov_len) };
	struct op *part = create_part(engine->srx, whole, taken);

	if (part) {
		room->iov_base = (char *)room->iov_base + taken.iov_len;
		room->iov_len -= taken.iov_len;
		whole->multi.users++;
	}
	if (!part || room->iov_len < whole->multi.min_room)
		unpost_multi(engine, whole);
	return part;
}

struct op *posted_take(struct channel *channel, const struct envelope *envelope)
{
	struct engine *engine = channel->engine;
	struct match_queue *posted = &engine->srx->queues.posted[envelope->flags & FRAME_TAGGED];
	const struct match_key key = { envelope->tag, 0, channel->source };
	struct op *op;

	do {
		struct match_entry *entry = match_find_receive(posted, &key);

		if (!entry)
			return NULL;
		op = op_of(entry);
		if (op->flags & FI_MULTI_RECV)
			op = posted_carve(engine, op, envelope->len);
		else
			unpost(engine, op);
	} while (!op);
	describe_receipt(op, channel, envelope, op->buffer.len);
	/* Such a receive does not leave its copies to the end of the round. */
	op->flags |= envelope->flags & FRAME_AWAITS_DELIVERY ? FI_DELIVERY_COMPLETE : 0;
	engine->stats.received++;
	engine->matched = true;
	return op;
}

struct message *unexpected_hold(struct channel *channel, const struct envelope *envelope,
				size_t payload_size)
{
	struct message *message = store_get(&channel->engine->queues.store, payload_size);

	if (!message)
		return NULL;
	message->channel = channel;
	message->envelope = *envelope;
	message->is_rts = false;
	backlog_add(channel, message->size);
	return message;
}

void unexpected_append(struct message *message)
{
	struct channel *channel = message->channel;
	struct engine *engine = channel->engine;

	message->entry.key = (struct match_key){ message->envelope.tag, 0, channel->source };
	match_append(&engine->srx->queues.unexpected[message->envelope.flags & FRAME_TAGGED],
		     &message->entry);
	engine->stats.unexpected++;
}

bool unexpected_queue_rts(struct channel *channel, const struct envelope *envelope,
			  const struct rts *rts)
{
	size_t size = rts->bytes ? envelope->len : rts->remote.count * sizeof(struct iovec);
	struct message *message = unexpected_hold(channel, envelope, sizeof(rts->ticket) + size);

	if (!message)
		return false;
	message->is_rts = true;
	message->iov_count = rts->remote.count;
	memcpy(message->payload, &rts->ticket, sizeof(rts->ticket));
	memcpy(message->payload + sizeof(rts->ticket), rts->bytes ? rts->bytes : rts->remote.iov,
	       size);
	unexpected_append(message);
	return true;
}

static void accept_stored_rts(const struct message *message, struct op *op)
{
	const void *rest = message->payload + sizeof(uint64_t);
	struct rts rts = { .bytes = message->envelope.flags & FRAME_HAS_BYTES ? rest : NULL };

	memcpy(&rts.ticket, message->payload, sizeof(rts.ticket));
	buffer_set(&rts.remote, rest, message->iov_count, message->envelope.len);
	message->channel->engine->matched = true;
	rndv_accept(message->channel, op, &rts);
}

void unexpected_take(struct message *message, struct op *op)
{
	struct channel *channel = message->channel;

	if (message->is_rts) {
		accept_stored_rts(message, op);
	} else {
		buffer_write(&op->buffer, 0, message->payload, message->envelope.len);
		receive_complete(channel, op);
	}
	unexpected_drop(message);
}

void unexpected_drop(struct message *message)
{
	struct channel *channel = message->channel;
	size_t size = message->size;

	store_put(&channel->engine->queues.store, message);
	backlog_remove(channel, size);
	if (clt_unlikely(channel->order.answer_owed))
		order_answer_matches(channel);
	channel_release(channel);
}

void posted_fail(struct engine *engine, struct op *op, int error)
{
	if (op->flags & FI_MULTI_RECV) {
		op->result.error = error;
		unpost_multi(engine, op);
	} else {
		unpost(engine, op);
		op_fail(engine, op, error);
	}
}

bool posted_fail_from(struct engine *engine, uint64_t source, int error)
{
	struct match_entry *entry, *next;
	bool found = false;

	for (size_t tagged = 0; tagged < 2; tagged++) {
		TAILQ_FOREACH_SAFE (entry, &engine->srx->queues.posted[tagged].entries, order,
				    next) {
			if (entry->key.source == source) {
				found |= tagged || !entry->key.tag;
				posted_fail(engine, op_of(entry), error);
			}
		}
	}
	return found;
}
