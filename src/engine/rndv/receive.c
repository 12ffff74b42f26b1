/* The receiving end of a rendezvous. */
#include "base/log.h"
#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/core/peer_map.h"
#include "engine/rndv/device.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "engine/rndv/shared.h"

enum {
	PATIENCE_NS = 4000, /* a sender that is calling in stages a fragment well within this */
	LONGEST_PATIENCE_NS = 1000000, /* a read's measured cost may include a stop */
	FASTEST_READ_NS = 64000,       /* for each MiB */
	FIRST_READ = 128 * CLT_KIB,    /* reads start short, in case the sender was only late */
	LONGEST_READ = 4 * CLT_MIB,
	READ_PER_ROUND = 16 * CLT_MIB,
	WORK_SAMPLE_SIZE = 512 * CLT_KIB,
	TIMED_EVERY = 4, /* fragments */
	CROWD_LOOK_NS = 10000000,
};

/* RMA has a FIN of its own. */
static bool is_message(const struct op *op)
{
	return !op->ops->put_fin;
}

static bool send_fin(struct channel *channel, struct op *op)
{
	if (clt_unlikely(op_is_on_device(op)))
		op_await_device(op);
	if (!is_message(op))
		return op->ops->put_fin(channel, op);
	if (!link_reserve_reply(&channel->link))
		return false;
	order_count_fetching(channel, -1);
	return put_reply(&channel->link, FRAME_FIN, 0, op->rndv.ticket, 0);
}

static bool send_cts(struct channel *channel, struct op *op)
{
	if (op->ops->put_cts)
		return op->ops->put_cts(channel, op, 0);
	return put_reply(&channel->link, FRAME_CTS, op->rndv.wants_export ? FRAME_WANTS_EXPORT : 0,
			 op->rndv.ticket, op->rndv.end);
}

/* The receive completes only once FIN is on its way, as the program may never call in again. */
static void send_replies(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_FINISHED)) && send_fin(channel, op)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
	while ((op = channel_first(channel, OP_ACCEPTED))) {
		if (channel->link.caps & LINK_BULK && rndv_net_receive(channel, op))
			continue;
		if (!send_cts(channel, op))
			return;
		if (!channel_first(channel, OP_CTS_SENT)) {
			channel->rndv.staging_since = clt_now_ns();
			if (!channel->rndv.absent || op->rndv.no_spare_core)
				channel->rndv.heard_at = channel->rndv.staging_since;
		}
		channel_move(op, OP_CTS_SENT);
	}
}

/* While an ordered engine has a long read, every short one that it awaits is older. */
static bool read_would_overtake(struct channel *channel, const struct op *op)
{
	return (channel->engine->ordered && channel->states & STATE_BIT(OP_ASKED)) ||
	       !order_is_clear(channel, op->rndv.until);
}

static bool can_read(struct channel *channel, const struct op *op)
{
	return op->rndv.remote.count && op->buffer.count &&
	       channel->engine->tunables.copy != ENGINE_COPY_STAGED &&
	       (channel->link.is_readable || peer_map_now(channel, &op->rndv.remote)) &&
	       !(op->flags & FI_READ && read_would_overtake(channel, op));
}

static size_t sample_size(const struct op *op)
{
	return op->rndv.no_spare_core ? WORK_SAMPLE_SIZE : RNDV_SAMPLE_SIZE;
}

/* An exchange may post its receive just before its send, so the last rendezvous counts too. */
static bool has_spare_core(struct channel *channel)
{
	struct engine *engine = channel->engine;
	bool has_crossed = channel->rndv.crossed;
	uint64_t now = clt_now_ns();

	if (now >= engine->crowd_look_ns) {
		engine->crowd_look_ns = now + CROWD_LOOK_NS;
		iface_show_core(&engine->iface);
		engine->is_crowded = iface_shares_core(&engine->iface);
	}
	channel->rndv.crossed =
		channel->states & (STATE_BIT(OP_RTS_SENT) | STATE_BIT(OP_SENDING_DATA));
	return !engine->is_crowded && !has_crossed && !channel->rndv.crossed;
}

static bool prefers_reading(struct channel *channel, const struct op *op)
{
	return channel->engine->tunables.copy == ENGINE_COPY_DIRECT || is_loopback(channel) ||
	       (op->rndv.no_spare_core && channel->engine->is_crowded) ||
	       (op->flags & FI_READ && order_peer_is_absent(channel)) ||
	       tuner_pick(op->rndv.read_directly, 2, sample_size(op), op->rndv.end);
}

