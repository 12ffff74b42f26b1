/*
 * A program may exit with endpoints open. Its completed sends must still arrive, and no net thread
 * may be inside libfabric when that shuts down, which comes next.
 */
#include "link/ofi/state.h"

#include <unistd.h>

#include "base/sys.h"

enum {
	EXIT_PATIENCE_MS = 2000
};

/* Asks the peers to confirm their frames. Gives one that is still to be waited for, or NULL. */
static struct peer *find_awaited(struct ofi *ofi, uint64_t since)
{
	struct peer *peer, *awaited = NULL;

	LIST_FOREACH (peer, &ofi->peers, node) {
		if (!peer_has_frames_under_way(peer))
			continue;
		peer->out.asks |= peer->is_leaving ? 0 : LINK_ASK_ARRIVAL;
		peer->is_leaving = true;
		traffic_queue(peer);
		if (!awaited &&
		    (ofi->now - since < EXIT_PATIENCE_MS || peer_needs_this_process(peer)))
			awaited = peer;
	}
	return awaited;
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

static bool finish_sending(struct ofi *ofi)
{
	struct peer *peer;

	if (!lock_in_time(ofi))
		return false;
	for (uint64_t since = ofi->now; (peer = find_awaited(ofi, since));)
		net_thread_wait_for(peer, since);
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
	struct ofi *ofi;

	while (!LIST_EMPTY(&ofis) && (ofi = take_any()))
		if (finish_sending(ofi))
			SLIST_INSERT_HEAD(&finished, ofi, exit_node);
	SLIST_FOREACH (ofi, &finished, exit_node)
		net_thread_stop(ofi);
	for (uint64_t deadline = deadline_from_now(); ofis_closing && clt_now_ns() < deadline;)
		usleep(1);
}
