/*
 * What the engine does to a remote link.
 *
 * Over tcp a send is a system call that costs as much as a hundred small messages. So once a burst
 * of frames has begun, with no poll and no pause between them, the rest are held to go together:
 * at the next poll, after HOLD_NS if the burst lasts, or when the net thread next looks.
 */
#include "link/ofi/state.h"

#include "base/sys.h"

enum {
	SENT_BEFORE_HOLDING = 2,
	PAUSE_NS = 1000,
	HOLD_NS = 10000,
};

static bool continues_burst(struct peer *peer, uint64_t *now)
{
	if (peer->burst.polls != peer->ofi->polls)
		return false;
	*now = clt_now_ns();
	return *now - peer->burst.last_ns < PAUSE_NS;
}

static void send_or_hold(struct peer *peer)
{
	struct ofi *ofi = peer->ofi;
	uint64_t now = 0;

	peer->burst.length = continues_burst(peer, &now) ? peer->burst.length + 1 : 1;
	if (peer->burst.length > SENT_BEFORE_HOLDING && now - peer->burst.sent_ns < HOLD_NS) {
		peer->burst.last_ns = now;
		net_thread_alert(ofi);
		return;
	}
	traffic_send(peer);
	peer->burst.polls = ofi->polls;
	peer->burst.last_ns = peer->burst.sent_ns = clt_now_ns();
}

static void attend(struct link *link)
{
	struct peer *peer = link->transport;
	struct iface *iface = link->iface;

	iface->net_skips = 0;
	if (!pack_has_pending(peer))
		return;
	traffic_queue(peer);
	if (iface->gathering)
		iface->gathered = true;
	else if (peer->ofi->inner.is_tcp && pack_has_frames(peer))
		send_or_hold(peer);
	else
		traffic_send(peer);
}

static void notify(struct link *link)
{
	struct peer *peer = link->transport;

	if (link->tx.more)
		return;
	clt_lock(&peer->ofi->lock);
	peer->out.asks |= link->tx.asks & ~LINK_INJECTED;
	peer->out.has_injects |= link->tx.asks & LINK_INJECTED;
	peer->out.arrival_awaited |= link->tx.asks & LINK_ASK_ARRIVAL;
	link->tx.asks = 0;
	unpack_release(peer);
	attend(link);
	if (peer->out.ring.sequence == link->tx.sequence)
		staging_rewind(&link->tx.staging);
	clt_unlock(&peer->ofi->lock);
}

static void ofi_ask_for_credit(struct link *link)
{
	struct peer *peer = link->transport;

	clt_lock(&peer->ofi->lock);
	if (peer->out.asked_until != link->tx.sequence) {
		peer->out.asks |= LINK_ASK_CREDIT;
		traffic_queue(peer);
		traffic_send(peer);
	}
	clt_unlock(&peer->ofi->lock);
}

/* The inner provider does not say that a connection has gone, but takes no packet for it. */
static bool ofi_check_alive(struct link *link)
{
	struct peer *peer = link->transport;
	struct ofi *ofi = peer->ofi;
	bool is_there;

	clt_lock(&ofi->lock);
	if (!peer->is_doubted && !peer->out.packets_posted && !peer->in.closed &&
	    ofi->now - peer->out.sent_at >= WATCH_TICK_MS) {
		handshake_prepare_beat(peer);
		traffic_send(peer);
	}
	is_there = !peer->is_doubted && !peer->error && !peer->in.closed;
	if (is_there)
		atomic_fetch_and(&peer->shm->side[FAR].closed, ~SIDE_SUSPECT);
	clt_unlock(&ofi->lock);
	return is_there;
}

/* The peer's name is constant, so this needs no lock. */
static void ofi_describe(const struct link *link, char text[LINK_TEXT_SIZE])
{
	peer_describe(link->transport, text);
}

static bool any_borrows(const struct inner_op_list *list)
{
	const struct inner_op *op;

	TAILQ_FOREACH (op, list, node)
		if (op->borrows)
			return true;
	return false;
}

/* Frames in the ring point into the iface's memory and the program's, so they are copied out. */
static bool needs_buffers(struct peer *peer)
{
	bool is_receiving = bulk_let_go(peer);

	while (!peer->error && pack_has_frames(peer))
		if (!traffic_pack(peer))
			return true;
	return is_receiving || any_borrows(&peer->out.packed) || any_borrows(&peer->out.posted);
}

static void ofi_let_go(struct link *link, bool aborts)
{
	struct peer *peer = link->transport;
	struct ofi *ofi = peer->ofi;

	clt_lock(&ofi->lock);
	if (aborts)
		peer_fail(peer, ECONNABORTED, NULL);
	peer->out.closing = true;
	peer->out.closing_at = peer->active_at = ofi->now;
	inner_ops_free(ofi, &peer->out.bulk_sends);
	traffic_queue(peer);
	traffic_send(peer);
	while (needs_buffers(peer))
		net_thread_wait_for(peer, peer->out.closing_at);
	clt_unlock(&ofi->lock);
}

/* The peer stays until the other side has answered, and reads what is left in the ring. */
static void close_link(struct link *link)
{
	struct peer *peer = link->transport;
	struct ofi *ofi = peer->ofi;

	ofi_let_go(link, false);
	clt_lock(&ofi->lock);
	inner_ops_free(ofi, &peer->in.unread);
	peer->link = NULL;
	ofi->must_reap = true;
	net_thread_alert(ofi);
	clt_unlock(&ofi->lock);
}

const struct link_ops ofi_link_ops = { .notify = notify,
				       .ask_for_credit = ofi_ask_for_credit,
				       .check_alive = ofi_check_alive,
				       .describe = ofi_describe,
				       .bulk_recv = ofi_bulk_recv,
				       .bulk_send = ofi_bulk_send,
				       .bulk_withdraw = ofi_withdraw,
				       .receive_in_place = ofi_receive_in_place,
				       .let_go = ofi_let_go,
				       .close = close_link };
