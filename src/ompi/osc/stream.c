/* The messages of a window. Records gather in a fragment until it is full, or the next progress. */
#include "ompi/osc/window.h"

#include <stdlib.h>

enum {
	MOST_SPARES = 16,
	MESSAGES_A_TURN = 64,
};

static struct osc_message *spares[MOST_SPARES];
static size_t spare_count;

static void release_fragment(struct osc_message *fragment)
{
	if (spare_count < MOST_SPARES)
		spares[spare_count++] = fragment;
	else
		free(fragment);
}

void osc_drop_spare_fragments(void)
{
	while (spare_count)
		free(spares[--spare_count]);
}

static bool fragment_done(struct osc_message *fragment)
{
	fragment->peer->fragments--;
	release_fragment(fragment);
	return true;
}

static bool open_fragment(struct osc_peer *peer)
{
	struct osc_message *fragment =
		spare_count ? spares[--spare_count] : malloc(sizeof(*fragment) + OSC_FRAGMENT_SIZE);

	if (!fragment)
		return false;
	*fragment = (struct osc_message){ .peer = peer, .done = fragment_done };
	peer->filling = fragment;
	TAILQ_INSERT_TAIL(&peer->window->unsent, peer, unsent_entry);
	return true;
}

static bool track(struct osc_message *message, int error)
{
	struct osc_window *window = message->peer->window;

	if (error) {
		osc_lose_peer(message->peer, error);
		return false;
	}
	TAILQ_INSERT_TAIL(&window->messages, message, entry);
	window->message_count++;
	return true;
}

bool osc_send_data(struct osc_message *message, struct osc_buffer data, enum osc_tag tag)
{
	struct osc_peer *peer = message->peer;

	return track(message, MCA_PML_CALL(isend(data.base, data.count, data.type, peer->rank, tag,
						 MCA_PML_BASE_SEND_STANDARD, peer->window->comm,
						 &message->request)));
}

bool osc_receive_data(struct osc_message *message, struct osc_buffer data, enum osc_tag tag)
{
	struct osc_peer *peer = message->peer;

	return track(message,
		     MCA_PML_CALL(irecv((void *)data.base, data.count, data.type, peer->rank, tag,
					peer->window->comm, &message->request)));
}

static struct osc_message *close_fragment(struct osc_peer *peer)
{
	struct osc_message *fragment = peer->filling;

	peer->filling = NULL;
	TAILQ_REMOVE(&peer->window->unsent, peer, unsent_entry);
	return fragment;
}

static void serve_own(struct osc_message *fragment)
{
	size_t served = 0;

	if (!osc_serve(fragment->peer, fragment->records, fragment->len, &served))
		osc_lose_peer(fragment->peer, MPI_ERR_NO_MEM);
}

/* Our own records are served at once, and then the replies that this has made. */
CLT_NOINLINE void osc_send(struct osc_peer *peer)
{
	while (peer->filling) {
		struct osc_message *fragment = close_fragment(peer);
		struct osc_buffer records = { fragment->records, fragment->len, MPI_BYTE };

		if (osc_is_self(peer)) {
			serve_own(fragment);
		} else if (!peer->error && osc_send_data(fragment, records, OSC_TAG_FRAGMENT)) {
			peer->fragments++;
			return;
		}
		release_fragment(fragment);
	}
}

int osc_send_all(struct osc_window *window)
{
	int sent = 0;

	for (; !TAILQ_EMPTY(&window->unsent); sent++)
		osc_send(TAILQ_FIRST(&window->unsent));
	return sent;
}

struct osc_record *osc_append(struct osc_peer *peer, struct osc_record record)
{
	size_t size = osc_record_size(&record);
	struct osc_record *appended;

	if (peer->filling && peer->filling->len + size > OSC_FRAGMENT_SIZE)
		osc_send(peer);
	if (!peer->filling && !open_fragment(peer))
		return NULL;
	appended = (struct osc_record *)(peer->filling->records + peer->filling->len);
	peer->filling->len += size;
	/* The padding would otherwise carry stale bytes. */
	memset((char *)appended + size - OSC_ALIGNMENT, 0, OSC_ALIGNMENT);
	*appended = record;
	return appended;
}

void osc_take_back(struct osc_peer *peer, const struct osc_record *last)
{
	peer->filling->len = (size_t)((const char *)last - peer->filling->records);
}

int osc_tell(struct osc_peer *peer, enum osc_kind kind, uint64_t serial)
{
	struct osc_record record = { .kind = kind, .serial = serial };

	return osc_append(peer, record) ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static bool reap(struct osc_message *message)
{
	ompi_request_t *request = message->request;
	int error;

	if (!REQUEST_COMPLETE(request))
		return false;
	opal_atomic_rmb();
	error = request->req_status.MPI_ERROR;
	/* A long put's target answers whatever becomes of the data, or its origin would wait. */
	if (error && error != MPI_ERR_TRUNCATE && !message->serial)
		osc_lose_peer(message->peer, error);
	if (!message->done(message))
		return false;
	ompi_request_free(&request);
	return true;
}

/* The unfinished go to the back, so that a turn is short and still none is overlooked. */
int osc_reap_messages(struct osc_window *window)
{
	int ended = 0;

	for (size_t left = clt_min(window->message_count, MESSAGES_A_TURN); left; left--) {
		struct osc_message *message = TAILQ_FIRST(&window->messages);

		TAILQ_REMOVE(&window->messages, message, entry);
		if (reap(message))
			ended++;
		else
			TAILQ_INSERT_TAIL(&window->messages, message, entry);
	}
	window->message_count -= ended;
	return ended;
}
