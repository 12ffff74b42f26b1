/* The receiving end of a transfer. */
#include "base/log.h"
#include "base/sys.h"
#include "engine/channel.h"
#include "engine/report.h"
#include "engine/transfer.h"

enum {
	PATIENCE_NS = 4000, /* a sender that is calling in stages a fragment well within this */
	FIRST_READ = 128 * CLT_KIB, /* reads start short, in case the sender was only late */
	LONGEST_READ = 4 * CLT_MIB,
	SAMPLE_SIZE = 2 * CLT_MIB, /* more than is ever in flight, so it sees the waits too */
	READ_PER_ROUND = 16 * CLT_MIB,
};

static bool reply(struct link *link, unsigned kind, uint64_t ticket, uint64_t value)
{
	struct frame *frame;

	if (!link_reserve_reply(link))
		return false;
	frame = link_slot(link);
	frame->word[WORD_TICKET] = ticket;
	frame->word[WORD_PULL_LEN] = value;
	link_publish(link, kind, 0, REPLY_WORDS, 0);
	return true;
}

/* The receive completes only once DONE is on its way, as the program may never call in again. */
static void send_replies(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_FINISHED)) &&
	       reply(&channel->link, FRAME_DONE, op->transfer.ticket, 0)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
	while ((op = channel_first(channel, OP_ACCEPTED)) &&
	       reply(&channel->link, FRAME_PULL, op->transfer.ticket, op->transfer.end)) {
		if (!channel_first(channel, OP_PULLED)) {
			channel->helper.serving_since = clt_now_ns();
			if (!channel->helper.absent)
				channel->helper.heard_at = channel->helper.serving_since;
		}
		channel_move(op, OP_PULLED);
	}
}

static bool can_read(const struct channel *channel, const struct op *op)
{
	return channel->link.readable && op->transfer.remote.count &&
	       channel->engine->tunables.copy != ENGINE_COPY_STAGED;
}

static enum op_state first_state(struct channel *channel, struct op *op)
{
	bool both_ways = channel->states & (STATE_BIT(OP_OFFERED) | STATE_BIT(OP_PUSHING));
	struct transfer *transfer = &op->transfer;
	/* The classes part roughly where a buffer outgrows the second-level cache, then the third. */
	size_t size_class = (transfer->end > 512 * CLT_KIB) + (transfer->end > 8 * CLT_MIB);

	transfer->read_directly = &channel->read_directly[both_ways][size_class];
	if (!transfer->end)
		return OP_FINISHED;
	if (can_read(channel, op) && (channel->engine->tunables.copy == ENGINE_COPY_DIRECT ||
				      choice_pick(transfer->read_directly, SAMPLE_SIZE, transfer->end)))
		return OP_READING;
	return OP_ACCEPTED;
}

void transfer_accept(struct channel *channel, struct op *op, const struct offer *offer)
{
	const struct buffer *remote = &offer->remote;
	struct transfer *transfer = &op->transfer;

	if (channel->closed) {
		op_fail(channel->engine, op, FI_ECONNRESET);
		return;
	}
	transfer->ticket = offer->ticket;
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
		if (transfer->front > len / 2)
			choice_note(transfer->read_directly, SAMPLE_SIZE, false, len,
				  now - channel->helper.serving_since);
		channel->helper.serving_since = now;
	}
	channel_move(op, OP_FINISHED);
	send_replies(channel);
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
	buffer_write(&op->buffer, op->transfer.front, payload, len);
	op->transfer.front += len;
	channel->engine->stats.staged_bytes += len;
	if (op->transfer.front == op->transfer.end)
		finish(channel, op);
	return FRAME_TAKEN;
}

static void stop_reading(struct channel *channel, struct op *op, int error)
{
	if (error == -EFAULT) {
		op->transfer.remote.count = 0;
	} else {
		clt_info("cannot read the peer's memory (%s); its messages will be staged",
			 strerror(-error));
		channel->link.readable = false;
	}
}

/* Reads the last bytes that have yet to move. Returns how many, or 0 if it cannot. */
static size_t read_end(struct channel *channel, struct op *op, size_t most)
{
	struct transfer *transfer = &op->transfer;
	size_t len = clt_min(transfer->end - transfer->front, most);
	struct link *link = &channel->link;
	struct buffer to, from;
	int error;

	if (!can_read(channel, op))
		return 0;
	iov_slice(op->buffer.iov, transfer->end - len, len, &to);
	iov_slice(transfer->remote.iov, transfer->end - len, len, &from);
	error = link->ops->read(link, to.iov, to.count, from.iov, from.count);
	if (error) {
		stop_reading(channel, op, error);
		return 0;
	}
	transfer->end -= len;
	channel->engine->stats.direct_bytes += len;
	return len;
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
		len = read_end(channel, op, LONGEST_READ);
		ns = clt_now_ns() - start;
		total += len;
		/* The time is this path's, not that of a staged transfer under way. */
		channel->helper.serving_since += ns;
		if (!len) {
			channel_move(op, OP_ACCEPTED);
			continue;
		}
		choice_note(op->transfer.read_directly, SAMPLE_SIZE, true, len, ns);
		if (!op->transfer.end)
			finish(channel, op);
	}
	return false;
}

static bool helper_is_silent(struct channel *channel)
{
	uint64_t now = clt_now_ns();

	if (channel->helper.heard) {
		channel->helper.heard = false;
		channel->helper.heard_at = now;
		channel->helper.read_size = 0;
	}
	return now - channel->helper.heard_at > PATIENCE_NS;
}

static bool read_unhelped(struct channel *channel)
{
	struct arrival arrival;
	struct op *op;

	for (size_t total = 0; (op = channel_first(channel, OP_PULLED)) && can_read(channel, op);) {
		size_t size =
			clt_min(clt_max(channel->helper.read_size * 2, FIRST_READ), LONGEST_READ);

		if (total >= READ_PER_ROUND || !helper_is_silent(channel) ||
		    (total && link_peek(&channel->link, &arrival)))
			return true;
		channel->helper.absent = true;
		channel->helper.read_size = size;
		total += read_end(channel, op, size);
		if (op->transfer.front == op->transfer.end)
			finish(channel, op);
	}
	return false;
}

bool transfer_fetch(struct channel *channel)
{
	bool more = read_by_choice(channel);

	send_replies(channel);
	return read_unhelped(channel) || more;
}
