/* Receives, but for those of a message that a probe has matched. */
#include "ompi/pml/calls.h"
#include "ompi/pml/communicator.h"
#include "ompi/pml/request.h"

CLT_INLINE void start(struct pml_request *request, const struct arguments *call, bool hmem)
{
	ompi_status_public_t *status = &request->ompi.req_status;
	struct request receive;
	ssize_t result;

	request_activate(request);
	/* These stand if no message comes. */
	status->MPI_SOURCE = call->rank;
	status->MPI_TAG = call->tag;
	status->_ucount = 0;
	receive.context = request;
	if (clt_unlikely(!address_receive(&receive, call->comm, call->rank, call->tag)))
		result = -FI_EHOSTUNREACH;
	else if (!request_set_buffer(request, &receive.buffer, call->base, call->count, call->type))
		result = -FI_ENOMEM;
	else
		result = request_receive(&receive, hmem);
	request_posted(request, result);
}

CLT_INLINE int begin(const struct arguments *call, bool hmem, ompi_request_t **started)
{
	struct pml_request *request = request_create(call->comm);

	if (clt_unlikely(!request))
		return MPI_ERR_NO_MEM;
	request_hold_comm(request);
	*started = &request->ompi;
	start(request, call, hmem);
	return MPI_SUCCESS;
}

CLT_INLINE int await(const struct arguments *call, bool hmem, ompi_status_public_t *status)
{
	struct pml_request *request = request_create(call->comm);
	int error;

	if (clt_unlikely(!request))
		return MPI_ERR_NO_MEM;
	start(request, call, hmem);
	error = request_wait(request, status);
	request_release(request);
	return error;
}

#define CALL (&(struct arguments){ base, count, type, rank, tag, comm, MCA_PML_BASE_SEND_STANDARD })

CLT_FLATTEN int pml_irecv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
			  ompi_communicator_t *comm, ompi_request_t **started)
{
	return begin(CALL, false, started);
}

CLT_FLATTEN int pml_recv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
			 ompi_communicator_t *comm, ompi_status_public_t *status)
{
	return await(CALL, false, status);
}

int pml_irecv_hmem(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
		   ompi_communicator_t *comm, ompi_request_t **started)
{
	return begin(CALL, true, started);
}

int pml_recv_hmem(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
		  ompi_communicator_t *comm, ompi_status_public_t *status)
{
	return await(CALL, true, status);
}

static CLT_FLATTEN int start_persistent(size_t count, ompi_request_t **all)
{
	for (size_t i = 0; i < count; i++)
		start(request_of(all[i]), &request_of(all[i])->arguments, pml.hmem);
	return OMPI_SUCCESS;
}

int pml_irecv_init(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
		   ompi_communicator_t *comm, ompi_request_t **created)
{
	return request_create_persistent(CALL, start_persistent, created);
}
