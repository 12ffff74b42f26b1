#include "engine/validate.h"

#include "engine/core/channel.h"
#include "link/validate.h"

enum {
	IFACE_COST = 64 /* in the same things, roughly */
};

struct totals {
	size_t seen, queued, ticketed, stored_bytes;
};

static size_t validate_list(struct channel *channel, enum op_state state, struct totals *totals)
{
	bool has_ticket = state == OP_RTS_SENT || state == OP_SENDING_DATA;
	size_t count = 0, started_rma = 0;
	const struct op *op;

	TAILQ_FOREACH (op, &channel->ops[state], rndv.node) {
		clt_assert(op->rndv.channel == channel && op->rndv.state == state);
		clt_assert(state != OP_QUEUED || op->ops->start);
		if (has_ticket && !(op->flags & OP_AT_TARGET)) {
			clt_assert(clt_table_get(&channel->engine->op_by_ticket, op->rndv.ticket) ==
				   op);
			totals->ticketed++;
		}
		started_rma += state != OP_QUEUED && op->flags & (FI_RMA | FI_ATOMIC);
		count++;
	}
	clt_assert(!count == !(channel->states & STATE_BIT(state)));
	clt_assert(state != OP_QUEUED || count == channel->queued);
	totals->seen += count;
	return started_rma;
}

static void validate_channel(struct channel *channel, struct totals *totals)
{
	const struct channel_msg *msg = &channel->msg;
	size_t started_rma = 0;

	for (unsigned state = 0; state < OP_STATES; state++)
		started_rma += validate_list(channel, state, totals);
	clt_assert(started_rma == channel->rma.count);
	clt_assert(!channel->rma.pieces_owed == !channel_first(channel, OP_ASKED));
	clt_assert(started_rma || !(channel->states & CHANNEL_HELD));
	clt_assert(channel->busy || !(channel->states & POLLED_STATES));
	clt_assert(!channel->closed);
	clt_assert(!msg->arriving.op || !msg->arriving.message);
	clt_assert(msg->arriving.at <= msg->arriving.len);
	totals->queued += channel->queued;
	totals->stored_bytes += msg->stored_bytes;
	totals->seen++;
}

size_t validate(struct engine *engine)
{
	struct totals totals = { 0 };
	struct channel *channel;

	iface_validate(&engine->iface);
	LIST_FOREACH (channel, &engine->channels, node)
		validate_channel(channel, &totals);
	LIST_FOREACH (channel, &engine->busy, busy_node)
		clt_assert(channel->busy && engine->has_pending);
	clt_assert(totals.queued == engine->queued);
	clt_assert(totals.ticketed == engine->op_by_ticket.count);
	/* The rest belongs to channels that have closed. */
	clt_assert(totals.stored_bytes <= engine->queues.store.bytes);
	return totals.seen + IFACE_COST;
}
