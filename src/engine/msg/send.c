#include "engine/msg/send.h"

#include <stdlib.h>

#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/core/queue.h"
#include "engine/device/staged.h"
#include "engine/msg/receive.h"
#include "engine/rndv/device.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"

/* Of the short sends from device memory that a program posts to one peer with no progress. */
enum {
	DEVICE_SENDS_AT_ONCE = 4,
	DEVICE_SENDS_IN_BATCH = 64
};

/* Before the frame is written: afterwards the copy would wait for its store, and so its line. */
CLT_INLINE void note_context_writer(struct channel *channel, size_t len)
{
	struct link_writer *tx = &channel->link.tx;

	if (context_writer.burst) {
		context_writer.burst = 2;
		return;
	}
	context_writer = *tx;
	context_writer.sequence++;
	context_writer.staging.at += len > INLINE_SIZE ? clt_align_up(len, CLT_CACHE_LINE) : 0;
	context_writer.burst = 1;
	tx->burst = 0;
}

CLT_INLINE unsigned frame_flags(const struct request *request)
{
	return (request->flags & FI_TAGGED ? FRAME_TAGGED : 0) |
	       (request->flags & FI_REMOTE_CQ_DATA ? FRAME_HAS_DATA : 0);
}

CLT_INLINE unsigned flags_for(unsigned asks)
{
	return asks & LINK_ASK_CREDIT ? FRAME_AWAITS_DELIVERY : 0;
}

/* Finishes a frame that starts a message. Its payload is in place. */
CLT_INLINE void publish_start(struct channel *channel, const struct request *request, unsigned kind,
			      unsigned flags, unsigned words, size_t len)
{
	struct frame *frame = link_slot(&channel->link);

	frame->word[WORD_TAG] = request->tag;
	frame->word[WORD_DATA] = request->data;
	if (words > WORD_LEN)
		frame->word[WORD_LEN] = request->buffer.len;
	link_publish(&channel->link, kind, frame_flags(request) | flags, words, len);
	channel->engine->stats.sent++;
}

CLT_INLINE bool put_whole(struct channel *channel, const struct request *request, unsigned asks)
{
	size_t len = request->buffer.len;

	if (!link_reserve(&channel->link, 1, len > INLINE_SIZE ? len : 0))
		return false;
	if (asks)
		channel->link.tx.asks = asks;
	stage(channel, MESSAGE_WORDS, &request->buffer, 0, len);
	publish_start(channel, request, FRAME_MESSAGE, flags_for(asks), MESSAGE_WORDS, len);
	return true;
}

static bool put_message(struct channel *channel, const struct request *request)
{
	const struct buffer *buffer = &request->buffer;
	struct fragments fragments = { .buffer = buffer,
				       .zcopy = eager_zcopy_suits(channel, buffer) };
	struct link *link = &channel->link;

	if (buffer->len <= SHORT_FRAGMENT && !fragments.zcopy)
		return put_whole(channel, request, rndv_net_asks(request->flags));
	if ((fragments.zcopy && !eager_zcopy_has_room(link)) ||
	    !fragments_reserve(&fragments, channel))
		return false;
	/* Only now, or it would leave with a frame that the reservation wrote. */
	link->tx.asks = rndv_net_asks(request->flags);
	fragments_next(&fragments, channel, FIRST_WORDS);
	publish_start(channel, request, FRAME_FIRST, flags_for(link->tx.asks), FIRST_WORDS,
		      fragments.len);
	while (fragments_next(&fragments, channel, MORE_WORDS))
		link_publish(link, FRAME_MORE, 0, MORE_WORDS, fragments.len);
	return true;
}

static bool put_rts(struct channel *channel, const struct request *request, struct op *op)
{
	const struct buffer *buffer = &request->buffer;
	bool has_bytes = buffer->len <= ENGINE_INJECT_LIMIT && !channel->link.tx.credit.pressure &&
			 rndv_reserve_rts(channel, op, RTS_WORDS, buffer->len);

	if (has_bytes) {
		stage(channel, RTS_WORDS, buffer, 0, buffer->len);
		op->rndv.front = op->rndv.end = buffer->len;
	} else if (!rndv_prepare_rts(channel, op, RTS_WORDS)) {
		return false;
	}
	link_slot(&channel->link)->word[WORD_RTS_TICKET] = op->rndv.ticket;
	publish_start(channel, request, FRAME_RTS, has_bytes ? FRAME_HAS_BYTES : 0, RTS_WORDS,
		      has_bytes ? buffer->len : buffer->count * sizeof(struct iovec));
	channel->engine->stats.offered++;
	return true;
}

