/*
 * Hooks inside libc's own wrappers, where calls from libc itself pass too. Other libraries' hooks
 * end in syscall(), which is hooked as well, so everyone sees everything in either order. Another's
 * patch is never overwritten, and ours is never removed. The dynamic linker's own mmap and munmap
 * are hooked too: they show when a second libc comes and goes.
 */
#ifndef EVENTS_HOOKS_H
#define EVENTS_HOOKS_H

#include "events/ranges.h"

/*
 * Patches what is not patched, then tests each wrapper. Gives the event types that arrive, and an
 * error unless that is all of them but perhaps brk. Needs the control lock.
 */
int hooks_install(unsigned *events);

/* Whether any wrapper's code differs from what was tested, or a second libc has come or gone. */
bool hooks_have_changed(void);

/* Empty in a static program. */
struct range hooks_libc_code(void);

#endif
