/* Handing errands to the inner provider, and taking them back. */
#include "link/ofi/state.h"

#include "base/log.h"
#include "base/sys.h"

/* For each peer, so that one that has stopped cannot fill the inner provider's queue. */
enum {
	MOST_PACKETS = 16,
	MOST_DELIVERIES = 4,
};

enum {
	BATCH = 16,
	BATCHES_PER_PUMP = 8,
};

void traffic_queue(struct peer *peer)
{
	if (!peer->is_queued && peer->state != PEER_ENDED) {
		TAILQ_INSERT_TAIL(&peer->remote->queue, peer, queue_node);
		peer->is_queued = true;
	}
}

void traffic_unqueue(struct peer *peer)
{
	if (peer->is_queued)
		TAILQ_REMOVE(&peer->remote->queue, peer, queue_node);
	peer->is_queued = false;
}

/* tcp gives -FI_EAGAIN while it connects. An open link outlives a network that is down for a time.
 */
static bool may_pass(const struct peer *peer, ssize_t result)
{
	return result == -FI_EAGAIN || clt_is_shortage(result) ||
	       (result && peer->remote->inner.is_tcp && peer->state == PEER_OPEN);
}

/* Returns whether the inner provider took the errand. */
static bool was_taken(struct peer *peer, ssize_t result)
{
	bool blocked = may_pass(peer, result);

	if (blocked && !peer->out.blocked) {
		peer->out.blocked_at = peer->remote->now;
		keeper_alert(peer->remote);
	}
	peer->out.blocked = blocked;
	if (blocked && peer->remote->inner.is_tcp && peer->state == PEER_OPEN &&
	    TAILQ_EMPTY(&peer->out.posted))
		peer_doubt(peer);
	if (result && !blocked) {
		clt_warn("cannot send to a peer on another host: %s", fi_strerror((int)-result));
		peer_fail(peer, ECONNABORTED, "the inner provider cannot reach it");
	}
	return !result;
}

static void note_posted(struct peer *peer, struct errand *errand, unsigned *count)
{
	TAILQ_INSERT_TAIL(&peer->out.posted, errand, node);
	peer->remote->outstanding++;
	++*count;
}

/* For a packet that has left, as have all before it. */
static void note_returned(const struct peer *peer, const struct packet *packet)
{
	struct link *link = peer->link;

	if (!link || peer->error || peer->is_damaged)
		return;
	atomic_store_explicit(&link->returned, packet->until, memory_order_release);
	if (packet->is_awaited)
		port_ring(link);
}

/*
 * Only with nothing before it, so that packets leave in order. A link's last one is waited for, and
 * a greeting's failure must be heard of.
 */
static bool may_inject(const struct peer *peer, const struct packet *packet)
{
	return packet->errand.len <= peer->remote->inner.info->tx_attr->inject_size &&
	       packet->errand.count == 1 && packet->head.kind == PACKET_FRAMES &&
	       !peer->out.closed && TAILQ_EMPTY(&peer->out.posted);
}

static bool post_packet(struct peer *peer, struct packet *packet)
{
	struct fid_ep *ep = peer->remote->inner.ep;
	struct errand *errand = &packet->errand;
	fi_addr_t addr = peer->route->addr;
	bool inject = may_inject(peer, packet);

	packet->head.number = peer->out.number;
	if (!was_taken(peer, inject ? fi_inject(ep, &packet->head, errand->len, addr)
				    : fi_sendv(ep, errand->iov, errand->desc, errand->count, addr,
					       &errand->context)))
		return false;
	TAILQ_REMOVE(&peer->out.packed, errand, node);
	if (inject) {
		note_returned(peer, packet);
		errand_free(peer->remote, errand);
	} else {
		note_posted(peer, errand, &peer->out.packets_posted);
	}
	return true;
}

