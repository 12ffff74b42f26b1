/*
 * A copy into another process's memory that the owner can call off without waiting for the copier.
 *
 * The check of the owner's permit and the copy are one restartable sequence (rseq). A thread that
 * loses its processor in there, to a stop, a signal or anything else, goes back to the check. So
 * once the permit is gone and the thread has been seen off its processor, it stores nothing more.
 */
#ifndef LINK_RESTART_H
#define LINK_RESTART_H

#include <stdatomic.h>
#include <sys/types.h>

#include "base/util.h"

/* It holds while the byte is 0 and the word is as expected. */
struct permit {
	const atomic_uchar *closed;
	const _Atomic uint64_t *word;
	uint64_t expected;
};

/* The calling thread's ID, or 0 if its copies cannot be restarted. It comes before any copy. */
pid_t restart_thread(void);

/* False if it found the permit gone. A thread with no ID checks that only at the start. */
bool restart_copy(char *to, const char *from, size_t len, const struct permit *permit);

/* Whether that thread is off its processor. False also where that cannot be known. */
bool restart_is_due(pid_t process, pid_t thread);

#endif
