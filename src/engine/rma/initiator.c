#include "engine/rma/initiator.h"

#include <stdlib.h>

#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/data/stage.h"
#include "engine/msg/send.h"
#include "engine/progress.h"
#include "engine/rma/direct.h"
#include "engine/rma/mr_table.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "link/revoke.h"

/* At worst a result comes in pieces, and all those that are owed must fit in the peer's ring. */
#define MOST_PIECES_OWED (RING_SLOTS(RING_STAGES - 1) / 2)

/* A queued access, with its own copy of all that the call only lent. */
struct deferred {
	struct access access;
	char inputs[];
};

static size_t pieces_of(const struct op *op)
{
	return 1 + op->buffer.len / RESULT_PIECE;
}

/* The pool has a spare operation. */
CLT_INLINE struct op *begin(struct channel *channel, const struct access *access)
{
	const struct request *request = &access->request;
	struct op *op = op_create(channel->engine, request, request->flags & ENGINE_ACCESS_FLAGS);

	op->deferred = NULL;
	op->transfer.channel = channel;
	op->transfer.state = OP_QUEUED;
	op->transfer.ticket = 0;
	op->transfer.place = (struct place){ .key = access->key, .offset = access->offset };
	channel->accesses.count++;
	return op;
}

void access_end(struct op *op)
{
	struct channel *channel = op->transfer.channel;

	channel->accesses.count -= !op->deferred;
	if (op->transfer.state == OP_ASKED)
		channel->accesses.pieces_owed -= pieces_of(op);
	else if (op->transfer.state == OP_QUEUED)
		free(op->deferred);
	else if (op->transfer.state != OP_UNDELIVERED)
		channel->states &= ~CHANNEL_HELD;
}

/* An injected update that nothing counts leaves no state. Its refusal has no context to carry. */
CLT_INLINE bool is_awaited(const struct engine *engine, const struct request *request)
{
	return request->context || request->flags & (FI_COMPLETION | FI_READ) ||
	       engine->counted & FI_WRITE;
}

CLT_INLINE void await_verdict(struct channel *channel, const struct access *access, uint64_t ticket)
{
	struct op *op = begin(channel, access);

	op->transfer.ticket = ticket;
	op->transfer.until = channel->link.tx.sequence;
	if (!(op->flags & FI_READ)) {
		channel_add(channel, op, OP_UNDELIVERED);
		return;
	}
	op->transfer.front = 0;
	op->transfer.remote.count = !(op->flags & FI_ATOMIC);
	channel->accesses.pieces_owed += pieces_of(op);
	/* Patience starts when there is something to wait for. */
	channel->helper.heard |= !channel_first(channel, OP_ASKED);
	channel_add(channel, op, OP_ASKED);
}

CLT_INLINE void stage_inputs(char *to, const struct atomic *atomic, size_t len)
{
	if (atomic->operand)
		copy_in(to, atomic->operand, len);
	if (atomic->compare)
		copy_in(to + len, atomic->compare, len);
}

CLT_INLINE size_t inputs_len(const struct access *access)
{
	const struct request *request = &access->request;

	return request->flags & FI_ATOMIC ? request->len * atomic_inputs(access->atomic.op) : 0;
}

CLT_INLINE uint64_t take_ticket(struct channel *channel, const struct request *request)
{
	uint64_t ticket = is_awaited(channel->engine, request) ? ++channel->engine->last_ticket : 0;

	channel->link.tx.asks = ticket && !(request->flags & FI_READ) ? LINK_ASK_CREDIT : 0;
	return ticket;
}

