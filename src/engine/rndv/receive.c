/* The receiving end of a transfer. */
#include "base/log.h"
#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/core/peer_map.h"
#include "engine/rma/direct.h"
#include "engine/rma/initiator.h"
#include "engine/rma/mr_table.h"
#include "engine/rma/target.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "engine/rndv/shared.h"

enum {
	PATIENCE_NS = 4000, /* a sender that is calling in stages a fragment well within this */
	LONGEST_PATIENCE_NS = 1000000, /* a read's measured cost may include a stop */
	FIRST_READ = 128 * CLT_KIB,    /* reads start short, in case the sender was only late */
	LONGEST_READ = 4 * CLT_MIB,
	READ_PER_ROUND = 16 * CLT_MIB,
	WORK_SAMPLE_SIZE = 512 * CLT_KIB,
	TIMED_EVERY = 4, /* fragments */
	CROWD_LOOK_NS = 10000000,
};

bool transfer_reply(struct link *link, unsigned kind, unsigned flags, uint64_t ticket,
		    uint64_t value)
{
	struct frame *frame;

	if (!link_reserve_reply(link))
		return false;
	frame = link_slot(link);
	frame->word[WORD_TICKET] = ticket;
	frame->word[WORD_PULL_LEN] = value;
	link_publish(link, kind, flags, REPLY_WORDS, 0);
	return true;
}

static bool is_message(const struct op *op)
{
	return !(op->flags & (FI_READ | OP_SERVED));
}

static bool send_done(struct channel *channel, struct op *op)
{
	if (op->flags & FI_READ)
		return access_conclude(channel, op);
	if (op->flags & OP_SERVED && op->result.error)
		return serve_refuse(channel, op);
	if (!link_reserve_reply(&channel->link))
		return false;
	if (is_message(op))
		order_count_fetching(channel, -1);
	return transfer_reply(&channel->link, FRAME_DONE, 0, op->transfer.ticket, 0);
}

static bool send_pull(struct channel *channel, struct op *op)
{
	if (op->flags & FI_READ)
		return access_pull(channel, op);
	return transfer_reply(&channel->link, FRAME_PULL, 0, op->transfer.ticket, op->transfer.end);
}

/* The receive completes only once DONE is on its way, as the program may never call in again. */
static void send_replies(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_FINISHED)) && send_done(channel, op)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
	while ((op = channel_first(channel, OP_ACCEPTED))) {
		if (channel->link.remote && span_expect(channel, op))
			continue;
		if (!send_pull(channel, op))
			return;
		if (!channel_first(channel, OP_PULLED)) {
			channel->helper.serving_since = clt_now_ns();
			if (!channel->helper.absent || op->transfer.no_spare_core)
				channel->helper.heard_at = channel->helper.serving_since;
		}
		channel_move(op, OP_PULLED);
	}
}

/* While an ordered engine has a long read, every short one that it awaits is older. */
static bool read_would_overtake(struct channel *channel, const struct op *op)
{
	return (channel->engine->ordered && channel->states & STATE_BIT(OP_ASKED)) ||
	       !order_is_clear(channel, op->transfer.until);
}

static bool can_read(struct channel *channel, const struct op *op)
{
	return op->transfer.remote.count && channel->engine->tunables.copy != ENGINE_COPY_STAGED &&
	       (channel->link.readable || view_now(channel, &op->transfer.remote)) &&
	       !(op->flags & FI_READ && read_would_overtake(channel, op));
}

static size_t sample_size(const struct op *op)
{
	return op->transfer.no_spare_core ? WORK_SAMPLE_SIZE : TRANSFER_SAMPLE_SIZE;
}

/* An exchange may post its receive just before its send, so the last transfer counts too. */
static bool has_spare_core(struct channel *channel)
{
	struct engine *engine = channel->engine;
	bool has_crossed = channel->helper.crossed;
	uint64_t now = clt_now_ns();

	if (now >= engine->crowd_look_ns) {
		engine->crowd_look_ns = now + CROWD_LOOK_NS;
		port_show_core(&engine->port);
		engine->is_crowded = port_shares_core(&engine->port);
	}
	channel->helper.crossed = channel->states & (STATE_BIT(OP_OFFERED) | STATE_BIT(OP_PUSHING));
	return !engine->is_crowded && !has_crossed && !channel->helper.crossed;
}

static bool prefers_reading(struct channel *channel, const struct op *op)
{
	return channel->engine->tunables.copy == ENGINE_COPY_DIRECT ||
	       (op->transfer.no_spare_core && channel->engine->is_crowded) ||
	       (op->flags & FI_READ && direct_peer_is_absent(channel)) ||
	       choice_pick(op->transfer.read_directly, sample_size(op), op->transfer.end);
}