static enum op_state first_state(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;
	/* Roughly where a buffer outgrows the second-level cache, and then the third. */
	size_t size_class = (rndv->end > 512 * CLT_KIB) + (rndv->end > 8 * CLT_MIB);

	rndv->is_mapped = !(op->flags & FI_READ) && peer_map_now(channel, &rndv->remote);
	rndv->no_spare_core = !rndv->is_mapped && !has_spare_core(channel);
	rndv->read_directly =
		rndv->is_mapped
			? &channel->rndv.copy_from_map[channel->rndv.has_fresh_map][size_class]
			: &channel->rndv.read_directly[rndv->no_spare_core][size_class];
	if (!rndv->end)
		return OP_FINISHED;
	if (!can_read(channel, op) || !prefers_reading(channel, op))
		return OP_ACCEPTED;
	if (!rndv->is_mapped)
		return OP_READING;
	share_begin(channel, op);
	return OP_COPYING;
}

void rndv_accept(struct channel *channel, struct op *op, const struct rts *rts)
{
	const struct buffer *remote = &rts->remote;
	struct rndv *rndv = &op->rndv;

	if (channel->closed) {
		op_fail(channel->engine, op, FI_ECONNRESET);
		return;
	}
	if (is_message(op))
		order_count_fetching(channel, 1);
	rndv->ticket = rts->ticket;
	/* A transport needs iovecs at both ends. A region always has them. */
	rndv->bulk_key = op->buffer.count && (remote->count || op->flags & FI_READ) ? BULK_UNTRIED
										    : BULK_DECLINED;
	rndv->front = 0;
	rndv->end = clt_min(remote->len, op->buffer.len);
	buffer_set(&rndv->remote, remote->iov, remote->count, rndv->end);
	rndv->wants_export =
		clt_unlikely(op_is_on_device(op)) && rndv_device_can_import(channel, op);
	if (rts->bytes)
		buffer_write(&op->buffer, 0, rts->bytes, remote->len);
	channel_add(channel, op, rts->bytes ? OP_FINISHED : first_state(channel, op));
	send_replies(channel);
}

static void finish(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;
	size_t len = rndv->remote.len;

	if (rndv->state == OP_CTS_SENT) {
		uint64_t now = clt_now_ns();

		/* One that the sender hardly helped with says nothing about staging. */
		if (rndv->front > len / 2 && !rndv->no_spare_core)
			tuner_note(rndv->read_directly, RNDV_SAMPLE_SIZE, false, len,
				   now - channel->rndv.staging_since);
		channel->rndv.staging_since = now;
		if (rndv->is_mapped && op->buffer.count)
			channel->rndv.has_fresh_map = rndv_bytes_are_new(channel, op);
	}
	channel_move(op, OP_FINISHED);
	send_replies(channel);
}

/* A peer's write whose region has closed has nothing left to move. */
static bool enter_buffer(struct op *op)
{
	if (op_enter(op))
		return true;
	op->rndv.front = op->rndv.end = 0;
	return false;
}

/* The sender's copy is taken to cost as much as ours, and the frames around both an eighth more. */
static void take_fragment(struct channel *channel, struct op *op, const void *payload, size_t len)
{
	bool timed = op->rndv.no_spare_core && ++channel->rndv.fragments % TIMED_EVERY == 0;
	uint64_t start = timed ? clt_now_ns() : 0;

	unstage(&channel->tuners, &op->buffer, op->rndv.front, payload, len);
	if (timed)
		tuner_note(op->rndv.read_directly, WORK_SAMPLE_SIZE, false, TIMED_EVERY * len,
			   (clt_now_ns() - start) * TIMED_EVERY * 9 / 4);
}

int rndv_on_data(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, DATA_WORDS);
	struct op *op = channel_first(channel, OP_CTS_SENT);
	size_t len;

	if (!payload)
		return -EPROTO;
	channel->rndv.heard = true;
	channel->rndv.absent = false;
	/* Otherwise it is for a rendezvous that direct reads have finished. */
	if (!op || op->rndv.ticket != arrival_word(arrival, WORD_TICKET))
		return FRAME_TAKEN;
	len = clt_min(arrival->head.len, op->rndv.end - op->rndv.front);
	if (enter_buffer(op)) {
		take_fragment(channel, op, payload, len);
		op_leave(op);
		op->rndv.front += len;
		channel->engine->stats.staged_bytes += len;
	}
	if (op->rndv.front == op->rndv.end)
		finish(channel, op);
	return FRAME_TAKEN;
}

int rndv_read(struct channel *channel, const struct buffer *to, const struct buffer *from)
{
	struct link *link = &channel->link;
	int error = 0;

	if (peer_map_read(channel, to, from))
		return 0;
	if (!link->is_readable)
		return -EPERM;
	if (is_loopback(channel))
		buffer_move(to, from, to->len);
	else
		error = link->ops->read(link, to->iov, to->count, from->iov, from->count);
	if (!error) {
		channel->engine->stats.direct_bytes += to->len;
	} else if (error != -EFAULT) {
		clt_info("cannot read the peer's memory (%s); its messages will be staged",
			 strerror(-error));
		link->is_readable = false;
	}
	return error;
}

