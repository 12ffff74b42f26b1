#include "engine/msg/send.h"

#include "base/log.h"
#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/data/stage.h"
#include "engine/progress.h"
#include "engine/rma/initiator.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "inspect/usage.h"

#define INLINE_SIZE frame_room(MESSAGE_WORDS)

CLT_THREAD_LOCAL struct link_writer last_writer;

/* Before the frame is written: afterwards the copy would wait for its store, and so its line. */
CLT_INLINE void note_writer(struct link_writer *tx, size_t len)
{
	if (!last_writer.burst) {
		last_writer = *tx;
		last_writer.sequence++;
		last_writer.staging.at += len > INLINE_SIZE ? clt_align_up(len, CLT_CACHE_LINE) : 0;
		last_writer.burst = 1;
		tx->burst = 0;
	} else if (last_writer.burst == 1) {
		last_writer.burst = 2;
	}
}

/* Finishes a frame that starts a message. Its payload is in place. */
CLT_INLINE void publish_start(struct channel *channel, const struct request *request, unsigned kind,
			      unsigned words, size_t len)
{
	struct frame *frame = link_slot(&channel->link);
	unsigned flags = (request->flags & FI_TAGGED ? FRAME_TAGGED : 0) |
			 (request->flags & FI_REMOTE_CQ_DATA ? FRAME_HAS_DATA : 0);

	frame->word[WORD_TAG] = request->tag;
	frame->word[WORD_DATA] = request->data;
	if (words > WORD_LEN)
		frame->word[WORD_LEN] = request->len;
	link_publish(&channel->link, kind, flags, words, len);
	channel->engine->stats.sent++;
}

CLT_INLINE bool put_whole(struct channel *channel, const struct request *request, unsigned asks)
{
	size_t len = request->len;

	if (!link_reserve(&channel->link, 1, len > INLINE_SIZE ? len : 0))
		return false;
	if (asks)
		channel->link.tx.asks = asks;
	stage(channel, MESSAGE_WORDS, request->iov, request->count, 0, len);
	publish_start(channel, request, FRAME_MESSAGE, MESSAGE_WORDS, len);
	return true;
}

CLT_INLINE void put_fragment(struct channel *channel, const struct request *request, unsigned words,
			     size_t at, size_t len)
{
	if (eager_zcopy_suits(channel, request))
		link_put_zcopy(&channel->link, words, (const char *)request->iov->iov_base + at,
			       len);
	else
		stage(channel, words, request->iov, request->count, at, len);
	channel->link.tx.more = at + len < request->len;
}

/* All of it or none, so that the receiver never has to wait for the sender's next call. */
static bool put_message(struct channel *channel, const struct request *request)
{
	bool zcopy = eager_zcopy_suits(channel, request);
	size_t step = zcopy ? clt_min(request->len, BLOCK_SIZE) : fragment_size(request->len);
	struct link *link = &channel->link;

	if (request->len <= step && !zcopy)
		return put_whole(channel, request, rndv_net_asks(request->flags));
	if ((zcopy && !eager_zcopy_has_room(link)) ||
	    !link_reserve(link, (request->len + step - 1) / step, zcopy ? 0 : request->len))
		return false;
	/* Only now, or it would leave with a frame that the reservation wrote. */
	link->tx.asks = rndv_net_asks(request->flags);
	put_fragment(channel, request, FIRST_WORDS, 0, step);
	publish_start(channel, request, FRAME_FIRST, FIRST_WORDS, step);
	for (size_t at = step; at < request->len; at += step) {
		size_t len = clt_min(step, request->len - at);

		put_fragment(channel, request, MORE_WORDS, at, len);
		link_publish(link, FRAME_MORE, 0, MORE_WORDS, len);
	}
	return true;
}

static bool put_rts(struct channel *channel, const struct request *request, struct op *op)
{
	if (!rndv_prepare_rts(channel, op, RTS_WORDS))
		return false;
	link_slot(&channel->link)->word[WORD_RTS_TICKET] = op->rndv.ticket;
	publish_start(channel, request, FRAME_RTS, RTS_WORDS,
		      request->count * sizeof(struct iovec));
	channel->engine->stats.offered++;
	return true;
}

