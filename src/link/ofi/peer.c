/*
 * The life of a peer. It ends in order when each side has had the other's last packet, or else by
 * an error. The engine hears of the end only once the inner provider has let go of the program's
 * buffers, since their operations then fail and the program may reuse them.
 */
#include "link/ofi/state.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>

#include "base/log.h"
#include "base/sys.h"
#include "link/ofi/sockets.h"

static uint64_t route_key(const struct ofi *ofi, const struct address *name)
{
	uint64_t words[sizeof(name->inner) / sizeof(uint64_t)] = { 0 };

	memcpy(words, name->inner, name->inner_len);
	return secret_digest(ofi->secret, words, CLT_COUNT(words));
}

/* An unauthenticated caller gives a name too, and libfabric takes an address's length from its
 * family. */
static bool is_like_own(const struct inner *inner, const struct address *name)
{
	return name->inner_len == inner->name.inner_len &&
	       (!inner->has_socket_name || socket_same_family(name->inner, inner->name.inner));
}

static int insert_route(struct ofi *ofi, const struct address *name, struct inner_route **inserted)
{
	struct inner_route *route = clt_alloc(sizeof(*route));

	if (!route || clt_table_reserve(&ofi->routes, ofi->routes.count + 1)) {
		free(route);
		return -ENOMEM;
	}
	route->key = route_key(ofi, name);
	if (!is_like_own(&ofi->inner, name) ||
	    fi_av_insert(ofi->inner.av, name->inner, 1, &route->addr, 0, NULL) != 1) {
		clt_warn("%s cannot reach a peer: it uses another provider or address family",
			 ofi->inner.info->fabric_attr->prov_name);
		free(route);
		return -EHOSTUNREACH;
	}
	*inserted = route;
	return clt_table_set(&ofi->routes, route->key, route);
}

static void remove_route(struct ofi *ofi, struct inner_route *route)
{
	struct peer *peer;

	if (ofi->inner.ep)
		fi_av_remove(ofi->inner.av, &route->addr, 1, 0);
	if (ofi->inner.removal_ends_ops)
		LIST_FOREACH (peer, &ofi->peers, node)
			peer->is_disconnected |= peer->route_key == route->key;
	/* Any receive may have gone with it, and efa has no test that tells which. */
	if (ofi->inner.removal_ends_ops && !ofi->inner.is_rxm)
		traffic_replace_receives(ofi);
	clt_table_remove(&ofi->routes, route->key);
	free(route);
}

/*
 * Under FI_AV_REMOVE_CLEANUP, removing an address makes ofi_rxm drop its connection, which after a
 * close could lose a HELLO from another endpoint behind that address. Otherwise the device must
 * fail the connection, and the operations that are abandoned meanwhile lose their registrations.
 */
static void leave_route(struct peer *peer)
{
	const struct inner *inner = &peer->ofi->inner;
	struct inner_route *route = peer->route;

	peer->route = NULL;
	if (route && !--route->users &&
	    (peer->error != ESHUTDOWN || (inner->is_tcp && !inner->is_rxm)))
		remove_route(peer->ofi, route);
}

int peer_create(struct ofi *ofi, const struct address *name, struct peer **created)
{
	struct inner_route *route = clt_table_get(&ofi->routes, route_key(ofi, name));
	struct peer *peer = clt_alloc(sizeof(*peer));
	int error = peer ? 0 : -ENOMEM;

	/* So that no shortage can keep a loss from being noted. */
	if (!error)
		error = clt_table_reserve(&ofi->lost,
					  ofi->lost.count + 3 * (ofi->by_number.count + 1));
	if (!error && !route)
		error = insert_route(ofi, name, &route);
	if (error) {
		free(peer);
		return error;
	}
	if (LIST_EMPTY(&ofi->peers))
		watch_advance_clock(ofi);
	route->users++;
	peer->ofi = ofi;
	peer->route = route;
	peer->route_key = route->key;
	peer->name = *name;
	peer->probe.fd = -1;
	peer->active_at = peer->in.heard_at = ofi->now;
	TAILQ_INIT(&peer->out.packed);
	TAILQ_INIT(&peer->out.posted);
	TAILQ_INIT(&peer->out.bulk_sends);
	TAILQ_INIT(&peer->in.early);
	TAILQ_INIT(&peer->in.unread);
	TAILQ_INIT(&peer->in.bulk_recvs);
	LIST_INSERT_HEAD(&ofi->peers, peer, node);
	*created = peer;
	return 0;
}

