/* What a link does to a process on this host. */
#include "link/shm/state.h"

#include <stdlib.h>
#include <sys/mman.h>

#include "base/sys.h"
#include "ipc/socket.h"
#include "link/shm/writers.h"

/* Before the link is open there is no doorbell; opening it rings once for all earlier frames. */
static void notify(struct link *link)
{
	struct local_peer *peer = link->transport;

	atomic_thread_fence(memory_order_seq_cst);
	if (atomic_load(&link->open) && doorbell_ring(&peer->segment->doorbell, peer->bell))
		clt_waker_wake(peer->local->waker.fd, peer->name);
}

static size_t total_len(const struct iovec *iov, size_t count)
{
	size_t len = 0;

	while (count--)
		len += iov[count].iov_len;
	return len;
}

static bool is_gone(const struct local_peer *peer)
{
	return atomic_load(&peer->link->tx.peer->closed) ||
	       clt_pulse_stopped(&peer->segment->pulse);
}

/*
 * A peer that has closed may have reused its buffer, and a dead one's process ID may be another's.
 * The check after the read makes the data good; the one before keeps strangers' bytes out.
 */
static int read_memory(struct link *link, const struct iovec *to, size_t to_count,
		       const struct iovec *from, size_t from_count)
{
	struct local_peer *peer = link->transport;
	long result;

	if (is_gone(peer))
		return -ECONNRESET;
	result = CLT_SYS(process_vm_readv(peer->pid, to, to_count, from, from_count, 0));
	atomic_thread_fence(memory_order_seq_cst);
	if (is_gone(peer))
		return -ECONNRESET;
	if (result < 0)
		return (int)result;
	return (size_t)result == total_len(to, to_count) ? 0 : -EFAULT;
}

void local_let_go(struct link *link, bool aborts)
{
	if (atomic_load(&link->rx.own->closed))
		return;
	atomic_store(&link->rx.own->closed, aborts ? ECONNABORTED : SIDE_CLOSED);
	writer_await(link);
}

static void close_link(struct link *link)
{
	local_let_go(link, false);
	notify(link);
	clt_service_lock();
	local_peer_destroy(link->transport);
	clt_service_unlock();
}

static const struct link_ops local_ops = { notify, read_memory, close_link };

struct local_peer *local_peer_create(struct local *local)
{
	struct local_peer *peer = clt_alloc(sizeof(*peer));
	struct link *link = port_new_link(local->port);

	if (!peer || !link) {
		free(peer);
		free(link);
		return NULL;
	}
	peer->local = local;
	peer->link = link;
	link->ops = &local_ops;
	link->transport = peer;
	LIST_INSERT_HEAD(&local->peers, peer, node);
	return peer;
}

/* Closing with input unread would reset the connection before the peer reads our answer. */
void local_peer_hang_up(struct local_peer *peer)
{
	if (!peer->socket.node.le_prev)
		return;
	peer->local->calls -= !peer->accepted;
	clt_socket_skip(peer->socket.fd);
	clt_watch_stop(&peer->socket);
}

void local_peer_destroy(struct local_peer *peer)
{
	local_peer_hang_up(peer);
	clt_watch_stop(&peer->connection_file);
	if (peer->link->connection && !peer->is_unmapped)
		munmap(peer->link->connection, sizeof(struct connection));
	if (peer->segment)
		munmap(peer->segment, sizeof(struct segment));
	LIST_REMOVE(peer, node);
	free(peer);
}

void local_peer_abandon(struct local_peer *peer)
{
	struct link *link = peer->link;

	local_peer_destroy(peer);
	free(link);
}
