#include "engine/wait/progress_set.h"

#include <stdlib.h>
#include <sys/epoll.h>

#include "base/sys.h"

int watch_descriptor(int epoll_fd, int fd)
{
	struct epoll_event event = { .events = EPOLLIN };
	int error = CLT_SYS(epoll_ctl(epoll_fd, EPOLL_CTL_ADD, fd, &event));

	return error == -EEXIST ? 0 : error;
}

void unwatch_descriptor(int epoll_fd, int fd)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_DEL, fd, NULL);
}

void mute_descriptor(int epoll_fd, int fd, bool muted)
{
	epoll_ctl(epoll_fd, EPOLL_CTL_MOD, fd,
		  &(struct epoll_event){ .events = muted ? 0 : EPOLLIN });
}

/* The count if the engine is not a member. */
static size_t position(const struct roster *roster, const struct engine *engine)
{
	size_t at = 0;

	while (at < roster->count && roster->engines[at] != engine)
		at++;
	return at;
}

static int append(struct roster *roster, struct engine *engine)
{
	struct engine **engines =
		clt_realloc(roster->engines, (roster->count + 1) * sizeof(void *));

	if (!engines)
		return -FI_ENOMEM;
	engines[roster->count++] = engine;
	roster->engines = engines;
	return 0;
}

int roster_add(struct roster *roster, struct engine *engine)
{
	struct watcher *watcher;
	int error = 0;

	clt_lock(&roster->lock);
	if (position(roster, engine) == roster->count)
		error = append(roster, engine);
	LIST_FOREACH (watcher, &roster->watchers, node) {
		error = error ? error : watch_descriptor(watcher->fd, engine_wait_fd(engine));
		alarm_ring(watcher->alarm);
	}
	clt_unlock(&roster->lock);
	return error;
}

void roster_remove(struct roster *roster, struct engine *engine)
{
	struct watcher *watcher;
	size_t at;

	clt_lock(&roster->lock);
	at = position(roster, engine);
	if (at < roster->count) {
		roster->engines[at] = roster->engines[--roster->count];
		/* A forked child shares the epoll's contents with its parent. */
		if (!engine_is_inherited(engine))
			LIST_FOREACH (watcher, &roster->watchers, node)
				unwatch_descriptor(watcher->fd, engine_wait_fd(engine));
	}
	clt_unlock(&roster->lock);
}

void roster_destroy(struct roster *roster)
{
	free(roster->engines);
}

static int start_watching(struct roster *roster, struct watcher *watcher, int fd,
			  struct alarm *alarm)
{
	for (size_t i = 0; i < roster->count; i++) {
		int error = watch_descriptor(fd, engine_wait_fd(roster->engines[i]));

		if (error)
			return error;
	}
	*watcher = (struct watcher){ .roster = roster, .fd = fd, .alarm = alarm };
	LIST_INSERT_HEAD(&roster->watchers, watcher, node);
	return 0;
}

void roster_visit(struct roster *roster, void (*visit)(struct engine *engine, void *context),
		  void *context)
{
	clt_lock(&roster->lock);
	for (size_t i = 0; i < roster->count; i++)
		visit(roster->engines[i], context);
	clt_unlock(&roster->lock);
}

int roster_arm(struct roster *roster, struct watcher *watcher, int fd, struct alarm *alarm,
	       int (*arm)(struct engine *engine, struct watcher *watcher))
{
	int result;

	clt_lock(&roster->lock);
	result = watcher->roster ? 0 : start_watching(roster, watcher, fd, alarm);
	for (size_t i = 0; i < roster->count; i++) {
		int own = arm(roster->engines[i], watcher);

		if (result >= 0 && own)
			result = own;
	}
	clt_unlock(&roster->lock);
	return result;
}

void watcher_stop(struct watcher *watcher)
{
	if (!watcher->roster)
		return;
	clt_lock(&watcher->roster->lock);
	LIST_REMOVE(watcher, node);
	clt_unlock(&watcher->roster->lock);
}
