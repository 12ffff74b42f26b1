#include "engine/core/queue.h"

#include "base/log.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"

/* A short send that has been written is overtaken by nothing, but may not have matched. */
static bool fence_holds(struct channel *channel, uint64_t flags)
{
	const struct op *op;

	if (clt_likely(!(flags & FI_FENCE)))
		return false;
	for (unsigned state = OP_QUEUED + 1; state < OP_STATES; state++)
		TAILQ_FOREACH (op, &channel->ops[state], rndv.node)
			if (!(op->flags & OP_AT_TARGET) && !(op->result.entry.flags & FI_RECV))
				return true;
	return flags & FI_MATCH_COMPLETE && !(flags & (FI_RMA | FI_ATOMIC)) &&
	       !order_all_matched(channel);
}

bool queue_is_fenced(struct channel *channel)
{
	const struct op *op = channel_first(channel, OP_QUEUED);

	return op && fence_holds(channel, op->flags);
}

static bool may_start(struct channel *channel, uint64_t flags)
{
	return !(channel->states & (CHANNEL_HELD | CHANNEL_IN_DOUBT)) &&
	       !fence_holds(channel, flags);
}

void queue_start(struct channel *channel)
{
	struct op *op;

	if (channel->states & CHANNEL_IN_DOUBT && !link_is_in_doubt(&channel->link))
		channel->states &= ~CHANNEL_IN_DOUBT;
	while ((op = channel_first(channel, OP_QUEUED)) && may_start(channel, op->flags) &&
	       op->ops->start(channel, op))
		continue;
}

bool queue_admits(struct channel *channel, uint64_t flags)
{
	queue_start(channel);
	return !channel->queued && may_start(channel, flags);
}

/* Open MPI answers -FI_EAGAIN by recursion, so only memory limits the queue. */
bool queue_has_room(struct channel *channel)
{
	const struct engine *engine = channel->engine;
	char peer[LINK_TEXT_SIZE];

	if (!channel->queued || engine->queued < engine->tunables.backlog_limit / sizeof(struct op))
		return true;
	if (!channel->has_overflowed) {
		channel->link.ops->describe(&channel->link, peer);
		clt_gave_up("operations that wait for %s have reached FI_CLEAT_BACKLOG_LIMIT; more "
			    "are refused until it takes some",
			    peer);
	}
	channel->has_overflowed = true;
	return false;
}

bool queue_cancel(struct engine *engine, const void *context)
{
	struct channel *channel;
	struct op *op;

	LIST_FOREACH (channel, &engine->busy, busy_node) {
		TAILQ_FOREACH (op, &channel->ops[OP_QUEUED], rndv.node) {
			if (op->result.entry.op_context == context) {
				order_forget_matches(channel);
				channel_remove(op);
				op_fail(engine, op, FI_ECANCELED);
				return true;
			}
		}
	}
	return false;
}