static CLT_NOINLINE bool move_to_receive(struct channel *channel, const struct envelope *envelope,
					 const struct buffer *buffer)
{
	struct op *receive = posted_take(channel, envelope);

	if (receive) {
		buffer_move(&receive->buffer, buffer, receive->result.entry.len);
		op_complete(channel->engine, receive);
	}
	return receive;
}

bool send_to_self(struct channel *channel, const struct request *request)
{
	const struct buffer *buffer = &request->buffer;
	const struct envelope envelope = { request->tag, request->data, buffer->len,
					   frame_flags(request) };
	struct engine *engine = channel->engine;
	struct buffer copy; /* so that the original can stay in registers */

	if (!is_loopback(channel) || channel->states & CHANNEL_OPENING ||
	    link_peek_credit(&channel->link).consumed != channel->link.tx.sequence)
		return false;
	if (buffer->count != 1 || buffer->len > COPY_SHORT ||
	    !fill_plainly(engine, engine->srx, channel, &envelope, buffer->iov[0].iov_base,
			  false)) {
		buffer_copy(&copy, buffer);
		if (!move_to_receive(channel,
				     &(struct envelope){ envelope.tag, envelope.data, envelope.len,
							 envelope.flags },
				     &copy))
			return false;
	}
	engine->stats.sent++;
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

static bool is_buffered(const struct channel *channel, const struct request *request)
{
	const struct engine_tunables *tunables = &channel->engine->tunables;

	return request->buffer.len <= (link_is_remote(&channel->link)
					       ? tunables->remote_buffered_size
					       : tunables->buffered_size);
}

static bool needs_rndv(const struct channel *channel, const struct request *request)
{
	if (request->flags & FI_MATCH_COMPLETE || request->buffer.len > eager_size(channel) ||
	    (request->buffer.len > ENGINE_EAGER_LIMIT &&
	     !eager_zcopy_suits(channel, &request->buffer)) ||
	    (request->flags & FI_HMEM && device_prefers_rndv(channel, request->buffer.len)))
		return true;
	return channel->link.tx.credit.pressure && request->buffer.len > INLINE_SIZE &&
	       !(request->flags & FI_INJECT) && !is_buffered(channel, request);
}

/* For a send whose frames have just been written. A refused link would lose them, so it waits. */
static void await_or_complete(struct channel *channel, struct op *op)
{
	op->rndv.until = channel->link.tx.sequence;
	if (op->flags & FI_DELIVERY_COMPLETE)
		channel_add(channel, op, OP_UNDELIVERED);
	else if (op->flags & FI_TRANSMIT_COMPLETE && link_is_remote(&channel->link))
		channel_add(channel, op, OP_UNARRIVED);
	else if (eager_zcopy_suits(channel, &op->buffer))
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
	struct request request = { .buffer = op->buffer,
				   .tag = op->result.entry.tag,
				   .data = op->result.entry.data,
				   .flags = op->flags };
	bool rts;

	if (is_held_back(&channel->link))
		return false;
	rts = needs_rndv(channel, &request);
	if (clt_unlikely(op_is_on_device(op)) && (!rts || op->buffer.len <= ENGINE_INJECT_LIMIT) &&
	    !rndv_device_fetch(channel, &op->buffer, 0, op->buffer.len))
		return false;
	if (!rts && put_message(channel, &request)) {
		channel_remove(op);
		await_or_complete(channel, op);
		return true;
	}
	/* Rather than wait for staging space, let the receiver fetch it. */
	rts |= request.buffer.len > ENGINE_INJECT_LIMIT && !is_buffered(channel, &request);
	if (!rts || !put_rts(channel, &request, op))
		return false;
	if (clt_unlikely(op_is_on_device(op)))
		device_set_aside(device_buffer_of(&op->buffer));
	order_forget_matches(channel);
	channel_move(op, OP_RTS_SENT);
	return true;
}

void send_note_deliveries(struct channel *channel)
{
	struct op *op;

	link_refresh(&channel->link);
	/* A refusal that has yet to be read may name any of them. */
	if ((int16_t)(channel->link.tx.credit.refusals - channel->rma.refusals) > 0)
		return;
	while ((op = channel_first(channel, OP_UNDELIVERED)) &&
	       sequence_reached(channel->link.tx.credit.consumed, op->rndv.until)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
}

static void complete_with_copy(struct engine *engine, struct op *op)
{
	free(op->buffer.iov[0].iov_base);
	op_report(engine, op);
}

static const struct op_ops send_ops = { .complete = op_report, .start = start_queued };
static const struct op_ops copied_ops = { .complete = complete_with_copy, .start = start_queued };

/* For an injected send that has to wait for its match. */
static int take_copy(struct op *op)
{
	size_t len = op->buffer.len;
	void *copy = clt_alloc_raw(len + 1);

	if (!copy)
		return -FI_ENOMEM;
	buffer_gather(copy, &op->buffer, 0, len);
	op->buffer = BUFFER_AT(copy, len);
	op->ops = &copied_ops;
	return 0;
}

static int enqueue(struct channel *channel, struct op *op)
{
	/* An injected send must arrive with no further call, so it cannot wait here. */
	if ((op->flags & (FI_INJECT | FI_MATCH_COMPLETE)) == FI_INJECT || !queue_has_room(channel))
		return -FI_EAGAIN;
	if (op->flags & FI_INJECT && take_copy(op))
		return -FI_ENOMEM;
	channel_add(channel, op, OP_QUEUED);
	queue_start(channel);
	channel->engine->stats.queued += channel->queued != 0;
	return 0;
}

int send_on(struct channel *channel, const struct request *request)
{
	bool admitted = queue_admits(channel, request->flags);
	struct op *op = op_create(channel->engine, request, FI_SEND, &send_ops);
	int error;

	if (!op)
		return -FI_ENOMEM;
	op->result.entry.data = request->data;
	if (channel->states & CHANNEL_ONE_WAY)
		note_context_writer(channel, request->buffer.len);
	if (admitted && send_to_self(channel, request)) {
		op_complete(channel->engine, op);
		return 0;
	}
	if (admitted && !is_held_back(&channel->link) && !needs_rndv(channel, request) &&
	    put_message(channel, request)) {
		await_or_complete(channel, op);
		return 0;
	}
	error = enqueue(channel, op);
	if (error)
		op_free(channel->engine, op);
	return error;
}

/* A send that waits for earlier operations must not read its buffer yet: they may fill it. */
static bool may_prefetch(const struct channel *channel, const struct op *op)
{
	const struct op *before = TAILQ_PREV(op, op_list, rndv.node);

	return !(op->flags & FI_FENCE) && !(channel->states & CHANNEL_HELD) &&
	       (!before || (op_is_on_device(before) && device_buffer_of(&before->buffer)->ticket &&
			    !(before->flags & FI_FENCE)));
}

/*
 * Waiting for a copy from the device takes ten times as long as adding one to a batch. So the later
 * sends of a burst stay in the queue, with their copies, until the next progress or a full batch.
 */
int send_from_device(struct channel *channel, const struct request *request)
{
	struct op *op;

	if (!queue_has_room(channel))
		return -FI_EAGAIN;
	op = op_create(channel->engine, request, FI_SEND, &send_ops);
	if (!op)
		return -FI_ENOMEM;
	op->result.entry.data = request->data;
	channel_add(channel, op, OP_QUEUED);
	if (request->buffer.len <= DEVICE_EAGER_SIZE && channel->queued < DEVICE_SENDS_IN_BATCH &&
	    ++channel->rndv.device_sends > DEVICE_SENDS_AT_ONCE && may_prefetch(channel, op))
		device_prefetch(device_buffer_of(&op->buffer));
	else
		queue_start(channel);
	return 0;
}

/* On one host, a frame that has been written has reached its peer. */
CLT_INLINE bool takes_longer(const struct channel *channel, uint64_t flags)
{
	const uint64_t always = FI_DELIVERY_COMPLETE | FI_MATCH_COMPLETE;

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
		note_context_writer(channel, len);
	return blocks == CHANNEL_ONE_WAY;
}

bool send_at_once(struct engine *engine, const struct request *request)
{
	struct channel *channel = route_ready(engine, request);
	struct completion result;

	if (clt_unlikely(!channel || !take_turn(channel, request->buffer.len) ||
			 channel->link.tx.credit.pressure ||
			 takes_longer(channel, request->flags) ||
			 (request->flags & FI_COMPLETION && !engine->ops.spare) ||
			 !put_whole(channel, request, 0)))
		return false;
	result = result_of(request, FI_SEND);
	report(engine, &result, request->flags);
	return true;
}
