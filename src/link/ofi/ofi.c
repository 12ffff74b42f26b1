/* A remote's life, and the calls of the ports that share it. */
#include "link/ofi/state.h"

#include <cleat/cache.h>
#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "inspect/status.h"
#include "link/ofi/sockets.h"

enum {
	/* Over tcp a packet's unused pages cost nothing. Elsewhere they are pinned. */
	TCP_PACKET_SIZE = 258 * CLT_KIB,
	PINNED_PACKET_SIZE = 66 * CLT_KIB,
	IDLE_POLLS_BEFORE_QUIET = 16384,
	SKIPS_WHEN_QUIET = 1024,
	CLOSE_PATIENCE_MS = 1000,
	SHORTEST_TIMEOUT_MS = 1000, /* beats leave only at ticks */
};

struct remote_list remotes;
atomic_uint remotes_in_burial;

/* The contexts behind one name share its inner address. A port number needs its own. */
static bool suits(const struct remote *remote, const struct port_config *config)
{
	const struct address *name = &remote->inner.name;
	struct address wanted = config->name;

	if (address_has_port(&wanted))
		socket_set_port(wanted.inner, wanted.id);
	if (wanted.inner_len == name->inner_len &&
	    !memcmp(wanted.inner, name->inner, name->inner_len))
		return true;
	return !address_has_port(&wanted) && remote->group && remote->group == config->remote.group;
}

static struct remote *join(const struct port_config *config)
{
	struct remote *remote;

	clt_service_lock();
	LIST_FOREACH (remote, &remotes, node)
		if (remote_is_own(remote) && suits(remote, config))
			break;
	if (remote)
		remote->users++;
	clt_service_unlock();
	return remote;
}

static void destroy(struct remote *remote)
{
	struct peer *peer, *next;
	struct inner_route *route;

	keeper_stop(remote);
	inner_stop(&remote->inner);
	LIST_FOREACH_SAFE (peer, &remote->peers, node, next)
		peer_destroy(peer);
	for (size_t at = 0; (route = clt_table_next(&remote->routes, &at));)
		free(route);
	clt_table_clear(&remote->routes);
	clt_table_clear(&remote->by_number);
	clt_table_clear(&remote->lost);
	packets_destroy(remote);
	inner_close(&remote->inner);
	free(remote);
}

static uint32_t usable_timeout(const char *name, uint32_t ms)
{
	if (!ms || ms >= SHORTEST_TIMEOUT_MS)
		return ms;
	clt_bad_setting("%s is so short that healthy peers would be lost; using %d s", name,
			SHORTEST_TIMEOUT_MS / 1000);
	return SHORTEST_TIMEOUT_MS;
}

static void close_listeners(void)
{
	struct remote *remote;

	LIST_FOREACH (remote, &remotes, node) {
		if (remote->listener >= 0)
			close(remote->listener);
		remote->listener = -1;
	}
	remotes_in_burial = 0;
}

static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, close_listeners);
}

/* A child that kept it would make this process, once dead, look as if it were only paused. */
static void keep_listener_from_children(struct remote *remote)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, handle_forks);
	remote->listener = socket_find_listener(&remote->inner.name);
	if (remote->listener >= 0)
		fcntl(remote->listener, F_SETFD, FD_CLOEXEC);
}

static int start(struct remote *remote, const struct port_config *config)
{
	const struct address *source = address_has_port(&config->name) ? &config->name : NULL;
	int error = clt_random(&remote->secret, sizeof(remote->secret));

	remote->lock.needed = true;
	remote->timeout_ms = usable_timeout("FI_CLEAT_TIMEOUT", config->remote.timeout_ms);
	remote->host_timeout_ms =
		usable_timeout("FI_CLEAT_HOST_TIMEOUT", config->remote.host_timeout_ms);
	/* 0 wraps round, and so is the longest. */
	remote->patience_ms = clt_min(remote->timeout_ms - 1, remote->host_timeout_ms - 1) + 1;
	remote->listener = -1;
	remote->group = source ? NULL : config->remote.group;
	remote->generation = clt_service_generation();
	remote->users = 1;
	TAILQ_INIT(&remote->queue);
	TAILQ_INIT(&remote->spare);
	TAILQ_INIT(&remote->receives);
	TAILQ_INIT(&remote->filling);
	TAILQ_INIT(&remote->abandoned);
	clt_pool_init(&remote->bulk_errands, sizeof(struct errand));
	if (!error)
		error = inner_open(&remote->inner, &config->remote, source);
	remote->packet_size = remote->inner.is_tcp ? TCP_PACKET_SIZE : PINNED_PACKET_SIZE;
	if (!error && remote->inner.is_tcp)
		keep_listener_from_children(remote);
	return error ? error : keeper_start(remote, source != NULL);
}

static int create(const struct port_config *config, struct remote **created)
{
	struct remote *remote = clt_alloc(sizeof(*remote));
	int error = remote ? start(remote, config) : -ENOMEM;

	if (error) {
		if (remote)
			destroy(remote);
		return error;
	}
	clt_service_lock();
	LIST_INSERT_HEAD(&remotes, remote, node);
	clt_service_unlock();
	*created = remote;
	return 0;
}

/* A machine with no network still runs local jobs, but what the user named must be there. */
static int without_network(const struct remote_config *config)
{
	if (!*config->provider && !*config->interface) {
		clt_info("no provider reaches other hosts, so only this one is served");
		return 0;
	}
	clt_bad_setting("no network fits FI_CLEAT_INNER \"%s\" and FI_CLEAT_INTERFACE \"%s\". They "
			"accept auto, or a provider and a domain that fi_info -t FI_EP_RDM lists",
			config->provider, config->interface);
	return -ENODEV;
}

