/* Makes libfabric's own registration caches safe. Link with -lcleat-fabric. */
#ifndef CLEAT_FABRIC_H
#define CLEAT_FABRIC_H

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Gives libfabric Cleat's monitor for the rest of the process's life. The caches of its providers
 * then keep only registrations of private anonymous memory, and none whose pages have changed.
 * Call it before the first fi_domain. Calling it again does nothing.
 *
 * Returns 0 or a negative errno value. -EBUSY: libfabric has a monitor from someone else, as it has
 * under Open MPI, or a cache is already running.
 */
int cleat_fabric_monitor(void);

#ifdef __cplusplus
}
#endif

#endif
