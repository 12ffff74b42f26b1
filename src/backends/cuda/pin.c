/* The backend. A region's handle is its address. */
#include <cleat/cuda.h>

#include <stdlib.h>

#include "backends/cuda/driver.h"
#include "base/log.h"
#include "base/sys.h"

/* The cache calls from any thread, so each call makes the context current for its own length. */
struct pinner {
	void *context;
	atomic_size_t pinned;
};

/* Not every device has the read-only flag, so it is kept for memory that needs it. */
static int pin_pages(void *addr, size_t len, unsigned access)
{
	int result = cuda.pin(addr, len, PIN_FOR_ALL_CONTEXTS);

	if (result && result != CUDA_ALREADY_PINNED && result != CUDA_NO_MEMORY &&
	    !(access & CLEAT_WRITE))
		result = cuda.pin(addr, len, PIN_FOR_ALL_CONTEXTS | PIN_READ_ONLY);
	return result;
}

static int pin(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	struct pinner *pinner = context;
	void *popped;
	int result;

	if (clt_fault("cuMemHostRegister"))
		return (int)clt_errno();
	result = cuda.context_push(pinner->context);
	if (!result) {
		result = pin_pages(addr, len, access);
		cuda.context_pop(&popped);
	}
	pinner->pinned += !result;
	*handle = addr;
	return cuda_errno(result);
}

static void unpin(void *context, void *handle)
{
	struct pinner *pinner = context;
	int result = cuda.context_push(pinner->context);
	void *popped;

	if (!result) {
		result = cuda.unpin(handle);
		cuda.context_pop(&popped);
	}
	if (result)
		clt_warn("cuMemHostUnregister gave error %d; the pages stay pinned", result);
	pinner->pinned--;
}

int cleat_cuda_open(struct cleat_backend *backend)
{
	struct pinner *pinner;
	void *context = NULL;
	int error = backend ? cuda_load() : -EINVAL;

	if (!error)
		error = cuda_errno(cuda.context_current(&context));
	if (error || !context)
		return error ? error : -ENXIO;
	pinner = clt_alloc(sizeof(*pinner));
	if (!pinner)
		return -ENOMEM;
	pinner->context = context;
	/* Not in the background: unpinning waits for running kernels, and breaks a graph capture.
	 */
	*backend = (struct cleat_backend){ .reg = pin, .dereg = unpin, .context = pinner };
	return 0;
}

int cleat_cuda_close(struct cleat_backend *backend)
{
	struct pinner *pinner;

	if (!backend || backend->reg != pin)
		return -EINVAL;
	pinner = backend->context;
	if (pinner->pinned)
		return -EBUSY;
	free(pinner);
	*backend = (struct cleat_backend){ 0 };
	return 0;
}
