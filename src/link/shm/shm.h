/*
 * The transport between processes on one host. A link is a memfd that both ends map. A socket
 * carries it across, with each end's segment, and is then closed: a link holds no descriptor.
 */
#ifndef LINK_SHM_SHM_H
#define LINK_SHM_SHM_H

#include "link/iface.h"

/* Completes the port's name, and sets its doorbell, staging and local. */
int local_open(struct port *port);
int local_connect(struct local *local, const struct address *peer, struct link **link);

/* These two need the service lock. The second accepts all callers, or gives false. */
void local_start_ticking(struct local *local);
bool local_settle(struct local *local);

/* The start of closing a link. After it the program may reuse the buffers that it had lent. */
void local_let_go(struct link *link, bool aborts);

pid_t local_pid(const struct link *link);

/* No link is delivered after this. */
void local_stop_listening(struct local *local);
void local_close(struct local *local);

/* Gives the socket by which peers wake a driver. The second rings, and wakes the peer's. */
int local_open_driver(uint64_t driver);
CLT_NOINLINE void local_call_driver(struct link *link, unsigned kind);

int local_wait_fd(const struct local *local);
void local_wake_self(struct local *local);
void local_clear_wake(struct local *local);

#endif