/* Among so many peers, payloads that wait for their receives would outweigh all the links. */
static size_t eager_size(const struct channel *channel)
{
	const size_t many_peers = 256;

	return channel->link.caps & LINK_SHARES_MEMORY &&
			       channel->engine->channel_by_key.count > many_peers
		       ? ENGINE_INJECT_LIMIT
		       : channel->link.eager_size;
}

static bool needs_rndv(const struct channel *channel, const struct request *request)
{
	if (request->flags & FI_MATCH_COMPLETE || request->len > eager_size(channel))
		return true;
	return channel->link.tx.credit.pressure && request->len > INLINE_SIZE &&
	       !(request->flags & FI_INJECT);
}

/* For a send whose frames have just been written. A refused link would lose them, so it waits. */
static void await_or_complete(struct channel *channel, const struct request *request, struct op *op)
{
	op->rndv.until = channel->link.tx.sequence;
	if (op->flags & FI_DELIVERY_COMPLETE)
		channel_add(channel, op, OP_UNDELIVERED);
	else if (op->flags & FI_TRANSMIT_COMPLETE && link_is_remote(&channel->link))
		channel_add(channel, op, OP_UNARRIVED);
	else if (eager_zcopy_suits(channel, request))
		channel_add(channel, op, OP_EAGER_ZCOPY);
	else if (channel->states & CHANNEL_OPENING)
		channel_add(channel, op, OP_UNCONFIRMED);
	else
		op_complete(channel->engine, op);
}

static bool is_held_back(struct link *link)
{
	if (link->tx.credit.pressure)
		link_refresh(link);
	return link->tx.credit.pressure >= PRESSURE_STOP;
}

static bool start_queued(struct channel *channel, struct op *op)
{
	struct request request = { .iov = op->buffer.iov,
				   .count = op->buffer.count,
				   .len = op->buffer.len,
				   .tag = op->result.entry.tag,
				   .data = op->result.entry.data,
				   .flags = op->flags };
	bool rts;

	if (is_held_back(&channel->link))
		return false;
	rts = needs_rndv(channel, &request);
	if (!rts && put_message(channel, &request)) {
		channel_remove(op);
		await_or_complete(channel, &request, op);
		return true;
	}
	/* Rather than wait for staging space, let the receiver fetch it. */
	if (!(rts || request.len > ENGINE_INJECT_LIMIT) || !put_rts(channel, &request, op))
		return false;
	order_forget_matches(channel);
	channel_move(op, OP_RTS_SENT);
	return true;
}

bool send_is_fenced(struct channel *channel)
{
	const struct op *op = channel_first(channel, OP_QUEUED);

	return op && fence_holds(channel, op->flags);
}

void send_queued(struct channel *channel)
{
	struct op *op;

	if (channel->states & CHANNEL_IN_DOUBT && !link_is_in_doubt(&channel->link))
		channel->states &= ~CHANNEL_IN_DOUBT;
	while ((op = channel_first(channel, OP_QUEUED)) &&
	       !(channel->states & (CHANNEL_HELD | CHANNEL_IN_DOUBT)) &&
	       !fence_holds(channel, op->flags) &&
	       (op->flags & RMA_KINDS ? rma_start_queued : start_queued)(channel, op))
		continue;
}

