/*
 * A mutex for the event path. pthread's is intercepted by sanitizers, which crash when the hooks
 * run on a thread that they have already taken off their books. A zeroed lock is free.
 */
#ifndef EVENTS_LOCK_H
#define EVENTS_LOCK_H

#include <errno.h>
#include <linux/futex.h>
#include <stdatomic.h>
#include <time.h>

#include "events/raw.h"

enum {
	LOCK_FREE,
	LOCK_HELD,
	LOCK_WANTED
};

/* Gives false if one wait outlasts the patience. NULL waits for ever. */
static inline bool lock_take(atomic_int *lock, const struct timespec *patience)
{
	int state = LOCK_FREE;

	if (clt_likely(atomic_compare_exchange_strong(lock, &state, LOCK_HELD)))
		return true;
	while (atomic_exchange(lock, LOCK_WANTED) != LOCK_FREE)
		if (RAW_SYSCALL(SYS_futex, (long)lock, FUTEX_WAIT_PRIVATE, LOCK_WANTED,
				(long)patience) == -ETIMEDOUT)
			return false;
	return true;
}

static inline void lock_give(atomic_int *lock)
{
	if (clt_unlikely(atomic_exchange(lock, LOCK_FREE) == LOCK_WANTED))
		RAW_SYSCALL(SYS_futex, (long)lock, FUTEX_WAKE_PRIVATE, 1);
}

#endif
