/* What the program asks of the inbox: receive, peek, claim and discard. */
#include "engine/msg/match_queues.h"
#include "engine/progress.h"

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

static void peek(struct engine *engine, struct op *op, const struct match_key *key)
{
	struct match_queue *unexpected = unexpected_queue(engine, op->flags);
	struct match_entry *entry = match_find_message(unexpected, key);

	if (!entry) {
		progress(engine);
		entry = match_find_message(unexpected, key);
	}
	if (!entry) {
		int error = departure_fails_peek(engine, key->source);

		op_fail(engine, op, error ? error : FI_ENOMSG);
		return;
	}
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

/* By its context alone: programs pass any address and tag here. */
static ssize_t receive_claimed(struct engine *engine, const struct request *request)
{
	struct match_entry *entry = match_find_context(&engine->queues.claimed, request->context);
	struct op *op;

	if (!entry)
		return -FI_ENOMSG;
	op = op_create(engine, request, FI_RECV);
	if (!op)
		return -FI_ENOMEM;
	take_message(&engine->queues.claimed, entry, op);
	return 0;
}

CLT_INLINE int find_source(struct engine *engine, fi_addr_t addr, uint64_t *source)
{
	struct route *route = route_slot(engine, addr);
	int error;

	if (addr == FI_ADDR_UNSPEC)
		return 0;
	error = clt_likely(route_is_for(engine, route, addr)) ? 0
							      : route_resolve(engine, addr, false);
	*source = route->source;
	return error;
}

static CLT_NOINLINE ssize_t receive(struct engine *engine, const struct request *request)
{
	struct match_queue *unexpected = unexpected_queue(engine, request->flags);
	struct match_key key = { request->tag, request->ignore, 0 };
	struct match_entry *entry;
	struct op *op;
	int error;

	if (clt_unlikely(request->flags & FI_TRIGGER))
		return trigger_postpone(engine, &(struct rma_op){ .request = *request }, FI_RECV);
	if (clt_unlikely((request->flags & (FI_CLAIM | FI_PEEK)) == FI_CLAIM))
		return receive_claimed(engine, request);
	error = find_source(engine, request->addr, &key.source);
	if (clt_unlikely(error))
		return error;
	op = op_create(engine, request, FI_RECV);
	if (clt_unlikely(!op))
		return -FI_ENOMEM;
	op_note_source(op, key.source);
	if (clt_unlikely(request->flags & FI_PEEK))
		peek(engine, op, &key);
	else if (clt_unlikely(request->flags & FI_MULTI_RECV))
		post_multi(engine, op, &key);
	else if ((entry = match_find_message(unexpected, &key)))
		take_message(unexpected, entry, op);
	else
		post(engine, op, &key, request->context);
	return 0;
}

/* A stored message needs no operation, if it is whole and fits. */
CLT_INLINE bool take_plainly(struct engine *engine, const struct request *request,
			     struct message *message)
{
	struct completion result = result_of(request, FI_RECV);
	struct channel *channel = message->channel;

	if (message->is_rts || request->count != 1 || message->envelope.len > request->len ||
	    channel->engine != engine ||
	    request->flags & (ENGINE_BY_PROXY | ENGINE_NAME_UNKNOWN_SOURCE) || !engine->ops.spare)
		return false;
	match_remove(unexpected_queue(engine, request->flags), &message->entry);
	copy_out(request->iov->iov_base, message->payload, message->envelope.len);
	describe_message(&result, channel, &message->envelope, SIZE_MAX);
	report(engine, &result, request->flags);
	engine->stats.received++;
	unexpected_drop(message);
	return true;
}

CLT_INLINE bool receive_at_once(struct engine *engine, const struct request *request)
{
	struct match_queue *unexpected = unexpected_queue(engine, request->flags);
	const struct route *route = route_slot(engine, request->addr);
	struct match_key key = { request->tag, request->ignore, 0 };
	struct op *op;

	if (clt_unlikely(request->flags & (FI_CLAIM | FI_PEEK | FI_MULTI_RECV | FI_TRIGGER)))
		return false;
	if (request->addr != FI_ADDR_UNSPEC) {
		if (clt_unlikely(!route_is_for(engine, route, request->addr)))
			return false;
		key.source = route->source;
	}
	if (clt_unlikely(unexpected->count)) {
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

ssize_t engine_receive(struct engine *engine, const struct request *request)
{
	ssize_t result = 0;

	clt_lock(&engine->lock);
	if (!receive_at_once(engine, request))
		result = receive(engine, REQUEST_COPY(request));
	clt_unlock(&engine->lock);
	return result;
}
