#include "engine/route.h"

#include "engine/peer/connect.h"
#include "engine/peer/departure.h"
#include "engine/peer/failure.h"
#include "engine/progress.h"

/* Accepts links ahead of the service thread, so that a pair seldom makes two links. */
static struct channel *find_among_incoming(struct engine *engine, const struct address *peer)
{
	if (peer->host == address_this_host() && !iface_has_no_callers(&engine->iface))
		progress_bells(engine);
	return channel_find_live(engine, address_key(peer));
}

/* One end of each pair connects, and each end to about half of its peers. */
static bool is_ours_to_connect(uint64_t own_key, uint64_t key)
{
	return own_key != key && (own_key < key) == (own_key ^ key) % 2;
}

/* A peer that is named by a port may not have started yet. */
int route_link_ahead_to(struct engine *engine, fi_addr_t addr)
{
	struct av_ops *av_ops = engine->binding.av_ops;
	struct channel *channel;
	struct address peer;

	if (av_ops->lookup(av_ops, addr, &peer) || peer.host != address_this_host() ||
	    peer.id <= ADDRESS_MAX_PORT ||
	    !is_ours_to_connect(engine->own_key, address_key(&peer)) ||
	    clt_table_get(&engine->channel_by_key, address_key(&peer)) ||
	    departure_fate(engine, address_source(&peer)) || find_among_incoming(engine, &peer))
		return 0;
	return channel_open(engine, &peer, true, &channel);
}

void route_link_ahead(struct engine *engine)
{
	struct av_ops *av_ops = engine->binding.av_ops;
	size_t most = engine->tunables.link_ahead;
	struct address peer;

	engine->linked_version = av_version(engine);
	if (av_ops->reverse == av_no_reverse || !engine->binding.tx || !engine->binding.rx ||
	    !av_ops->lookup(av_ops, most, &peer))
		return;
	for (fi_addr_t addr = 0; addr < most; addr++)
		route_link_ahead_to(engine, addr);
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
	route.channel = channel_find_live(engine, address_key(&peer));
	if (!route.channel && connect)
		route.channel = find_among_incoming(engine, &peer);
	blocked = -departure_blocks_send(engine, route.source);
	if (blocked)
		route.channel = NULL;
	if (!route.channel && !connect)
		error = peer_failure_await(engine, &peer);
	else if (!route.channel)
		error = blocked ? blocked : channel_open(engine, &peer, false, &route.channel);
	if (error)
		route.version = 0;
	*route_slot(engine, addr) = route;
	return error;
}

int route_find_channel(struct engine *engine, fi_addr_t addr, struct channel **channel)
{
	struct route *route = route_slot(engine, addr);
	int error = 0;

	if (!route_is_for(engine, route, addr) || !route->channel ||
	    channel_end_of(route->channel)) {
		/* The peer may have connected already, or an old link to it may have ended. */
		progress_bells(engine);
		error = route_resolve(engine, addr, true);
	}
	*channel = route->channel;
	if (error)
		return error;
	if (link_is_in_doubt(&route->channel->link))
		route->channel->states |= CHANNEL_IN_DOUBT;
	return 0;
}
