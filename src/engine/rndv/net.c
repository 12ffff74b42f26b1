#include "engine/rndv/net.h"

#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/rma/initiator.h"
#include "engine/rma/target.h"
#include "engine/rndv/rndv.h"

enum {
	LONGEST_PULLED = BLOCK_SIZE /* one frame, which can be packed with others */
};

static size_t piece_before(size_t end)
{
	return clt_min(end, REMOTE_BULK_LIMIT);
}

static bool prepare_landing(struct channel *channel, struct op *op, const struct buffer *piece)
{
	bool served = op->flags & OP_SERVED, prepared;

	if (served && !serve_enter(op))
		return false;
	prepared = remote_expect(&channel->link, piece->iov, piece->count,
				 served ? op->transfer.place.serial : 0, &op->transfer.landing);
	if (served)
		serve_leave(op);
	return prepared;
}

static void put_land(struct link *link, const struct transfer *transfer)
{
	struct frame *frame = link_slot(link);

	frame->word[WORD_TICKET] = transfer->ticket;
	frame->word[WORD_PULL_LEN] = transfer->end;
	frame->word[WORD_LANDING] = transfer->landing;
	link_publish(link, FRAME_LAND, 0, LAND_WORDS, 0);
}

static void put_read(struct channel *channel, struct transfer *transfer, size_t len)
{
	const struct access access = {
		.request = { .len = len, .data = transfer->landing, .flags = FI_RMA | FI_READ },
		.key = transfer->place.key,
		.offset = transfer->place.offset + transfer->end - len,
	};

	transfer->ticket = ++channel->engine->last_ticket | READER_TICKET;
	access_publish(&channel->link, &access, FRAME_READ_PULL, transfer->ticket, 0);
}

bool span_expect(struct channel *channel, struct op *op)
{
	struct transfer *transfer = &op->transfer;
	size_t len = piece_before(transfer->end);
	struct buffer piece;

	if (len <= LONGEST_PULLED || transfer->landing == LANDING_DECLINED ||
	    channel->engine->tunables.copy == ENGINE_COPY_STAGED ||
	    !link_reserve_reply(&channel->link))
		return false;
	iov_slice(op->buffer.iov, transfer->end - len, len, &piece);
	if (!prepare_landing(channel, op, &piece))
		return false;
	if (op->flags & FI_READ)
		put_read(channel, transfer, len);
	else
		put_land(&channel->link, transfer);
	channel_move(op, OP_LANDING);
	return true;
}

void span_deliver(struct channel *channel, const struct buffer *bytes, uint64_t ticket,
		  uint64_t key, uint64_t region)
{
	if (channel->engine->tunables.copy == ENGINE_COPY_STAGED ||
	    !remote_deliver(&channel->link, bytes->iov, bytes->count, region, key))
		transfer_reply(&channel->link, FRAME_DECLINE, 0, ticket, 0);
}

int span_on_land(struct channel *channel, const struct arrival *arrival)
{
	uint64_t ticket = arrival_word(arrival, WORD_TICKET);
	size_t end = arrival_word(arrival, WORD_PULL_LEN), len = piece_before(end);
	const struct op *op = transfer_find_offered(channel, arrival, LAND_WORDS);
	struct buffer piece;

	if (!channel->link.remote || !op || op->transfer.state != OP_OFFERED || !end ||
	    end > op->buffer.len)
		return -EPROTO;
	if (!link_reserve_reply(&channel->link))
		return FRAME_LEFT;
	iov_slice(op->buffer.iov, end - len, len, &piece);
	span_deliver(channel, &piece, ticket, arrival_word(arrival, WORD_LANDING), 0);
	return FRAME_TAKEN;
}

static void withdraw(struct channel *channel, struct op *op)
{
	remote_withdraw(&channel->link, op->transfer.landing);
	op->transfer.landing = LANDING_DECLINED;
}

int span_on_decline(struct channel *channel, const struct arrival *arrival)
{
	struct op *op;

	TAILQ_FOREACH (op, &channel->ops[OP_LANDING], transfer.node) {
		if (op->transfer.ticket == arrival_word(arrival, WORD_TICKET)) {
			withdraw(channel, op);
			return FRAME_TAKEN;
		}
	}
	return -EPROTO;
}

void span_refuse(struct channel *channel, struct op *op, int error)
{
	op->result.error = error;
	withdraw(channel, op);
}

/* If a peer's write lost its region meanwhile, the bytes went elsewhere. */
static void note_piece(struct channel *channel, struct op *op)
{
	struct transfer *transfer = &op->transfer;
	size_t len = piece_before(transfer->end);

	channel->engine->stats.direct_bytes += len;
	transfer->end -= len;
	if (op->flags & OP_SERVED) {
		if (serve_enter(op))
			serve_leave(op);
		else
			transfer->end = 0;
	}
}

static void finish_landing(struct channel *channel, struct op *op)
{
	if (op->flags & FI_READ && op->result.error) {
		channel_remove(op);
		op_fail(channel->engine, op, op->result.error);
		return;
	}
	if (op->transfer.landing != LANDING_DECLINED)
		note_piece(channel, op);
	channel_move(op, op->transfer.end ? OP_ACCEPTED : OP_FINISHED);
}

static void complete_until(struct channel *channel, enum op_state state,
			   const _Atomic uint32_t *reached)
{
	struct op *op;

	while ((op = channel_first(channel, state)) &&
	       sequence_reached(atomic_load_explicit(reached, memory_order_acquire),
				op->transfer.until)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
}

void span_advance(struct channel *channel)
{
	struct link *link = &channel->link;

	complete_until(channel, OP_LENT, &link->returned);
	complete_until(channel, OP_UNARRIVED, &link->arrived);
	for (; channel->landed != atomic_load_explicit(&link->landed, memory_order_acquire);
	     channel->landed++)
		finish_landing(channel, channel_first(channel, OP_LANDING));
}
