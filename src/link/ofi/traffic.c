/* Posting operations to the inner provider, and reading their completions. */
#include "link/ofi/state.h"

#include "base/log.h"
#include "base/sys.h"

/* For each peer, so that one that has stopped cannot fill the inner provider's queue. */
enum {
	MOST_PACKETS = 16,
	MOST_BULK_SENDS = 4,
};

enum {
	BATCH = 16,
	BATCHES_PER_PUMP = 8,
};

void traffic_queue(struct peer *peer)
{
	if (!peer->is_queued && peer->state != PEER_ENDED) {
		TAILQ_INSERT_TAIL(&peer->ofi->queue, peer, queue_node);
		peer->is_queued = true;
	}
}

void traffic_unqueue(struct peer *peer)
{
	if (peer->is_queued)
		TAILQ_REMOVE(&peer->ofi->queue, peer, queue_node);
	peer->is_queued = false;
}

/* tcp gives -FI_EAGAIN while it connects, and other errors while the network is down. */
static bool is_worth_retrying(const struct peer *peer, ssize_t result)
{
	return result == -FI_EAGAIN || clt_is_shortage(result) ||
	       (result && peer->ofi->inner.is_tcp && peer->state == PEER_OPEN);
}

/* Returns whether the inner provider took the operation. */
static bool was_taken(struct peer *peer, ssize_t result)
{
	bool blocked = is_worth_retrying(peer, result);

	if (blocked && !peer->out.blocked) {
		peer->out.blocked_at = peer->ofi->now;
		net_thread_alert(peer->ofi);
	}
	peer->out.blocked = blocked;
	if (blocked && peer->ofi->inner.is_tcp && peer->state == PEER_OPEN &&
	    TAILQ_EMPTY(&peer->out.posted))
		peer_doubt(peer);
	if (result && !blocked) {
		clt_warn("cannot send to a peer on another host: %s",
			 libfabric.strerror((int)-result));
		peer_fail(peer, ECONNABORTED, "the inner provider cannot reach it");
	}
	return !result;
}

static void note_posted(struct peer *peer, struct inner_op *op, unsigned *count)
{
	TAILQ_INSERT_TAIL(&peer->out.posted, op, node);
	peer->ofi->outstanding++;
	++*count;
}

/* For a packet or a rest that has left, as have all before it. */
static void note_returned(const struct peer *peer, const struct inner_op *op)
{
	struct link *link = peer->link;

	if (!link || peer->error || peer->is_damaged)
		return;
	atomic_store_explicit(&link->returned, op->until, memory_order_release);
	if (op->is_awaited)
		iface_ring(link);
}

/*
 * An inject has no completion. So none is used behind a posted packet, whose completion must come
 * first, nor for a handshake, a link's last packet or one with a rest, whose outcome is awaited.
 */
static bool may_inject(const struct peer *peer, const struct packet *packet)
{
	return packet->op.len <= peer->ofi->inner.info->tx_attr->inject_size &&
	       packet->op.count == 1 && packet->head.kind == PACKET_FRAMES && !peer->out.closed &&
	       !packet->head.rest_blocks && TAILQ_EMPTY(&peer->out.posted);
}

static bool post_packet(struct peer *peer, struct packet *packet)
{
	struct fid_ep *ep = peer->ofi->inner.ep;
	struct inner_op *op = &packet->op;
	fi_addr_t addr = peer->route->addr;
	bool inject = may_inject(peer, packet);

	packet->head.number = peer->out.number;
	if (!was_taken(peer,
		       inject ? fi_inject(ep, &packet->head, op->len, addr)
			      : fi_sendv(ep, op->iov, op->desc, op->count, addr, &op->context)))
		return false;
	TAILQ_REMOVE(&peer->out.packed, op, node);
	if (inject) {
		note_returned(peer, op);
		inner_op_free(peer->ofi, op);
	} else {
		note_posted(peer, op, &peer->out.packets_posted);
	}
	return true;
}

/* Posts the first of the list. */
static bool post_tagged(struct peer *peer, struct inner_op_list *list, unsigned *count)
{
	struct inner_op *op = TAILQ_FIRST(list);

	if (!was_taken(peer, fi_tsendv(peer->ofi->inner.ep, op->iov, op->desc, op->count,
				       peer->route->addr, op->key, &op->context)))
		return false;
	TAILQ_REMOVE(list, op, node);
	note_posted(peer, op, count);
	return true;
}

/*
 * After a loss, its packet may have gone to a process that has since been replaced. The successor
 * would never read past a rest that nothing has announced, and the link ends in any case.
 */
static bool post_rest(struct peer *peer, struct inner_op *rest)
{
	if (!peer->is_damaged)
		return post_tagged(peer, &peer->out.packed, &peer->out.packets_posted);
	TAILQ_REMOVE(&peer->out.packed, rest, node);
	inner_op_free(peer->ofi, rest);
	return true;
}

