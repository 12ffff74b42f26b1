#include "engine/core/channel.h"

#include <stdlib.h>

#include "base/assert.h"

CLT_THREAD_LOCAL struct link_writer context_writer;

void routes_forget(struct engine *engine, uint64_t source)
{
	for (size_t i = 0; i < ROUTE_COUNT; i++) {
		if (engine->routes[i].source == source)
			engine->routes[i].version = 0;
		if (engine->srx->routes[i].source == source)
			engine->srx->routes[i].version = 0;
	}
}

void channel_look_up_addr(struct channel *channel)
{
	struct av_ops *av_ops = channel->engine->binding.av_ops;

	channel->addr_version = av_version(channel->engine);
	channel->addr = av_ops->reverse(av_ops, &channel->link.peer);
}

void channel_add(struct channel *channel, struct op *op, enum op_state state)
{
	struct engine *engine = channel->engine;

	clt_assert(!channel->closed);
	op->rndv.channel = channel;
	op->rndv.state = state;
	TAILQ_INSERT_TAIL(&channel->ops[state], op, rndv.node);
	channel->states |= STATE_BIT(state);
	channel->queued += state == OP_QUEUED;
	engine->queued += state == OP_QUEUED;
	engine->has_pending = true;
	if (!(STATE_BIT(state) & POLLED_STATES))
		return;
	if (!channel->busy)
		LIST_INSERT_HEAD(&engine->busy, channel, busy_node);
	channel->busy = true;
	iface_rouse(&engine->iface);
}

void channel_remove(struct op *op)
{
	struct channel *channel = op->rndv.channel;
	enum op_state state = op->rndv.state;

	clt_assert(channel->states & STATE_BIT(state));
	TAILQ_REMOVE(&channel->ops[state], op, rndv.node);
	if (TAILQ_EMPTY(&channel->ops[state]))
		channel->states &= ~STATE_BIT(state);
	channel->queued -= state == OP_QUEUED;
	channel->engine->queued -= state == OP_QUEUED;
}

void channel_abort(struct channel *channel, int error, const char *cause)
{
	if (channel->abort_error)
		return;
	channel->abort_error = error;
	channel->states |= CHANNEL_OPENING; /* so nothing more is read, and no send completes */
	if (cause)
		channel->cause = cause;
	iface_ring(&channel->link);
}

void channel_release(struct channel *channel)
{
	if (channel->closed && !channel->msg.stored_bytes && !channel->departure.is_kept)
		free(channel);
}

bool put_reply(struct link *link, unsigned kind, unsigned flags, uint64_t ticket, uint64_t value)
{
	struct frame *frame;

	if (!link_reserve_reply(link))
		return false;
	frame = link_slot(link);
	frame->word[WORD_TICKET] = ticket;
	frame->word[WORD_CTS_LEN] = value;
	link_publish(link, kind, flags, REPLY_WORDS, 0);
	return true;
}

static void wake_if_unread(struct link *link)
{
	if (link_wants_wake_up(link, WAKE_FOR_STALL) &&
	    link_peek_credit(link).consumed != link->tx.sequence)
		link->ops->wake_progress_thread(link, WAKE_FOR_STALL);
}

/* An RTS keeps no channel busy, but a peer that was polling a moment ago is likely hot. */
void channels_note_stall(struct engine *engine)
{
	struct channel *channel;

	LIST_FOREACH (channel, &engine->busy, busy_node)
		wake_if_unread(&channel->link);
	for (unsigned i = 0; i < engine->iface.hot_count; i++) {
		channel = channel_of(engine->iface.hot[i]);
		wake_if_unread(engine->binding.one_way
				       ? &channel->link
				       : CLT_CONTAINER(channel->way_back, struct link, tx));
	}
}
