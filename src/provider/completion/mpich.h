/*
 * MPICH cancels a receive from MPI_ANY_SOURCE with fi_cancel and one read of the queue. Unless that
 * read brings the receive's completion, it tells the program that the receive was cancelled, and a
 * message that had matched is lost (MPIDI_cancel_recv_unsafe in ch4_recv.h, as of 5.0). libfabric
 * promises no such thing, so only MPICH is given it.
 */
#ifndef PROVIDER_COMPLETION_MPICH_H
#define PROVIDER_COMPLETION_MPICH_H

#include "provider/completion/cq.h"

/*
 * After a fi_cancel that came too late, from the code at `caller`. If that is MPICH, it waits for
 * the rest of the message and has the next read bring its completion.
 */
void mpich_finish_late_cancel(struct cq *cq, struct engine *engine, const void *context,
			      const void *caller);

#endif
