#include "engine/rndv/shared.h"

#include "base/sys.h"
#include "engine/core/channel.h"
#include "engine/core/peer_map.h"
#include "engine/rndv/rndv.h"
#include "link/revoke.h"
#include "link/writers.h"

enum {
	COPY_PER_ROUND = 4 * CLT_MIB
};

void share_begin(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;
	uintptr_t start = (uintptr_t)op->buffer.iov[0].iov_base;
	/* The two ends write no cache line in common. */
	size_t len = clt_align_up(start + rndv->end / 2, LINE_PAIR) - start;
	struct link *link = &channel->link;
	struct frame *frame;

	if (!(channel->states & SHARE_STATES))
		channel->rndv.copying_since = clt_now_ns();
	rndv->share = 0;
	if (op->flags & OP_AT_TARGET || op->buffer.count != 1 || len >= rndv->end ||
	    !clt_export_table_holds((void *)start, len) || !link_reserve_reply(link))
		return;
	rndv->front = len;
	rndv->share = ++channel->engine->last_ticket;
	frame = link_slot(link);
	frame->word[WORD_TICKET] = rndv->ticket;
	frame->word[WORD_SHARE_LEN] = len;
	frame->word[WORD_SHARE_ADDR] = start;
	frame->word[WORD_SHARE_TICKET] = rndv->share;
	link_publish(link, FRAME_SHARE, 0, SHARE_WORDS, 0);
}

int share_on_request(struct channel *channel, const struct arrival *arrival)
{
	const struct op *op = rndv_find_send(channel, arrival, SHARE_WORDS);
	uint64_t share = arrival_word(arrival, WORD_SHARE_TICKET);
	size_t len = arrival_word(arrival, WORD_SHARE_LEN);
	const struct buffer to = BUFFER_AT(arrival_word(arrival, WORD_SHARE_ADDR), len);
	struct link *link = &channel->link;
	char *place;

	if (!op || op->buffer.count != 1 || len > op->buffer.len)
		return -EPROTO;
	if (!link_reserve_reply(link))
		return FRAME_LEFT;
	place = peer_map_now(channel, &to);
	if (!revoke_enter(link, REVOKE_SHARES, share))
		return FRAME_TAKEN;
	if (!place || !writer_place(link, place, op->buffer.iov[0].iov_base, len))
		len = 0;
	channel->engine->stats.mapped_bytes += len;
	put_reply(link, FRAME_PLACED, 0, share, len);
	revoke_leave(link, REVOKE_SHARES);
	return FRAME_TAKEN;
}

/* share_advance then finds what is left to do. */
static void end_share(struct op *op, bool placed)
{
	op->rndv.share = 0;
	if (!placed)
		op->rndv.front = 0;
	if (op->rndv.state == OP_SHARED)
		channel_move(op, OP_COPYING);
}

static struct op *find_shared(struct channel *channel, enum op_state state, uint64_t share)
{
	struct op *op;

	TAILQ_FOREACH (op, &channel->ops[state], rndv.node)
		if (op->rndv.share == share)
			break;
	return op;
}

int share_on_placed(struct channel *channel, const struct arrival *arrival)
{
	uint64_t share = arrival_word(arrival, WORD_TICKET);
	struct op *op = find_shared(channel, OP_SHARED, share);

	if (arrival->head.words != REPLY_WORDS || !share)
		return -EPROTO;
	if (!op)
		op = find_shared(channel, OP_COPYING, share);
	/* Otherwise it crossed our withdrawal. */
	if (op)
		end_share(op, arrival_word(arrival, WORD_SHARE_LEN) == op->rndv.front);
	return FRAME_TAKEN;
}

static void finish(struct channel *channel, struct op *op)
{
	uint64_t now = clt_now_ns(), ns = now - channel->rndv.copying_since;

	/*
	 * The sender must take its lines back, and the program fetch those that the sender placed.
	 * That comes later and cannot be timed here, so it counts as it does between far cores.
	 */
	channel->rndv.has_fresh_map = rndv_bytes_are_new(channel, op);
	if (channel->rndv.has_fresh_map)
		ns *= 4;
	tuner_note(op->rndv.read_directly, RNDV_SAMPLE_SIZE, true, op->rndv.remote.len, ns);
	channel->rndv.copying_since = now;
	channel_move(op, OP_FINISHED);
}

static void stop_copying(struct op *op)
{
	struct rndv *rndv = &op->rndv;

	if (rndv->share) {
		channel_move(op, OP_SHARED);
	} else if (rndv->front == rndv->end) {
		finish(rndv->channel, op);
	} else {
		/* What cannot be read after all is staged. */
		rndv->front = 0;
		channel_move(op, OP_ACCEPTED);
	}
}

bool share_advance(struct channel *channel)
{
	struct arrival arrival;
	struct op *op;

	for (size_t total = 0; (op = channel_first(channel, OP_COPYING));) {
		size_t len;

		if (total >= COPY_PER_ROUND)
			return true;
		len = op->rndv.front < op->rndv.end ? rndv_read_end(channel, op, COPY_PER_ROUND)
						    : 0;
		total += len;
		if (!len || op->rndv.front == op->rndv.end)
			stop_copying(op);
	}
	op = channel_first(channel, OP_SHARED);
	if (op && !link_peek(&channel->link, &arrival) &&
	    revoke_request(&channel->link, REVOKE_SHARES, op->rndv.share))
		end_share(op, false);
	return op;
}
