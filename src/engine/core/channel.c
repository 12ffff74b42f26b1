#include "engine/core/channel.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "engine/core/completion.h"
#include "engine/core/peer_map.h"
#include "engine/msg/match_queues.h"
#include "engine/progress.h"

static void channel_start(struct link *link, const struct address *peer)
{
	struct engine *engine = CLT_CONTAINER(link->iface, struct engine, iface);
	struct channel *channel = channel_of(link);

	channel->engine = engine;
	channel->way_back = &link->tx;
	channel->source = address_source(peer);
	channel->id = peer->id;
	channel->key = address_key(peer);
	channel->states = CHANNEL_OPENING | (engine->binding.one_way ? CHANNEL_ONE_WAY : 0);
	for (size_t i = 0; i < OP_STATES; i++)
		TAILQ_INIT(&channel->ops[i]);
	for (size_t i = 0; i < CLT_COUNT(channel->copy_from_map); i++)
		channel->copy_from_map[i].best = true;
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

void routes_forget(struct engine *engine, uint64_t source)
{
	for (size_t i = 0; i < ROUTE_COUNT; i++) {
		if (engine->routes[i].source == source)
			engine->routes[i].version = 0;
		if (engine->srx->routes[i].source == source)
			engine->srx->routes[i].version = 0;
	}
}

/* An ended link stays until it is drained, but takes no more sends. */
static void retire(struct channel *channel, int error)
{
	departure_note(channel, error);
	stop_routing_to(channel);
}

/* The channel that carries our sends to that engine, unless its link has ended. */
static struct channel *find_live(struct engine *engine, uint64_t key)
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
	known = find_live(channel->engine, channel->key);
	if (known)
		channel->way_back = &known->link.tx;
	else /* if this fails, our sends make a link of their own */
		clt_table_set(&channel->engine->channel_by_key, channel->key, channel);
	channel_confirm(channel);
}

static int make_channel(struct engine *engine, const struct address *peer, bool only_here,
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

int channel_connect(struct engine *engine, const struct address *peer, struct channel **channel)
{
	return make_channel(engine, peer, false, channel);
}

/* Accepts callers ahead of the service thread, so that a pair seldom makes two links. */
static struct channel *find_among_callers(struct engine *engine, const struct address *peer)
{
	if (peer->host == address_this_host() && !iface_has_no_callers(&engine->iface))
		progress_bells(engine);
	return find_live(engine, address_key(peer));
}

/* The end with the lower key calls. A peer named by a port may not have started yet. */
static bool is_ours_to_call(struct engine *engine, const struct address *peer)
{
	return peer->host == address_this_host() && peer->id > ADDRESS_MAX_PORT &&
	       address_key(engine_name(engine)) < address_key(peer) &&
	       !clt_table_get(&engine->channel_by_key, address_key(peer)) &&
	       !departure_fate(engine, address_source(peer)) && !find_among_callers(engine, peer);
}

/* What fails here is left to the first message. */
void channel_link_ahead(struct engine *engine)
{
	struct av_ops *av_ops = engine->binding.av_ops;
	size_t most = engine->tunables.link_ahead;
	struct channel *channel;
	struct address peer;

	engine->linked_version = av_version(engine);
	if (av_ops->reverse == av_no_reverse || !engine->binding.tx || !engine->binding.rx ||
	    !av_ops->lookup(av_ops, most, &peer))
		return;
	for (fi_addr_t addr = 0; addr < most; addr++)
		if (!av_ops->lookup(av_ops, addr, &peer) && is_ours_to_call(engine, &peer))
			make_channel(engine, &peer, true, &channel);
}

/* A receive for a port waits for it in any case. What fails here looks like a death. */
void channel_link_for_close(struct engine *engine)
{
	struct av_ops *av_ops = engine->binding.av_ops;
	const struct address *name = engine_name(engine);
	struct channel *channel;
	struct address peer;

	if (!av_ops->end || name->id <= ADDRESS_MAX_PORT || name->context)
		return;
	for (fi_addr_t addr = av_ops->end(av_ops); addr--;)
		if (!av_ops->lookup(av_ops, addr, &peer) && peer.host == name->host &&
		    peer.id != name->id &&
		    !clt_table_get(&engine->channel_by_key, address_key(&peer)) &&
		    !departure_fate(engine, address_source(&peer)))
			make_channel(engine, &peer, true, &channel);
}

int route_resolve(struct engine *engine, fi_addr_t addr, bool connect)
{
	struct av_ops *av_ops = engine->binding.av_ops;
	struct route route = { .addr = addr, .version = av_version(engine) };
	struct address peer;
	int error = av_ops->lookup(av_ops, addr, &peer), blocked;

	if (error)
		return error;
	route.source = address_source(&peer);
	route.channel = find_live(engine, address_key(&peer));
	if (!route.channel && connect)
		route.channel = find_among_callers(engine, &peer);
	blocked = departure_blocks_send(engine, route.source);
	if (blocked)
		route.channel = NULL;
	if (!route.channel && !connect)
		error = peer_failure_await(engine, &peer);
	else if (!route.channel)
		error = blocked ? -blocked : channel_connect(engine, &peer, &route.channel);
	if (error)
		route.version = 0;
	*route_slot(engine, addr) = route;
	return error;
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

	TAILQ_REMOVE(&channel->ops[state], op, rndv.node);
	if (TAILQ_EMPTY(&channel->ops[state]))
		channel->states &= ~STATE_BIT(state);
	channel->queued -= state == OP_QUEUED;
	channel->engine->queued -= state == OP_QUEUED;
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

static bool has_open_twin(const struct channel *channel)
{
	const struct channel *other;

	LIST_FOREACH (other, &channel->engine->channels, node)
		if (other->source == channel->source)
			return true;
	return false;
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
			if (state == OP_FINISHED)
				op_complete(engine, op);
			else
				told |= fail_op(engine, op, error);
		}
	}
	if (channel->arriving.op)
		told |= fail_op(engine, channel->arriving.op, error);
	if (channel->arriving.message)
		unexpected_drop(channel->arriving.message);
	return told;
}

static uint64_t close_link(struct channel *channel, int error)
{
	uint64_t told;

	channel->matches.answer_owed = false;
	channel->link.ops->let_go(&channel->link, channel->abort_error);
	told = fail_ops(channel, error);
	peer_maps_close(channel);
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
	if (engine->binding.report_departures && !has_open_twin(channel))
		report_departure(engine, channel->source, error);
	channel->closed = true;
	channel_release(channel);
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

void channel_discard(struct channel *channel)
{
	close_link(channel, ECANCELED);
	channel->closed = true;
	channel_release(channel);
}

void channel_release(struct channel *channel)
{
	if (channel->closed && !channel->stored_bytes && !channel->departure.is_kept)
		free(channel);
}