/*
 * Only tcp receives an eager message in place. ofi_rxm copies whatever fits eight of its buffers at
 * both ends, and lets the device move a longer bulk transfer. It does not tell their size: its
 * inject_size may be the device's.
 */
static size_t longest_eager(const struct ofi *ofi)
{
	if (takes_rests(ofi))
		return SIZE_MAX;
	return ofi->inner.is_rxm && !ofi->inner.is_tcp ? 128 * CLT_KIB : 256 * CLT_KIB;
}

int peer_add_link(struct peer *peer, struct iface *iface)
{
	struct link *link;
	void *memory;
	int error = clt_map(sizeof(struct link_shm), PROT_READ | PROT_WRITE,
			    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, &memory);

	if (error)
		return error;
	/* A link that is little used is to touch only the first page. */
	madvise(memory, sizeof(struct link_shm), MADV_NOHUGEPAGE);
	peer->shm = memory;
	clt_service_lock();
	link = iface_new_link(iface);
	clt_service_unlock();
	if (!link)
		return -ENOMEM;
	atomic_store(&peer->shm->side[NEAR].wants, WANT_FRAME_BELL);
	atomic_store(&peer->shm->side[FAR].wants, WANT_FRAME_BELL | WANT_CREDIT_BELL);
	link_init(link, peer->shm, NEAR);
	link->caps = LINK_ZCOPY | LINK_BULK | (takes_rests(peer->ofi) ? LINK_IN_PLACE : 0);
	link->eager_size = clt_min(iface->config.remote_eager_size, longest_eager(peer->ofi));
	link->ops = &ofi_link_ops;
	link->transport = peer;
	peer->link = link;
	peer->iface = iface;
	return 0;
}

/* The fence pairs with the iface's, between its asking for bells and its last look. */
void peer_ring(const struct peer *peer, unsigned wants)
{
	if (peer->link && atomic_fetch_or(&peer->shm->side[NEAR].wants, 0) & wants)
		iface_ring(peer->link);
}

void peer_suspect(const struct peer *peer)
{
	if (peer->shm)
		atomic_fetch_or(&peer->shm->side[FAR].closed, SIDE_SUSPECT);
}

void peer_fail(struct peer *peer, int error, const char *cause)
{
	if (!peer->error) {
		peer->error = error;
		peer->cause = cause;
	}
	peer_suspect(peer);
	peer->ofi->must_reap = true;
}

/* The peer will answer a beat, a new process at its address will refuse it, or no one listens. */
void peer_doubt(struct peer *peer)
{
	if (peer->is_doubted)
		return;
	peer->is_doubted = true;
	peer->active_at = peer->doubted_at = peer->ofi->now;
	peer->probe.next_at = 0;
	peer_suspect(peer);
	handshake_prepare_beat(peer);
	net_thread_alert(peer->ofi);
}

/* A death fails fewer operations than a break, so over tcp we first find out which it is. */
void peer_damage(struct peer *peer)
{
	if (peer->in.closed || peer->state == PEER_REFUSED) {
		peer_fail(peer, ECONNRESET, "the connection broke");
	} else if (!peer->ofi->inner.is_tcp && peer->state == PEER_CALLING) {
		peer_fail(peer, ECONNREFUSED, NULL);
	} else if (!peer->ofi->inner.is_tcp) {
		peer_fail(peer, ECONNABORTED, "the inner provider failed a transfer");
	} else if (!peer->error && !peer->is_damaged) {
		peer->is_doubted = false;
		peer->is_damaged = true;
		peer_doubt(peer);
	}
}

