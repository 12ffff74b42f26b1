/* What a link does to a process on this host. */
#include "link/shm/state.h"

#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "ipc/socket.h"
#include "link/writers.h"

/* Before the link is open there is no doorbell; opening it rings once for all earlier frames. */
static void notify(struct link *link)
{
	struct shm_peer *peer = link->transport;

	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&link->open) && doorbell_ring(&peer->segment->doorbell, peer->bell))
		clt_waker_wake(link->iface->waker.fd, peer->name);
}

/* A lost wake-up costs only time, since a thread on standby also polls now and then. */
static void wake_progress_thread(struct link *link, unsigned kind)
{
	struct shm_peer *peer = link->transport;
	char name[SOCKET_NAME_SIZE];

	if (!(atomic_fetch_and(&peer->segment->standby_wants, ~kind) & kind))
		return;
	notify(link);
	clt_waker_wake(link->iface->waker.fd,
		       iface_standby_name(name, atomic_load(&peer->segment->progress_thread)));
}

static size_t total_len(const struct iovec *iov, size_t count)
{
	size_t len = 0;

	while (count--)
		len += iov[count].iov_len;
	return len;
}

static bool is_gone(const struct link *link)
{
	return atomic_load(&link->tx.peer->closed) ||
	       clt_liveness_has_ended(&link->neighbour->liveness);
}

/*
 * A peer that has closed may have reused its buffer, and a dead one's process ID may be another's.
 * The check after the read makes the data good; the one before avoids reading that other process.
 */
static int read_memory(struct link *link, const struct iovec *to, size_t to_count,
		       const struct iovec *from, size_t from_count)
{
	long result;

	if (is_gone(link))
		return -ECONNRESET;
	result = CLT_SYS(process_vm_readv(link->pid, to, to_count, from, from_count, 0));
	atomic_thread_fence(memory_order_seq_cst);
	if (is_gone(link))
		return -ECONNRESET;
	if (result < 0)
		return (int)result;
	return (size_t)result == total_len(to, to_count) ? 0 : -EFAULT;
}

static void shm_let_go(struct link *link, bool aborts)
{
	if (atomic_load(&link->rx.own->closed))
		return;
	atomic_store(&link->rx.own->closed, aborts ? ECONNABORTED : SIDE_CLOSED);
	writer_await(link);
}

static void close_link(struct link *link)
{
	shm_let_go(link, false);
	notify(link);
	clt_service_lock();
	shm_peer_destroy(link->transport);
	clt_service_unlock();
}

static void describe(const struct link *link, char text[LINK_TEXT_SIZE])
{
	snprintf(text, LINK_TEXT_SIZE, "process %d on this host", link->pid);
}

static const struct link_ops shm_ops = { .notify = notify,
					 .wake_progress_thread = wake_progress_thread,
					 .describe = describe,
					 .read = read_memory,
					 .let_go = shm_let_go,
					 .close = close_link };

struct shm_peer *shm_peer_create(struct shm *shm)
{
	struct shm_peer *peer = clt_alloc(sizeof(*peer));
	struct link *link = iface_new_link(shm->iface);

	if (!peer || !link) {
		free(peer);
		free(link);
		return NULL;
	}
	peer->shm = shm;
	peer->link = link;
	link->ops = &shm_ops;
	link->caps = LINK_SHARES_MEMORY;
	link->eager_size = shm->iface->config.eager_size;
	link->transport = peer;
	LIST_INSERT_HEAD(&shm->peers, peer, node);
	return peer;
}

/* Closing with input unread would reset the connection before the peer reads our answer. */
void shm_peer_hang_up(struct shm_peer *peer)
{
	if (!peer->socket.node.le_prev)
		return;
	clt_assert(peer->accepted || peer->shm->calls);
	peer->shm->calls -= !peer->accepted;
	clt_socket_skip(peer->socket.fd);
	clt_watch_stop(&peer->socket);
}

void shm_peer_destroy(struct shm_peer *peer)
{
	clt_assert(clt_service_is_locked());
	shm_peer_hang_up(peer);
	clt_watch_stop(&peer->link_shm_file);
	if (peer->link->shm && !peer->is_unmapped)
		munmap(peer->link->shm, sizeof(struct link_shm));
	if (peer->segment)
		munmap(peer->segment, sizeof(struct segment));
	LIST_REMOVE(peer, node);
	free(peer);
}

void shm_peer_abandon(struct shm_peer *peer)
{
	struct link *link = peer->link;

	shm_peer_destroy(peer);
	free(link);
}