static enum op_state first_state(struct channel *channel, struct op *op)
{
	struct transfer *transfer = &op->transfer;
	/* Roughly where a buffer outgrows the second-level cache, and then the third. */
	size_t size_class = (transfer->end > 512 * CLT_KIB) + (transfer->end > 8 * CLT_MIB);
	bool in_view = !(op->flags & FI_READ) && view_now(channel, &transfer->remote);

	transfer->no_spare_core = !in_view && !has_spare_core(channel);
	transfer->read_directly =
		in_view ? &channel->copy_from_view[size_class]
			: &channel->read_directly[transfer->no_spare_core][size_class];
	if (!transfer->end)
		return OP_FINISHED;
	if (!can_read(channel, op) || !prefers_reading(channel, op))
		return OP_ACCEPTED;
	if (!in_view)
		return OP_READING;
	share_begin(channel, op);
	return OP_COPYING;
}

void transfer_accept(struct channel *channel, struct op *op, const struct offer *offer)
{
	const struct buffer *remote = &offer->remote;
	struct transfer *transfer = &op->transfer;

	if (channel->closed) {
		op_fail(channel->engine, op, FI_ECONNRESET);
		return;
	}
	if (is_message(op))
		order_count_fetching(channel, 1);
	transfer->ticket = offer->ticket;
	transfer->landing = LANDING_UNTRIED;
	transfer->front = 0;
	transfer->end = clt_min(remote->len, op->buffer.len);
	buffer_set(&transfer->remote, remote->iov, remote->count, transfer->end);
	channel_add(channel, op, first_state(channel, op));
	send_replies(channel);
}

static void finish(struct channel *channel, struct op *op)
{
	struct transfer *transfer = &op->transfer;
	size_t len = transfer->remote.len;

	if (transfer->state == OP_PULLED) {
		uint64_t now = clt_now_ns();

		/* One that the sender hardly helped with says nothing about staging. */
		if (transfer->front > len / 2 && !transfer->no_spare_core)
			choice_note(transfer->read_directly, TRANSFER_SAMPLE_SIZE, false, len,
				    now - channel->helper.serving_since);
		channel->helper.serving_since = now;
	}
	channel_move(op, OP_FINISHED);
	send_replies(channel);
}

/* A peer's write whose region has closed has nothing left to move. */
static bool enter_buffer(struct op *op)
{
	if (!(op->flags & OP_SERVED) || serve_enter(op))
		return true;
	op->transfer.front = op->transfer.end = 0;
	return false;
}

static void leave_buffer(struct op *op)
{
	if (op->flags & OP_SERVED)
		serve_leave(op);
}

/* The sender's copy is taken to cost as much as ours, and the frames around both an eighth more. */
static void take_fragment(struct channel *channel, struct op *op, const void *payload, size_t len)
{
	bool timed = op->transfer.no_spare_core && ++channel->helper.fragments % TIMED_EVERY == 0;
	uint64_t start = timed ? clt_now_ns() : 0;

	buffer_write(&op->buffer, op->transfer.front, payload, len);
	if (timed)
		choice_note(op->transfer.read_directly, WORK_SAMPLE_SIZE, false, TIMED_EVERY * len,
			    (clt_now_ns() - start) * TIMED_EVERY * 9 / 4);
}

int transfer_on_data(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, DATA_WORDS);
	struct op *op = channel_first(channel, OP_PULLED);
	size_t len;

	if (!payload)
		return -EPROTO;
	channel->helper.heard = true;
	channel->helper.absent = false;
	/* Otherwise it is for a transfer that direct reads have finished. */
	if (!op || op->transfer.ticket != arrival_word(arrival, WORD_TICKET))
		return FRAME_TAKEN;
	len = clt_min(arrival->head.len, op->transfer.end - op->transfer.front);
	if (enter_buffer(op)) {
		take_fragment(channel, op, payload, len);
		leave_buffer(op);
		op->transfer.front += len;
		channel->engine->stats.staged_bytes += len;
	}
	if (op->transfer.front == op->transfer.end)
		finish(channel, op);
	return FRAME_TAKEN;
}

int transfer_read(struct channel *channel, const struct buffer *to, const struct buffer *from)
{
	struct link *link = &channel->link;
	int error;

	if (view_read(channel, to, from))
		return 0;
	if (!link->readable)
		return -EPERM;
	error = link->ops->read(link, to->iov, to->count, from->iov, from->count);
	if (!error) {
		channel->engine->stats.direct_bytes += to->len;
	} else if (error != -EFAULT) {
		clt_info("cannot read the peer's memory (%s); its messages will be staged",
			 strerror(-error));
		link->readable = false;
	}
	return error;
}