void peer_hear(struct peer *peer)
{
	peer->in.heard_at = peer->ofi->now;
	if (clt_likely(!peer->is_doubted))
		return;
	/* Until a tick has passed, it may be a dead peer's last packet. */
	if (!peer->is_damaged) {
		peer->is_doubted = false;
		traffic_queue(peer);
		if (peer->link)
			iface_ring(peer->link);
	} else if (peer->in.heard_at - peer->doubted_at > WATCH_TICK_MS) {
		peer_fail(peer, ECONNABORTED, "the connection broke in mid-transfer");
	}
}

void peer_describe(const struct peer *peer, char text[LINK_TEXT_SIZE])
{
	char place[SOCKET_TEXT_SIZE];

	if (peer->ofi->inner.has_socket_name) {
		socket_describe(peer->name.inner, place);
		snprintf(text, LINK_TEXT_SIZE, "the endpoint at %s", place);
	} else {
		snprintf(text, LINK_TEXT_SIZE, "endpoint %" PRIu64 " on another host",
			 peer->name.id);
	}
}

bool peer_has_frames_under_way(const struct peer *peer)
{
	return peer->state != PEER_ENDED && peer->shm && !peer->in.closed &&
	       (pack_has_frames(peer) || peer->out.arrived != peer->out.ring.sequence);
}

/* No send depends on a frame that asks for a bulk transfer. */
static bool has_only_requests_under_way(const struct peer *peer)
{
	uint32_t unconfirmed = peer->out.ring.sequence - peer->out.arrived;
	const struct inner_op *bulk_recv;

	TAILQ_FOREACH (bulk_recv, &peer->in.bulk_recvs, node)
		unconfirmed -= bulk_recv != peer->in.rest.op &&
			       !sequence_reached(peer->out.arrived, bulk_recv->until);
	return !unconfirmed && !pack_has_frames(peer);
}

/* Only injects complete before a link opens. What the peer's kernel has taken is safe. */
bool peer_needs_this_process(const struct peer *peer)
{
	const struct inner *inner = &peer->ofi->inner;

	if (!peer_has_frames_under_way(peer) || has_only_requests_under_way(peer))
		return false;
	if (peer->state == PEER_CALLING)
		return peer->out.has_injects;
	return !inner->is_tcp || peer->error || peer->is_doubted || pack_has_frames(peer) ||
	       !TAILQ_EMPTY(&peer->out.packed) || peer->out.packets_posted ||
	       socket_has_unsent(&inner->name, &peer->name);
}

static void stop_bulk(struct peer *peer)
{
	struct inner_op *bulk_recv;

	inner_ops_free(peer->ofi, &peer->out.bulk_sends);
	peer->ofi->expects_strays |=
		!peer->in.closed && (!TAILQ_EMPTY(&peer->in.bulk_recvs) || peer->in.rest.len ||
				     !TAILQ_EMPTY(&peer->in.early));
	TAILQ_FOREACH (bulk_recv, &peer->in.bulk_recvs, node)
		if (!bulk_recv->done)
			receive_cancel(peer->ofi, bulk_recv);
}

void peer_hear_last(struct peer *peer)
{
	peer->in.closed = peer->out.closing = true;
	stop_bulk(peer);
	peer->ofi->must_reap = true;
}

static void cut_off(struct peer *peer)
{
	struct ofi *ofi = peer->ofi;

	if (clt_table_get(&ofi->by_number, peer->in.number) == peer)
		clt_table_remove(&ofi->by_number, peer->in.number);
	ofi->refusals -= peer->state == PEER_REFUSED;
	peer->state = PEER_ENDED;
	peer->ended_at = ofi->now;
	traffic_unqueue(peer);
	inner_ops_free(ofi, &peer->out.packed);
	inner_ops_free(ofi, &peer->in.early);
	rest_give_up(peer);
	watch_stop_probing(peer);
	leave_route(peer);
}

static void abandon(struct ofi *ofi, struct inner_op_list *list)
{
	struct inner_op *op;

	TAILQ_FOREACH (op, list, node) {
		inner_op_revoke(op);
		op->abandoned = true;
		ofi->outstanding -= !op->done;
	}
	TAILQ_CONCAT(&ofi->abandoned, list, node);
}

