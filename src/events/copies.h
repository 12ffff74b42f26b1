/*
 * Other copies of libc, as dlmopen, LD_AUDIT and a static program's dlopen load them. Their calls
 * pass no hook, so the hooks do not count while one is loaded. Patching a copy instead would race
 * with its dlclose.
 */
#ifndef EVENTS_COPIES_H
#define EVENTS_COPIES_H

#include "events/ranges.h"

/* Needs the monitor's lock. Call it with the hooks on, so that no later copy is missed. */
void copies_look(struct range own_code);

/* For the hooks, after the call. Gives whether the file is a libc. */
bool copies_note_load(int fd, uintptr_t addr);
void copies_note_unmap(struct range pages);

bool copies_exist(void);

/* Whether one has come or gone since the last look. */
bool copies_have_changed(void);

#endif
