/* Wakes a sleeper whose queue or counter another call has changed. */
#ifndef ENGINE_CORE_ALARM_H
#define ENGINE_CORE_ALARM_H

#include <stdatomic.h>
#include <sys/eventfd.h>

#include "base/util.h"

/* A ringer changes the state and then rings. A sleeper clears and then looks at the state. */
struct alarm {
	atomic_int fd;    /* an eventfd, or -1 until someone needs to sleep */
	atomic_bool rung; /* the descriptor is readable, or is about to be */
};

static inline void alarm_ring(struct alarm *alarm)
{
	int fd = atomic_load(&alarm->fd);

	if (fd >= 0 && !atomic_exchange(&alarm->rung, true))
		eventfd_write(fd, 1);
}

static inline void alarm_clear(struct alarm *alarm)
{
	eventfd_t ignored;

	if (atomic_load(&alarm->rung) && !eventfd_read(alarm->fd, &ignored))
		atomic_store(&alarm->rung, false);
}

#endif
