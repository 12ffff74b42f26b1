#include "engine/rndv/net.h"

#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/rndv/rndv.h"

enum {
	LONGEST_STAGED = BLOCK_SIZE /* one frame, which can be packed with others */
};

static size_t piece_before(size_t end)
{
	return clt_min(end, BULK_LIMIT);
}

static bool prepare_bulk_recv(struct channel *channel, struct op *op, const struct buffer *piece)
{
	uint64_t region = op->flags & OP_AT_TARGET ? op->rndv.place.serial : 0;
	bool prepared;

	if (!op_enter(op))
		return false;
	prepared = channel->link.ops->bulk_recv(&channel->link, piece->iov, piece->count, region,
						&op->rndv.bulk_key);
	op_leave(op);
	return prepared;
}

static void put_bulk_cts(struct link *link, const struct rndv *rndv)
{
	struct frame *frame = link_slot(link);

	frame->word[WORD_TICKET] = rndv->ticket;
	frame->word[WORD_CTS_LEN] = rndv->end;
	frame->word[WORD_BULK_KEY] = rndv->bulk_key;
	link_publish(link, FRAME_BULK_CTS, 0, BULK_CTS_WORDS, 0);
}

bool rndv_net_receive(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;
	size_t len = piece_before(rndv->end);
	struct buffer piece;

	if (len <= LONGEST_STAGED || rndv->bulk_key == BULK_DECLINED ||
	    channel->engine->tunables.copy == ENGINE_COPY_STAGED ||
	    !link_reserve_reply(&channel->link))
		return false;
	iov_slice(op->buffer.iov, rndv->end - len, len, &piece);
	if (!prepare_bulk_recv(channel, op, &piece))
		return false;
	if (op->ops->put_cts)
		op->ops->put_cts(channel, op, len);
	else
		put_bulk_cts(&channel->link, rndv);
	channel_move(op, OP_BULK_RECV);
	return true;
}

void rndv_net_send(struct channel *channel, const struct buffer *bytes, uint64_t ticket,
		   uint64_t key, uint64_t region)
{
	if (channel->engine->tunables.copy == ENGINE_COPY_STAGED ||
	    !channel->link.ops->bulk_send(&channel->link, bytes->iov, bytes->count, region, key))
		put_reply(&channel->link, FRAME_DECLINE, 0, ticket, 0);
}

int rndv_net_on_cts(struct channel *channel, const struct arrival *arrival)
{
	uint64_t ticket = arrival_word(arrival, WORD_TICKET);
	size_t end = arrival_word(arrival, WORD_CTS_LEN), len = piece_before(end);
	const struct op *op = rndv_find_send(channel, arrival, BULK_CTS_WORDS);
	struct buffer piece;

	if (!(channel->link.caps & LINK_BULK) || !op || op->rndv.state != OP_RTS_SENT || !end ||
	    end > op->buffer.len || !op->buffer.count)
		return -EPROTO;
	if (!link_reserve_reply(&channel->link))
		return FRAME_LEFT;
	iov_slice(op->buffer.iov, end - len, len, &piece);
	rndv_net_send(channel, &piece, ticket, arrival_word(arrival, WORD_BULK_KEY), 0);
	return FRAME_TAKEN;
}

static void withdraw(struct channel *channel, struct op *op)
{
	channel->link.ops->bulk_withdraw(&channel->link, op->rndv.bulk_key);
	op->rndv.bulk_key = BULK_DECLINED;
}

int rndv_net_on_decline(struct channel *channel, const struct arrival *arrival)
{
	struct op *op;

	TAILQ_FOREACH (op, &channel->ops[OP_BULK_RECV], rndv.node) {
		if (op->rndv.ticket == arrival_word(arrival, WORD_TICKET)) {
			withdraw(channel, op);
			return FRAME_TAKEN;
		}
	}
	return -EPROTO;
}

void rndv_net_refuse(struct channel *channel, struct op *op, int error)
{
	op->result.error = error;
	withdraw(channel, op);
}

/* If a peer's write lost its region meanwhile, the bytes went elsewhere. */
static void note_piece(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;
	size_t len = piece_before(rndv->end);

	channel->engine->stats.direct_bytes += len;
	rndv->end -= len;
	if (op_enter(op))
		op_leave(op);
	else
		rndv->end = 0;
}

static void finish_bulk_recv(struct channel *channel, struct op *op)
{
	if (op->flags & FI_READ && op->result.error) {
		channel_remove(op);
		op_fail(channel->engine, op, op->result.error);
		return;
	}
	if (op->rndv.bulk_key != BULK_DECLINED)
		note_piece(channel, op);
	channel_move(op, op->rndv.end ? OP_ACCEPTED : OP_FINISHED);
}

static void complete_until(struct channel *channel, enum op_state state,
			   const _Atomic uint32_t *reached)
{
	struct op *op;

	while ((op = channel_first(channel, state)) &&
	       sequence_reached(atomic_load_explicit(reached, memory_order_acquire),
				op->rndv.until)) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
}

void rndv_net_advance(struct channel *channel)
{
	struct link *link = &channel->link;

	complete_until(channel, OP_EAGER_ZCOPY, &link->returned);
	complete_until(channel, OP_UNARRIVED, &link->arrived);
	for (; channel->rndv.bulk_received !=
	       atomic_load_explicit(&link->bulk_received, memory_order_acquire);
	     channel->rndv.bulk_received++)
		finish_bulk_recv(channel, channel_first(channel, OP_BULK_RECV));
}
