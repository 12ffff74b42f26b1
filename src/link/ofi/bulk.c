/*
 * Bulk transfers, as tagged messages of the inner provider. Unlike RMA, that opens no memory to a
 * key: a sender only ever pushes, into one receive whose tag is random and used once.
 */
#include "link/ofi/state.h"

#include <cleat/cache.h>

#include "base/log.h"
#include "base/sys.h"

static struct inner_op *prepare(struct peer *peer, enum inner_op_kind kind, const struct iovec *iov,
				size_t count, uint64_t owner)
{
	struct ofi *ofi = peer->ofi;
	const struct fi_info *info = ofi->inner.info;
	bool receives = kind == INNER_BULK_RECV;
	size_t most = receives ? info->rx_attr->iov_limit : info->tx_attr->iov_limit;
	bool usable = peer->state == PEER_OPEN && !peer->error && !peer->out.closing;
	struct inner_op *op = usable && count <= clt_min(most, INNER_IOV_LIMIT)
				      ? clt_pool_get(&ofi->bulk_ops)
				      : NULL;

	if (!op)
		return NULL;
	*op = (struct inner_op){ .kind = kind, .peer = peer };
	for (size_t i = 0; i < count && usable; i++) {
		op->len += iov[i].iov_len;
		usable = !iov[i].iov_len ||
			 inner_op_borrow(op, iov[i], CLEAT_READ | (receives ? CLEAT_WRITE : 0));
	}
	if (!usable || !op->len || op->len > info->ep_attr->max_msg_size) {
		inner_op_free(ofi, op);
		return NULL;
	}
	op->owner = owner;
	ofi->owned += owner != 0;
	return op;
}

/* A format's leading zeros are bits that do not count, and tcp keeps one more for itself. */
uint64_t bulk_key(const struct ofi *ofi, uint64_t random)
{
	uint64_t format = ofi->inner.info->ep_attr->mem_tag_format;

	return random >> (format ? __builtin_clzll(format) : 0) >> 1 | BULK_KEY_BIT;
}

static bool add_sink(struct inner_op *bulk_recv)
{
	bulk_recv->sink = clt_alloc_raw(bulk_recv->len);
	return bulk_recv->sink &&
	       inner_op_borrow(bulk_recv, (struct iovec){ bulk_recv->sink, bulk_recv->len },
			       CLEAT_READ | CLEAT_WRITE);
}

static bool receive(struct inner_op *bulk_recv)
{
	return (bulk_recv->count || add_sink(bulk_recv)) &&
	       !fi_trecvv(bulk_recv->peer->ofi->inner.ep, bulk_recv->iov, bulk_recv->desc,
			  bulk_recv->count, FI_ADDR_UNSPEC, bulk_recv->key, 0, &bulk_recv->context);
}

bool bulk_start_recv(struct inner_op *bulk_recv)
{
	struct peer *peer = bulk_recv->peer;

	if (!receive(bulk_recv)) {
		inner_op_free(peer->ofi, bulk_recv);
		return false;
	}
	TAILQ_INSERT_TAIL(&peer->in.bulk_recvs, bulk_recv, node);
	peer->ofi->outstanding++;
	return true;
}

bool ofi_bulk_recv(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t *key)
{
	struct peer *peer = link->transport;
	struct inner_op *bulk_recv;
	bool posted;

	clt_lock(&peer->ofi->lock);
	bulk_recv = prepare(peer, INNER_BULK_RECV, iov, count, owner);
	if (bulk_recv) {
		bulk_recv->key = bulk_key(peer->ofi, ofi_draw(peer->ofi));
		bulk_recv->until = link->tx.sequence + 1;
	}
	posted = bulk_recv && bulk_start_recv(bulk_recv);
	if (posted)
		*key = bulk_recv->key;
	clt_unlock(&peer->ofi->lock);
	return posted;
}

bool ofi_bulk_send(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t key)
{
	struct peer *peer = link->transport;
	struct inner_op *bulk_send;

	clt_lock(&peer->ofi->lock);
	bulk_send = prepare(peer, INNER_BULK_SEND, iov, count, owner);
	if (bulk_send) {
		bulk_send->key = key;
		TAILQ_INSERT_TAIL(&peer->out.bulk_sends, bulk_send, node);
		traffic_queue(peer);
		traffic_send(peer);
	}
	clt_unlock(&peer->ofi->lock);
	return bulk_send;
}

void ofi_withdraw(struct link *link, uint64_t key)
{
	struct peer *peer = link->transport;
	struct inner_op *bulk_recv;

	clt_lock(&peer->ofi->lock);
	TAILQ_FOREACH (bulk_recv, &peer->in.bulk_recvs, node) {
		if (bulk_recv->key == key && !bulk_recv->done) {
			bulk_recv->withdrawn = true;
			receive_cancel(peer->ofi, bulk_recv);
		}
	}
	clt_unlock(&peer->ofi->lock);
}

static void recall_bulk_recv(struct inner_op *bulk_recv)
{
	if (!bulk_recv->recalled && !bulk_recv->done && !bulk_recv->sink)
		receive_cancel(bulk_recv->peer->ofi, bulk_recv);
	bulk_recv->recalled = true;
}

bool bulk_let_go(struct peer *peer)
{
	struct inner_op *bulk_recv;
	bool in_use = false;

	TAILQ_FOREACH (bulk_recv, &peer->in.bulk_recvs, node) {
		recall_bulk_recv(bulk_recv);
		in_use |= bulk_recv->borrows && !bulk_recv->sink;
	}
	return in_use;
}

