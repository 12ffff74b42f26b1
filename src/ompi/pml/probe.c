#include "ompi/pml/probe.h"

#include <ompi/message/message.h>

#include "ompi/pml/communicator.h"
#include "ompi/pml/request.h"

enum {
	TURNS_PER_CHECK = 1024 /* of whether the awaited rank is alive */
};

/* With a message, it claims what it finds for that message's request. */
static int look(int rank, int tag, ompi_communicator_t *comm, int *found,
		struct ompi_message_t *message, ompi_status_public_t *status)
{
	struct pml_request *request = message ? message->req_ptr : NULL;
	struct request peek = { .context = request };
	struct completion result;
	int error;

	if (!address_receive(&peek, comm, rank, tag))
		return MPI_ERR_OTHER;
	peek.flags = FI_TAGGED | FI_PEEK | (message ? FI_CLAIM : 0);
	error = engine_peek(pml.engine, &peek, &result);
	*found = !error;
	if (error)
		return error == -FI_ENOMSG ? MPI_SUCCESS : pml_error_class(-error);
	if (status != MPI_STATUS_IGNORE) {
		status_describe(status, &result);
		status->_cancelled = 0;
	}
	if (message) {
		message->peer = (int)result.entry.data;
		message->count = result.entry.len;
	}
	return MPI_SUCCESS;
}

/* A program may call nothing else while it waits, so a probe that finds nothing makes progress. */
static int look_twice(int rank, int tag, ompi_communicator_t *comm, int *found,
		      struct ompi_message_t *message, ompi_status_public_t *status)
{
	int error = look(rank, tag, comm, found, message, status);

	if (error || *found)
		return error;
	pml_end_rest();
	opal_progress();
	return look(rank, tag, comm, found, message, status);
}

/* A dead rank's last messages may still be on their way, so its death counts at the second check.
 */
static int look_until_found(int rank, int tag, ompi_communicator_t *comm,
			    struct ompi_message_t *message, ompi_status_public_t *status)
{
	int error, found, lost = 0;

	for (unsigned turns = 0;
	     !(error = look(rank, tag, comm, &found, message, status)) && !found;) {
		pml_wait_turn(&turns);
		if (turns % TURNS_PER_CHECK || rank == MPI_ANY_SOURCE)
			continue;
		if (lost)
			return pml_error_class(lost);
		lost = -engine_reach(pml.engine, communicator_addr(comm, rank));
		lost = lost == FI_EAGAIN ? 0 : lost;
	}
	return error;
}

int pml_iprobe(int rank, int tag, ompi_communicator_t *comm, int *found,
	       ompi_status_public_t *status)
{
	return look_twice(rank, tag, comm, found, NULL, status);
}

int pml_probe(int rank, int tag, ompi_communicator_t *comm, ompi_status_public_t *status)
{
	return look_until_found(rank, tag, comm, NULL, status);
}

static bool message_create(ompi_communicator_t *comm, struct ompi_message_t **message)
{
	struct pml_request *request = request_create(comm);

	*message = request ? ompi_message_alloc() : NULL;
	if (!*message) {
		if (request)
			request_release(request);
		*message = MPI_MESSAGE_NULL;
		return false;
	}
	request_hold_comm(request);
	(*message)->comm = comm;
	(*message)->req_ptr = request;
	return true;
}

/* Gives its request, which the caller then holds. */
static struct pml_request *message_free(struct ompi_message_t **message)
{
	struct pml_request *request = (*message)->req_ptr;

	ompi_message_return(*message);
	*message = MPI_MESSAGE_NULL;
	return request;
}

int pml_improbe(int rank, int tag, ompi_communicator_t *comm, int *found,
		struct ompi_message_t **message, ompi_status_public_t *status)
{
	int error;

	if (!message_create(comm, message))
		return MPI_ERR_NO_MEM;
	error = look_twice(rank, tag, comm, found, *message, status);
	if (error || !*found)
		request_release(message_free(message));
	return error;
}

int pml_mprobe(int rank, int tag, ompi_communicator_t *comm, struct ompi_message_t **message,
	       ompi_status_public_t *status)
{
	int error;

	if (!message_create(comm, message))
		return MPI_ERR_NO_MEM;
	error = look_until_found(rank, tag, comm, *message, status);
	if (error)
		request_release(message_free(message));
	return error;
}

int pml_imrecv(void *base, size_t count, ompi_datatype_t *type, struct ompi_message_t **message,
	       ompi_request_t **started)
{
	struct pml_request *request = message_free(message);
	struct request receive = { .addr = FI_ADDR_UNSPEC,
				   .flags = FI_TAGGED | FI_COMPLETION | FI_CLAIM,
				   .context = request };

	*started = &request->ompi;
	request_activate(request);
	request_posted(request, request_set_buffer(request, &receive.buffer, base, count, type)
					? request_receive(&receive, pml.hmem)
					: -FI_ENOMEM);
	return MPI_SUCCESS;
}

int pml_mrecv(void *base, size_t count, ompi_datatype_t *type, struct ompi_message_t **message,
	      ompi_status_public_t *status)
{
	ompi_request_t *started;
	int error;

	pml_imrecv(base, count, type, message, &started);
	error = request_wait(request_of(started), status);
	request_release(request_of(started));
	return error;
}

void probe_discard_all(ompi_communicator_t *comm)
{
	const struct request peek = { .addr = FI_ADDR_UNSPEC,
				      .tag = comm->c_pml_comm->tag_base,
				      .ignore = UINT32_MAX,
				      .flags = FI_TAGGED | FI_PEEK | FI_DISCARD };
	struct completion result;

	while (!engine_peek(pml.engine, &peek, &result))
		continue;
}
