/* The lock, a window's peers, and what opal_progress does for the open windows. */
#include "ompi/osc/window.h"

#include <opal/runtime/opal_progress.h>
#include <pthread.h>
#include <stdlib.h>

enum {
	FRAGMENTS_A_TURN = 16,
	TURNS_BETWEEN_WATCHES = 1024,
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static bool entered; /* with one thread too, as the pml may call opal_progress under our calls */
static LIST_HEAD(, osc_window) windows;

void osc_enter(void)
{
	if (opal_using_threads())
		pthread_mutex_lock(&lock);
	entered = true;
}

static bool try_to_enter(void)
{
	if (opal_using_threads() ? pthread_mutex_trylock(&lock) != 0 : entered)
		return false;
	return entered = true;
}

int osc_leave(int error)
{
	entered = false;
	if (opal_using_threads())
		pthread_mutex_unlock(&lock);
	return error;
}

CLT_NOINLINE void osc_turn(void)
{
	osc_leave(0);
	opal_progress();
	osc_enter();
}

static CLT_NOINLINE int add_peer(struct osc_window *window, int rank)
{
	struct osc_peer *peer = malloc(sizeof(*peer));

	if (!peer)
		return MPI_ERR_NO_MEM;
	*peer = (struct osc_peer){ .window = window, .rank = rank, .error = window->error };
	TAILQ_INIT(&peer->pending);
	SLIST_INSERT_HEAD(&window->known, peer, entry);
	window->peers[rank] = peer;
	if (!peer->error && !osc_is_self(peer))
		peer->error = MCA_PML_CALL(
			irecv(NULL, 0, MPI_BYTE, rank, OSC_TAG_UNUSED, window->comm, &peer->watch));
	if (peer->error)
		peer->watch = NULL;
	return MPI_SUCCESS;
}

int osc_find_peer(struct osc_window *window, int rank, struct osc_peer **peer)
{
	int error;

	*peer = NULL;
	if (rank < 0 || rank >= ompi_comm_size(window->comm))
		return MPI_ERR_RANK;
	error = window->peers[rank] ? MPI_SUCCESS : add_peer(window, rank);
	*peer = window->peers[rank];
	return error ? error : (*peer)->error;
}

/* Every wait for the peer now ends with the error, and none waits for a lock that it held. */
void osc_lose_peer(struct osc_peer *peer, int error)
{
	if (!peer->error)
		peer->error = error;
}

static void lose_all_peers(struct osc_window *window, int error)
{
	struct osc_peer *peer;

	window->receive = NULL;
	window->error = error;
	SLIST_FOREACH (peer, &window->known, entry)
		osc_lose_peer(peer, error);
}

static void watch_peers(struct osc_window *window)
{
	struct osc_peer *peer;

	SLIST_FOREACH (peer, &window->known, entry) {
		if (peer->watch && REQUEST_COMPLETE(peer->watch))
			osc_lose_peer(peer, peer->watch->req_status.MPI_ERROR ?: MPI_ERR_INTERN);
		if (peer->error) {
			osc_fail_pending(peer);
			osc_release_lock(peer);
		}
	}
}

static void post_receive(struct osc_window *window)
{
	int error =
		MCA_PML_CALL(irecv(window->received, OSC_FRAGMENT_SIZE, MPI_BYTE, MPI_ANY_SOURCE,
				   OSC_TAG_FRAGMENT, window->comm, &window->receive));

	window->served = 0;
	if (error)
		lose_all_peers(window, error);
}

/* Returns false if the fragment must wait for memory. */
static bool serve_fragment(struct osc_window *window)
{
	const ompi_status_public_t *status = &window->receive->req_status;
	struct osc_peer *peer;
	int error;

	opal_atomic_rmb();
	error = status->MPI_ERROR;
	if (status->MPI_SOURCE < 0 || status->MPI_SOURCE >= ompi_comm_size(window->comm)) {
		ompi_request_free(&window->receive);
		lose_all_peers(window, error ?: MPI_ERR_INTERN);
		return true;
	}
	osc_find_peer(window, status->MPI_SOURCE, &peer);
	if (!peer)
		return false;
	if (error)
		osc_lose_peer(peer, error);
	if (!osc_serve(peer, window->received, status->_ucount, &window->served))
		return false;
	osc_send(peer);
	ompi_request_free(&window->receive);
	post_receive(window);
	return true;
}

static int progress_window(struct osc_window *window)
{
	int events = 0;

	while (events < FRAGMENTS_A_TURN && window->receive && REQUEST_COMPLETE(window->receive) &&
	       serve_fragment(window))
		events++;
	if (window->message_count)
		events += osc_reap_messages(window);
	if (++window->turns % TURNS_BETWEEN_WATCHES == 0) {
		watch_peers(window);
		osc_grant_locks(window);
	}
	return TAILQ_EMPTY(&window->unsent) ? events : events + osc_send_all(window);
}

static int progress_windows(void)
{
	struct osc_window *window;
	int events = 0;

	if (!try_to_enter())
		return 0;
	LIST_FOREACH (window, &windows, entry)
		events += progress_window(window);
	osc_leave(0);
	return events;
}

int osc_start_serving(struct osc_window *window)
{
	if (LIST_EMPTY(&windows))
		window->error = opal_progress_register(progress_windows);
	LIST_INSERT_HEAD(&windows, window, entry);
	if (!window->error)
		post_receive(window);
	return window->error;
}

static void withdraw(ompi_request_t **receive)
{
	if (!*receive)
		return;
	ompi_request_cancel(*receive);
	/* One that has matched may still be writing to its buffer. */
	ompi_request_wait_completion(*receive);
	ompi_request_free(receive);
	*receive = NULL;
}

void osc_stop_serving(struct osc_window *window)
{
	struct osc_peer *peer;

	LIST_REMOVE(window, entry);
	if (LIST_EMPTY(&windows)) {
		opal_progress_unregister(progress_windows);
		osc_drop_spare_fragments();
	}
	/* Nothing else can find the window now, and other windows are served meanwhile. */
	osc_leave(0);
	withdraw(&window->receive);
	SLIST_FOREACH (peer, &window->known, entry)
		withdraw(&peer->watch);
	osc_enter();
}

void osc_stop_serving_all(void)
{
	while (!LIST_EMPTY(&windows))
		osc_stop_serving(LIST_FIRST(&windows));
}
