/*
 * The gate for every system call and allocation that can fail. It turns errno into a negative
 * result, and is the one place where tests inject faults.
 */
#ifndef CLT_BASE_SYS_H
#define CLT_BASE_SYS_H

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/types.h>

#include "base/util.h"

/* Gets the text of the call. Returns the errno value to fail it with, or 0 to let it run. */
typedef int clt_fault_fn(const char *call);
extern clt_fault_fn *_Atomic clt_fault_hook;

static inline bool clt_fault(const char *call)
{
	clt_fault_fn *hook = atomic_load_explicit(&clt_fault_hook, memory_order_acquire);
	int error = clt_unlikely(hook) ? hook(call) : 0;

	if (error)
		errno = error;
	return error;
}

static inline long clt_errno(void)
{
	int error = errno;

	return error > 0 ? -error : -EIO;
}

static inline long clt_result(long result)
{
	return result < 0 ? clt_errno() : result;
}

/* Whether a negative errno value means that the same call may succeed later. */
static inline bool clt_is_shortage(long error)
{
	return error == -ENOMEM || error == -ENOBUFS || error == -EMFILE || error == -ENFILE ||
	       error == -ENOSPC || error == -ETOOMANYREFS;
}

/* Evaluates a call that reports through errno. Gives its result, or a negative errno value. */
#define CLT_SYS(call) clt_result(clt_fault(#call) ? -1 : (long)(call))

/* These return NULL on failure. Release their memory with free(). */
void *clt_alloc(size_t size);       /* zeroed, and aligned to a cache line */
void *clt_alloc_dense(size_t size); /* the same, on huge pages from CLT_HUGE_PAGE bytes up */
void *clt_alloc_raw(size_t size);
void *clt_realloc(void *memory, size_t size);

int clt_map(size_t len, int protection, int flags, int fd, off_t offset, void **addr);
int clt_random(void *bytes, size_t len);
uint64_t clt_now_ns(void);

#endif
