/*
 * Hooks inside libc's own wrappers, where calls from libc itself pass too. Other libraries' hooks
 * end in syscall(), which is hooked as well, so everyone sees everything in either order. Another's
 * patch is never overwritten, and ours is never removed.
 */
#ifndef EVENTS_HOOKS_H
#define EVENTS_HOOKS_H

#include <stdbool.h>

/*
 * Patches what is not patched, then tests each wrapper. Gives the event types that arrive, and an
 * error unless that is all of them but perhaps brk. Needs the control lock.
 */
int hooks_install(unsigned *events);

/* Whether any wrapper's code differs from what was tested. */
bool hooks_have_changed(void);

#endif
