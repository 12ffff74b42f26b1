/* The engines that report to one object, and that reading it therefore drives. */
#include "engine/engine.h" /* outside the guard, as it ends by including this */

#ifndef ENGINE_WAIT_PROGRESS_SET_H
#define ENGINE_WAIT_PROGRESS_SET_H

#include <bsd/sys/queue.h>

/* An epoll descriptor that holds the members' descriptors. Zeroed, it watches no progress set. */
struct epoll_set {
	struct progress_set *set;
	int fd;
	struct alarm *alarm; /* rung for a new member, which has yet to be armed */
	LIST_ENTRY(epoll_set) node;
};

/* Zeroed, it is empty. The lock comes before every engine's, and keeps the members open. */
struct progress_set {
	struct engine **engines;
	size_t count;
	struct clt_lock lock;
	LIST_HEAD(, epoll_set) epolls;
};

/* Adding a member again, or removing a non-member, does nothing. */
int progress_set_add(struct progress_set *set, struct engine *engine);
void progress_set_remove(struct progress_set *set, struct engine *engine);
void progress_set_destroy(struct progress_set *set);

/* The function runs under the lock. */
void progress_set_for_each(struct progress_set *set,
			   void (*function)(struct engine *engine, void *context), void *context);

/*
 * Arms every member, with engine_arm or its like. The result is an error if any gave one, or else
 * the largest. The epoll set starts to watch, if it has not yet.
 */
int progress_set_arm(struct progress_set *set, struct epoll_set *epoll, int fd, struct alarm *alarm,
		     int (*arm)(struct engine *engine, struct epoll_set *epoll));
void epoll_set_stop(struct epoll_set *epoll);

/* The first descriptor is an epoll's. Watching again does nothing. */
int watch_descriptor(int epoll_fd, int fd);
void unwatch_descriptor(int epoll_fd, int fd);

/* For one that is watched. This needs no memory, and so cannot fail. */
void mute_descriptor(int epoll_fd, int fd, bool muted);

/* A thread that finds the lock taken leaves the work to its holder. */
CLT_INLINE void progress_set_run(struct progress_set *set)
{
	if (clt_unlikely(!clt_lock_try(&set->lock)))
		return;
	for (size_t i = 0; i < set->count; i++)
		engine_progress(set->engines[i]);
	clt_unlock(&set->lock);
}

#endif
