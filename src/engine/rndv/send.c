/* The sending end of a rendezvous. */
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/rndv/device.h"
#include "engine/rndv/rndv.h"

enum {
	FRAGMENTS_PER_ROUND = 32
};

bool rndv_reserve_rts(struct channel *channel, struct op *op, unsigned words, size_t size)
{
	struct engine *engine = channel->engine;

	if (!link_reserve(&channel->link, 1, size > frame_room(words) ? size : 0) ||
	    clt_table_set(&engine->op_by_ticket, engine->last_ticket + 1, op))
		return false;
	op->rndv.ticket = ++engine->last_ticket;
	op->rndv.end = 0;
	if (!(op->flags & FI_RMA))
		order_note_rts(channel);
	return true;
}

bool rndv_prepare_rts(struct channel *channel, struct op *op, unsigned words)
{
	size_t size = op->buffer.count * sizeof(struct iovec);

	if (!rndv_reserve_rts(channel, op, words, size))
		return false;
	iface_show_core(channel->link.iface);
	channel->rndv.crossed |= channel->states & (STATE_BIT(OP_CTS_SENT) | STATE_BIT(OP_READING));
	memcpy(link_payload(&channel->link, words, size), op->buffer.iov, size);
	return true;
}

struct op *rndv_find_send(struct channel *channel, const struct arrival *arrival, unsigned words)
{
	struct op *op =
		clt_table_get(&channel->engine->op_by_ticket, arrival_word(arrival, WORD_TICKET));

	return op && op->rndv.channel == channel && arrival->head.words == words ? op : NULL;
}

int rndv_on_cts(struct channel *channel, const struct arrival *arrival)
{
	struct op *op = rndv_find_send(channel, arrival, REPLY_WORDS);
	size_t len = arrival_word(arrival, WORD_CTS_LEN);

	/* A packer gives its bytes only once. */
	if (!op || op->rndv.state != OP_RTS_SENT || !len || len > op->buffer.len ||
	    (!op->buffer.count && op->rndv.end))
		return -EPROTO;
	op->rndv.front = 0;
	op->rndv.end = len;
	op->rndv.wants_export = arrival->head.flags & FRAME_WANTS_EXPORT;
	channel_move(op, OP_SENDING_DATA);
	return FRAME_TAKEN;
}

int rndv_on_fin(struct channel *channel, const struct arrival *arrival)
{
	struct op *op = rndv_find_send(channel, arrival, REPLY_WORDS);

	if (!op)
		return -EPROTO;
	order_note_fin(channel);
	clt_table_remove(&channel->engine->op_by_ticket, op->rndv.ticket);
	channel_remove(op);
	op_complete(channel->engine, op);
	return FRAME_TAKEN;
}

/* Returns how many bytes can be staged now. */
static size_t reserve_fragment(struct link *link, const struct op *op)
{
	size_t len = clt_min(op->rndv.end - op->rndv.front,
			     fragment_size(link, &op->buffer, op->rndv.end));

	if (link_reserve(link, 1, len))
		return len;
	/* With no block to wait for, the spare page keeps the rendezvous moving. */
	if (len > SPARE_SIZE && !link->tx.staging.held && link_reserve(link, 1, SPARE_SIZE))
		return SPARE_SIZE;
	return 0;
}

static void put_data(struct channel *channel, struct op *op, size_t len)
{
	if (clt_unlikely(op_is_on_device(op)) && !rndv_device_prepare_data(channel, op, len))
		return;
	stage(channel, DATA_WORDS, &op->buffer, op->rndv.front, len);
	link_slot(&channel->link)->word[WORD_TICKET] = op->rndv.ticket;
	link_publish(&channel->link, FRAME_DATA, 0, DATA_WORDS, len);
	op->rndv.front += len;
}

/* A peer's read gets no FIN. Its frame has been reserved, so a refusal has room too. */
static void put_read_fragment(struct channel *channel, struct op *op, size_t len)
{
	if (op_enter(op)) {
		put_data(channel, op, len);
		op_leave(op);
		if (op->rndv.front < op->rndv.end)
			return;
	} else if (op->result.error) {
		op->ops->put_fin(channel, op);
	}
	channel_remove(op);
	op_complete(channel->engine, op);
}

bool rndv_advance_sends(struct channel *channel)
{
	channel->rndv.device_sends = 0;
	for (unsigned i = 0; i < FRAGMENTS_PER_ROUND; i++) {
		struct op *op = channel_first(channel, OP_SENDING_DATA);
		size_t len = op ? reserve_fragment(&channel->link, op) : 0;

		if (!len)
			return false;
		if (op->flags & OP_AT_TARGET) {
			put_read_fragment(channel, op, len);
			continue;
		}
		put_data(channel, op, len);
		if (op->rndv.front == op->rndv.end)
			channel_move(op, OP_RTS_SENT);
	}
	return true;
}