void send_note_deliveries(struct channel *channel)
{
	struct op *op;

	link_refresh(&channel->link);
	/* A refusal that has yet to be read may name any of them. */
	if ((int16_t)(channel->link.tx.credit.refusals - channel->accesses.refusals) > 0)
		return;
	while ((op = channel_first(channel, OP_UNDELIVERED)) &&
	       sequence_reached(channel->link.tx.credit.consumed, op->rndv.until)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
}

bool send_cancel(struct engine *engine, const void *context)
{
	struct channel *channel;
	struct op *op;

	LIST_FOREACH (channel, &engine->busy, busy_node) {
		TAILQ_FOREACH (op, &channel->ops[OP_QUEUED], rndv.node) {
			if (op->result.entry.op_context == context) {
				order_forget_matches(channel);
				channel_remove(op);
				op_fail(engine, op, FI_ECANCELED);
				return true;
			}
		}
	}
	return false;
}

/* For an injected send that has to wait for its match. */
static int take_copy(struct op *op)
{
	struct iovec copy = { clt_alloc_raw(op->buffer.len + 1), op->buffer.len };

	if (!copy.iov_base)
		return -FI_ENOMEM;
	iov_gather(copy.iov_base, op->buffer.iov, 0, copy.iov_len);
	buffer_set(&op->buffer, &copy, 1, copy.iov_len);
	op->flags |= OP_OWNS_BUFFER;
	return 0;
}

/* Open MPI answers -FI_EAGAIN by recursion, so only memory limits the queue. */
int send_may_queue(struct channel *channel)
{
	const struct engine *engine = channel->engine;
	char peer[LINK_TEXT_SIZE];

	if (!channel->queued || engine->queued < engine->tunables.backlog_limit / sizeof(struct op))
		return 0;
	if (!channel->has_overflowed) {
		channel->link.ops->describe(&channel->link, peer);
		clt_gave_up("operations that wait for %s have reached FI_CLEAT_BACKLOG_LIMIT; more "
			    "are refused until it takes some",
			    peer);
	}
	channel->has_overflowed = true;
	return -FI_EAGAIN;
}

static ssize_t enqueue(struct channel *channel, struct op *op)
{
	struct engine *engine = channel->engine;

	/* An injected send must arrive with no further call, so it cannot wait here. */
	if (op->flags & FI_INJECT && !(op->flags & FI_MATCH_COMPLETE))
		return -FI_EAGAIN;
	if (send_may_queue(channel))
		return -FI_EAGAIN;
	if (op->flags & FI_INJECT && take_copy(op))
		return -FI_ENOMEM;
	channel_add(channel, op, OP_QUEUED);
	send_queued(channel);
	engine->stats.queued += channel->queued != 0;
	return 0;
}

static ssize_t send_on(struct channel *channel, const struct request *request, struct op *op)
{
	struct link *link = &channel->link;

	if (channel->states & CHANNEL_OPENING)
		channel_confirm(channel);
	if (channel->states & CHANNEL_ONE_WAY)
		note_writer(&link->tx, request->len);
	send_queued(channel);
	if (channel->queued || fence_holds(channel, request->flags) ||
	    channel->states & (CHANNEL_HELD | CHANNEL_IN_DOUBT) || is_held_back(link) ||
	    needs_rndv(channel, request) || !put_message(channel, request))
		return enqueue(channel, op);
	await_or_complete(channel, request, op);
	return 0;
}

/* A peer that is not there is the operation's failure, where it has a completion to say so. */
static bool fails_by_completion(const struct request *request, ssize_t error)
{
	return (error == -FI_ECONNREFUSED || error == -FI_ECONNRESET || error == -FI_EACCES ||
		error == -FI_ESHUTDOWN || error == -FI_ECONNABORTED || error == -FI_ETIMEDOUT) &&
	       (request->flags & (FI_INJECT | FI_COMPLETION)) != FI_INJECT;
}

int send_find_channel(struct engine *engine, fi_addr_t addr, struct channel **channel)
{
	struct route *route = route_slot(engine, addr);
	int error = 0;

	if (!route_is_for(engine, route, addr) || !route->channel ||
	    channel_end_of(route->channel)) {
		/* The peer may have connected already, or an old link to it may have ended. */
		progress_bells(engine);
		error = route_resolve(engine, addr, true);
	}
	*channel = route->channel;
	if (error)
		return error;
	if (!route->channel->link.tx.sequence)
		clt_usage_tell(CLT_USAGE_TALKED);
	if (link_is_in_doubt(&route->channel->link))
		route->channel->states |= CHANNEL_IN_DOUBT;
	return 0;
}

ssize_t post_result(struct engine *engine, const struct request *request, uint64_t direction,
		    ssize_t error)
{
	struct completion result = result_of(request, direction);
	const struct route *route = route_slot(engine, request->addr);
	bool by_completion;

	/* A program that only retries must still learn of a death, and still let its peer send. */
	if (error == -FI_EAGAIN) {
		engine->has_pending = true;
		progress(engine);
	}
	if (!error || error == -FI_EAGAIN || error == -FI_ENOMEM || error == -FI_EINVAL)
		return error;
	by_completion = fails_by_completion(request, error) && !clt_pool_reserve(&engine->ops);
	if (by_completion) {
		result.entry.len = 0;
		result.error = -error;
		report_any(engine, &result, request->flags);
	}
	departure_told(engine, route->source, by_completion ? FI_SEND : 0);
	return by_completion ? 0 : error;
}

static CLT_NOINLINE ssize_t send_slowly(struct engine *engine, const struct request *request)
{
	struct op *op = op_create(engine, request, FI_SEND);
	struct channel *channel;
	ssize_t error;

	if (!op)
		return -FI_ENOMEM;
	op->result.entry.data = request->data;
	error = send_find_channel(engine, request->addr, &channel);
	if (!error)
		error = send_on(channel, request, op);
	if (!error)
		return 0;
	op_free(engine, op);
	return post_result(engine, request, FI_SEND, error);
}

/* On one host, a frame that has been written has reached its peer. */
CLT_INLINE bool takes_longer(const struct channel *channel, uint64_t flags)
{
	const uint64_t always = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE | SLOW_FLAGS;

	return clt_unlikely(flags & (always | FI_TRANSMIT_COMPLETE)) &&
	       (flags & always || link_is_remote(&channel->link));
}

/* Whether nothing is ahead of a send. One test serves for that and for a context's note. */
CLT_INLINE bool take_turn(struct channel *channel, size_t len)
{
	unsigned blocks = channel->states & (CHANNEL_BLOCKS | CHANNEL_ONE_WAY);

	if (clt_likely(!blocks))
		return true;
	if (blocks == CHANNEL_ONE_WAY)
		note_writer(&channel->link.tx, len);
	return blocks == CHANNEL_ONE_WAY;
}

/* A short send on an open link with nothing ahead of it is over when its frame is written. */
CLT_INLINE bool send_at_once(struct engine *engine, const struct request *request)
{
	const struct route *route = route_slot(engine, request->addr);
	struct channel *channel = route->channel;
	struct completion result;

	if (clt_unlikely(!route_is_for(engine, route, request->addr) || !channel ||
			 !take_turn(channel, request->len) || link_peer_closed(&channel->link) ||
			 channel->link.tx.credit.pressure ||
			 takes_longer(channel, request->flags) ||
			 (request->flags & FI_COMPLETION && !engine->ops.spare) ||
			 !put_whole(channel, request, 0)))
		return false;
	result = result_of(request, FI_SEND);
	report(engine, &result, request->flags);
	return true;
}

static CLT_NOINLINE ssize_t send_any(struct engine *engine, const struct request *request)
{
	if (request->len <= ENGINE_INJECT_LIMIT && send_at_once(engine, request))
		return 0;
	if (clt_unlikely(request->flags & FI_TRIGGER))
		return trigger_postpone(engine, &(struct rma_op){ .request = *request }, FI_SEND);
	return send_slowly(engine, request);
}

/* The same body again, from which the compiler can drop all that concerns staging. */
ssize_t engine_send(struct engine *engine, const struct request *request)
{
	ssize_t result = 0;

	clt_lock(&engine->lock);
	if (request->len > INLINE_SIZE || request->count != 1 || !send_at_once(engine, request))
		result = send_any(engine, REQUEST_COPY(request));
	clt_unlock(&engine->lock);
	return result;
}
