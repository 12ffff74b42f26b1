/* A cache backend that registers memory with a verbs device. Link with -lcleat-verbs. */
#ifndef CLEAT_VERBS_H
#define CLEAT_VERBS_H

#include <cleat/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

struct ibv_mr;
struct ibv_pd;

/*
 * Fills in a backend for the protection domain, which must outlive it. With flags of 0, peers
 * cannot reach the memory. IBV_ACCESS_REMOTE_READ is given to regions with CLEAT_READ,
 * IBV_ACCESS_REMOTE_WRITE and _ATOMIC to those with CLEAT_WRITE, and IBV_ACCESS_RELAXED_ORDERING
 * to all. Any other flag gives -EINVAL.
 *
 * A remote key opens the whole pages of its region, for as long as the cache keeps the region. An
 * idle region is deregistered within 100 ms of losing its pages, on the cache's thread.
 */
int cleat_verbs_open(struct ibv_pd *pd, unsigned flags, struct cleat_backend *backend);

/* Zeroes the backend. Close its caches first (-EBUSY). */
int cleat_verbs_close(struct cleat_backend *backend);

/* Its keys go with plain virtual addresses. Hold the region until the work request completes. */
struct ibv_mr *cleat_verbs_mr(const struct cleat_region *region);

#ifdef __cplusplus
}
#endif

#endif
