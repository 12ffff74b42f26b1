#include "ompi/pml/request.h"

#include <ompi/mca/pml/base/pml_base_bsend.h>

struct requests requests;

int pml_error_class(int error)
{
	switch (error) {
	case FI_ETRUNC:
		return MPI_ERR_TRUNCATE;
	case FI_EFAULT:
		return MPI_ERR_BUFFER;
	case FI_ENOMEM:
		return MPI_ERR_NO_MEM;
	default:
		return MPI_ERR_OTHER;
	}
}

static int free_request(ompi_request_t **ompi)
{
	request_release(request_of(*ompi));
	*ompi = MPI_REQUEST_NULL;
	return OMPI_SUCCESS;
}

static int cancel_request(ompi_request_t *ompi, int flag)
{
	if (!REQUEST_COMPLETE(ompi) && !engine_cancel(pml.engine, request_of(ompi)))
		engine_deliver(pml.engine);
	return OMPI_SUCCESS;
}

void request_construct(struct pml_request *request)
{
	OBJ_CONSTRUCT(&request->ompi, ompi_request_t);
	request->ompi.req_type = OMPI_REQUEST_PML;
	request->ompi.req_free = free_request;
	request->ompi.req_cancel = cancel_request;
}

static void hold_type(struct pml_request *request, ompi_datatype_t *type)
{
	if (request->holds & HOLDS_TYPE)
		return;
	OMPI_DATATYPE_RETAIN(type);
	request->arguments.type = type;
	request->holds |= HOLDS_TYPE;
}

int request_create_persistent(const struct arguments *arguments, ompi_request_start_fn_t start,
			      ompi_request_t **created)
{
	struct pml_request *request = request_create(arguments->comm);

	if (!request)
		return OMPI_ERR_OUT_OF_RESOURCE;
	OMPI_REQUEST_INIT(&request->ompi, true);
	request->ompi.req_start = start;
	request->ompi.req_status = ompi_status_empty;
	request->arguments = *arguments;
	request_hold_comm(request);
	hold_type(request, arguments->type);
	*created = &request->ompi;
	return OMPI_SUCCESS;
}

int request_start_all(size_t count, ompi_request_t **all)
{
	int error = OMPI_SUCCESS;

	for (size_t i = 0; i < count && !error; i++)
		if (all[i] && all[i]->req_type == OMPI_REQUEST_PML)
			error = all[i]->req_start(1, &all[i]);
	return error;
}

bool request_begin_walk(struct pml_request *request, struct buffer *buffer, const void *base,
			size_t count, ompi_datatype_t *type)
{
	if (!walk_begin(&request->walk, buffer, base, count, type))
		return false;
	hold_type(request, type);
	request->holds |= HOLDS_WALK;
	return true;
}

static CLT_NOINLINE void let_go_of_bytes(struct pml_request *request)
{
	if (request->holds & HOLDS_WALK)
		walk_end(&request->walk);
	if (request->holds & HOLDS_ATTACHED)
		mca_pml_base_bsend_request_free(request->copy);
	if (request->holds & HOLDS_ALLOCATED)
		free(request->copy);
	request->holds &= HOLDS_COMM | HOLDS_TYPE;
}

void request_let_go_of_type(struct pml_request *request)
{
	OMPI_DATATYPE_RELEASE(request->arguments.type);
}

/* A callback of Open MPI's may free the request or start it again, so it is held meanwhile. */
CLT_NOINLINE void request_finish(struct pml_request *request, int error)
{
	if (clt_unlikely(request->holds >= HOLDS_WALK))
		let_go_of_bytes(request);
	request->ompi.req_status.MPI_ERROR = error;
	/* Open MPI's code has no release order, and in 5.0 sets the flag by another type. */
	atomic_thread_fence(memory_order_release);
	ompi_request_complete(&request->ompi, true);
	atomic_signal_fence(memory_order_seq_cst);
	request_release(request);
}

static CLT_NOINLINE void finish_badly(struct pml_request *request, int error, size_t overflow)
{
	/* As with ob1, the count of a truncated message is that of the whole. */
	if (error == FI_ETRUNC)
		request->ompi.req_status._ucount += overflow;
	request->ompi.req_status._cancelled = error == FI_ECANCELED;
	request_finish(request, error == FI_ECANCELED ? MPI_SUCCESS : pml_error_class(error));
}

/* Whether the program alone will look at it next, and no thread sleeps on it. */
static bool ends_plainly(const struct pml_request *request)
{
	return clt_likely(!pml.has_threads) && clt_likely(request->holds < HOLDS_WALK) &&
	       clt_likely(!request->ompi.req_complete_cb) &&
	       clt_likely(request->ompi.req_complete == REQUEST_PENDING) &&
	       clt_likely(atomic_load_explicit(&request->users, memory_order_relaxed) == 2);
}

void request_complete(const struct completion *completion)
{
	struct pml_request *request = completion->entry.op_context;

	/* Only a message that was being discarded has none. */
	if (clt_unlikely(!request))
		return;
	if (clt_likely(completion->entry.flags & FI_REMOTE_CQ_DATA))
		status_describe(&request->ompi.req_status, completion);
	if (clt_unlikely(completion->error)) {
		finish_badly(request, completion->error, completion->overflow);
	} else if (clt_likely(ends_plainly(request))) {
		request->ompi.req_status.MPI_ERROR = MPI_SUCCESS;
		request->ompi.req_complete = REQUEST_COMPLETED;
		atomic_store_explicit(&request->users, 1, memory_order_relaxed);
	} else {
		request_finish(request, MPI_SUCCESS);
	}
}

int request_wait(struct pml_request *request, ompi_status_public_t *status)
{
	ompi_request_t *ompi = &request->ompi;
	unsigned turns = 0;

	while (!REQUEST_COMPLETE(ompi)) {
		if (clt_unlikely(pml.has_threads) && turns >= PML_SHORT_WAIT_TURNS)
			ompi_request_wait_completion(ompi);
		else
			pml_wait_turn(&turns);
	}
	atomic_thread_fence(memory_order_acquire);
	if (status != MPI_STATUS_IGNORE)
		status_copy(status, &ompi->req_status);
	return ompi->req_status.MPI_ERROR;
}
