/* A send or a receive. It is the context of the engine's operation. */
#ifndef OMPI_PML_REQUEST_H
#define OMPI_PML_REQUEST_H

#include "base/pool.h"
#include "ompi/pml/datatype.h"

/* The arguments of an MPI call. */
struct arguments {
	const void *base;
	size_t count;
	ompi_datatype_t *type;
	int rank, tag;
	ompi_communicator_t *comm;
	mca_pml_base_send_mode_t mode;
};

/* What a request has to let go of. */
enum {
	HOLDS_COMM = 1,
	HOLDS_TYPE = 2, /* in its arguments */
	/* These three until the engine's operation ends. */
	HOLDS_WALK = 4,
	HOLDS_ATTACHED = 8, /* its copy, in the buffer of MPI_Buffer_attach */
	HOLDS_ALLOCATED = 16,
};

struct pml_request {
	struct clt_pool_link link;
	atomic_int users; /* the program until it frees it, and each engine operation */
	unsigned holds;
	ompi_request_t ompi;
	void *copy; /* of a buffered send's bytes */
	struct arguments arguments;
	struct walk walk;
};

extern struct requests {
	struct clt_pool pool;
	struct clt_lock lock; /* no other is taken under it */
} requests;

static inline struct pml_request *request_of(ompi_request_t *ompi)
{
	return CLT_CONTAINER(ompi, struct pml_request, ompi);
}

CLT_NOINLINE void request_construct(struct pml_request *request);

/* It has one user and holds nothing. NULL if memory is short. */
CLT_INLINE struct pml_request *request_create(ompi_communicator_t *comm)
{
	struct pml_request *request;

	clt_lock(&requests.lock);
	request = clt_pool_get(&requests.pool);
	clt_unlock(&requests.lock);
	if (clt_unlikely(!request))
		return NULL;
	if (clt_unlikely(!request->ompi.req_free))
		request_construct(request);
	OMPI_REQUEST_INIT(&request->ompi, false);
	request->ompi.req_mpi_object.comm = comm;
	atomic_init(&request->users, 1);
	request->holds = 0;
	return request;
}

/* For one that outlives its call: the program may free the communicator meanwhile. */
CLT_INLINE void request_hold_comm(struct pml_request *request)
{
	OBJ_RETAIN(request->ompi.req_mpi_object.comm);
	request->holds |= HOLDS_COMM;
}

/* Its start function finds the arguments in it. */
int request_create_persistent(const struct arguments *arguments, ompi_request_start_fn_t start,
			      ompi_request_t **created);

CLT_NOINLINE bool request_begin_walk(struct pml_request *request, struct buffer *buffer,
				     const void *base, size_t count, ompi_datatype_t *type);

/* Gives the engine's view of the bytes. False if memory is short. */
CLT_INLINE bool request_set_buffer(struct pml_request *request, struct buffer *buffer,
				   const void *base, size_t count, ompi_datatype_t *type)
{
	struct buffer walked; /* so that the caller's can stay in registers */

	if (clt_likely(datatype_is_contiguous(type, count))) {
		datatype_set_contiguous(buffer, base, count, type);
		return true;
	}
	if (!request_begin_walk(request, &walked, base, count, type))
		return false;
	buffer->len = walked.len;
	buffer->count = 0;
	buffer->packer = walked.packer;
	return true;
}

CLT_INLINE ssize_t request_receive(struct request *receive, bool hmem)
{
	receive->flags |= hmem ? FI_HMEM : 0;
	return engine_receive(pml.engine, receive);
}

/* Gives the new count. */
CLT_INLINE int request_add_users(struct pml_request *request, int change)
{
	int users = atomic_load_explicit(&request->users, memory_order_acquire) + change;

	/* The last user has no one to race with. */
	if (clt_unlikely(pml.has_threads) && users)
		return atomic_fetch_add(&request->users, change) + change;
	atomic_store_explicit(&request->users, users, memory_order_relaxed);
	return users;
}

/* Before its operation starts. request_finish must follow, from whichever thread. */
CLT_INLINE void request_activate(struct pml_request *request)
{
	request->ompi.req_state = OMPI_REQUEST_ACTIVE;
	request->ompi.req_complete = REQUEST_PENDING;
	request->ompi.req_status._cancelled = 0;
	if (clt_likely(!request->ompi.req_persistent))
		atomic_init(&request->users, 2); /* no other thread knows of it yet */
	else
		request_add_users(request, 1);
}

/* For a completion that has a message's envelope. */
CLT_INLINE void status_describe(ompi_status_public_t *status, const struct completion *completion)
{
	status->MPI_SOURCE = (int)completion->entry.data;
	status->MPI_TAG = (int)(uint32_t)completion->entry.tag;
	status->_ucount = completion->entry.len;
}

/* MPI has a call that completes one request leave MPI_ERROR as it is. */
CLT_INLINE void status_copy(ompi_status_public_t *to, const ompi_status_public_t *from)
{
	to->MPI_SOURCE = from->MPI_SOURCE;
	to->MPI_TAG = from->MPI_TAG;
	to->_ucount = from->_ucount;
	to->_cancelled = from->_cancelled;
}

/* The error is an MPI class. */
void request_finish(struct pml_request *request, int error);

/* The engine's callback. */
void request_complete(const struct completion *completion);

/* After the engine has taken the operation, or refused it with that result. */
CLT_INLINE void request_posted(struct pml_request *request, ssize_t result)
{
	pml_end_rest();
	if (clt_unlikely(result))
		request_finish(request, pml_error_class((int)-result));
	else
		engine_deliver(pml.engine);
}

CLT_NOINLINE void request_let_go_of_type(struct pml_request *request);

CLT_INLINE void request_release(struct pml_request *request)
{
	if (clt_unlikely(request_add_users(request, -1)))
		return;
	if (clt_unlikely(request->holds & HOLDS_TYPE))
		request_let_go_of_type(request);
	if (clt_likely(request->holds & HOLDS_COMM))
		OBJ_RELEASE(request->ompi.req_mpi_object.comm);
	OMPI_REQUEST_FINI(&request->ompi);
	clt_lock(&requests.lock);
	clt_pool_put(&requests.pool, request);
	clt_unlock(&requests.lock);
}

/* Waits for it, and gives its error. status may be MPI_STATUS_IGNORE. */
int request_wait(struct pml_request *request, ompi_status_public_t *status);

/* The pml's start function. */
int request_start_all(size_t count, ompi_request_t **all);

#endif
