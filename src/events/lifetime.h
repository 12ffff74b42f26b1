/* Starts the sources for their first user and stops them after the last. */
#ifndef EVENTS_LIFETIME_H
#define EVENTS_LIFETIME_H

#include "events/monitor.h"

/* The control lock comes before the monitor's. -EDEADLK: the caller is inside a handler. */
int control_lock(void);
void control_unlock(void);
bool control_is_held(void); /* by any thread; for assertions */

/* These need the control lock. Set the watcher's fire function first. */
void control_add_user(void);
void control_drop_user(void);
int control_add_watcher(struct watcher *watcher);

/* Takes the control lock. Does nothing for a parent's watcher. */
void control_drop_watcher(struct watcher *watcher);

/* Tests the hooks again if someone has changed libc's code. Call it without a lock. */
void control_check_hooks(void);

static inline bool words_are_zero(const uint64_t *words, size_t count)
{
	while (count && !words[count - 1])
		count--;
	return !count;
}

#define RESERVED_IS_ZERO(attr) words_are_zero((attr)->reserved, CLT_COUNT((attr)->reserved))

#endif
