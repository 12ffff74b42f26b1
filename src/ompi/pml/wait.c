/*
 * MPI_Wait and MPI_Waitall. Open MPI's own attach an object to each request that is not complete,
 * which costs several atomic operations, and poll every component in each turn. Most waits are
 * short and end well, so these drive the engine for a while, and leave the rest to Open MPI.
 */
#include "ompi/pml/wait.h"

#include "ompi/pml/request.h"

static ompi_request_fns_t theirs;

/* False leaves the request as it was. As in Open MPI, only a wait for several sets MPI_ERROR. */
CLT_INLINE bool try_wait(ompi_request_t **handle, ompi_status_public_t *status, bool sets_error,
			 unsigned *turns)
{
	ompi_request_t *request = *handle;
	bool is_empty = request == &ompi_request_empty;

	if (clt_unlikely(request->req_type != OMPI_REQUEST_PML && !is_empty))
		return false;
	while (clt_unlikely(!REQUEST_COMPLETE(request))) {
		if (*turns == PML_SHORT_WAIT_TURNS)
			return false;
		pml_wait_turn(turns);
	}
	atomic_thread_fence(memory_order_acquire);
	if (clt_unlikely(request->req_status.MPI_ERROR ||
			 request->req_state != OMPI_REQUEST_ACTIVE))
		return false;
	if (clt_unlikely(status != MPI_STATUS_IGNORE)) {
		status_copy(status, &request->req_status);
		if (sets_error)
			status->MPI_ERROR = MPI_SUCCESS;
	}
	if (clt_unlikely(request->req_persistent)) {
		request->req_state = OMPI_REQUEST_INACTIVE;
		return true;
	}
	*handle = MPI_REQUEST_NULL;
	if (!is_empty)
		request_release(request_of(request));
	return true;
}

static int wait_one(ompi_request_t **request, ompi_status_public_t *status)
{
	return try_wait(request, status, false, &(unsigned){ 0 })
		       ? OMPI_SUCCESS
		       : theirs.req_wait(request, status);
}

static int wait_all(size_t count, ompi_request_t **all, ompi_status_public_t *statuses)
{
	unsigned turns = 0;

	for (; count && try_wait(all, statuses, true, &turns); count--, all++)
		if (clt_unlikely(statuses != MPI_STATUSES_IGNORE))
			statuses++;
	return count ? theirs.req_wait_all(count, all, statuses) : OMPI_SUCCESS;
}

void wait_take_over(void)
{
	if (theirs.req_wait)
		return;
	theirs = ompi_request_functions;
	ompi_request_functions.req_wait = wait_one;
	ompi_request_functions.req_wait_all = wait_all;
}

void wait_hand_back(void)
{
	if (!theirs.req_wait)
		return;
	ompi_request_functions.req_wait = theirs.req_wait;
	ompi_request_functions.req_wait_all = theirs.req_wait_all;
	theirs.req_wait = NULL;
}
