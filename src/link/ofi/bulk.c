/*
 * Bulk transfers, as tagged messages of the inner provider. Unlike RMA, that opens no memory to a
 * key: a sender only ever pushes, into one receive whose tag is random and used once.
 */
#include "link/ofi/state.h"

#include <cleat/cache.h>

#include "base/log.h"
#include "base/sys.h"

static struct errand *prepare(struct peer *peer, enum errand_kind kind, const struct iovec *iov,
			      size_t count, uint64_t owner)
{
	struct remote *remote = peer->remote;
	const struct fi_info *info = remote->inner.info;
	bool lands = kind == ERRAND_LANDING;
	size_t most = lands ? info->rx_attr->iov_limit : info->tx_attr->iov_limit;
	bool usable = peer->state == PEER_OPEN && !peer->error && !peer->out.closing;
	struct errand *errand = usable && count <= clt_min(most, ERRAND_IOV_LIMIT)
					? clt_pool_get(&remote->bulk_errands)
					: NULL;

	if (!errand)
		return NULL;
	*errand = (struct errand){ .kind = kind, .peer = peer };
	for (size_t i = 0; i < count && usable; i++) {
		errand->len += iov[i].iov_len;
		usable = !iov[i].iov_len ||
			 errand_borrow(errand, iov[i], CLEAT_READ | (lands ? CLEAT_WRITE : 0));
	}
	if (!usable || !errand->len || errand->len > info->ep_attr->max_msg_size) {
		errand_free(remote, errand);
		return NULL;
	}
	errand->owner = owner;
	remote->owned += owner != 0;
	return errand;
}

/* A format's leading zeros are bits that do not count, and tcp keeps one more for itself. */
static uint64_t draw_key(struct remote *remote)
{
	uint64_t format = remote->inner.info->ep_attr->mem_tag_format;

	return remote_draw(remote) >> (format ? __builtin_clzll(format) : 0) >> 1 | REMOTE_KEY_BIT;
}

static ssize_t receive(struct errand *landing)
{
	return fi_trecvv(landing->peer->remote->inner.ep, landing->iov, landing->desc,
			 landing->count, FI_ADDR_UNSPEC, landing->key, 0, &landing->context);
}

static bool post_landing(struct peer *peer, struct errand *landing)
{
	struct remote *remote = peer->remote;

	landing->key = draw_key(remote);
	if (receive(landing)) {
		errand_free(remote, landing);
		return false;
	}
	TAILQ_INSERT_TAIL(&peer->in.landings, landing, node);
	remote->outstanding++;
	return true;
}

bool remote_expect(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t *key)
{
	struct peer *peer = link->transport;
	struct errand *landing;
	bool posted;

	clt_lock(&peer->remote->lock);
	landing = prepare(peer, ERRAND_LANDING, iov, count, owner);
	posted = landing && post_landing(peer, landing);
	if (posted)
		*key = landing->key;
	clt_unlock(&peer->remote->lock);
	return posted;
}

bool remote_deliver(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		    uint64_t key)
{
	struct peer *peer = link->transport;
	struct errand *delivery;

	clt_lock(&peer->remote->lock);
	delivery = prepare(peer, ERRAND_DELIVERY, iov, count, owner);
	if (delivery) {
		delivery->key = key;
		TAILQ_INSERT_TAIL(&peer->out.deliveries, delivery, node);
		traffic_queue(peer);
		traffic_send(peer);
	}
	clt_unlock(&peer->remote->lock);
	return delivery;
}

void remote_withdraw(struct link *link, uint64_t key)
{
	struct peer *peer = link->transport;
	struct errand *landing;

	clt_lock(&peer->remote->lock);
	TAILQ_FOREACH (landing, &peer->in.landings, node) {
		if (landing->key == key && !landing->done) {
			landing->withdrawn = true;
			receive_cancel(peer->remote, landing);
		}
	}
	clt_unlock(&peer->remote->lock);
}

static void recall_landing(struct errand *landing)
{
	if (!landing->recalled && !landing->done)
		receive_cancel(landing->peer->remote, landing);
	landing->recalled = true;
}

bool bulk_let_go(struct peer *peer)
{
	struct errand *landing;
	bool in_use = false;

	TAILQ_FOREACH (landing, &peer->in.landings, node) {
		recall_landing(landing);
		in_use |= landing->borrows && !landing->sink;
	}
	return in_use;
}