/* The kind is a constant in every caller. */
CLT_INLINE bool put_short(struct channel *channel, const struct access *access, unsigned kind)
{
	const struct request *request = &access->request;
	unsigned words = kind == FRAME_WRITE ? WRITE_WORDS : ACCESS_WORDS;
	size_t len = kind == FRAME_WRITE ? request->len : inputs_len(access);
	struct link *link = &channel->link;
	uint64_t ticket;

	if ((request->flags & FI_READ && channel->accesses.pieces_owed > MOST_PIECES_OWED) ||
	    !link_reserve(link, 1, len > frame_room(words) ? len : 0))
		return false;
	if (kind == FRAME_WRITE)
		stage(channel, words, request->iov, request->count, 0, len);
	else if (len)
		stage_inputs(link_payload(link, words, len), &access->atomic, request->len);
	ticket = take_ticket(channel, request);
	access_publish(link, access, kind, ticket, len);
	if (kind != FRAME_READ)
		order_note_update(channel);
	if (ticket)
		await_verdict(channel, access, ticket);
	return true;
}

/* This spares a write of middling size the round trip of an offer. */
static bool put_write_in_parts(struct channel *channel, const struct access *access)
{
	const struct request *request = &access->request;
	size_t step = fragment_size(request->len);
	uint64_t ticket;

	if (request->len > channel->engine->tunables.eager_size ||
	    !link_reserve(&channel->link, (request->len + step - 1) / step, request->len))
		return false;
	ticket = take_ticket(channel, request);
	for (size_t at = 0; at < request->len; at += step) {
		size_t len = clt_min(step, request->len - at);

		stage(channel, ACCESS_WORDS, request->iov, request->count, at, len);
		channel->link.tx.more = at + len < request->len;
		access_publish(&channel->link, access, FRAME_WRITE_PART, ticket, len);
	}
	order_note_update(channel);
	if (ticket)
		await_verdict(channel, access, ticket);
	return true;
}

static void hold_later_operations(struct channel *channel)
{
	if (channel->engine->ordered)
		channel->states |= CHANNEL_HELD;
}

static bool put_long_write(struct channel *channel, const struct access *access)
{
	const struct request *request = &access->request;
	size_t size = request->count * sizeof(struct iovec);
	struct op *op = begin(channel, access);

	if (!transfer_prepare_offer(channel, op, ACCESS_WORDS)) {
		access_end(op);
		op_free(channel->engine, op);
		return false;
	}
	access_publish(&channel->link, access, FRAME_WRITE_OFFER, op->transfer.ticket, size);
	hold_later_operations(channel);
	channel_add(channel, op, OP_OFFERED);
	return true;
}

/* It is received like an offer, which we make ourselves from what the peer's board says. */
static void start_long_read(struct channel *channel, const struct access *access)
{
	const struct window *window = board_find(channel, access->key);
	struct op *op = begin(channel, access);
	struct offer offer = { .remote.len = op->buffer.len };

	if (window && !extent_slice(&window->extent, access->offset, op->buffer.len, FI_REMOTE_READ,
				    &offer.remote))
		op->transfer.place.sighting = window->sighting;
	op->transfer.place.counted = !window || window->extent.counted & FI_REMOTE_READ;
	op->transfer.until = channel->link.tx.sequence;
	hold_later_operations(channel);
	transfer_accept(channel, op, &offer);
}

static bool put_read_frame(struct link *link, const struct op *op, unsigned kind, uint64_t ticket,
			   size_t len)
{
	const struct access access = { .request = { .len = len, .flags = FI_RMA | FI_READ },
				       .key = op->transfer.place.key,
				       .offset = op->transfer.place.offset };

	if (!link_reserve_reply(link))
		return false;
	access_publish(link, &access, kind, ticket, 0);
	return true;
}

bool access_pull(struct channel *channel, struct op *op)
{
	uint64_t ticket = ++channel->engine->last_ticket | READER_TICKET;

	if (!put_read_frame(&channel->link, op, FRAME_READ_PULL, ticket, op->transfer.end))
		return false;
	op->transfer.ticket = ticket;
	op->transfer.until = channel->link.tx.sequence;
	return true;
}

bool access_conclude(struct channel *channel, struct op *op)
{
	struct transfer *transfer = &op->transfer;

	if (!channel->link.remote && transfer->ticket && transfer->front < op->buffer.len) {
		if (!baton_withdraw(&channel->link, BATON_LONG_READS, transfer->ticket))
			return false;
		direct_note_absence(channel, op);
	}
	return !transfer->place.counted ||
	       put_read_frame(&channel->link, op, FRAME_TOUCHED, 0, op->buffer.len);
}