/* A read's bytes are good only if its region was open until all had come. */
static bool source_is_open(const struct op *op)
{
	return !(op->flags & FI_READ) || sighting_holds(op->transfer.place.sighting);
}

size_t transfer_read_end(struct channel *channel, struct op *op, size_t most)
{
	struct transfer *transfer = &op->transfer;
	size_t len = clt_min(transfer->end - transfer->front, most);
	struct buffer to, from;
	bool done;

	if (!can_read(channel, op))
		return 0;
	iov_slice(op->buffer.iov, transfer->end - len, len, &to);
	iov_slice(transfer->remote.iov, transfer->end - len, len, &from);
	if (!enter_buffer(op))
		return len;
	done = source_is_open(op) && !transfer_read(channel, &to, &from) && source_is_open(op);
	leave_buffer(op);
	if (!done) {
		transfer->remote.count = 0;
		return 0;
	}
	transfer->end -= len;
	return len;
}

/* A sender that writes its buffer again must first take back each line that we have read. */
static uint64_t cost_of_read(struct channel *channel, const struct op *op, uint64_t ns)
{
	uint64_t before = channel->helper.last_read;
	size_t len = op->transfer.remote.len;

	if (!op->transfer.no_spare_core || op->flags & OP_SERVED || len < sizeof(before))
		return ns;
	iov_gather(&channel->helper.last_read, op->buffer.iov, len - sizeof(before),
		   sizeof(before));
	return channel->helper.last_read == before ? ns : ns + ns / 2;
}

static bool read_by_choice(struct channel *channel)
{
	struct op *op;

	for (size_t total = 0; (op = channel_first(channel, OP_READING));) {
		uint64_t start, ns;
		size_t len;

		if (total >= READ_PER_ROUND)
			return true;
		start = clt_now_ns();
		len = transfer_read_end(channel, op, LONGEST_READ);
		ns = clt_now_ns() - start;
		total += len;
		/* The time is this path's, not that of a staged transfer under way. */
		channel->helper.serving_since += ns;
		if (!len) {
			channel_move(op, OP_ACCEPTED);
			continue;
		}
		choice_note(op->transfer.read_directly, sample_size(op), true, len,
			    cost_of_read(channel, op, ns));
		if (!op->transfer.end)
			finish(channel, op);
	}
	return false;
}

static bool is_silent_for(struct channel *channel, uint64_t ns)
{
	uint64_t now = clt_now_ns();

	if (channel->helper.heard) {
		channel->helper.heard = false;
		channel->helper.heard_at = now;
		channel->helper.read_size = 0;
	}
	return now - channel->helper.heard_at > ns;
}

bool transfer_helper_is_silent(struct channel *channel)
{
	return is_silent_for(channel, PATIENCE_NS);
}

/* The sender may be in a direct read itself. If we began one, each would keep the other at it. */
static uint64_t patience_for(const struct op *op)
{
	const struct transfer *transfer = &op->transfer;
	uint64_t read_ns = transfer->read_directly->cost[true].ns_per_mib * FIRST_READ / CLT_MIB;

	if (!transfer->no_spare_core)
		return PATIENCE_NS;
	return clt_min(PATIENCE_NS + read_ns * 5 / 4, LONGEST_PATIENCE_NS);
}

static bool read_unhelped(struct channel *channel)
{
	struct arrival arrival;
	struct op *op;

	for (size_t total = 0; (op = channel_first(channel, OP_PULLED)) && can_read(channel, op);) {
		size_t size =
			clt_min(clt_max(channel->helper.read_size * 2, FIRST_READ), LONGEST_READ);

		if (total >= READ_PER_ROUND || !is_silent_for(channel, patience_for(op)) ||
		    (total && link_peek(&channel->link, &arrival)))
			return true;
		channel->helper.absent = true;
		channel->helper.read_size = size;
		total += transfer_read_end(channel, op, size);
		if (op->transfer.front == op->transfer.end)
			finish(channel, op);
	}
	return false;
}

bool transfer_fetch(struct channel *channel)
{
	bool more = channel->states & SHARE_STATES && share_advance(channel);
	const struct op *finished;

	more |= read_by_choice(channel);
	send_replies(channel);
	more |= read_unhelped(channel);
	more |= direct_take_over(channel);
	/* No bell tells when a read can be withdrawn. */
	finished = channel_first(channel, OP_FINISHED);
	return more || (finished && finished->flags & FI_READ);
}