/* A HELLO that is repeated goes ahead of the frames of a link that has closed meanwhile. */
bool traffic_pack(struct peer *peer)
{
	struct packet *packet = packet_get(peer->remote);

	if (!packet)
		return false;
	pack(peer, packet);
	if (packet->head.kind == PACKET_HELLO)
		TAILQ_INSERT_HEAD(&peer->out.packed, &packet->errand, node);
	else
		TAILQ_INSERT_TAIL(&peer->out.packed, &packet->errand, node);
	return true;
}

/* These two return false if they must be tried again. Otherwise some event queues the peer. */
static bool send_packets(struct peer *peer)
{
	while (peer->out.packets_posted < MOST_PACKETS &&
	       (!TAILQ_EMPTY(&peer->out.packed) || pack_has_news(peer))) {
		struct packet *packet;

		if ((TAILQ_EMPTY(&peer->out.packed) || peer->out.due == PACKET_HELLO) &&
		    !traffic_pack(peer))
			return false;
		packet = packet_of(TAILQ_FIRST(&peer->out.packed));
		if (peer->state == PEER_CALLING && packet->head.kind != PACKET_HELLO)
			break;
		if (!post_packet(peer, packet))
			return false;
	}
	return true;
}

static bool send_deliveries(struct peer *peer)
{
	struct errand *errand;

	/* A new connection may lead to a successor, which has no landing for them. */
	while ((errand = TAILQ_FIRST(&peer->out.deliveries)) && !peer->is_doubted &&
	       peer->out.deliveries_posted < MOST_DELIVERIES) {
		if (!was_taken(peer, fi_tsendv(peer->remote->inner.ep, errand->iov, errand->desc,
					       errand->count, peer->route->addr, errand->key,
					       &errand->context)))
			return false;
		TAILQ_REMOVE(&peer->out.deliveries, errand, node);
		note_posted(peer, errand, &peer->out.deliveries_posted);
	}
	return true;
}

/*
 * A peer may have closed while this process was stopped. Writing to its connection could make the
 * inner provider drop what has yet to be read there, so the keeper reads all that first.
 */
void traffic_send(struct peer *peer)
{
	if (clt_unlikely(watch_has_slept(peer->remote)))
		return;
	if (peer->error || (send_packets(peer) && send_deliveries(peer)))
		traffic_unqueue(peer);
}

void traffic_send_all(struct remote *remote)
{
	struct peer *peer, *next;

	TAILQ_FOREACH_SAFE (peer, &remote->queue, queue_node, next)
		traffic_send(peer);
}

/* Lent buffers go back in the order of their frames. */
static void retire_sent(struct peer *peer)
{
	struct errand *errand;

	while ((errand = TAILQ_FIRST(&peer->out.posted)) && errand->done) {
		if (errand->kind == ERRAND_SEND)
			note_returned(peer, packet_of(errand));
		TAILQ_REMOVE(&peer->out.posted, errand, node);
		errand_free(peer->remote, errand);
	}
}

static void finish_send(struct errand *errand, int error)
{
	struct peer *peer = errand->peer;

	if (error && !peer->error && !peer->in.closed)
		clt_warn("a send to another host failed: %s", fi_strerror(error));
	/* A HELLO is repeated until it is answered. */
	if (error && !(peer->state == PEER_CALLING && peer->remote->inner.is_tcp))
		peer_damage(peer);
	peer->out.delivered += errand->kind == ERRAND_DELIVERY;
	peer->out.packets_posted -= errand->kind == ERRAND_SEND;
	peer->out.deliveries_posted -= errand->kind == ERRAND_DELIVERY;
	peer->remote->outstanding--;
	errand->done = true;
	errand_give_back(errand);
	retire_sent(peer);
	if (pack_has_news(peer) || !TAILQ_EMPTY(&peer->out.packed) ||
	    !TAILQ_EMPTY(&peer->out.deliveries))
		traffic_queue(peer);
	peer->remote->unsettled |= peer->error || peer->out.closed;
}

