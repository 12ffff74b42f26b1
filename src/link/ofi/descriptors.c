/*
 * tcp needs a descriptor for each connection, and tries again in silence while it has none. It gets
 * some of the reserve. When that is spent too, the links that wait for one fail at both ends.
 */
#include "link/ofi/state.h"

#include <fcntl.h>
#include <poll.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/reserve.h"

enum {
	LASTING_MS = 3000
};

static bool has_caller(const struct ofi *ofi)
{
	struct pollfd listener = { .fd = ofi->listener, .events = POLLIN };

	return poll(&listener, 1, 0) > 0;
}

static bool has_blocked_peer(const struct ofi *ofi)
{
	const struct peer *peer;

	TAILQ_FOREACH (peer, &ofi->queue, queue_node)
		if (peer->out.blocked)
			return true;
	return false;
}

static bool none_is_free(const struct ofi *ofi)
{
	int fd = fcntl(ofi->net_thread.kick_fd, F_DUPFD_CLOEXEC, 0);

	if (fd >= 0)
		close(fd);
	return fd < 0 && (errno == EMFILE || errno == ENFILE);
}

bool descriptors_are_exhausted(const struct ofi *ofi)
{
	return ofi->short_since && ofi->now - ofi->short_since > LASTING_MS;
}

static void give_up(struct ofi *ofi)
{
	struct peer *peer;

	TAILQ_FOREACH (peer, &ofi->queue, queue_node)
		if (peer->out.blocked)
			peer_fail(peer, EMFILE, "this process has no descriptor left (ulimit -n)");
	/* The caller is let in just to be refused. */
	if (has_caller(ofi))
		clt_reserve_spend(-EMFILE, CLT_FLOOR_ACCEPT);
}

void descriptors_provide(struct ofi *ofi)
{
	bool is_wanted;

	if (!ofi->inner.is_tcp || !ofi->net_thread.running)
		return;
	is_wanted = has_caller(ofi) || has_blocked_peer(ofi);
	if (!is_wanted && !ofi->short_since)
		return;
	/* What give_up took from the reserve goes back, and does not count as the shortage's end.
	 */
	if (descriptors_are_exhausted(ofi))
		clt_reserve_refill();
	if (!none_is_free(ofi)) {
		ofi->short_since = 0;
		return;
	}
	if (is_wanted && clt_reserve_release(1))
		ofi->short_since = 0;
	else if (!ofi->short_since)
		ofi->short_since = clt_max(ofi->now, 1);
	else if (descriptors_are_exhausted(ofi))
		give_up(ofi);
	/* Before the reserve or the program takes what was freed. */
	if (is_wanted) {
		traffic_send_all(ofi);
		traffic_pump(ofi);
		net_thread_alert(ofi);
	}
}
