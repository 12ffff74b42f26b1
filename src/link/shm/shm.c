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
#include "link/writers.h"

enum {
	FIRST_DYNAMIC_PORT = 49152,
	NAME_TRIES = 1000,
	LINKS_PER_TICK = 64,
	/* Each waiting HELLO holds two of the descriptors that its user may have in flight. */
	BACKLOG = 16,
};

void shm_name(char name[SOCKET_NAME_SIZE], const struct address *address)
{
	snprintf(name, SOCKET_NAME_SIZE, "%" PRIu64 ".%u", address->id, address->context);
}

/* Every tick reads the liveness word. The rings are in another page, so links take turns. */
static void check_peer(struct shm_peer *peer, bool has_turn)
{
	struct link *link = peer->link;
	uint32_t announcements = peer->announcements;
	bool is_dead;

	if (!atomic_load(&link->open))
		return;
	is_dead = clt_liveness_has_ended(&peer->segment->liveness);
	peer->announcements = atomic_load(&peer->segment->liveness.announcements);
	if (is_dead)
		atomic_fetch_or(&link->shm->side[!link->side].closed, SIDE_SUSPECT);
	if (is_dead || peer->announcements != announcements || (has_turn && link_missed_bell(link)))
		iface_ring(link);
}

static int open_listener(const struct shm *shm)
{
	int fd = clt_socket_listen(shm->iface->socket_name);
	int error = fd < 0 ? 0 : CLT_SYS(listen(fd, BACKLOG));

	if (error)
		clt_socket_close(fd);
	return error ? error : fd;
}

/* The waker keeps the name from other endpoints meanwhile. */
void shm_turn_callers_away(struct shm *shm)
{
	clt_watch_close(&shm->listener);
	shm_start_ticking(shm->iface);
}

static bool keep_listening(struct shm *shm)
{
	struct clt_watch *listener = &shm->listener;

	if (listener->fd < 0) {
		listener->fd = open_listener(shm);
		if (listener->fd >= 0 && clt_watch_arm(listener, listener->ready))
			clt_watch_close(listener);
	}
	return listener->fd >= 0;
}

/* Runs for a new connection, and at every tick while there are peers or the iface asks. */
static void serve_listener(struct clt_watch *watch)
{
	struct shm *shm = CLT_CONTAINER(watch, struct shm, listener);
	bool is_tick = !watch->again;
	struct shm_peer *peer;
	unsigned count = 0;

	/* Accept first: a peer's last messages may be on a link that is still waiting. */
	watch->again = !shm_accept(shm) || !keep_listening(shm) || !LIST_EMPTY(&shm->peers) ||
		       shm->iface->wants_ticks || shm->iface->awaits_tick;
	if (!is_tick)
		return;
	shm->turn = shm->turn < shm->last_turn ? shm->turn + 1 : 0;
	LIST_FOREACH (peer, &shm->peers, node)
		check_peer(peer, count++ / LINKS_PER_TICK == shm->turn);
	shm->last_turn = count ? (count - 1) / LINKS_PER_TICK : 0;
	iface_tick(shm->iface, count > 2); /* one peer may have made two links */
}

void shm_start_ticking(struct iface *iface)
{
	struct shm *shm = iface->local_state;

	clt_watch_again(&shm->listener);
}

static int take_name(struct shm *shm)
{
	int error;

	shm_name(shm->iface->socket_name, &shm->iface->config.name);
	error = iface_bind_waker(shm->iface);
	if (!error)
		error = clt_watch_start(&shm->listener, open_listener(shm), serve_listener);
	if (error)
		clt_watch_stop(&shm->iface->waker);
	return error;
}

static int take_free_name(struct shm *shm)
{
	struct iface_config *config = &shm->iface->config;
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
		error = take_name(shm);
	}
	return error;
}

static int make_segment(struct shm *shm)
{
	void *memory = NULL;
	int fd = clt_memfd_create("cleat-segment", sizeof(struct segment), &memory);
	int error = clt_watch_start(&shm->segment_file, fd, NULL);

	if (error)
		return error;
	shm->segment = memory;
	shm->iface->doorbell = &shm->segment->doorbell;
	staging_init(&shm->iface->staging, shm->segment);
	error = clt_memfd_populate(memory, offsetof(struct segment, blocks));
	return error ? error : clt_liveness_begin(&shm->liveness, &shm->segment->liveness);
}

static void shm_close(struct iface *iface)
{
	struct shm *shm = iface->local_state;

	clt_service_lock();
	clt_liveness_end(&shm->liveness);
	clt_watch_stop(&shm->iface->waker);
	clt_watch_stop(&shm->segment_file);
	clt_service_unlock();
	if (shm->segment)
		munmap(shm->segment, sizeof(*shm->segment));
	free(shm);
}

static int shm_start(struct iface *iface)
{
	struct shm *shm = clt_alloc(sizeof(*shm));
	struct address *name = &iface->config.name;
	int error;

	if (!shm)
		return -ENOMEM;
	shm->iface = iface;
	iface->local_state = shm;
	name->version = ADDRESS_VERSION;
	name->host = address_this_host();
	clt_service_lock();
	error = iface->config.has_token ? 0 : clt_random(&name->token, sizeof(name->token));
	if (!error)
		error = make_segment(shm);
	if (!error)
		error = name->id ? take_name(shm) : take_free_name(shm);
	clt_service_unlock();
	if (error)
		shm_close(iface);
	return error;
}

static void stop_listening(struct iface *iface)
{
	struct shm *shm = iface->local_state;
	struct shm_peer *peer, *next;

	clt_service_lock();
	clt_watch_stop(&shm->listener);
	LIST_FOREACH_SAFE (peer, &shm->peers, node, next)
		if (peer->accepted)
			shm_peer_abandon(peer);
	clt_service_unlock();
}

static void find_writer(struct iface *iface, uint64_t key, bool *found)
{
	const struct shm *shm = iface->local_state;
	const struct shm_peer *peer;

	clt_service_lock();
	LIST_FOREACH (peer, &shm->peers, node)
		*found = *found || (peer->link->shm && writer_is_in(peer->link, key));
	clt_service_unlock();
}

static bool reaches(const struct iface *iface, const struct address *peer)
{
	return peer->host == address_this_host();
}

const struct transport shm_transport = { .is_local = true,
					 .open = shm_start,
					 .stop_listening = stop_listening,
					 .close = shm_close,
					 .reaches = reaches,
					 .connect = shm_connect,
					 .start_ticking = shm_start_ticking,
					 .accept_all = shm_accept_all,
					 .find_writer = find_writer };