int remote_open(struct port *port)
{
	struct port_config *config = &port->config;
	struct address *name = &config->name;
	bool has_port = address_has_port(name);
	int error = 0;

	if (!config->remote.wanted || (has_port && socket_is_loopback(name->inner)))
		return 0;
	port->remote = join(config);
	if (!port->remote)
		error = create(config, &port->remote);
	if (!port->remote)
		return error == -FI_ENODATA ? without_network(&config->remote) : error;
	name->inner_len = port->remote->inner.name.inner_len;
	memcpy(name->inner, port->remote->inner.name.inner, sizeof(name->inner));
	if (has_port)
		name->id = socket_port(name->inner);
	return 0;
}

void remote_listen(struct port *port)
{
	clt_lock(&port->remote->lock);
	LIST_INSERT_HEAD(&port->remote->ports, port, remote_node);
	clt_unlock(&port->remote->lock);
}

void remote_stop_listening(struct port *port)
{
	clt_lock(&port->remote->lock);
	LIST_REMOVE(port, remote_node);
	clt_unlock(&port->remote->lock);
}

/* A peer that stays silent is paused or cut off, which can last any time. */
static bool awaits_peer_of(const struct remote *remote, const struct port *port)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &remote->peers, node)
		if (peer->port == port && peer->state != PEER_ENDED &&
		    remote->now - clt_max(peer->in.heard_at, peer->out.closing_at) <
			    CLOSE_PATIENCE_MS)
			return true;
	return false;
}

static bool has_live_peer(const struct remote *remote)
{
	const struct peer *peer;

	LIST_FOREACH (peer, &remote->peers, node)
		if (peer->state == PEER_CALLING || peer->state == PEER_OPEN)
			return true;
	return false;
}

bool remote_retire(struct remote *remote)
{
	bool is_idle;

	clt_service_lock();
	is_idle = !remote->users && !has_live_peer(remote);
	if (is_idle) {
		LIST_REMOVE(remote, node);
		remotes_in_burial++;
	} else if (!remote->users) {
		remote->group = NULL;
	}
	atomic_store(&remote->is_orphan, !remote->users && !is_idle);
	clt_service_unlock();
	return is_idle;
}

void remote_close(struct port *port)
{
	struct remote *remote = port->remote;
	struct peer *peer;
	bool is_last;

	clt_lock(&remote->lock);
	while (awaits_peer_of(remote, port))
		keeper_stand_in(remote);
	LIST_FOREACH (peer, &remote->peers, node)
		if (peer->port == port)
			peer->port = NULL;
	clt_service_lock();
	remote->users--;
	clt_service_unlock();
	is_last = remote_retire(remote);
	clt_unlock(&remote->lock);
	if (is_last)
		remote_bury(remote);
	port->remote = NULL;
}

void remote_bury(struct remote *remote)
{
	destroy(remote);
	remotes_in_burial--;
}

bool remote_reaches(const struct port *port, const struct address *peer)
{
	const struct inner *inner = port->remote ? &port->remote->inner : NULL;

	if (!inner || !peer->inner_len)
		return false;
	/* Otherwise it may be in another network namespace of this machine. */
	return peer->host != address_this_host() ||
	       (!address_has_port(peer) &&
		!(inner->has_socket_name && socket_same_host(peer->inner, inner->name.inner)));
}

static bool port_is_armed(const struct port *port)
{
	return atomic_load_explicit(&port->doorbell->summary, memory_order_relaxed) == BELL_ARMED;
}

void remote_poll(struct port *port)
{
	struct remote *remote = port->remote;

	port->remote_skips = 0;
	if (!clt_lock_try(&remote->lock))
		return;
	traffic_send_all(remote);
	traffic_pump(remote);
	port->gathered = !TAILQ_EMPTY(&remote->queue);
	if (remote->idle_polls < IDLE_POLLS_BEFORE_QUIET || remote->outstanding) {
		remote->idle_polls++;
		remote->polls++;
		/* A sleeper looks once more after it has armed the bell. */
		remote->resting &= port_is_armed(port);
	} else {
		port->remote_skips = SKIPS_WHEN_QUIET;
		keeper_hand_over(remote);
	}
	clt_unlock(&remote->lock);
}

void remote_flush(struct port *port)
{
	port->gathered = false;
	clt_lock(&port->remote->lock);
	traffic_send_all(port->remote);
	clt_unlock(&port->remote->lock);
}

void remote_rest(struct port *port)
{
	clt_lock(&port->remote->lock);
	keeper_hand_over(port->remote);
	clt_unlock(&port->remote->lock);
}

void remote_read_stats(struct port *port, struct remote_stats *stats)
{
	struct cleat_cache_stats cache = { 0 };

	*stats = (struct remote_stats){ 0 };
	if (!port->remote)
		return;
	stats->packets = clt_peek(&port->remote_counts.packets);
	stats->frames = clt_peek(&port->remote_counts.frames);
	if (port->remote->inner.cache)
		cleat_cache_stats(port->remote->inner.cache, &cache);
	stats->cache_hits = cache.hits;
	stats->cache_misses = cache.misses;
}

void remote_flush_cache(struct port *port)
{
	if (!port->remote)
		return;
	clt_lock(&port->remote->lock);
	if (port->remote->inner.cache)
		cleat_cache_flush(port->remote->inner.cache);
	clt_unlock(&port->remote->lock);
}
