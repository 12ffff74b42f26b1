/*
 * CUDA: a cache backend that pins host memory, and an event source for device memory. Link with
 * -lcleat-cuda. NVIDIA's libraries are loaded by the first call that needs them.
 *
 * The calls return 0 or a negative errno value. -ELIBACC: a library is missing. -ENODEV: there is
 * no device.
 */
#ifndef CLEAT_CUDA_H
#define CLEAT_CUDA_H

#include <cleat/cache.h>

#ifdef __cplusplus
extern "C" {
#endif

/*
 * Fills in a backend that pins memory for every context. It works through the calling thread's
 * current context (-ENXIO if there is none), which must outlive it.
 *
 * CUDA finds a registration by its address. So hold a region around every copy to or from memory
 * that has ever been through the cache, and ask for both CLEAT_READ and CLEAT_WRITE where the
 * memory is writable. CUDA pins a page only once: a get gives -EEXIST if it shares a page with a
 * held region that does not cover it, or with memory that the program registered itself.
 *
 * Unpinning waits for running kernels and invalidates a graph capture, so it happens only inside
 * calls on the cache. Call cleat_cache_progress where that is harmless.
 */
int cleat_cuda_open(struct cleat_backend *backend);

/* Zeroes the backend. Close its caches first (-EBUSY). */
int cleat_cuda_close(struct cleat_backend *backend);

/*
 * Reports the allocations of cuMemAlloc, cuMemAllocPitch and cuMemAllocManaged to handlers, queues
 * and caches, with their memory type and bus address. Other device memory is never retained.
 *
 * It needs CUPTI, which has room for one subscriber: -EBUSY under a profiler or a debugger.
 * -EEXIST: the source has been added already.
 */
int cleat_cuda_source_add(void);

/* Caches drop every region. -ENOENT: the source has not been added. */
int cleat_cuda_source_remove(void);

#ifdef __cplusplus
}
#endif

#endif
