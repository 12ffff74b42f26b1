/*
 * Noticing that a peer has gone. An inner provider need not say: tcp reconnects in silence, and
 * goes on trying for ever. So each side sends beats, soon after traffic and then ever more rarely.
 * A beat to a dead process finds no connection, and a probe then finds no one listening. A beat
 * to its successor is refused. A peer that is only paused says nothing, but its kernel still
 * acknowledges our beats, which tells it from a host that is cut off.
 */
#include "link/ofi/state.h"

#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "link/ofi/sockets.h"

enum {
	LONGEST_STEP_MS = 200, /* more means that we ourselves were stopped */
	SLEPT_MS = 500,
	SHORTEST_BEAT_MS = 100,
	LONGEST_BEAT_MS = 15000,
	UNANSWERED_MS = 500,
	BEATS_PER_TIMEOUT = 4,
	BLOCKED_BEFORE_PROBE_MS = 10,
	PROBE_MS = 1000, /* between probes that fail */
	/* What others have overtaken is lost, once the peer has been heard for this long. */
	GAP_MS = 5000,
	TCP_GAP_MS = 500,
	FAREWELL_MS = 1000 /* the wait for an answer that only confirms */
};

bool watch_has_slept(const struct ofi *ofi)
{
	return clt_now_ns() - ofi->clock_ns > (uint64_t)SLEPT_MS * 1000000;
}

void watch_advance_clock(struct ofi *ofi)
{
	uint64_t elapsed_ms = (clt_now_ns() - ofi->clock_ns) / 1000000;

	ofi->clock_ns += elapsed_ms * 1000000;
	ofi->now += clt_min(elapsed_ms, LONGEST_STEP_MS);
}

static uint64_t longest_beat(uint32_t timeout_ms)
{
	return timeout_ms ? clt_min(timeout_ms / BEATS_PER_TIMEOUT, LONGEST_BEAT_MS)
			  : LONGEST_BEAT_MS;
}

static uint64_t silence_of(const struct peer *peer)
{
	return peer->ofi->now - peer->in.heard_at;
}

/* No beat goes while a call or a posted packet waits, so none would find the connection gone. */
static bool awaits_in_silence(const struct peer *peer)
{
	return (peer->state == PEER_CALLING || peer->out.packets_posted) &&
	       peer->ofi->now - clt_max(peer->in.heard_at, peer->out.sent_at) >
		       2 * SHORTEST_BEAT_MS;
}

/* Whether to probe it. Long silence may mean a dead peer whose child has kept its connection. */
static bool is_suspect(const struct peer *peer)
{
	const struct ofi *ofi = peer->ofi;

	return ofi->inner.is_tcp && !peer->error && peer->state != PEER_REFUSED &&
	       (awaits_in_silence(peer) || silence_of(peer) > 2 * longest_beat(ofi->patience_ms) ||
		(peer->out.blocked && ofi->now - peer->out.blocked_at >= BLOCKED_BEFORE_PROBE_MS));
}

/*
 * Each connection stays in a paused peer's accept queue, even after a reset. So a probe that has
 * connected is kept until the peer is heard. It is reset if the listening socket closes meanwhile.
 */
static void probe(struct peer *peer)
{
	struct ofi *ofi = peer->ofi;
	int result;

	if (peer->error || peer->in.heard_at + PROBE_MS > peer->probe.next_at)
		watch_stop_probing(peer);
	if (peer->probe.fd < 0) {
		if (ofi->now < peer->probe.next_at || !is_suspect(peer))
			return;
		peer->probe.next_at = ofi->now + PROBE_MS;
		peer->probe.fd =
			socket_probe(&ofi->inner.name, &peer->name, longest_beat(ofi->patience_ms));
	}
	result = peer->probe.fd < 0 ? peer->probe.fd : socket_probe_error(peer->probe.fd);
	if (result)
		watch_stop_probing(peer);
	if (result == -ECONNREFUSED)
		peer_fail(peer, peer->state == PEER_OPEN ? ECONNRESET : ECONNREFUSED, NULL);
}

