/* The engines that report to one object, and that reading it therefore drives. */
#ifndef ENGINE_WAIT_PROGRESS_SET_H
#define ENGINE_WAIT_PROGRESS_SET_H

#include <bsd/sys/queue.h>

#include "engine/engine.h"

/* An epoll descriptor that holds the members' descriptors. Zeroed, it watches no roster. */
struct watcher {
	struct roster *roster;
	int fd;
	struct alarm *alarm; /* rung for a new member, which has yet to be armed */
	LIST_ENTRY(watcher) node;
};

/* Zeroed, it is empty. The lock comes before every engine's, and keeps the members open. */
struct roster {
	struct engine **engines;
	size_t count;
	struct clt_lock lock;
	LIST_HEAD(, watcher) watchers;
};

/* Adding a member again, or removing a stranger, does nothing. */
int roster_add(struct roster *roster, struct engine *engine);
void roster_remove(struct roster *roster, struct engine *engine);
void roster_destroy(struct roster *roster);

/* The visit runs under the lock. */
void roster_visit(struct roster *roster, void (*visit)(struct engine *engine, void *context),
		  void *context);

/*
 * Arms every member, with engine_arm or its like. The result is an error if any gave one, or else
 * the largest. The watcher starts to watch, if it has not yet.
 */
int roster_arm(struct roster *roster, struct watcher *watcher, int fd, struct alarm *alarm,
	       int (*arm)(struct engine *engine, struct watcher *watcher));
void watcher_stop(struct watcher *watcher);

/* The first descriptor is an epoll's. Watching again does nothing. */
int watch_descriptor(int epoll_fd, int fd);
void unwatch_descriptor(int epoll_fd, int fd);

/* For one that is watched. This needs no memory, and so cannot fail. */
void mute_descriptor(int epoll_fd, int fd, bool muted);

/* A thread that finds the lock taken leaves the work to its holder. */
CLT_INLINE void roster_progress(struct roster *roster)
{
	if (clt_unlikely(!clt_lock_try(&roster->lock)))
		return;
	for (size_t i = 0; i < roster->count; i++)
		engine_progress(roster->engines[i]);
	clt_unlock(&roster->lock);
}

#endif
