/* A cache backend that registers memory as an io_uring's fixed buffers. Link with -lcleat-uring. */
#ifndef CLEAT_URING_H
#define CLEAT_URING_H

#include <cleat/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

struct io_uring;

/*
 * Gives the ring a table of empty buffer slots, one for each region that can exist at a time, and
 * fills in the backend. The ring must have no table yet (-EBUSY), and must outlive the backend.
 * The kernel allows 1 to 16,384 slots (-EINVAL).
 *
 * The cache's thread empties an idle slot within 100 ms of its pages going. It cannot on a ring
 * that has IORING_SETUP_SINGLE_ISSUER or no descriptor: call cleat_cache_progress there.
 */
int cleat_uring_open(struct io_uring *ring, unsigned slots, struct cleat_backend *backend);

/* Removes the table and zeroes the backend. Close its caches first (-EBUSY). */
int cleat_uring_close(struct cleat_backend *backend);

/* The buf_index for a request on any bytes of the region. Hold the region until it completes. */
int cleat_uring_index(const struct cleat_region *region);

#ifdef __cplusplus
}
#endif

#endif