void watch_stop_probing(struct peer *peer)
{
	if (peer->probe.fd >= 0)
		close(peer->probe.fd);
	peer->probe.fd = -1;
}

/* Only a beat can be refused, so one also goes among frames that get no answer. */
static bool is_beat_due(const struct peer *peer)
{
	const struct ofi *ofi = peer->ofi;
	uint64_t quiet = peer->out.sent_at - clt_min(peer->active_at, peer->out.sent_at);
	uint64_t longest = clt_min(longest_beat(peer->timeout_ms), longest_beat(ofi->patience_ms));

	return ofi->now - peer->out.sent_at >= clt_max(clt_min(quiet, longest), SHORTEST_BEAT_MS) ||
	       (peer->active_at > peer->out.beat_at &&
		ofi->now - clt_max(peer->out.beat_at, peer->in.heard_at) >= UNANSWERED_MS);
}

/* Plain tcp fails posted packets with their connection. Others may be waiting in a rendezvous. */
static bool may_beat_behind_packets(const struct peer *peer)
{
	const struct inner *inner = &peer->ofi->inner;

	return (inner->is_rxm || !inner->is_tcp) && peer->state == PEER_OPEN;
}

static void beat(struct peer *peer)
{
	uint64_t waited = peer->ofi->now - peer->out.sent_at;

	if (peer->in.closed || peer->is_queued ||
	    (peer->out.packets_posted && !may_beat_behind_packets(peer)))
		return;
	if (peer->state != PEER_CALLING && is_beat_due(peer))
		handshake_prepare_beat(peer);
	else if (peer->state == PEER_CALLING && peer->ofi->inner.is_tcp &&
		 waited >= clt_min(UNANSWERED_MS + silence_of(peer) / 2, LONGEST_BEAT_MS))
		handshake_call_again(peer);
}

/* A connection that carries any live link has had a beat within this time. */
static void sever(const struct peer *peer)
{
	const struct ofi *ofi = peer->ofi;

	if (ofi->inner.is_tcp)
		socket_sever(&ofi->inner.name, &peer->name, 2 * longest_beat(ofi->patience_ms));
}

/* Its beats may be waiting behind a long transfer. */
static bool is_still_sending(const struct peer *peer)
{
	const struct ofi *ofi = peer->ofi;

	return ofi->inner.is_tcp && peer->state == PEER_OPEN &&
	       socket_has_heard(&ofi->inner.name, &peer->name, longest_beat(ofi->patience_ms));
}

static bool waits_only_for_farewell(const struct peer *peer)
{
	return peer->state == PEER_REFUSED ||
	       (peer->out.closed && !peer->borrowed &&
		(peer->in.closed ||
		 (peer->out.arrived == peer->out.ring.sequence && TAILQ_EMPTY(&peer->out.packed))));
}

/* Elsewhere than over tcp, the device fails a beat that it has taken and cannot deliver. */
static bool host_is_silent(struct peer *peer)
{
	const struct ofi *ofi = peer->ofi;
	uint64_t now = ofi->now, timeout = ofi->host_timeout_ms;

	if (!timeout || silence_of(peer) <= timeout ||
	    now - peer->in.host_heard_at < timeout / BEATS_PER_TIMEOUT)
		return false;
	peer->in.host_heard_at = now;
	if (ofi->inner.is_tcp)
		return !socket_host_answers(&ofi->inner.name, &peer->name, timeout / 2);
	return peer->out.blocked && !peer->out.packets_posted &&
	       now - peer->out.blocked_at > timeout;
}

static void time_out(struct peer *peer, const char *cause)
{
	peer_fail(peer, ETIMEDOUT, cause);
	watch_stop_probing(peer);
	sever(peer);
}

