/* The operations that await their target, and their MPI requests. */
#include "ompi/osc/window.h"

#include <stdlib.h>

static int free_request(ompi_request_t **handle)
{
	ompi_request_t *request = *handle;

	OMPI_REQUEST_FINI(request);
	OBJ_RELEASE(request);
	*handle = MPI_REQUEST_NULL;
	return OMPI_SUCCESS;
}

static int refuse_to_cancel(ompi_request_t *request, int complete)
{
	return MPI_ERR_REQUEST;
}

/* The program and the operation have a reference each. */
static ompi_request_t *new_request(ompi_win_t *win)
{
	ompi_request_t *request = OBJ_NEW(ompi_request_t);

	if (!request)
		return NULL;
	OMPI_REQUEST_INIT(request, false);
	request->req_type = OMPI_REQUEST_WIN;
	request->req_state = OMPI_REQUEST_ACTIVE;
	request->req_status = ompi_status_empty;
	request->req_free = free_request;
	request->req_cancel = refuse_to_cancel;
	request->req_mpi_object.win = win;
	OBJ_RETAIN(request);
	return request;
}

/* The result and the request may each be NULL. */
struct osc_pending *osc_pending_new(struct osc_peer *peer, const struct osc_buffer *result,
				    ompi_request_t **request)
{
	struct osc_pending *pending = malloc(sizeof(*pending));

	if (!pending)
		return NULL;
	if (!osc_cursor_open(&pending->result, result ? *result : (struct osc_buffer){ 0 }) ||
	    (request && !(*request = new_request(peer->window->win)))) {
		osc_cursor_close(&pending->result);
		free(pending);
		return NULL;
	}
	pending->serial = ++peer->window->last_serial;
	pending->replies = 0;
	pending->holds = 1;
	pending->is_long = false;
	pending->error = MPI_SUCCESS;
	pending->request = request ? *request : NULL;
	TAILQ_INSERT_TAIL(&peer->pending, pending, entry);
	return pending;
}

static void end_if_done(struct osc_peer *peer, struct osc_pending *pending)
{
	if (pending->replies || pending->holds)
		return;
	TAILQ_REMOVE(&peer->pending, pending, entry);
	osc_cursor_close(&pending->result);
	if (pending->request) {
		pending->request->req_status.MPI_ERROR = pending->error ?: peer->error;
		ompi_request_complete(pending->request, true);
		OBJ_RELEASE(pending->request);
	}
	peer->long_count -= pending->is_long;
	free(pending);
}

void osc_pending_release(struct osc_peer *peer, struct osc_pending *pending)
{
	pending->holds--;
	end_if_done(peer, pending);
}

/* Only long operations and other threads' come before the one that a reply names. */
void osc_take_reply(struct osc_peer *peer, struct osc_record *reply)
{
	struct osc_pending *pending;

	TAILQ_FOREACH (pending, &peer->pending, entry)
		if (pending->serial == reply->serial)
			break;
	if (!pending || !pending->replies) {
		osc_lose_peer(peer, MPI_ERR_INTERN);
		return;
	}
	if (!reply->has_data)
		pending->error = MPI_ERR_RMA_RANGE;
	else if (reply->len &&
		 !osc_cursor_write(&pending->result, osc_record_data(reply), reply->len))
		pending->error = peer->access_error = MPI_ERR_BUFFER;
	if (reply->any_refused)
		peer->access_error = MPI_ERR_RMA_RANGE;
	peer->owed -= reply->len;
	pending->replies--;
	end_if_done(peer, pending);
}

void osc_fail_pending(struct osc_peer *peer)
{
	struct osc_pending *pending, *next;

	TAILQ_FOREACH_SAFE (pending, &peer->pending, entry, next) {
		pending->replies = 0;
		end_if_done(peer, pending);
	}
}
