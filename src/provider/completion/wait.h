/*
 * Waiting, for queues, counters and wait sets.
 *
 * Each has one epoll descriptor, made on first need, over its alarm and its engines' descriptors.
 * Arming clears them all and asks for a wake-up, and the sleeper then looks once more: so whatever
 * happens is either seen or makes the descriptor readable. Since clearing could hide an event from
 * another sleeper, only one thread sleeps on the descriptor. It has the others look again after
 * each time that it arms and each time that it wakes.
 */
#ifndef PROVIDER_COMPLETION_WAIT_H
#define PROVIDER_COMPLETION_WAIT_H

#include <pthread.h>

#include "engine/engine.h"

struct waitable;

struct waitable_ops {
	/* Makes progress. Says whether there is something that the program has yet to see. */
	bool (*is_ready)(struct waitable *waitable);
	/* Arms all that can make it ready, or gives -FI_EAGAIN as engine_arm does. */
	int (*arm)(struct waitable *waitable);
	/* Optional. Saves the alarm's system calls once no one sleeps. */
	void (*disarm)(struct waitable *waitable);
	bool outlasts_signals; /* a wait goes on after a signal handler has run */
};

struct waitable {
	const struct waitable_ops *ops;
	enum fi_wait_obj kind;
	struct alarm alarm;
	atomic_bool
		armed_external; /* armed for a sleeper outside, such as the program's own loop */

	/* What recent waits have shown. Threads may race on these. */
	uint64_t spin_ns;
	atomic_uint futile_polls; /* in a row */
	atomic_bool is_slow;
	_Atomic uint64_t no_yield_until;

	atomic_bool has_sleeper;
	atomic_uint round, followers; /* they wait for the sleeper's next round */

	pthread_mutex_t lock; /* for making these */
	int fd;
	pid_t owner; /* of the descriptors, which a forked child shares and must not change */
	struct cond_thread *cond_thread;

	struct wait_set *set;
	LIST_ENTRY(waitable) set_node;
};

/* The set counts only with FI_WAIT_SET. */
int waitable_init(struct waitable *waitable, const struct waitable_ops *ops, enum fi_wait_obj kind,
		  struct fid_wait *set, uint64_t spin_us);

/* Also takes one that is zeroed, or whose waitable_init has failed. */
void waitable_destroy(struct waitable *waitable);

/* Logs and gives -FI_EINVAL under FI_WAIT_NONE. */
int waitable_check(const struct waitable *waitable);

/* Gives the descriptor, or an error. */
int waitable_open(struct waitable *waitable);

/* For an arm function: arms the set's engines, and from now on sleeps on them too. */
int waitable_arm_engines(struct waitable *waitable, struct progress_set *set,
			 struct epoll_set *epoll);

/*
 * Waits until is_over, which makes progress, says so. The time is in milliseconds, and negative
 * for ever. Gives 0, -FI_ETIMEDOUT, -FI_EINTR after a signal handler has run, or a shortage.
 */
int waitable_wait(struct waitable *waitable, bool (*is_over)(void *context), void *context,
		  int timeout);

/* Arms for a sleeper outside, which must then call is_ready before it sleeps. */
int waitable_arm_external(struct waitable *waitable);

/* These serve fi_trywait, and fi_control's FI_GETWAIT and FI_GETWAITOBJ. */
int waitable_try(struct waitable *waitable);
int waitable_control(struct fid *fid, int command, void *arg);

#endif
