#include "engine/rma/initiator.h"

#include <stdlib.h>

#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/core/queue.h"
#include "engine/device/staged.h"
#include "engine/rma/direct.h"
#include "engine/rma/mr_table.h"
#include "engine/rndv/device.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "link/revoke.h"

/* At worst a result comes in pieces, and all those that are owed must fit in the peer's ring. */
#define MOST_PIECES_OWED (RING_SLOTS(RING_LEVELS - 1) / 2)

/* A queued RMA operation, with its own copy of its inputs. */
struct deferred {
	struct rma_op rma_op;
	char inputs[];
};

static const struct op_ops initiator_ops;

static size_t pieces_of(const struct op *op)
{
	return 1 + op->buffer.len / RESULT_PIECE;
}

/* The pool has a spare operation. */
CLT_INLINE struct op *begin(struct channel *channel, const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;
	struct op *op = op_create(channel->engine, request, request->flags & ENGINE_RMA_FLAGS,
				  &initiator_ops);

	op->deferred = NULL;
	op->rndv.channel = channel;
	op->rndv.state = OP_QUEUED;
	op->rndv.ticket = 0;
	op->rndv.place = (struct place){ .key = rma_op->key, .offset = rma_op->offset };
	channel->rma.count++;
	return op;
}

static void rma_end(struct op *op)
{
	struct channel *channel = op->rndv.channel;

	channel->rma.count -= !op->deferred;
	if (op->rndv.state == OP_ASKED)
		channel->rma.pieces_owed -= pieces_of(op);
	else if (op->rndv.state == OP_QUEUED)
		free(op->deferred);
	else if (op->rndv.state != OP_UNDELIVERED)
		channel->states &= ~CHANNEL_HELD;
}

/* An injected update that nothing counts leaves no state. Its refusal has no context to carry. */
CLT_INLINE bool is_awaited(const struct engine *engine, const struct request *request)
{
	return request->context || request->flags & (FI_COMPLETION | FI_READ | FI_HMEM) ||
	       engine->counted & FI_WRITE;
}

CLT_INLINE void await_verdict(struct channel *channel, const struct rma_op *rma_op, uint64_t ticket)
{
	struct op *op = begin(channel, rma_op);

	op->rndv.ticket = ticket;
	op->rndv.until = channel->link.tx.sequence;
	if (!(op->flags & FI_READ)) {
		channel_add(channel, op, OP_UNDELIVERED);
		return;
	}
	op->rndv.front = 0;
	op->rndv.remote.count = !(op->flags & FI_ATOMIC) && direct_can_copy(&rma_op->request);
	channel->rma.pieces_owed += pieces_of(op);
	/* Patience starts when there is something to wait for. */
	channel->rndv.heard |= !channel_first(channel, OP_ASKED);
	channel_add(channel, op, OP_ASKED);
}

CLT_INLINE void stage_inputs(char *to, const struct atomic *atomic, size_t len)
{
	if (atomic->operand)
		copy_in(to, atomic->operand, len);
	if (atomic->compare)
		copy_in(to + len, atomic->compare, len);
}

CLT_INLINE size_t inputs_len(const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;

	return request->flags & FI_ATOMIC ? request->buffer.len * atomic_inputs(rma_op->atomic.op)
					  : 0;
}

CLT_INLINE uint64_t take_ticket(struct channel *channel, const struct request *request)
{
	uint64_t ticket = is_awaited(channel->engine, request) ? ++channel->engine->last_ticket : 0;

	channel->link.tx.asks = ticket && !(request->flags & FI_READ) ? LINK_ASK_CREDIT : 0;
	return ticket;
}

