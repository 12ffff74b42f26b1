#include "engine/peer/connect.h"

#include <inttypes.h>

#include "base/log.h"
#include "engine/core/peer_map.h"
#include "engine/device/ipc.h"
#include "engine/msg/match_queues.h"
#include "engine/peer/departure.h"
#include "engine/peer/failure.h"

static void channel_start(struct link *link, const struct address *peer)
{
	struct engine *engine = CLT_CONTAINER(link->iface, struct engine, iface);
	struct channel *channel = channel_of(link);

	channel->engine = engine;
	channel->way_back = &link->tx;
	channel->source = address_source(peer);
	channel->id = peer->id;
	channel->key = address_key(peer);
	channel->states = CHANNEL_OPENING | (engine->binding.one_way ? CHANNEL_ONE_WAY : 0) |
			  (engine->hmem ? CHANNEL_HMEM : 0);
	for (size_t i = 0; i < OP_STATES; i++)
		TAILQ_INIT(&channel->ops[i]);
	for (size_t i = 0; i < CLT_COUNT(channel->rndv.copy_from_map[0]); i++)
		channel->rndv.copy_from_map[false][i].best =
			channel->rndv.copy_from_map[true][i].best = true;
	LIST_INSERT_HEAD(&engine->channels, channel, node);
	engine->stats.links++;
	engine->stats.remote_links += link_is_remote(link);
}

static void stop_routing_to(struct channel *channel)
{
	struct engine *engine = channel->engine;
	struct channel *other;

	if (clt_table_get(&engine->channel_by_key, channel->key) != channel)
		return;
	LIST_FOREACH (other, &engine->channels, node)
		if (other->way_back == &channel->link.tx)
			other->way_back = &other->link.tx;
	clt_table_remove(&engine->channel_by_key, channel->key);
	for (size_t i = 0; i < ROUTE_COUNT; i++)
		if (engine->routes[i].channel == channel)
			engine->routes[i].channel = NULL;
}

/* An ended link stays until it is drained, but takes no more sends. */
static void retire(struct channel *channel, int error)
{
	departure_note(channel, error);
	stop_routing_to(channel);
}

struct channel *channel_find_live(struct engine *engine, uint64_t key)
{
	struct channel *channel = clt_table_get(&engine->channel_by_key, key);
	int end = channel ? channel_end_of(channel) : 0;

	if (end)
		retire(channel, end);
	return end ? NULL : channel;
}

/* Sends keep to the first channel, so they stay in order, unless the peer has been restarted. */
void channel_adopt(struct link *link)
{
	struct channel *channel = channel_of(link), *known;

	channel_start(link, &link->peer);
	known = clt_table_get(&channel->engine->channel_by_key, channel->key);
	if (known && atomic_load(&known->link.open) && known->link.peer.token != link->peer.token)
		retire(known, channel_end_of(known) == ESHUTDOWN ? ESHUTDOWN : ECONNRESET);
	known = channel_find_live(channel->engine, channel->key);
	if (known)
		channel->way_back = &known->link.tx;
	else /* if this fails, our sends make a link of their own */
		clt_table_set(&channel->engine->channel_by_key, channel->key, channel);
	channel_confirm(channel);
}

int channel_open(struct engine *engine, const struct address *peer, bool only_here,
		 struct channel **channel)
{
	struct clt_table *table = &engine->channel_by_key;
	struct link *link;
	int error = clt_table_reserve(table, table->count + 1);

	if (!error)
		error = iface_connect(&engine->iface, peer, only_here, &link);
	if (error)
		return error;
	channel_start(link, peer);
	*channel = channel_of(link);
	return clt_table_set(table, (*channel)->key, *channel);
}

/* A receive for a port waits for it in any case. What fails here looks like a death. */
void channel_link_for_close(struct engine *engine)
{
	struct av_ops *av_ops = engine->binding.av_ops;
	const struct address *name = &engine->iface.config.name;
	struct channel *channel;
	struct address peer;

	if (!av_ops->end || name->id <= ADDRESS_MAX_PORT || name->context)
		return;
	for (fi_addr_t addr = av_ops->end(av_ops); addr--;)
		if (!av_ops->lookup(av_ops, addr, &peer) && peer.host == name->host &&
		    peer.id != name->id &&
		    !clt_table_get(&engine->channel_by_key, address_key(&peer)) &&
		    !departure_fate(engine, address_source(&peer)))
			channel_open(engine, &peer, true, &channel);
}

