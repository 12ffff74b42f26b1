/* The listening end of the local transport, and its tick. */
#include "link/shm/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include "base/sys.h"
#include "ipc/memfd.h"
#include "ipc/socket.h"

enum {
	FIRST_DYNAMIC_PORT = 49152,
	NAME_TRIES = 1000,
	LINKS_PER_TICK = 64,
	/* Each waiting greeting holds two of the descriptors that its user may have in flight. */
	BACKLOG = 16,
};

void local_name(char name[SOCKET_NAME_SIZE], const struct address *address)
{
	snprintf(name, SOCKET_NAME_SIZE, "%" PRIu64 ".%u", address->id, address->context);
}

/* A pulse is read at every tick. The link is another page, and has to wait for its turn. */
static void check_peer(struct local_peer *peer, bool has_turn)
{
	struct link *link = peer->link;
	uint32_t announcements = peer->announcements;
	bool is_dead;

	if (!atomic_load(&link->open))
		return;
	is_dead = clt_pulse_stopped(&peer->segment->pulse);
	peer->announcements = atomic_load(&peer->segment->pulse.announcements);
	if (is_dead)
		atomic_fetch_or(&link->connection->side[!link->side].closed, SIDE_SUSPECT);
	if (is_dead || peer->announcements != announcements || (has_turn && link_missed_bell(link)))
		port_ring(link);
}

pid_t local_pid(const struct link *link)
{
	return ((const struct local_peer *)link->transport)->pid;
}

static int open_listener(const struct local *local)
{
	int fd = clt_socket_listen(local->name);
	int error = fd < 0 ? 0 : CLT_SYS(listen(fd, BACKLOG));

	if (error)
		clt_socket_close(fd);
	return error ? error : fd;
}

/* The waker keeps the name from other endpoints meanwhile. */
void local_turn_callers_away(struct local *local)
{
	clt_watch_close(&local->listener);
	local_start_ticking(local);
}

static bool keep_listening(struct local *local)
{
	struct clt_watch *listener = &local->listener;

	if (listener->fd < 0) {
		listener->fd = open_listener(local);
		if (listener->fd >= 0 && clt_watch_arm(listener, listener->ready))
			clt_watch_close(listener);
	}
	return listener->fd >= 0;
}

/* Runs for a new connection, and at every tick while there are peers or the port asks. */
static void serve_listener(struct clt_watch *watch)
{
	struct local *local = CLT_CONTAINER(watch, struct local, listener);
	bool is_tick = !watch->again;
	struct local_peer *peer;
	unsigned count = 0;

	/* Accept first: a peer's last messages may be on a link that is still waiting. */
	watch->again = !local_accept(local) || !keep_listening(local) ||
		       !LIST_EMPTY(&local->peers) || local->port->wants_ticks ||
		       local->port->awaits_tick;
	if (!is_tick)
		return;
	local->turn = local->turn < local->last_turn ? local->turn + 1 : 0;
	LIST_FOREACH (peer, &local->peers, node)
		check_peer(peer, count++ / LINKS_PER_TICK == local->turn);
	local->last_turn = count ? (count - 1) / LINKS_PER_TICK : 0;
	port_tick(local->port, count > 2); /* one peer may have made two links */
}

void local_start_ticking(struct local *local)
{
	clt_watch_again(&local->listener);
}

static void wake_again(struct clt_watch *waker)
{
	local_wake_self(CLT_CONTAINER(waker, struct local, waker));
}

static int take_name(struct local *local)
{
	int error;

	local_name(local->name, &local->port->config.name);
	error = clt_watch_start(&local->waker, clt_waker_open(local->name), NULL);
	local->waker.ready = wake_again; /* only for ticks: its input is the sleepers' */
	if (!error)
		error = clt_watch_start(&local->listener, open_listener(local), serve_listener);
	if (error)
		clt_watch_stop(&local->waker);
	return error;
}

static int take_free_name(struct local *local)
{
	struct port_config *config = &local->port->config;
	int error = -EADDRINUSE;

	for (int i = 0; i < NAME_TRIES && error == -EADDRINUSE; i++) {
		uint64_t random;

		error = clt_random(&random, sizeof(random));
		if (error)
			break;
		if (config->port_id)
			config->name.id = FIRST_DYNAMIC_PORT +
					  random % (ADDRESS_MAX_PORT + 1 - FIRST_DYNAMIC_PORT);
		else
			config->name.id = random | (uint64_t)1 << 63;
		error = take_name(local);
	}
	return error;
}

static int make_segment(struct local *local)
{
	void *memory = NULL;
	int fd = clt_memfd_create("cleat-segment", sizeof(struct segment), &memory);
	int error = clt_watch_start(&local->segment_file, fd, NULL);

	if (error)
		return error;
	local->segment = memory;
	local->port->doorbell = &local->segment->doorbell;
	staging_init(&local->port->staging, local->segment);
	error = clt_memfd_populate(memory, offsetof(struct segment, blocks));
	return error ? error : clt_life_begin(&local->life, &local->segment->pulse);
}

int local_open(struct port *port)
{
	struct local *local = clt_alloc(sizeof(*local));
	struct address *name = &port->config.name;
	int error;

	if (!local)
		return -ENOMEM;
	local->port = port;
	port->local = local;
	name->version = ADDRESS_VERSION;
	name->host = address_this_host();
	clt_service_lock();
	error = port->config.has_token ? 0 : clt_random(&name->token, sizeof(name->token));
	if (!error)
		error = make_segment(local);
	if (!error)
		error = name->id ? take_name(local) : take_free_name(local);
	clt_service_unlock();
	if (error)
		local_close(local);
	return error;
}

void local_stop_listening(struct local *local)
{
	struct local_peer *peer, *next;

	clt_service_lock();
	clt_watch_stop(&local->listener);
	LIST_FOREACH_SAFE (peer, &local->peers, node, next)
		if (peer->accepted)
			local_peer_abandon(peer);
	clt_service_unlock();
}

void local_close(struct local *local)
{
	clt_service_lock();
	clt_life_end(&local->life);
	clt_watch_stop(&local->waker);
	clt_watch_stop(&local->segment_file);
	clt_service_unlock();
	if (local->segment)
		munmap(local->segment, sizeof(*local->segment));
	free(local);
}

int local_wait_fd(const struct local *local)
{
	return local->waker.fd;
}

/* No later ringer will try, and a port with no local peer has no regular tick. */
void local_wake_self(struct local *local)
{
	int error = clt_waker_wake(local->waker.fd, local->name);

	if (error == -EAGAIN || clt_is_shortage(error))
		clt_watch_retry(&local->waker);
}

void local_clear_wake(struct local *local)
{
	clt_waker_clear(local->waker.fd);
}

static const char *driver_name(char name[SOCKET_NAME_SIZE], uint64_t driver)
{
	snprintf(name, SOCKET_NAME_SIZE, "driver-%016" PRIx64, driver);
	return name;
}

int local_open_driver(uint64_t driver)
{
	char name[SOCKET_NAME_SIZE];

	return clt_waker_open(driver_name(name, driver));
}

/* A call that is lost costs only time, since the driver looks in anyway. */
void local_call_driver(struct link *link, unsigned kind)
{
	struct local_peer *peer = link->transport;
	char name[SOCKET_NAME_SIZE];

	if (!(atomic_fetch_and(&peer->segment->driver_wants, ~kind) & kind))
		return;
	link->ops->notify(link);
	clt_waker_wake(peer->local->waker.fd,
		       driver_name(name, atomic_load(&peer->segment->driver)));
}