CLT_INLINE bool start_by_frames(struct channel *channel, const struct access *access)
{
	const struct request *request = &access->request;

	if (request->flags & FI_ATOMIC)
		return put_short(channel, access, FRAME_ATOMIC);
	if (clt_likely(request->len <= SHORT_ACCESS))
		return request->flags & FI_WRITE ? put_short(channel, access, FRAME_WRITE)
						 : put_short(channel, access, FRAME_READ);
	if (request->flags & FI_WRITE)
		return put_write_in_parts(channel, access) || put_long_write(channel, access);
	start_long_read(channel, access);
	return true;
}

static bool start_indirectly(struct channel *channel, const struct access *access)
{
	if (!start_by_frames(channel, access))
		return false;
	channel->engine->stats.accesses++;
	return true;
}

/* The link is open, and nothing waits ahead of the access. */
static bool start(struct channel *channel, const struct access *access)
{
	const struct request *request = &access->request;
	struct completion result;
	enum direct outcome;

	if (access_is_at_limit(channel) || clt_pool_reserve(&channel->engine->ops) ||
	    (clt_unlikely(channel->states & CHANNEL_OFFERED) && !order_settle_offers(channel)))
		return false;
	outcome = direct_access(channel, access);
	if (outcome != DIRECT_DONE)
		return outcome == DIRECT_NEVER && start_indirectly(channel, access);
	channel->engine->stats.accesses++;
	result = result_of(request, request->flags & ENGINE_ACCESS_FLAGS);
	report_any(channel->engine, &result, request->flags);
	return true;
}

bool access_start_queued(struct channel *channel, struct op *op)
{
	if (channel->states & CHANNEL_OPENING || !start(channel, &op->deferred->access))
		return false;
	channel_remove(op);
	access_end(op);
	op_free(channel->engine, op);
	return true;
}

static ssize_t defer(struct channel *channel, const struct access *access)
{
	struct deferred *deferred = clt_alloc_raw(sizeof(*deferred) + inputs_len(access));
	struct atomic *atomic;
	struct op *op;

	if (!deferred || clt_pool_reserve(&channel->engine->ops)) {
		free(deferred);
		return -FI_ENOMEM;
	}
	op = begin(channel, access);
	op->deferred = deferred;
	channel->accesses.count--;
	deferred->access = *access;
	deferred->access.request.iov = op->buffer.iov;
	atomic = &deferred->access.atomic;
	stage_inputs(deferred->inputs, atomic, access->request.len);
	atomic->operand = atomic->operand ? deferred->inputs : NULL;
	atomic->compare = atomic->compare ? deferred->inputs + access->request.len : NULL;
	channel_add(channel, op, OP_QUEUED);
	channel->engine->stats.queued++;
	return 0;
}

static ssize_t access_on(struct channel *channel, const struct access *access)
{
	if (channel->states & CHANNEL_OPENING)
		channel_confirm(channel);
	send_queued(channel);
	if (!special_fence_holds(channel, access->request.flags) &&
	    !(channel->states & CHANNEL_BLOCKS) && start(channel, access))
		return 0;
	/* An injected update must arrive with no further call, so it cannot wait here. */
	if ((access->request.flags & (FI_INJECT | FI_READ)) == FI_INJECT || send_may_queue(channel))
		return -FI_EAGAIN;
	return defer(channel, access);
}

static CLT_NOINLINE ssize_t access_slowly(struct engine *engine, const struct access *access)
{
	const struct request *request = &access->request;
	struct channel *channel;
	ssize_t error;

	if (request->flags & FI_TRIGGER)
		return special_postpone(engine, access, 0);
	error = send_find_channel(engine, request->addr, &channel);
	if (!error)
		error = access_on(channel, access);
	return send_settle(engine, request, request->flags & ENGINE_ACCESS_FLAGS, error);
}