/* The kind is a constant in every caller. */
CLT_INLINE bool put_short(struct channel *channel, const struct rma_op *rma_op, unsigned kind)
{
	const struct request *request = &rma_op->request;
	unsigned words = kind == FRAME_WRITE ? WRITE_WORDS : RMA_WORDS;
	size_t len = kind == FRAME_WRITE ? request->buffer.len : inputs_len(rma_op);
	struct link *link = &channel->link;
	uint64_t ticket;

	if ((request->flags & FI_READ && channel->rma.pieces_owed > MOST_PIECES_OWED) ||
	    !link_reserve(link, 1, len > frame_room(words) ? len : 0))
		return false;
	if (kind == FRAME_WRITE)
		stage(channel, words, &request->buffer, 0, len);
	else if (len)
		stage_inputs(link_payload(link, words, len), &rma_op->atomic, request->buffer.len);
	ticket = take_ticket(channel, request);
	rma_publish(link, rma_op, kind, ticket, len);
	if (kind != FRAME_READ)
		order_note_update(channel);
	if (ticket)
		await_verdict(channel, rma_op, ticket);
	return true;
}

/* This spares a write of middling size the round trip of an RTS. */
static bool put_write_in_parts(struct channel *channel, const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;
	struct fragments fragments = { .buffer = &request->buffer };
	uint64_t ticket;

	if (request->buffer.len > channel->engine->tunables.eager_size ||
	    !fragments_reserve(&fragments, channel))
		return false;
	ticket = take_ticket(channel, request);
	while (fragments_next(&fragments, channel, RMA_WORDS))
		rma_publish(&channel->link, rma_op, FRAME_WRITE_PART, ticket, fragments.len);
	order_note_update(channel);
	if (ticket)
		await_verdict(channel, rma_op, ticket);
	return true;
}

static void hold_later_operations(struct channel *channel)
{
	if (channel->engine->ordered)
		channel->states |= CHANNEL_HELD;
}

static bool put_long_write(struct channel *channel, const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;
	size_t size = request->buffer.count * sizeof(struct iovec);
	struct op *op = begin(channel, rma_op);

	if (!rndv_prepare_rts(channel, op, RMA_WORDS)) {
		rma_end(op);
		op_free(channel->engine, op);
		return false;
	}
	rma_publish(&channel->link, rma_op, FRAME_WRITE_RTS, op->rndv.ticket, size);
	hold_later_operations(channel);
	channel_add(channel, op, OP_RTS_SENT);
	return true;
}

/* It is received like an RTS, which we make ourselves from what the peer's MR table says. */
static void start_long_read(struct channel *channel, const struct rma_op *rma_op)
{
	const struct cached_mr *cached_mr = mr_table_find(channel, rma_op->key);
	struct op *op = begin(channel, rma_op);
	struct rts rts = { .remote.len = op->buffer.len };

	if (cached_mr) {
		/* If this fails, the RTS has no iovecs. */
		extent_slice(&cached_mr->extent, rma_op->offset, op->buffer.len, FI_REMOTE_READ,
			     &rts.remote);
		op->rndv.place.mr_ref = cached_mr->mr_ref;
	}
	op->rndv.place.counted = !cached_mr || cached_mr->extent.counted & FI_REMOTE_READ;
	op->rndv.until = channel->link.tx.sequence;
	hold_later_operations(channel);
	rndv_accept(channel, op, &rts);
}

/* A bulk transfer takes the last bytes that have yet to move. */
static bool put_read_frame(struct link *link, const struct op *op, unsigned kind, uint64_t ticket,
			   size_t len, bool is_bulk)
{
	const struct rndv *rndv = &op->rndv;
	const struct rma_op rma_op = {
		.request = { .buffer.len = len,
			     .data = is_bulk ? rndv->bulk_key : rndv->wants_export,
			     .flags = FI_RMA | FI_READ },
		.key = rndv->place.key,
		.offset = rndv->place.offset + (is_bulk ? rndv->end - len : 0),
	};

	if (!link_reserve_reply(link))
		return false;
	rma_publish(link, &rma_op, kind, ticket, 0);
	return true;
}

static bool put_read_cts(struct channel *channel, struct op *op, size_t bulk_len)
{
	uint64_t ticket = ++channel->engine->last_ticket | READER_TICKET;

	if (!put_read_frame(&channel->link, op, FRAME_READ_CTS, ticket,
			    bulk_len ? bulk_len : op->rndv.end, bulk_len))
		return false;
	op->rndv.ticket = ticket;
	op->rndv.until = channel->link.tx.sequence;
	return true;
}

