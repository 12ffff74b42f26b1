/* When the ranks on one host get an area, and running a call in it. */
#ifndef OMPI_COLL_AREA_H
#define OMPI_COLL_AREA_H

#include "ompi/coll/module.h"

/* The calls that a communicator makes without one. With 0, each gets one at once. */
extern unsigned area_calls_before;

/*
 * Counts a call on a module that has no team, and gives whether it has one now. The length is that
 * of a reduction which would gain as much. A call waits for all ranks if none can finish it before
 * all have started it.
 */
bool area_note_call(struct module *module, size_t len, bool waits_for_all);

void area_release(struct module *module);

/* Gives an MPI error class. */
int area_run(struct module *module, const struct coll_call *call);

#endif