static bool holds_owned(const struct errand_list *list, uint64_t owner)
{
	const struct errand *errand;

	TAILQ_FOREACH (errand, list, node)
		if (errand->owner == owner)
			return true;
	return false;
}

/* Returns whether any of the buffers is still in use. Other ports may go on using them. */
static bool recall(const struct port *port, uint64_t owner)
{
	struct remote *remote = port->remote;
	struct errand *landing;
	bool in_use = false;
	struct peer *peer;

	LIST_FOREACH (peer, &remote->peers, node) {
		if (peer->port != port)
			continue;
		TAILQ_FOREACH (landing, &peer->in.landings, node)
			if (landing->owner == owner)
				recall_landing(landing);
		in_use |= holds_owned(&peer->in.landings, owner) ||
			  holds_owned(&peer->out.deliveries, owner) ||
			  holds_owned(&peer->out.posted, owner);
	}
	return in_use;
}

void remote_recall(struct port *port, uint64_t owner)
{
	struct remote *remote = port->remote;

	/* The transfers and their sockets are the parent's, whose keeper may have had the lock. */
	if (port_is_inherited(port))
		return;
	clt_lock(&remote->lock);
	while (remote->owned && recall(port, owner))
		keeper_stand_in(remote);
	clt_unlock(&remote->lock);
}

/* The sender has the key, and bytes that nothing receives would hold up all that follow them. */
static bool divert(struct errand *landing)
{
	const struct peer *peer = landing->peer;

	if (!landing->recalled || landing->sink || landing->withdrawn || peer->error ||
	    peer->in.closed)
		return false;
	landing->sink = clt_alloc_raw(landing->len);
	landing->count = 0;
	if (landing->sink &&
	    errand_borrow(landing, (struct iovec){ landing->sink, landing->len },
			  CLEAT_READ | CLEAT_WRITE) &&
	    !receive(landing))
		return true;
	errand_give_back(landing);
	return false;
}

/* Between its cancel and its sink, a landing's transfer would look like a stray. */
static bool is_diverting(const struct remote *remote)
{
	const struct errand *landing;
	const struct peer *peer;

	LIST_FOREACH (peer, &remote->peers, node)
		TAILQ_FOREACH (landing, &peer->in.landings, node)
			if (landing->recalled && !landing->sink && !landing->done)
				return true;
	return false;
}

void bulk_discard_stray(struct remote *remote)
{
	const struct fi_msg_tagged any = { .addr = FI_ADDR_UNSPEC,
					   .ignore = UINT64_MAX >> 1,
					   .context = &remote->discard.context };

	if (!remote->inner.is_tcp || remote->is_discarding || is_diverting(remote))
		return;
	remote->discard.kind = ERRAND_DISCARD;
	remote->is_discarding =
		!fi_trecvmsg(remote->inner.ep, &any, FI_PEEK | FI_DISCARD | FI_COMPLETION);
}

/* One that failed is never counted, and so neither is any after it. */
static void count_landings(struct peer *peer)
{
	struct errand *landing;

	while ((landing = TAILQ_FIRST(&peer->in.landings)) && landing->done && !landing->failed) {
		TAILQ_REMOVE(&peer->in.landings, landing, node);
		errand_free(peer->remote, landing);
		if (peer->link)
			atomic_fetch_add_explicit(&peer->link->landed, 1, memory_order_release);
	}
	if (peer->link)
		port_ring(peer->link);
}

void bulk_landed(struct errand *landing, size_t len, int error)
{
	struct peer *peer = landing->peer;
	struct remote *remote = peer->remote;

	errand_give_back(landing);
	if (error == FI_ECANCELED && divert(landing))
		return;
	landing->done = true;
	landing->failed = !landing->withdrawn && (error || len != landing->len);
	remote->outstanding--;
	remote->idle_polls = 0;
	remote->unsettled |= peer->error || peer->in.closed;
	if (landing->failed && !peer->error && !peer->in.closed) {
		clt_warn("a transfer from another host failed: %s",
			 error ? fi_strerror(error) : "it was too short");
		if (error)
			peer_damage(peer);
		else
			peer_fail(peer, EPROTO, "it sent a malformed transfer");
	}
	if (!error) {
		peer->in.heard_at = peer->active_at = remote->now;
		peer->in.landed++;
		peer->in.gap_ticks = 0;
	}
	count_landings(peer);
}