/* A read's bytes are good only if its region was open until all had come. */
static bool source_is_open(const struct op *op)
{
	return !(op->flags & FI_READ) || mr_ref_holds(op->rndv.place.mr_ref);
}

size_t rndv_read_end(struct channel *channel, struct op *op, size_t most)
{
	struct rndv *rndv = &op->rndv;
	size_t len = clt_min(rndv->end - rndv->front, most);
	struct buffer to, from;
	bool done;

	if (!can_read(channel, op))
		return 0;
	iov_slice(op->buffer.iov, rndv->end - len, len, &to);
	iov_slice(rndv->remote.iov, rndv->end - len, len, &from);
	if (!enter_buffer(op))
		return len;
	done = source_is_open(op) && !rndv_read(channel, &to, &from) && source_is_open(op);
	op_leave(op);
	if (!done) {
		rndv->remote.count = 0;
		return 0;
	}
	rndv->end -= len;
	return len;
}

bool rndv_bytes_are_new(struct channel *channel, const struct op *op)
{
	uint64_t before = channel->rndv.last_read;
	size_t len = op->rndv.remote.len;

	if (op->flags & OP_AT_TARGET || len < sizeof(before))
		return false;
	buffer_gather(&channel->rndv.last_read, &op->buffer, len - sizeof(before), sizeof(before));
	return channel->rndv.last_read != before;
}

/* A sender that writes its buffer again must first take back each line that we have read. */
static uint64_t cost_of_read(struct channel *channel, const struct op *op, uint64_t ns)
{
	return op->rndv.no_spare_core && rndv_bytes_are_new(channel, op) ? ns + ns / 2 : ns;
}

static bool read_as_tuned(struct channel *channel)
{
	struct op *op;

	for (size_t total = 0; (op = channel_first(channel, OP_READING));) {
		uint64_t start, ns;
		size_t len;

		if (total >= READ_PER_ROUND)
			return true;
		start = clt_now_ns();
		len = rndv_read_end(channel, op, LONGEST_READ);
		ns = clt_now_ns() - start;
		total += len;
		/* The time is this path's, not that of a staged rendezvous under way. */
		channel->rndv.staging_since += ns;
		if (!len) {
			channel_move(op, OP_ACCEPTED);
			continue;
		}
		tuner_note(op->rndv.read_directly, sample_size(op), true, len,
			   cost_of_read(channel, op, ns));
		if (!op->rndv.end)
			finish(channel, op);
	}
	return false;
}

static bool is_silent_for(struct channel *channel, uint64_t ns)
{
	uint64_t now = clt_now_ns();

	if (channel->rndv.heard) {
		channel->rndv.heard = false;
		channel->rndv.heard_at = now;
		channel->rndv.read_size = 0;
	}
	return now - channel->rndv.heard_at > ns;
}

bool rndv_sender_is_silent(struct channel *channel)
{
	return is_silent_for(channel, PATIENCE_NS);
}

/*
 * The sender may be taking what we have staged, or be in a direct read itself. If we began one,
 * each would keep the other at it. So we wait about as long as the read would take.
 */
static uint64_t patience_for(const struct op *op)
{
	const struct rndv *rndv = &op->rndv;
	uint64_t ns_per_mib = clt_max(rndv->read_directly->cost[true].ns_per_mib, FASTEST_READ_NS);
	uint64_t read_ns =
		ns_per_mib * clt_min(clt_max(rndv->remote.len, FIRST_READ), CLT_MIB) / CLT_MIB;

	if (!rndv->no_spare_core)
		return PATIENCE_NS;
	return clt_min(PATIENCE_NS + read_ns * 5 / 4, LONGEST_PATIENCE_NS);
}

static bool read_unhelped(struct channel *channel)
{
	struct arrival arrival;
	struct op *op;

	for (size_t total = 0;
	     (op = channel_first(channel, OP_CTS_SENT)) && can_read(channel, op);) {
		size_t size =
			clt_min(clt_max(channel->rndv.read_size * 2, FIRST_READ), LONGEST_READ);

		if (total >= READ_PER_ROUND || !is_silent_for(channel, patience_for(op)) ||
		    (total && link_peek(&channel->link, &arrival)))
			return true;
		channel->rndv.absent = true;
		channel->rndv.read_size = size;
		total += rndv_read_end(channel, op, size);
		if (op->rndv.front == op->rndv.end)
			finish(channel, op);
	}
	return false;
}

bool rndv_advance_receives(struct channel *channel)
{
	bool more = channel->states & SHARE_STATES && share_advance(channel);
	const struct op *finished;

	if (clt_unlikely(channel->states & DEVICE_STATES))
		rndv_device_advance(channel);
	more |= read_as_tuned(channel);
	send_replies(channel);
	more |= read_unhelped(channel);
	/* No bell tells when a read can be revoked. */
	finished = channel_first(channel, OP_FINISHED);
	return more || (finished && finished->flags & FI_READ);
}