/* A peer may be paused in mid-packet, so only the time in which it answers counts. */
static bool has_lasting_gap(struct peer *peer, uint64_t tick_ms)
{
	const struct inner *inner = &peer->ofi->inner;
	unsigned gap_ms = inner->is_tcp && !inner->is_rxm ? TCP_GAP_MS : GAP_MS;

	if (peer->in.closed || (TAILQ_EMPTY(&peer->in.early) &&
				sequence_reached(peer->in.bulk_received, peer->in.bulk_sent))) {
		peer->in.gap_ticks = 0;
		return false;
	}
	if (silence_of(peer) < 2 * UNANSWERED_MS) {
		peer->out.asks |= LINK_ASK_ARRIVAL;
		traffic_queue(peer);
	}
	peer->in.gap_ticks += silence_of(peer) <= tick_ms || peer->state == PEER_CALLING;
	return peer->in.gap_ticks > gap_ms / WATCH_TICK_MS;
}

static void check(struct peer *peer, uint64_t tick_ms)
{
	const struct ofi *ofi = peer->ofi;

	if (ofi->timeout_ms && silence_of(peer) > ofi->timeout_ms && !is_still_sending(peer))
		time_out(peer, "nothing has come from it within FI_CLEAT_TIMEOUT");
	else if (host_is_silent(peer))
		time_out(peer, "its host has not answered within FI_CLEAT_HOST_TIMEOUT");
	else if (has_lasting_gap(peer, tick_ms))
		peer_fail(peer, ECONNABORTED, "packets from it were lost");
	else if (waits_only_for_farewell(peer) && ofi->now - peer->active_at > FAREWELL_MS)
		peer_fail(peer, ECONNRESET, NULL);
	else
		beat(peer);
	/* The next send checks the connection, so none succeeds two ticks after a death. */
	if (ofi->inner.is_tcp && peer->state == PEER_OPEN)
		peer_suspect(peer);
}

/*
 * ofi_rxm never completes a rendezvous whose connection has closed. A dead peer's has, even if a
 * link with its successor keeps the route. What went to the successor is given time to complete.
 */
static bool has_stuck_ops(const struct peer *peer)
{
	return peer->is_disconnected ||
	       (peer->ofi->inner.is_rxm && peer->state == PEER_ENDED && peer->error == ECONNRESET &&
		peer->ofi->now - peer->out.sent_at > UNANSWERED_MS);
}

static bool outstays_its_end(const struct peer *peer)
{
	return !peer->ofi->inner.is_tcp && peer->state == PEER_ENDED &&
	       (peer->borrowed || !TAILQ_EMPTY(&peer->out.posted)) &&
	       peer->ofi->now - peer->ended_at > FAREWELL_MS;
}

static void tick(struct ofi *ofi)
{
	uint64_t tick_ms = ofi->now - ofi->ticked_at;
	struct peer *peer;

	ofi->ticked_at = ofi->now;
	LIST_FOREACH (peer, &ofi->peers, node) {
		if (!peer->error)
			check(peer, tick_ms);
		else if (has_stuck_ops(peer))
			peer_abandon_ops(peer);
		else if (outstays_its_end(peer))
			peer_end_ops(peer);
		else if (peer->borrowed)
			sever(peer);
		probe(peer);
	}
	ofi->seeks_strays = !LIST_EMPTY(&ofi->peers) || ofi->expects_strays;
	/* Only these complete a cancel at once, which the test of the receives needs. */
	ofi->doubts_receives = ofi->inner.is_tcp || ofi->inner.is_rxm;
}

void watch_peers(struct ofi *ofi)
{
	struct peer *peer;
	bool is_tick;

	watch_advance_clock(ofi);
	TAILQ_FOREACH (peer, &ofi->queue, queue_node)
		if (is_suspect(peer))
			probe(peer);
	is_tick = ofi->now - ofi->ticked_at >= WATCH_TICK_MS;
	if (is_tick)
		tick(ofi);
	if (is_tick || LIST_EMPTY(&ofi->peers))
		descriptors_provide(ofi);
}