/* A HELLO that is repeated goes ahead of the frames of a link that has closed meanwhile. */
bool traffic_pack(struct peer *peer)
{
	struct packet *packet = packet_get(peer->ofi);
	struct inner_op *rest;

	if (!packet)
		return false;
	rest = pack(peer, packet);
	if (packet->head.kind == PACKET_HELLO)
		TAILQ_INSERT_HEAD(&peer->out.packed, &packet->op, node);
	else
		TAILQ_INSERT_TAIL(&peer->out.packed, &packet->op, node);
	if (rest)
		TAILQ_INSERT_TAIL(&peer->out.packed, rest, node);
	return true;
}

/* A beat may go beyond the limit, since the posted packets may be stuck with a dead peer. */
static bool has_room_for_packet(const struct peer *peer)
{
	return peer->out.packets_posted < MOST_PACKETS ||
	       (peer->out.due == PACKET_BEAT && peer->out.packets_posted < 2 * MOST_PACKETS);
}

/* These two return false to stay in the queue. Otherwise a completion queues the peer again. */
static bool send_packets(struct peer *peer)
{
	while (has_room_for_packet(peer) &&
	       (!TAILQ_EMPTY(&peer->out.packed) || pack_has_pending(peer))) {
		struct inner_op *op;

		if ((TAILQ_EMPTY(&peer->out.packed) || peer->out.due == PACKET_HELLO) &&
		    !traffic_pack(peer))
			return false;
		op = TAILQ_FIRST(&peer->out.packed);
		if (peer->state == PEER_CALLING && packet_of(op)->head.kind != PACKET_HELLO)
			break;
		if (op->kind == INNER_REST_SEND ? !post_rest(peer, op)
						: !post_packet(peer, packet_of(op)))
			return false;
	}
	return true;
}

static bool post_bulk_sends(struct peer *peer)
{
	/* A new connection may lead to a successor, which has posted no receive for them. */
	while (!TAILQ_EMPTY(&peer->out.bulk_sends) && !peer->is_doubted &&
	       peer->out.bulk_sends_posted < MOST_BULK_SENDS)
		if (!post_tagged(peer, &peer->out.bulk_sends, &peer->out.bulk_sends_posted))
			return false;
	return true;
}

/*
 * A peer may have closed while this process was stopped. Writing to its connection could make the
 * inner provider drop what has yet to be read there, so the net thread reads all that first.
 */
void traffic_send(struct peer *peer)
{
	if (clt_unlikely(watch_has_slept(peer->ofi)))
		return;
	if (peer->error || (send_packets(peer) && post_bulk_sends(peer)))
		traffic_unqueue(peer);
}

void traffic_send_all(struct ofi *ofi)
{
	struct peer *peer, *next;

	TAILQ_FOREACH_SAFE (peer, &ofi->queue, queue_node, next)
		traffic_send(peer);
}

/* Zero-copy buffers go back to the program in the order of their frames. */
static void retire_sent(struct peer *peer)
{
	struct inner_op *op;

	while ((op = TAILQ_FIRST(&peer->out.posted)) && op->done) {
		if (op->kind != INNER_BULK_SEND)
			note_returned(peer, op);
		TAILQ_REMOVE(&peer->out.posted, op, node);
		inner_op_free(peer->ofi, op);
	}
}

static void finish_send(struct inner_op *op, int error)
{
	struct peer *peer = op->peer;

	if (error && !peer->error && !peer->in.closed)
		clt_warn("a send to another host failed: %s", libfabric.strerror(error));
	/* A HELLO is repeated until it is answered. */
	if (error && !(peer->state == PEER_CALLING && peer->ofi->inner.is_tcp))
		peer_damage(peer);
	peer->out.bulk_sent += op->kind == INNER_BULK_SEND;
	peer->out.packets_posted -= op->kind != INNER_BULK_SEND;
	peer->out.bulk_sends_posted -= op->kind == INNER_BULK_SEND;
	peer->ofi->outstanding--;
	op->done = true;
	inner_op_give_back(op);
	retire_sent(peer);
	if (pack_has_pending(peer) || !TAILQ_EMPTY(&peer->out.packed) ||
	    !TAILQ_EMPTY(&peer->out.bulk_sends))
		traffic_queue(peer);
	peer->ofi->must_reap |= peer->error || peer->out.closed;
}

/*
 * A sender that stops in mid-packet keeps its receive, so such a one is replaced. Receives are
 * matched in order: all before one that has a packet are filling. NULL stands for the list's end.
 */
static void note_filling_before(struct ofi *ofi, const struct inner_op *end)
{
	struct inner_op *op;

	while ((op = TAILQ_FIRST(&ofi->receives)) != end) {
		TAILQ_REMOVE(&ofi->receives, op, node);
		TAILQ_INSERT_TAIL(&ofi->filling, op, node);
		op->is_filling = true;
		ofi->receive_count--;
	}
}