void channel_confirm(struct channel *channel)
{
	struct op *op;
	int error;

	if (!atomic_load(&channel->link.open) || channel->abort_error)
		return;
	error = departure_meet(channel);
	if (error) {
		channel_abort(channel, error, NULL);
		return;
	}
	channel->states &= ~CHANNEL_OPENING;
	while ((op = channel_first(channel, OP_UNCONFIRMED))) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
}

static bool has_channel_from(const struct engine *engine, uint64_t source)
{
	const struct channel *channel;

	LIST_FOREACH (channel, &engine->channels, node)
		if (channel->source == source)
			return true;
	return false;
}

void channel_fail_task_receives(struct engine *engine, uint64_t source)
{
	int fate = departure_fate(engine, source);
	struct match_entry *entry, *next;

	if (!fate || has_channel_from(engine, source))
		return;
	TAILQ_FOREACH_SAFE (entry, &posted_queue(engine, FI_MSG)->entries, order, next)
		if (entry->key.source == source && entry->key.tag)
			posted_fail(engine, op_of(entry), fate);
}

/* Gives FI_SEND, FI_RECV or both, for the kinds of operation that told the program. */
static uint64_t fail_op(struct engine *engine, struct op *op, int error)
{
	uint64_t direction = op->result.entry.flags & FI_RECV ? FI_RECV : FI_SEND;

	if (op->flags & OP_AT_TARGET)
		direction = 0;
	op_fail(engine, op, error);
	return direction;
}

static uint64_t fail_ops(struct channel *channel, int error)
{
	struct engine *engine = channel->engine;
	uint64_t told = 0;
	struct op *op;

	for (unsigned state = 0; state < OP_STATES; state++) {
		while ((op = channel_first(channel, state))) {
			channel_remove(op);
			if (state == OP_RTS_SENT || state == OP_SENDING_DATA)
				clt_table_remove(&engine->op_by_ticket, op->rndv.ticket);
			if (state == OP_FINISHED || state == OP_UPLOADING)
				op_complete(engine, op);
			else
				told |= fail_op(engine, op, error);
		}
	}
	if (channel->msg.arriving.op)
		told |= fail_op(engine, channel->msg.arriving.op, error);
	if (channel->msg.arriving.message)
		unexpected_drop(channel->msg.arriving.message);
	return told;
}

static uint64_t close_link(struct channel *channel, int error)
{
	uint64_t told;

	channel->order.answer_owed = false;
	channel->link.ops->let_go(&channel->link, channel->abort_error);
	told = fail_ops(channel, error);
	peer_maps_close(channel);
	ipc_forget_link(channel->engine->device_ipc, &channel->link);
	stop_routing_to(channel);
	if (channel->busy)
		LIST_REMOVE(channel, busy_node);
	LIST_REMOVE(channel, node);
	iface_close_link(&channel->link);
	return told;
}

static void report_departure(struct engine *engine, uint64_t source, int error)
{
	const struct completion departure = { .entry.tag = source,
					      .source = FI_ADDR_NOTAVAIL,
					      .error = error };

	report(engine, &departure, 0);
}

void channel_end(struct channel *channel, int error)
{
	struct engine *engine = channel->engine;
	uint64_t told;

	if (error != ESHUTDOWN) {
		clt_warn("lost the link with endpoint %" PRIu64 ": %s", channel->id,
			 strerror(error));
		engine->stats.lost_links++;
	}
	departure_note(channel, error);
	told = close_link(channel, error);
	for (; told; told &= told - 1)
		departure_told(engine, channel->source, told & -told);
	peer_failure_note_end(channel, error);
	if (engine->binding.task)
		channel_fail_task_receives(engine, channel->source);
	if (engine->binding.report_departures && !has_channel_from(engine, channel->source))
		report_departure(engine, channel->source, error);
	channel->closed = true;
	channel_release(channel);
}

void channel_discard(struct channel *channel)
{
	close_link(channel, ECANCELED);
	channel->closed = true;
	channel_release(channel);
}
