/* The sending end of a transfer. */
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"
#include "engine/data/stage.h"
#include "engine/rma/target.h"
#include "engine/rndv/rndv.h"

enum {
	FRAGMENTS_PER_ROUND = 32
};

bool transfer_prepare_offer(struct channel *channel, struct op *op, unsigned words)
{
	size_t size = op->buffer.count * sizeof(struct iovec);
	struct engine *engine = channel->engine;

	if (!link_reserve(&channel->link, 1, size > frame_room(words) ? size : 0) ||
	    clt_table_set(&engine->op_by_ticket, engine->last_ticket + 1, op))
		return false;
	op->transfer.ticket = ++engine->last_ticket;
	op->transfer.end = 0;
	if (!(op->flags & FI_RMA))
		order_note_offer(channel);
	port_show_core(&engine->port);
	channel->helper.crossed |= channel->states & (STATE_BIT(OP_PULLED) | STATE_BIT(OP_READING));
	memcpy(link_payload(&channel->link, words, size), op->buffer.iov, size);
	return true;
}

struct op *transfer_find_offered(struct channel *channel, const struct arrival *arrival,
				 unsigned words)
{
	struct op *op =
		clt_table_get(&channel->engine->op_by_ticket, arrival_word(arrival, WORD_TICKET));

	return op && op->transfer.channel == channel && arrival->head.words == words ? op : NULL;
}

int transfer_on_pull(struct channel *channel, const struct arrival *arrival)
{
	struct op *op = transfer_find_offered(channel, arrival, REPLY_WORDS);
	size_t len = arrival_word(arrival, WORD_PULL_LEN);

	if (!op || op->transfer.state != OP_OFFERED || !len || len > op->buffer.len)
		return -EPROTO;
	op->transfer.front = 0;
	op->transfer.end = len;
	channel_move(op, OP_PUSHING);
	return FRAME_TAKEN;
}

int transfer_on_done(struct channel *channel, const struct arrival *arrival)
{
	struct op *op = transfer_find_offered(channel, arrival, REPLY_WORDS);

	if (!op)
		return -EPROTO;
	order_note_done(channel);
	clt_table_remove(&channel->engine->op_by_ticket, op->transfer.ticket);
	channel_remove(op);
	op_complete(channel->engine, op);
	return FRAME_TAKEN;
}

/* Returns how many bytes can be staged now. */
static size_t reserve_fragment(struct link *link, const struct transfer *transfer)
{
	size_t len = clt_min(transfer->end - transfer->front, fragment_size(transfer->end));

	if (link_reserve(link, 1, len))
		return len;
	/* With no block to wait for, the spare page keeps the transfer moving. */
	if (len > SPARE_SIZE && !link->tx.staging.held && link_reserve(link, 1, SPARE_SIZE))
		return SPARE_SIZE;
	return 0;
}

static void put_data(struct channel *channel, struct op *op, size_t len)
{
	stage(channel, DATA_WORDS, op->buffer.iov, op->buffer.count, op->transfer.front, len);
	link_slot(&channel->link)->word[WORD_TICKET] = op->transfer.ticket;
	link_publish(&channel->link, FRAME_DATA, 0, DATA_WORDS, len);
	op->transfer.front += len;
}

/* A peer's read gets no DONE. Its frame has been reserved, so a refusal has room too. */
static void serve_fragment(struct channel *channel, struct op *op, size_t len)
{
	if (serve_enter(op)) {
		put_data(channel, op, len);
		serve_leave(op);
		if (op->transfer.front < op->transfer.end)
			return;
	} else if (op->result.error) {
		serve_refuse(channel, op);
	}
	channel_remove(op);
	op_complete(channel->engine, op);
}

bool transfer_push(struct channel *channel)
{
	for (unsigned i = 0; i < FRAGMENTS_PER_ROUND; i++) {
		struct op *op = channel_first(channel, OP_PUSHING);
		size_t len = op ? reserve_fragment(&channel->link, &op->transfer) : 0;

		if (!len)
			return false;
		if (op->flags & OP_SERVED) {
			serve_fragment(channel, op, len);
			continue;
		}
		put_data(channel, op, len);
		if (op->transfer.front == op->transfer.end)
			channel_move(op, OP_OFFERED);
	}
	return true;
}
