/*
 * The process's userfaultfd. Ranges are registered in write-protect mode with nothing protected,
 * so they never fault to us, and only changes to them are reported.
 */
#ifndef EVENTS_UFFD_H
#define EVENTS_UFFD_H

#include "events/ranges.h"

/* Gives the descriptor. */
int uffd_open(void);
void uffd_close(void);

/* Drops the descriptor without closing it: the number may be the program's by now. */
void uffd_reset(void);

int uffd_register(struct range pages);
void uffd_unregister(struct range pages);

/*
 * Whether no change to registered memory is under way. A change counts from before its address can
 * be reused until after its event has been read.
 */
bool uffd_is_quiet(void);

#endif
