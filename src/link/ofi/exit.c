/*
 * A program may exit with endpoints open, or closed beside a paused peer. Its sends must still
 * arrive, and no net thread may be inside libfabric when that shuts down, which comes next.
 */
#include "link/ofi/state.h"

#include <unistd.h>

#include "base/sys.h"
#include "link/ofi/sockets.h"

enum {
	EXIT_PATIENCE_MS = 2000
};

static bool has_frames_under_way(const struct peer *peer)
{
	return !peer->error && peer->shm && !peer->in.closed &&
	       (pack_has_frames(peer) || peer->out.arrived != peer->out.ring.sequence);
}

/* What the peer's kernel has taken needs no more from this process. */
static bool needs_this_process(const struct peer *peer)
{
	const struct inner *inner = &peer->ofi->inner;

	return !inner->is_tcp || peer->state != PEER_OPEN || peer->is_doubted ||
	       pack_has_frames(peer) || !TAILQ_EMPTY(&peer->out.packed) ||
	       peer->out.packets_posted || socket_has_unsent(&inner->name, &peer->name);
}

/* Asks for word of the frames that have not been answered for, and says whether to wait for it. */
static bool must_stay(struct ofi *ofi, bool is_late)
{
	bool found = false;
	struct peer *peer;

	LIST_FOREACH (peer, &ofi->peers, node) {
		if (!has_frames_under_way(peer))
			continue;
		peer->out.asks |= peer->is_leaving ? 0 : LINK_ASK_ARRIVAL;
		peer->is_leaving = true;
		traffic_queue(peer);
		found = found || !is_late || needs_this_process(peer);
	}
	return found;
}

static uint64_t deadline_from_now(void)
{
	return clt_now_ns() + (uint64_t)EXIT_PATIENCE_MS * 1000000;
}

/* exit may have been called from a signal handler, on a thread that holds the lock. */
static bool lock_in_time(struct ofi *ofi)
{
	for (uint64_t deadline = deadline_from_now(); !clt_lock_try(&ofi->lock); usleep(1))
		if (clt_now_ns() > deadline)
			return false;
	return true;
}

static bool finish_sending(struct ofi *ofi, uint64_t deadline)
{
	bool is_late = false;

	if (!lock_in_time(ofi))
		return false;
	while (must_stay(ofi, is_late)) {
		net_thread_take_turn(ofi);
		is_late = clt_now_ns() > deadline;
		if (is_late) {
			clt_unlock(&ofi->lock);
			usleep(WATCH_TICK_MS * 1000);
			clt_lock(&ofi->lock);
		}
	}
	clt_unlock(&ofi->lock);
	return true;
}

static struct ofi *take_any(void)
{
	struct ofi *ofi;

	clt_service_lock();
	LIST_FOREACH (ofi, &ofis, node)
		if (ofi_is_own(ofi) && !ofi->is_leaving)
			break;
	if (ofi) {
		ofi->is_leaving = true;
		ofi->users++;
	}
	clt_service_unlock();
	return ofi;
}

/* Every net thread runs until all waits are over, since an exiting peer may be waiting for it. */
__attribute__((destructor)) static void leave_all(void)
{
	SLIST_HEAD(, ofi) finished = SLIST_HEAD_INITIALIZER(finished);
	uint64_t deadline = deadline_from_now();
	struct ofi *ofi;

	while (!LIST_EMPTY(&ofis) && (ofi = take_any()))
		if (finish_sending(ofi, deadline))
			SLIST_INSERT_HEAD(&finished, ofi, exit_node);
	SLIST_FOREACH (ofi, &finished, exit_node)
		net_thread_stop(ofi);
	deadline = deadline_from_now();
	while (ofis_closing && clt_now_ns() < deadline)
		usleep(1);
}