/* The channel, if it is known and can take another access. */
CLT_INLINE struct channel *ready_channel(struct engine *engine, const struct request *request)
{
	const struct route *route = route_slot(engine, request->addr);
	struct channel *channel = route->channel;

	if (clt_unlikely(!route_is_for(engine, route, request->addr) || !channel ||
			 request->flags & SPECIAL_FLAGS ||
			 channel->states & (CHANNEL_BLOCKS | CHANNEL_OFFERED) ||
			 link_peer_closed(&channel->link)))
		return NULL;
	return channel;
}

static CLT_NOINLINE ssize_t access_any(struct engine *engine, struct channel *channel,
				       const struct access *access)
{
	return channel && start(channel, access) ? 0 : access_slowly(engine, access);
}

ssize_t engine_access(struct engine *engine, const struct access *access)
{
	struct channel *channel;
	ssize_t result = 0;

	clt_lock(&engine->lock);
	channel = ready_channel(engine, &access->request);
	if (channel && engine->ops.spare && direct_again(channel, access)) {
		struct completion done =
			result_of(&access->request, access->request.flags & ENGINE_ACCESS_FLAGS);

		engine->stats.accesses++;
		report(engine, &done, access->request.flags);
	} else {
		struct access copy;
		struct iovec first;

		result = access_any(engine, channel, access_copy(&copy, &first, access));
	}
	clt_unlock(&engine->lock);
	return result;
}

int access_on_result(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, DATA_WORDS);
	struct op *op = channel_first(channel, OP_ASKED);
	size_t len = arrival->head.len;

	if (!payload)
		return -EPROTO;
	channel->helper.heard = true;
	/* Otherwise it is for a read that we finished ourselves. */
	if (!op || op->transfer.ticket != arrival_word(arrival, WORD_TICKET))
		return FRAME_TAKEN;
	if (len > op->buffer.len - op->transfer.front)
		return -EPROTO;
	buffer_write(&op->buffer, op->transfer.front, payload, len);
	op->transfer.front += len;
	if (op->transfer.front == op->buffer.len) {
		channel_remove(op);
		op_complete(channel->engine, op);
		channel->engine->completed = true;
	}
	return FRAME_TAKEN;
}

static struct op *find_refused(struct channel *channel, uint64_t ticket)
{
	static const enum op_state states[] = { OP_UNDELIVERED, OP_ASKED,   OP_PULLED,
						OP_LANDING,     OP_PUSHING, OP_OFFERED };
	struct op *op;

	for (size_t i = 0; i < CLT_COUNT(states); i++)
		TAILQ_FOREACH (op, &channel->ops[states[i]], transfer.node)
			if (op->flags & ACCESS_KINDS && op->transfer.ticket == ticket)
				return op;
	return NULL;
}

/* What was sent before a refused update has been consumed, and any refusal of it has been read. */
static void fail_refused(struct channel *channel, struct op *op, int error)
{
	struct op *earlier;

	while (op->transfer.state == OP_UNDELIVERED &&
	       (earlier = channel_first(channel, OP_UNDELIVERED)) != op) {
		channel_remove(earlier);
		op_complete(channel->engine, earlier);
	}
	clt_table_remove(&channel->engine->op_by_ticket, op->transfer.ticket);
	channel_remove(op);
	op_fail(channel->engine, op, error);
}

int access_on_refusal(struct channel *channel, const struct arrival *arrival)
{
	uint64_t ticket = arrival_word(arrival, WORD_TICKET);
	uint64_t error = arrival_word(arrival, WORD_ERROR);
	uint64_t kind = arrival->head.flags & FRAME_IS_ATOMIC ? FI_ATOMIC : FI_RMA;
	struct op *op = ticket ? find_refused(channel, ticket) : NULL;

	if (arrival->head.words != REPLY_WORDS || !error || error > FI_ERRNO_OFFSET)
		return -EPROTO;
	if (op && op->transfer.state == OP_LANDING) {
		span_refuse(channel, op, (int)error);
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
	channel->accesses.refusals++;
	return FRAME_TAKEN;
}
