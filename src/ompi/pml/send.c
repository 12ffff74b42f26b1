/* Sends of every mode. */
#include "ompi/pml/calls.h"

#include <ompi/mca/coll/base/coll_tags.h>
#include <ompi/mca/pml/base/pml_base_bsend.h>
#include <sched.h>

#include "base/sys.h"
#include "ompi/pml/communicator.h"
#include "ompi/pml/request.h"

CLT_INLINE bool try_buffer(struct request *send, const struct arguments *call)
{
	address_send(send, call->comm, communicator_known_addr(call->comm, call->rank), call->tag);
	send->context = NULL;
	return clt_likely(send->addr != FI_ADDR_NOTAVAIL) && engine_try_send(pml.engine, send);
}

/* In an intercommunicator the same rank is another process, and the engine then declines. */
static CLT_NOINLINE CLT_FLATTEN bool try_self(const void *base, size_t count, ompi_datatype_t *type,
					      int tag, ompi_communicator_t *comm)
{
	struct request send;

	datatype_set_contiguous(&send.buffer, base, count, type);
	address_send(&send, comm, communicator_known_addr(comm, comm->c_my_rank), tag);
	if (send.addr == FI_ADDR_NOTAVAIL || !engine_try_send_to_self(pml.engine, &send))
		return false;
	engine_deliver(pml.engine);
	return true;
}

/* A short send that finds room is over at once, and needs no request. */
CLT_INLINE bool try_contiguous(const struct arguments *call)
{
	struct request send;

	if (clt_unlikely(!datatype_is_contiguous(call->type, call->count)))
		return false;
	if (clt_unlikely(call->rank == call->comm->c_my_rank) &&
	    try_self(call->base, call->count, call->type, call->tag, call->comm))
		return true;
	datatype_set_contiguous(&send.buffer, call->base, call->count, call->type);
	return clt_likely(call->mode != MCA_PML_BASE_SEND_SYNCHRONOUS) && try_buffer(&send, call);
}

static bool try_with_gaps(const struct arguments *call)
{
	struct request send;
	struct walk walk;
	bool sent;

	if (call->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ||
	    datatype_is_contiguous(call->type, call->count) ||
	    call->count * call->type->super.size > ENGINE_INJECT_LIMIT ||
	    !walk_begin(&walk, &send.buffer, call->base, call->count, call->type))
		return false;
	sent = try_buffer(&send, call);
	walk_end(&walk);
	return sent;
}

static void activate(struct pml_request *request, const struct arguments *call)
{
	ompi_status_public_t *status = &request->ompi.req_status;

	request_activate(request);
	status->MPI_SOURCE = call->comm->c_my_rank;
	status->MPI_TAG = call->tag;
	status->_ucount = call->count * call->type->super.size;
}

/* A long message to this process itself waits for its receive, and is then copied once. */
static bool awaits_match(const struct request *send, const struct arguments *call)
{
	return call->mode == MCA_PML_BASE_SEND_SYNCHRONOUS ||
	       (send->addr == OMPI_PROC_MY_NAME->vpid && send->buffer.len > ENGINE_INJECT_LIMIT);
}

/* A peer's queue of callers can be full for a moment. If that lasts, the engine queues the send. */
static ssize_t send_patiently(const struct request *send)
{
	ssize_t result;

	while ((result = engine_send(pml.engine, send)) == -FI_EAGAIN)
		sched_yield();
	return result;
}

/* The request is active, and send has its buffer. */
static void post(struct pml_request *request, struct request *send, const struct arguments *call)
{
	address_send(send, call->comm, communicator_addr(call->comm, call->rank), call->tag);
	send->flags |= FI_COMPLETION | (awaits_match(send, call) ? FI_MATCH_COMPLETE : 0);
	send->context = request;
	request_posted(request,
		       send->addr == FI_ADDR_NOTAVAIL ? -FI_EHOSTUNREACH : send_patiently(send));
}

