/* What each hooked system call does to the address space. */
#ifndef EVENTS_CALLS_H
#define EVENTS_CALLS_H

#include <stdbool.h>

/* Call whenever the hooks may have missed calls. */
void calls_start(void);

/* Whether libc's brk has been seen to end in a hook since then, whoever has patched it. */
bool calls_saw_libc_move_break(void);

/* Makes the call between its events. Gives its result, and leaves errno alone. */
long calls_make(long number, const long args[6], bool for_libc);

#endif