static bool put_read_fin(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;

	if (!link_is_remote(&channel->link) && rndv->ticket && rndv->front < op->buffer.len) {
		if (!revoke_request(&channel->link, REVOKE_LONG_READS, rndv->ticket))
			return false;
		order_note_absence(channel, op);
	}
	return !rndv->place.counted ||
	       put_read_frame(&channel->link, op, FRAME_TOUCHED, 0, op->buffer.len, false);
}

CLT_INLINE bool start_by_frames(struct channel *channel, const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;

	if (request->flags & FI_ATOMIC)
		return put_short(channel, rma_op, FRAME_ATOMIC);
	if (clt_likely(request->buffer.len <= SHORT_RMA))
		return request->flags & FI_WRITE ? put_short(channel, rma_op, FRAME_WRITE)
						 : put_short(channel, rma_op, FRAME_READ);
	if (request->flags & FI_WRITE)
		return put_write_in_parts(channel, rma_op) || put_long_write(channel, rma_op);
	start_long_read(channel, rma_op);
	return true;
}

static CLT_NOINLINE bool write_from_device(struct channel *channel, const struct rma_op *rma_op)
{
	const struct buffer *buffer = &rma_op->request.buffer;
	bool started;

	if (device_prefers_rndv(channel, buffer->len) ||
	    buffer->len > channel->engine->tunables.eager_size)
		return put_long_write(channel, rma_op);
	if (!rndv_device_fetch(channel, buffer, 0, buffer->len))
		return false;
	started = start_by_frames(channel, rma_op);
	device_set_aside(device_buffer_of(buffer));
	return started;
}

static bool start_indirectly(struct channel *channel, const struct rma_op *rma_op)
{
	bool is_from_device =
		(rma_op->request.flags & (FI_HMEM | FI_WRITE)) == (FI_HMEM | FI_WRITE);

	if (!(clt_unlikely(is_from_device) ? write_from_device(channel, rma_op)
					   : start_by_frames(channel, rma_op)))
		return false;
	channel->engine->stats.accesses++;
	return true;
}

bool rma_start(struct channel *channel, const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;
	struct completion result;
	enum direct outcome;

	if (channel->states & CHANNEL_OPENING || rma_is_at_limit(channel) ||
	    clt_pool_reserve(&channel->engine->ops) ||
	    (clt_unlikely(channel->states & CHANNEL_RTS_OUT) && !order_follows_rndv(channel)))
		return false;
	outcome = direct_start(channel, rma_op);
	if (outcome != DIRECT_DONE)
		return outcome == DIRECT_NEVER && start_indirectly(channel, rma_op);
	channel->engine->stats.accesses++;
	result = result_of(request, request->flags & ENGINE_RMA_FLAGS);
	report_any(channel->engine, &result, request->flags);
	return true;
}

static bool start_queued(struct channel *channel, struct op *op)
{
	if (!rma_start(channel, &op->deferred->rma_op))
		return false;
	channel_remove(op);
	rma_end(op);
	op_free(channel->engine, op);
	return true;
}

static void complete(struct engine *engine, struct op *op)
{
	rma_end(op);
	op_report(engine, op);
}

static const struct op_ops initiator_ops = {
	.complete = complete,
	.start = start_queued,
	.put_cts = put_read_cts,
	.put_fin = put_read_fin,
};

static int defer(struct channel *channel, const struct rma_op *rma_op)
{
	struct deferred *deferred = clt_alloc_raw(sizeof(*deferred) + inputs_len(rma_op));
	struct atomic *atomic;
	struct op *op;

	if (!deferred || clt_pool_reserve(&channel->engine->ops)) {
		free(deferred);
		return -FI_ENOMEM;
	}
	op = begin(channel, rma_op);
	op->deferred = deferred;
	channel->rma.count--;
	deferred->rma_op = *rma_op;
	atomic = &deferred->rma_op.atomic;
	stage_inputs(deferred->inputs, atomic, rma_op->request.buffer.len);
	atomic->operand = atomic->operand ? deferred->inputs : NULL;
	atomic->compare = atomic->compare ? deferred->inputs + rma_op->request.buffer.len : NULL;
	channel_add(channel, op, OP_QUEUED);
	channel->engine->stats.queued++;
	return 0;
}