/*
 * A sender that stops in mid-packet keeps its receive, so such a one is replaced. Receives are
 * matched in order: all before one that has a packet are filling. NULL stands for the list's end.
 */
static void note_filling_before(struct remote *remote, const struct errand *end)
{
	struct errand *errand;

	while ((errand = TAILQ_FIRST(&remote->receives)) != end) {
		TAILQ_REMOVE(&remote->receives, errand, node);
		TAILQ_INSERT_TAIL(&remote->filling, errand, node);
		errand->is_filling = true;
		remote->receive_count--;
	}
}

static void finish_receive(struct remote *remote, struct errand *errand, size_t len, int error)
{
	if (!error && !errand->is_filling)
		note_filling_before(remote, errand);
	TAILQ_REMOVE(errand->is_filling ? &remote->filling : &remote->receives, errand, node);
	remote->receive_count -= !errand->is_filling;
	remote->doubts_receives = false;
	errand->len = len;
	if (error)
		errand_free(remote, errand);
	else
		unpack(remote, packet_of(errand));
}

/* An injected packet that fails has no errand. The gap that it leaves ends its link. */
static void finish(struct remote *remote, struct errand *errand, size_t len, int error)
{
	if (!errand || errand->abandoned)
		return;
	if (errand->kind == ERRAND_RECEIVE)
		finish_receive(remote, errand, len, error);
	else if (errand->kind == ERRAND_LANDING)
		bulk_landed(errand, len, error);
	else if (errand->kind == ERRAND_DISCARD)
		remote->is_discarding = false;
	else
		finish_send(errand, error);
}

static void post_receives(struct remote *remote)
{
	struct packet *packet;

	while (remote->receive_count < FREE_RECEIVES && (packet = packet_get(remote))) {
		struct errand *errand = &packet->errand;

		errand->kind = ERRAND_RECEIVE;
		if (fi_recv(remote->inner.ep, &packet->head, remote->packet_size, errand->desc[0],
			    FI_ADDR_UNSPEC, &errand->context)) {
			errand_free(remote, errand);
			return;
		}
		TAILQ_INSERT_TAIL(&remote->receives, errand, node);
		remote->receive_count++;
	}
}

/* Returns how many completions it took, or BATCH if more may be waiting. */
static size_t read_completions(struct remote *remote)
{
	struct fi_cq_msg_entry entries[BATCH];
	ssize_t count;

	/* After an old EAGAIN, libfabric 1.17 never closes a connection that ends unannounced. */
	errno = 0;
	count = fi_cq_read(remote->inner.cq, entries, BATCH);
	if (count == -FI_EAVAIL) {
		/* Later versions of libfabric have a longer entry. */
		struct fi_cq_err_entry failure[2] = { 0 };

		if (fi_cq_readerr(remote->inner.cq, failure, 0) > 0)
			finish(remote, failure->op_context, 0, failure->err ? failure->err : EIO);
		return BATCH;
	}
	for (ssize_t i = 0; i < count; i++)
		finish(remote, entries[i].op_context, entries[i].len, 0);
	return count > 0 ? (size_t)count : 0;
}

/* Receives are replaced before a read and not after, where they would delay the message. */
static bool read_batches(struct remote *remote)
{
	size_t count, batches = 0;

	do {
		post_receives(remote);
		count = read_completions(remote);
	} while (count == BATCH && ++batches < BATCHES_PER_PUMP);
	if (remote->unsettled && !count)
		peers_settle(remote);
	return count || batches;
}

/* Only a receive that is not filling can be cancelled, and the newest is the last to fill. */
static void test_receives(struct remote *remote)
{
	if (remote->receive_count)
		receive_cancel(remote, TAILQ_LAST(&remote->receives, errand_list));
	read_batches(remote);
	if (remote->doubts_receives)
		note_filling_before(remote, NULL);
	remote->doubts_receives = false;
}

bool traffic_pump(struct remote *remote)
{
	if (!remote->doubts_receives)
		return read_batches(remote);
	test_receives(remote);
	return true;
}
