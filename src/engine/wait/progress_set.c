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
static size_t position(const struct progress_set *set, const struct engine *engine)
{
	size_t at = 0;

	while (at < set->count && set->engines[at] != engine)
		at++;
	return at;
}

static int append(struct progress_set *set, struct engine *engine)
{
	struct engine **engines = clt_realloc(set->engines, (set->count + 1) * sizeof(void *));

	if (!engines)
		return -FI_ENOMEM;
	engines[set->count++] = engine;
	set->engines = engines;
	return 0;
}

int progress_set_add(struct progress_set *set, struct engine *engine)
{
	struct epoll_set *epoll;
	int error = 0;

	clt_lock(&set->lock);
	if (position(set, engine) == set->count)
		error = append(set, engine);
	LIST_FOREACH (epoll, &set->epolls, node) {
		error = error ? error : watch_descriptor(epoll->fd, engine_wait_fd(engine));
		alarm_ring(epoll->alarm);
	}
	clt_unlock(&set->lock);
	return error;
}

void progress_set_remove(struct progress_set *set, struct engine *engine)
{
	struct epoll_set *epoll;
	size_t at;

	clt_lock(&set->lock);
	at = position(set, engine);
	if (at < set->count) {
		set->engines[at] = set->engines[--set->count];
		/* A forked child shares the epoll's contents with its parent. */
		if (!engine_is_inherited(engine))
			LIST_FOREACH (epoll, &set->epolls, node)
				unwatch_descriptor(epoll->fd, engine_wait_fd(engine));
	}
	clt_unlock(&set->lock);
}

void progress_set_destroy(struct progress_set *set)
{
	free(set->engines);
}

static int start_watching(struct progress_set *set, struct epoll_set *epoll, int fd,
			  struct alarm *alarm)
{
	for (size_t i = 0; i < set->count; i++) {
		int error = watch_descriptor(fd, engine_wait_fd(set->engines[i]));

		if (error)
			return error;
	}
	*epoll = (struct epoll_set){ .set = set, .fd = fd, .alarm = alarm };
	LIST_INSERT_HEAD(&set->epolls, epoll, node);
	return 0;
}

void progress_set_for_each(struct progress_set *set,
			   void (*function)(struct engine *engine, void *context), void *context)
{
	clt_lock(&set->lock);
	for (size_t i = 0; i < set->count; i++)
		function(set->engines[i], context);
	clt_unlock(&set->lock);
}

int progress_set_arm(struct progress_set *set, struct epoll_set *epoll, int fd, struct alarm *alarm,
		     int (*arm)(struct engine *engine, struct epoll_set *epoll))
{
	int result;

	clt_lock(&set->lock);
	result = epoll->set ? 0 : start_watching(set, epoll, fd, alarm);
	for (size_t i = 0; i < set->count; i++) {
		int own = arm(set->engines[i], epoll);

		if (result >= 0 && own)
			result = own;
	}
	clt_unlock(&set->lock);
	return result;
}

void epoll_set_stop(struct epoll_set *epoll)
{
	if (!epoll->set)
		return;
	clt_lock(&epoll->set->lock);
	LIST_REMOVE(epoll, node);
	clt_unlock(&epoll->set->lock);
}
