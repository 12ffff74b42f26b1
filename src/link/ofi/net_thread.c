/*
 * The keeper: a thread that drives the inner provider whenever the program does not. While the
 * program polls, it stays off the provider's descriptor, where every packet would wake it, and only
 * looks now and then whether the polls go on. The service thread cannot do this work: the inner
 * provider copies whole messages inside its calls, and that thread's lock is taken by fork.
 */
#include "link/ofi/state.h"

#include <cleat/cache.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/sys.h"

enum {
	ALERT_NAP_MS = 1,
	ALERT_NAPS = 20,
	STANDBY_NAP_MS = 10,
	STAND_IN_NAP_US = 50,
	MOST_CATCH_UP = 10000, /* pumps, in case peers never pause */
};

static void kick(struct keeper *keeper)
{
	keeper->nap_ms = 0;
	if (keeper->running)
		eventfd_write(keeper->kick_fd, 1);
}

void keeper_alert(struct remote *remote)
{
	struct keeper *keeper = &remote->keeper;

	keeper->alerts = ALERT_NAPS;
	if (keeper->nap_ms < 0 || keeper->nap_ms > ALERT_NAP_MS)
		kick(keeper);
}

void keeper_hand_over(struct remote *remote)
{
	if (!remote->resting && !remote->keeper.watching && remote->keeper.nap_ms)
		kick(&remote->keeper);
	remote->resting = true;
}

/* Returns whether there may be more to do at once. */
static bool serve(struct remote *remote, bool pump)
{
	bool more = pump && traffic_pump(remote);

	/* Nothing is sent until the clock has caught up: see traffic_send. */
	for (unsigned i = 0; i < MOST_CATCH_UP && watch_has_slept(remote) && traffic_pump(remote);
	     i++)
		continue;
	/* The inner domain takes one thread at a time, so the cache has none of its own. */
	if (remote->inner.cache)
		cleat_cache_progress(remote->inner.cache);
	watch_peers(remote);
	traffic_send_all(remote);
	return more || (pump && (remote->unsettled || remote->doubts_receives));
}

void keeper_stand_in(struct remote *remote)
{
	bool more = serve(remote, true);

	clt_unlock(&remote->lock);
	if (!more)
		usleep(STAND_IN_NAP_US);
	clt_lock(&remote->lock);
}

/* By its edges, since the descriptor of libfabric 1.17's tcp stays readable for good. */
static void set_watching(struct remote *remote, bool watching)
{
	struct epoll_event event = { .events = EPOLLIN | EPOLLET };
	struct keeper *keeper = &remote->keeper;

	if (watching != keeper->watching && remote->inner.wait_fd >= 0 &&
	    !CLT_SYS(epoll_ctl(keeper->epoll_fd, watching ? EPOLL_CTL_ADD : EPOLL_CTL_DEL,
			       remote->inner.wait_fd, &event)))
		keeper->watching = watching;
}

static bool may_sleep(struct remote *remote)
{
	struct fid *cq = &remote->inner.cq->fid;

	return !remote->keeper.watching || fi_trywait(remote->inner.fabric, &cq, 1) != -FI_EAGAIN;
}

static int choose_nap(struct remote *remote, bool polled)
{
	struct keeper *keeper = &remote->keeper;
	bool has_peers = !LIST_EMPTY(&remote->peers);

	if (keeper->alerts) {
		keeper->alerts--;
		return ALERT_NAP_MS;
	}
	if (!polled && !keeper->watching && has_peers)
		return ALERT_NAP_MS;
	if (!keeper->watching || !TAILQ_EMPTY(&remote->queue))
		return STANDBY_NAP_MS;
	/* Only tcp is known to show each step of a new connection on its descriptor. */
	return has_peers || remote->short_since || remote->expects_strays || remote->inner.cache ||
			       !remote->inner.is_tcp || remote->receive_count < FREE_RECEIVES
		       ? WATCH_TICK_MS
		       : -1;
}