void peer_abandon_ops(struct peer *peer)
{
	abandon(peer->ofi, &peer->out.posted);
	abandon(peer->ofi, &peer->in.bulk_recvs);
	peer->ofi->must_reap = true;
}

/* While another link has the route, the other end's process is there to finish the ops. */
void peer_end_ops(struct peer *peer)
{
	struct ofi *ofi = peer->ofi;
	struct inner_route *route = clt_table_get(&ofi->routes, peer->route_key);

	if (!ofi->inner.removal_ends_ops)
		abandon(ofi, &peer->out.posted);
	else if (route && !route->users)
		remove_route(ofi, route);
	ofi->must_reap = true;
}

void peer_destroy(struct peer *peer)
{
	struct ofi *ofi = peer->ofi;

	cut_off(peer);
	inner_ops_free(ofi, &peer->out.posted);
	inner_ops_free(ofi, &peer->out.bulk_sends);
	inner_ops_free(ofi, &peer->in.unread);
	inner_ops_free(ofi, &peer->in.bulk_recvs);
	if (peer->shm)
		munmap(peer->shm, sizeof(struct link_shm));
	LIST_REMOVE(peer, node);
	free(peer);
}

static bool has_said_all(const struct peer *peer)
{
	return peer->out.closed && TAILQ_EMPTY(&peer->out.packed) && !peer->out.packets_posted;
}

static void tell_end(struct peer *peer)
{
	peer->end_told = true;
	if (peer->in.closed) {
		atomic_fetch_or(&peer->shm->side[FAR].closed, SIDE_CLOSED);
	} else {
		atomic_store(&peer->link->cause, peer->cause);
		atomic_store(&peer->link->lost, peer->error);
	}
	iface_ring(peer->link);
}

/* A pair can have two links, which break together. One line speaks for both. */
static void mark_pair_logged(const struct peer *peer)
{
	const struct peer *other;

	LIST_FOREACH (other, &peer->ofi->peers, node)
		if (other->link && other->iface == peer->iface &&
		    other->route_key == peer->route_key && other->name.id == peer->name.id)
			atomic_store(&other->link->is_logged, true);
}

static bool is_unlogged_break(const struct peer *peer)
{
	return peer->cause && peer->error != ECONNRESET && !peer->in.closed &&
	       !(peer->link && atomic_load(&peer->link->is_logged));
}

/* This is not left to the engine, since the program may close or exit before that looks again. */
static void log_break(const struct peer *peer)
{
	bool is_in_use = peer->link && !peer->is_leaving;
	bool matters = peer_has_frames_under_way(peer) || (is_in_use && peer->state == PEER_OPEN);
	char text[LINK_TEXT_SIZE];

	if (!matters || !is_unlogged_break(peer))
		return;
	peer_describe(peer, text);
	clt_gave_up("%s %s: %s",
		    is_in_use ? "lost the link with" : "the last messages may not have reached",
		    text, peer->cause);
	mark_pair_logged(peer);
}

static void reap(struct peer *peer)
{
	if (!peer->error && has_said_all(peer) && (peer->in.closed || peer->state == PEER_REFUSED))
		peer->error = peer->in.closed ? ESHUTDOWN : ECONNREFUSED;
	if (peer->error && peer->state != PEER_ENDED) {
		log_break(peer);
		handshake_note_loss(peer);
		stop_bulk(peer);
		cut_off(peer);
	}
	if ((peer->error || peer->in.closed) && peer->link && !peer->borrowed && !peer->end_told)
		tell_end(peer);
	if (peer->state == PEER_ENDED && !peer->link && !peer->borrowed &&
	    TAILQ_EMPTY(&peer->out.posted))
		peer_destroy(peer);
}

void peers_reap(struct ofi *ofi)
{
	struct peer *peer, *next;

	ofi->must_reap = false;
	LIST_FOREACH_SAFE (peer, &ofi->peers, node, next)
		reap(peer);
}