void traffic_replace_receives(struct ofi *ofi)
{
	note_filling_before(ofi, NULL);
}

/*
 * When a connection breaks, ofi_rxm fails a receive once for each of the sender's iovecs. So one
 * that has failed is not used again until many others have, and its later completions are ignored.
 */
static void set_aside(struct ofi *ofi, struct inner_op *op)
{
	struct inner_op *oldest = ofi->failed[ofi->failures % CLT_COUNT(ofi->failed)];

	op->done = true;
	ofi->failed[ofi->failures++ % CLT_COUNT(ofi->failed)] = op;
	if (oldest)
		inner_op_free(ofi, oldest);
}

static void finish_receive(struct ofi *ofi, struct inner_op *op, size_t len, int error)
{
	if (!error && !op->is_filling)
		note_filling_before(ofi, op);
	TAILQ_REMOVE(op->is_filling ? &ofi->filling : &ofi->receives, op, node);
	ofi->receive_count -= !op->is_filling;
	ofi->doubts_receives = false;
	op->len = len;
	if (!error)
		unpack(ofi, packet_of(op));
	else if (ofi->inner.is_rxm && op != ofi->cancelled)
		set_aside(ofi, op);
	else
		inner_op_free(ofi, op);
}

/* Where there was one stray, another is likely. */
static void finish_discard(struct ofi *ofi, int error)
{
	ofi->is_discarding = false;
	ofi->seeks_strays |= !error;
}

/* An injected packet that fails has no inner op. The gap that it leaves ends its link. */
static void finish(struct ofi *ofi, struct inner_op *op, size_t len, int error)
{
	if (!op || op->abandoned || op->done)
		return;
	if (op->kind == INNER_RECV)
		finish_receive(ofi, op, len, error);
	else if (op->kind == INNER_BULK_RECV)
		bulk_received(op, len, error);
	else if (op->kind == INNER_DISCARD)
		finish_discard(ofi, error);
	else
		finish_send(op, error);
}

static void post_receives(struct ofi *ofi)
{
	struct packet *packet;

	while (ofi->receive_count < FREE_RECEIVES && (packet = packet_get(ofi))) {
		struct inner_op *op = &packet->op;

		op->kind = INNER_RECV;
		if (fi_recv(ofi->inner.ep, &packet->head, ofi->packet_size, op->desc[0],
			    FI_ADDR_UNSPEC, &op->context)) {
			inner_op_free(ofi, op);
			return;
		}
		TAILQ_INSERT_TAIL(&ofi->receives, op, node);
		ofi->receive_count++;
	}
}

/* Returns how many completions it took, or BATCH if more may be waiting. */
static size_t read_completions(struct ofi *ofi)
{
	struct fi_cq_msg_entry entries[BATCH];
	ssize_t count;

	/* After an old EAGAIN, libfabric 1.17 never closes a connection that ends unannounced. */
	errno = 0;
	count = fi_cq_read(ofi->inner.cq, entries, BATCH);
	if (count == -FI_EAVAIL) {
		/* Later versions of libfabric have a longer entry. */
		struct fi_cq_err_entry failure[2] = { 0 };

		if (fi_cq_readerr(ofi->inner.cq, failure, 0) > 0)
			finish(ofi, failure->op_context, 0, failure->err ? failure->err : EIO);
		return BATCH;
	}
	for (ssize_t i = 0; i < count; i++)
		finish(ofi, entries[i].op_context, entries[i].len, 0);
	return count > 0 ? (size_t)count : 0;
}

/*
 * Receives are replaced before a read and not after, where they would delay the message. Peers are
 * reaped only after an empty read, which steady traffic could put off, so one is sought then.
 */
static bool read_batches(struct ofi *ofi)
{
	bool awaits_place = !LIST_EMPTY(&ofi->unplaced) && rests_age(ofi);
	size_t count, batches = 0;

	do {
		post_receives(ofi);
		count = read_completions(ofi);
	} while ((count == BATCH || (count && ofi->must_reap)) && ++batches < BATCHES_PER_PUMP);
	if (count || awaits_place)
		return true;
	if (ofi->must_reap)
		peers_reap(ofi);
	if (ofi->seeks_strays)
		bulk_discard_stray(ofi);
	return batches;
}

/* Only a receive that is not filling can be cancelled, and the newest is the last to fill. */
static void test_receives(struct ofi *ofi)
{
	ofi->cancelled = TAILQ_LAST(&ofi->receives, inner_op_list);
	if (ofi->cancelled)
		receive_cancel(ofi, ofi->cancelled);
	read_batches(ofi);
	ofi->cancelled = NULL;
	if (ofi->doubts_receives)
		traffic_replace_receives(ofi);
	ofi->doubts_receives = false;
}

bool traffic_pump(struct ofi *ofi)
{
	if (!ofi->doubts_receives)
		return read_batches(ofi);
	test_receives(ofi);
	return true;
}