static int take_turn(struct remote *remote)
{
	struct keeper *keeper = &remote->keeper;
	bool polled = keeper->polls_seen != remote->polls && !remote->resting;

	keeper->polls_seen = remote->polls;
	keeper->nap_ms = 0;
	set_watching(remote, !polled);
	if (!serve(remote, !polled) && may_sleep(remote))
		keeper->nap_ms = choose_nap(remote, polled);
	return keeper->nap_ms;
}

/* Returns whether it was kicked. */
static bool nap(struct keeper *keeper, int ms)
{
	struct epoll_event events[2];
	int count = epoll_wait(keeper->epoll_fd, events, CLT_COUNT(events), ms);

	return (count > 0 && events[0].data.u32) || (count > 1 && events[1].data.u32);
}

/* Waiting for the lock would take the core from its holder, so short naps may just be repeated. */
static void *keep(void *argument)
{
	struct remote *remote = argument;
	struct keeper *keeper = &remote->keeper;

	if (keeper->starts_asleep)
		nap(keeper, -1);
	clt_lock(&remote->lock);
	while (!keeper->stopping) {
		int ms = take_turn(remote),
		    patience = ms > 0 && !keeper->watching ? WATCH_TICK_MS : 0;

		if (atomic_load(&remote->is_orphan) && remote_retire(remote)) {
			clt_unlock(&remote->lock);
			remote_bury(remote);
			return NULL;
		}
		clt_unlock(&remote->lock);
		for (;; patience -= ms) {
			if (nap(keeper, ms) || patience <= ms) {
				clt_lock(&remote->lock);
				break;
			}
			if (clt_lock_try(&remote->lock))
				break;
		}
	}
	clt_unlock(&remote->lock);
	return NULL;
}

static void close_descriptors(const struct keeper *keeper)
{
	if (keeper->epoll_fd >= 0)
		close(keeper->epoll_fd);
	if (keeper->kick_fd >= 0)
		close(keeper->kick_fd);
}

/*
 * tcp fills a pool of 17 MB at its first receive, which a job on one host never needs. So the first
 * turn waits for a caller. No one knows the name yet, so whatever is readable now is no call.
 */
static void start_asleep(struct remote *remote)
{
	struct keeper *keeper = &remote->keeper;

	set_watching(remote, true);
	nap(keeper, 0);
	keeper->starts_asleep = keeper->watching;
	keeper->nap_ms = keeper->watching ? -1 : 0;
}

int keeper_start(struct remote *remote, bool name_is_known)
{
	struct epoll_event kicked = { .events = EPOLLIN | EPOLLET, .data.u32 = true };
	struct keeper *keeper = &remote->keeper;
	int error;

	keeper->epoll_fd = CLT_SYS(epoll_create1(EPOLL_CLOEXEC));
	keeper->kick_fd = CLT_SYS(eventfd(0, EFD_CLOEXEC));
	error = keeper->epoll_fd < 0 ? keeper->epoll_fd : keeper->kick_fd;
	if (error >= 0)
		error = CLT_SYS(
			epoll_ctl(keeper->epoll_fd, EPOLL_CTL_ADD, keeper->kick_fd, &kicked));
	if (!error && remote->inner.is_tcp && !name_is_known)
		start_asleep(remote);
	keeper->running = true;
	if (!error)
		error = clt_thread_start(&keeper->thread, "cleat-keeper", keep, remote);
	if (error) {
		keeper->running = false;
		close_descriptors(keeper);
	}
	return error;
}

void keeper_stop(struct remote *remote)
{
	struct keeper *keeper = &remote->keeper;
	bool running;

	clt_lock(&remote->lock);
	running = keeper->running;
	keeper->stopping = true;
	kick(keeper);
	keeper->running = false;
	clt_unlock(&remote->lock);
	if (!running)
		return;
	if (pthread_equal(keeper->thread, pthread_self()))
		pthread_detach(keeper->thread);
	else
		pthread_join(keeper->thread, NULL);
	close_descriptors(keeper);
}