int rma_on(struct channel *channel, const struct rma_op *rma_op)
{
	uint64_t flags = rma_op->request.flags;

	if (queue_admits(channel, flags) && rma_start(channel, rma_op))
		return 0;
	/* An injected update must arrive with no further call, so it cannot wait here. */
	if ((flags & (FI_INJECT | FI_READ)) == FI_INJECT || !queue_has_room(channel))
		return -FI_EAGAIN;
	return defer(channel, rma_op);
}

bool rma_at_once(struct engine *engine, struct channel *channel, const struct rma_op *rma_op)
{
	const struct request *request = &rma_op->request;
	struct completion result;

	if (channel->states & (CHANNEL_BLOCKS | CHANNEL_RTS_OUT) || !engine->ops.spare ||
	    !direct_again(channel, rma_op))
		return false;
	result = result_of(request, request->flags & ENGINE_RMA_FLAGS);
	engine->stats.accesses++;
	report(engine, &result, request->flags);
	return true;
}

int rma_on_result(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, DATA_WORDS);
	struct op *op = channel_first(channel, OP_ASKED);
	size_t len = arrival->head.len;

	if (!payload)
		return -EPROTO;
	channel->rndv.heard = true;
	/* Otherwise it is for a read that we finished ourselves. */
	if (!op || op->rndv.ticket != arrival_word(arrival, WORD_TICKET))
		return FRAME_TAKEN;
	if (len > op->buffer.len - op->rndv.front)
		return -EPROTO;
	buffer_write(&op->buffer, op->rndv.front, payload, len);
	op->rndv.front += len;
	if (op->rndv.front == op->buffer.len) {
		channel_remove(op);
		op_complete(channel->engine, op);
		channel->engine->completed = true;
	}
	return FRAME_TAKEN;
}

static struct op *find_refused(struct channel *channel, uint64_t ticket)
{
	static const enum op_state states[] = { OP_UNDELIVERED, OP_ASKED,        OP_CTS_SENT,
						OP_BULK_RECV,   OP_SENDING_DATA, OP_RTS_SENT };
	struct op *op;

	for (size_t i = 0; i < CLT_COUNT(states); i++)
		TAILQ_FOREACH (op, &channel->ops[states[i]], rndv.node)
			if (op->flags & RMA_KINDS && op->rndv.ticket == ticket)
				return op;
	return NULL;
}

/* What was sent before a refused update has been consumed, and any refusal of it has been read. */
static void fail_refused(struct channel *channel, struct op *op, int error)
{
	struct op *earlier;

	while (op->rndv.state == OP_UNDELIVERED &&
	       (earlier = channel_first(channel, OP_UNDELIVERED)) != op) {
		channel_remove(earlier);
		op_complete(channel->engine, earlier);
	}
	clt_table_remove(&channel->engine->op_by_ticket, op->rndv.ticket);
	channel_remove(op);
	op_fail(channel->engine, op, error);
}

int rma_on_refusal(struct channel *channel, const struct arrival *arrival)
{
	uint64_t ticket = arrival_word(arrival, WORD_TICKET);
	uint64_t error = arrival_word(arrival, WORD_ERROR);
	uint64_t kind = arrival->head.flags & FRAME_IS_ATOMIC ? FI_ATOMIC : FI_RMA;
	struct op *op = ticket ? find_refused(channel, ticket) : NULL;

	if (arrival->head.words != REPLY_WORDS || !error || error > FI_ERRNO_OFFSET)
		return -EPROTO;
	if (op && op->rndv.state == OP_BULK_RECV) {
		rndv_net_refuse(channel, op, (int)error);
	} else if (op) {
		fail_refused(channel, op, (int)error);
	} else if (!ticket) {
		const struct completion result = { .entry.flags = kind | FI_WRITE,
						   .source = FI_ADDR_NOTAVAIL,
						   .error = error };

		if (clt_pool_reserve(&channel->engine->ops))
			return FRAME_LEFT;
		report(channel->engine, &result, 0);
	}
	channel->rma.refusals++;
	return FRAME_TAKEN;
}
