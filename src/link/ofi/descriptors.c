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

static bool has_caller(const struct remote *remote)
{
	struct pollfd listener = { .fd = remote->listener, .events = POLLIN };

	return poll(&listener, 1, 0) > 0;
}

static bool has_blocked_peer(const struct remote *remote)
{
	const struct peer *peer;

	TAILQ_FOREACH (peer, &remote->queue, queue_node)
		if (peer->out.blocked)
			return true;
	return false;
}

static bool none_is_free(const struct remote *remote)
{
	int fd = fcntl(remote->keeper.kick_fd, F_DUPFD_CLOEXEC, 0);

	if (fd >= 0)
		close(fd);
	return fd < 0 && (errno == EMFILE || errno == ENFILE);
}

bool descriptors_are_exhausted(const struct remote *remote)
{
	return remote->short_since && remote->now - remote->short_since > LASTING_MS;
}

static void give_up(struct remote *remote)
{
	struct peer *peer;

	TAILQ_FOREACH (peer, &remote->queue, queue_node)
		if (peer->out.blocked)
			peer_fail(peer, EMFILE, "this process has no descriptor left (ulimit -n)");
	/* The caller is let in just to be refused. */
	if (has_caller(remote))
		clt_reserve_spend(-EMFILE, CLT_FLOOR_ACCEPT);
}

void descriptors_provide(struct remote *remote)
{
	bool is_wanted;

	if (!remote->inner.is_tcp || !remote->keeper.running)
		return;
	is_wanted = has_caller(remote) || has_blocked_peer(remote);
	if (!is_wanted && !remote->short_since)
		return;
	if (!none_is_free(remote)) {
		remote->short_since = 0;
		return;
	}
	if (is_wanted && clt_reserve_lend(1))
		remote->short_since = 0;
	else if (!remote->short_since)
		remote->short_since = clt_max(remote->now, 1);
	else if (descriptors_are_exhausted(remote))
		give_up(remote);
	/* Before the reserve or the program takes what was freed. */
	if (is_wanted) {
		traffic_send_all(remote);
		traffic_pump(remote);
		keeper_alert(remote);
	}
}
