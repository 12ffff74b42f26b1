/*
 * The transport between processes on one host. A link is a memfd that both ends map. A socket
 * carries it across, with each end's segment, and is then closed: a link holds no descriptor.
 */
#ifndef LINK_SHM_SHM_H
#define LINK_SHM_SHM_H

#include "link/iface.h"

/* Completes the port's name, and sets its doorbell, staging and local. */
int shm_start(struct iface *iface);
int shm_connect(struct shm *shm, const struct address *peer, struct link **link);

/* These two need the service lock. The second accepts all callers, or gives false. */
void shm_start_ticking(struct shm *shm);
bool shm_accept_all(struct shm *shm);

/* No link is delivered after this. */
void shm_stop_listening(struct shm *shm);
void shm_close(struct shm *shm);

/* Gives the socket by which peers wake a driver. The second rings, and wakes the peer's. */
int shm_open_standby_socket(uint64_t progress_thread);
CLT_NOINLINE void shm_wake_progress_thread(struct link *link, unsigned kind);

int shm_wait_fd(const struct shm *shm);
void shm_wake_self(struct shm *shm);
void shm_clear_wake(struct shm *shm);

#endif