static void start(struct pml_request *request, const struct arguments *call)
{
	struct request send;

	activate(request, call);
	if (request_set_buffer(request, &send.buffer, call->base, call->count, call->type))
		post(request, &send, call);
	else
		request_finish(request, MPI_ERR_NO_MEM);
}

/* Finding no room makes progress, which may free some. */
static bool find_room(struct pml_request *request, size_t len)
{
	for (int tries = 0; len && tries < 2; tries++) {
		if ((request->copy = mca_pml_base_bsend_request_alloc_buf(len))) {
			request->holds |= HOLDS_ATTACHED;
			return true;
		}
	}
	if (len > PML_REMOTE_BUFFERED_SIZE || !(request->copy = clt_alloc_raw(len + 1)))
		return false;
	request->holds |= HOLDS_ALLOCATED;
	return true;
}

/* A request of our own sends a copy, so the program's part is over when this returns. */
static int send_buffered(const struct arguments *call)
{
	struct pml_request *request = request_create(call->comm);
	struct request send;
	int error = MPI_ERR_BUFFER;

	if (!request)
		return MPI_ERR_NO_MEM;
	request_hold_comm(request);
	activate(request, call);
	if (request_set_buffer(request, &send.buffer, call->base, call->count, call->type) &&
	    find_room(request, send.buffer.len) && !device_gather(request->copy, &send.buffer)) {
		buffer_set_one(&send.buffer, request->copy, send.buffer.len);
		post(request, &send, call);
		error = REQUEST_COMPLETE(&request->ompi) ? request->ompi.req_status.MPI_ERROR
							 : MPI_SUCCESS;
	} else {
		request_finish(request, error);
	}
	request_release(request);
	return error;
}

/* With started NULL, it waits for the send. */
static CLT_NOINLINE int send_slowly(const struct arguments *call, ompi_request_t **started)
{
	struct pml_request *request;
	int error;

	if (try_with_gaps(call))
		return MPI_SUCCESS;
	if (call->mode == MCA_PML_BASE_SEND_BUFFERED)
		return send_buffered(call);
	request = request_create(call->comm);
	if (!request)
		return MPI_ERR_NO_MEM;
	if (started) {
		request_hold_comm(request);
		*started = &request->ompi;
	}
	start(request, call);
	if (started)
		return MPI_SUCCESS;
	error = request_wait(request, MPI_STATUS_IGNORE);
	request_release(request);
	return error;
}

#define CALL (&(struct arguments){ base, count, type, rank, tag, comm, mode })

CLT_FLATTEN int pml_send(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
			 mca_pml_base_send_mode_t mode, ompi_communicator_t *comm)
{
	return try_contiguous(CALL) ? MPI_SUCCESS : send_slowly(CALL, NULL);
}

CLT_FLATTEN int pml_isend(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
			  mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
			  ompi_request_t **started)
{
	*started = &ompi_request_empty;
	if (!try_contiguous(CALL))
		return send_slowly(CALL, started);
	/* These are sent from opal_progress, which may yield before it polls again. */
	if (clt_unlikely(tag < 0) &&
	    (tag <= MCA_COLL_BASE_TAG_NONBLOCKING_BASE || tag == OMPI_COMM_ALLREDUCE_TAG))
		engine_flush(pml.engine);
	return MPI_SUCCESS;
}

static void start_again(struct pml_request *request)
{
	const struct arguments *call = &request->arguments;
	int error = MPI_SUCCESS;

	if (!try_contiguous(call) && !try_with_gaps(call)) {
		if (call->mode != MCA_PML_BASE_SEND_BUFFERED) {
			start(request, call);
			return;
		}
		error = send_buffered(call);
	}
	activate(request, call);
	request_finish(request, error);
}

static int start_persistent(size_t count, ompi_request_t **all)
{
	for (size_t i = 0; i < count; i++)
		start_again(request_of(all[i]));
	return OMPI_SUCCESS;
}

int pml_isend_init(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
		   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
		   ompi_request_t **created)
{
	return request_create_persistent(CALL, start_persistent, created);
}