static bool holds_owned(const struct inner_op_list *list, uint64_t owner)
{
	const struct inner_op *op;

	TAILQ_FOREACH (op, list, node)
		if (op->owner == owner)
			return true;
	return false;
}

/* Gives a peer that still uses one of the buffers, or NULL. Other ifaces may go on using them. */
static struct peer *recall(const struct iface *iface, uint64_t owner)
{
	struct ofi *ofi = ofi_of(iface);
	struct inner_op *bulk_recv;
	struct peer *peer, *user = NULL;

	LIST_FOREACH (peer, &ofi->peers, node) {
		if (peer->iface != iface)
			continue;
		TAILQ_FOREACH (bulk_recv, &peer->in.bulk_recvs, node)
			if (bulk_recv->owner == owner)
				recall_bulk_recv(bulk_recv);
		if (holds_owned(&peer->in.bulk_recvs, owner) ||
		    holds_owned(&peer->out.bulk_sends, owner) ||
		    holds_owned(&peer->out.posted, owner))
			user = peer;
	}
	return user;
}

void ofi_recall(struct iface *iface, uint64_t owner)
{
	struct ofi *ofi = ofi_of(iface);
	struct peer *peer;

	/* The transfers and their sockets are the parent's, whose thread may have had the lock. */
	if (iface_is_inherited(iface))
		return;
	clt_lock(&ofi->lock);
	for (uint64_t since = ofi->now; ofi->owned && (peer = recall(iface, owner));)
		net_thread_wait_for(peer, since);
	clt_unlock(&ofi->lock);
}

/* The sender has the key, and bytes that nothing receives would hold up all that follow them. */
static bool divert(struct inner_op *bulk_recv)
{
	const struct peer *peer = bulk_recv->peer;

	if (!bulk_recv->recalled || bulk_recv->sink || bulk_recv->withdrawn || peer->error ||
	    peer->in.closed)
		return false;
	bulk_recv->count = 0;
	if (receive(bulk_recv))
		return true;
	inner_op_give_back(bulk_recv);
	return false;
}

/*
 * A transfer looks like a stray until its receive has been posted, or posted again with a sink. The
 * rest of a packet behind a gap is one: it would keep the gap from being noticed.
 */
static bool owes_a_receive(const struct ofi *ofi)
{
	const struct inner_op *bulk_recv;
	const struct peer *peer;

	LIST_FOREACH (peer, &ofi->peers, node) {
		if (rest_is_unplaced(peer))
			return true;
		TAILQ_FOREACH (bulk_recv, &peer->in.bulk_recvs, node)
			if (bulk_recv->recalled && !bulk_recv->sink && !bulk_recv->done)
				return true;
	}
	return false;
}

void bulk_discard_stray(struct ofi *ofi)
{
	const struct fi_msg_tagged any = { .addr = FI_ADDR_UNSPEC,
					   .ignore = UINT64_MAX >> 1,
					   .context = &ofi->discard.context };

	ofi->seeks_strays = false;
	if (!ofi->inner.is_tcp || ofi->is_discarding || owes_a_receive(ofi))
		return;
	ofi->discard.kind = INNER_DISCARD;
	ofi->is_discarding =
		!fi_trecvmsg(ofi->inner.ep, &any, FI_PEEK | FI_DISCARD | FI_COMPLETION);
}

/* One that failed is never counted, and so neither is any after it. */
static void count_bulk_recvs(struct peer *peer)
{
	struct inner_op *bulk_recv;

	while ((bulk_recv = TAILQ_FIRST(&peer->in.bulk_recvs)) && bulk_recv->done &&
	       !bulk_recv->failed) {
		TAILQ_REMOVE(&peer->in.bulk_recvs, bulk_recv, node);
		inner_op_free(peer->ofi, bulk_recv);
		if (peer->link)
			atomic_fetch_add_explicit(&peer->link->bulk_received, 1,
						  memory_order_release);
	}
	if (peer->link)
		iface_ring(peer->link);
}

void bulk_received(struct inner_op *bulk_recv, size_t len, int error)
{
	struct peer *peer = bulk_recv->peer;
	struct ofi *ofi = peer->ofi;

	inner_op_give_back(bulk_recv);
	if (error == FI_ECANCELED && divert(bulk_recv))
		return;
	bulk_recv->done = true;
	bulk_recv->failed = !bulk_recv->withdrawn && (error || len != bulk_recv->len);
	ofi->outstanding--;
	ofi->idle_polls = 0;
	ofi->must_reap |= peer->error || peer->in.closed;
	if (bulk_recv->failed && !peer->error && !peer->in.closed) {
		clt_warn("a transfer from another host failed: %s",
			 error ? libfabric.strerror(error) : "it was too short");
		if (error)
			peer_damage(peer);
		else
			peer_fail(peer, EPROTO, "it sent a malformed transfer");
	}
	if (!error) {
		peer->in.heard_at = peer->active_at = ofi->now;
		peer->in.bulk_received += bulk_recv != peer->in.rest.op;
		peer->in.gap_ticks = 0;
	}
	if (bulk_recv == peer->in.rest.op && !bulk_recv->failed) {
		TAILQ_REMOVE(&peer->in.bulk_recvs, bulk_recv, node);
		unpack_rest(peer);
	}
	count_bulk_recvs(peer);
}
