/* Epochs: fences, post and start, locks, and flushes. */
#include "ompi/osc/window.h"

#include <ompi/mca/coll/coll.h>

/* Runs the step for the peer, or for every known one if that is NULL. Gives the first error. */
static int for_peers(struct osc_window *window, struct osc_peer *peer,
		     int (*step)(struct osc_peer *peer))
{
	int error = MPI_SUCCESS;

	if (peer)
		return step(peer);
	SLIST_FOREACH (peer, &window->known, entry) {
		int failure = step(peer);

		error = error ?: failure;
	}
	return error;
}

static int ask_for_flush(struct osc_peer *peer)
{
	struct osc_pending *pending;
	int error;

	if (!peer->unflushed || peer->error)
		return MPI_SUCCESS;
	pending = osc_pending_new(peer, NULL, NULL);
	if (!pending)
		return MPI_ERR_NO_MEM;
	error = osc_tell(peer, OSC_FLUSH, pending->serial);
	pending->replies = !error;
	peer->unflushed = error;
	osc_pending_release(peer, pending);
	return error;
}

/* Waits for the operations that have begun so far, and not for those that other threads add. */
static int await_pending(struct osc_peer *peer)
{
	uint64_t last = peer->window->last_serial;
	bool waited = false;
	int error;

	for (; !TAILQ_EMPTY(&peer->pending) && TAILQ_FIRST(&peer->pending)->serial <= last;
	     waited = true)
		osc_turn();
	error = peer->access_error;
	peer->access_error = MPI_SUCCESS;
	/* A lost peer fails only the calls that needed it. */
	if (peer->error && (waited || peer->unflushed))
		return peer->error;
	return error;
}

/* Makes progress even if there is nothing to wait for, as the program may be polling. */
static int flush_locally(struct osc_window *window, struct osc_peer *peer)
{
	uint64_t turns = window->turns;
	int error;

	osc_send_all(window);
	error = for_peers(window, peer, await_pending);
	if (turns == window->turns)
		osc_turn();
	return error;
}

static int flush_peers(struct osc_window *window, struct osc_peer *peer)
{
	return for_peers(window, peer, ask_for_flush) ?: flush_locally(window, peer);
}

static int barrier(struct osc_window *window)
{
	ompi_communicator_t *comm = window->comm;
	int error;

	osc_leave(0);
	error = comm->c_coll->coll_barrier(comm, comm->c_coll->coll_barrier_module);
	osc_enter();
	return error;
}

/* The barrier is joined after an error too, or the other ranks would hang in it. */
static int flush_with_all_ranks(struct osc_window *window)
{
	int error = flush_peers(window, NULL), failure = barrier(window);

	return error ?: failure;
}

int osc_quiesce(struct osc_window *window)
{
	int error = flush_with_all_ranks(window);

	while (window->message_count || !TAILQ_EMPTY(&window->unsent))
		osc_turn();
	return error;
}

static bool is_between_epochs(const struct osc_window *window)
{
	return window->epoch == OSC_EPOCH_NONE || window->epoch == OSC_EPOCH_AFTER_FENCE;
}

static bool is_passive(const struct osc_window *window)
{
	return window->epoch == OSC_EPOCH_LOCK || window->epoch == OSC_EPOCH_LOCK_ALL;
}

static int fence(int assertions, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);

	osc_enter();
	if (is_passive(window) || window->epoch == OSC_EPOCH_START || window->posted)
		return osc_leave(MPI_ERR_RMA_SYNC);
	window->epoch = assertions & MPI_MODE_NOSUCCEED ? OSC_EPOCH_NONE : OSC_EPOCH_AFTER_FENCE;
	return osc_leave(flush_with_all_ranks(window));
}

/* Runs the step for each member of the group, until one fails. */
static int for_group(struct osc_window *window, ompi_group_t *group, int assertions,
		     int (*step)(struct osc_peer *peer, bool checked))
{
	int error = MPI_SUCCESS;

	for (int i = 0, rank; i < ompi_group_size(group) && !error; i++) {
		struct osc_peer *peer;

		error = ompi_group_translate_ranks(group, 1, &i, window->comm->c_local_group,
						   &rank);
		if (!error && rank == MPI_UNDEFINED)
			return MPI_ERR_GROUP;
		error = error ?: osc_find_peer(window, rank, &peer);
		error = error ?: step(peer, !(assertions & MPI_MODE_NOCHECK));
	}
	return error;
}

static int post_to(struct osc_peer *peer, bool checked)
{
	int error = checked ? osc_tell(peer, OSC_POST, 0) : MPI_SUCCESS;

	peer->exposed_to = !error;
	osc_send(peer);
	return error;
}

static int post(ompi_group_t *group, int assertions, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);

	osc_enter();
	if (window->posted)
		return osc_leave(MPI_ERR_RMA_SYNC);
	window->posted = true;
	return osc_leave(for_group(window, group, assertions, post_to));
}

/* Only an access waits for the post, so two ranks may each start before they post. */
static int start_at(struct osc_peer *peer, bool checked)
{
	peer->access = checked ? OSC_ACCESS_STARTED : OSC_ACCESS_GIVEN;
	return MPI_SUCCESS;
}

static int await_post(struct osc_peer *peer)
{
	while (peer->access == OSC_ACCESS_STARTED && !peer->posts && !peer->error)
		osc_turn();
	if (peer->access == OSC_ACCESS_STARTED && peer->posts) {
		peer->posts--;
		peer->access = OSC_ACCESS_GIVEN;
	}
	return peer->error;
}

static int start(ompi_group_t *group, int assertions, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);

	osc_enter();
	if (!is_between_epochs(window))
		return osc_leave(MPI_ERR_RMA_SYNC);
	window->epoch = OSC_EPOCH_START;
	return osc_leave(for_group(window, group, assertions, start_at));
}

/* The data of long operations may be overtaken by later records. */
static void await_long_operations(struct osc_peer *peer)
{
	while (peer->long_count)
		osc_turn();
}

static int tell_complete(struct osc_peer *peer)
{
	int error;

	if (peer->access == OSC_ACCESS_NONE)
		return MPI_SUCCESS;
	await_post(peer);
	await_long_operations(peer);
	peer->access = OSC_ACCESS_NONE;
	/* Only a reply would tell us that a dynamic window's target has refused an access. */
	error = peer->window->win->w_flavor == MPI_WIN_FLAVOR_DYNAMIC ? ask_for_flush(peer) : 0;
	error = peer->error ?: osc_tell(peer, OSC_COMPLETE, 0) ?: error;
	osc_send(peer);
	return error;
}

/* The target is waiting, and the program need not call us again. */
static int await_sends(struct osc_peer *peer)
{
	while (peer->fragments)
		osc_turn();
	return MPI_SUCCESS;
}

static int complete(ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);
	int error, failure;

	osc_enter();
	if (window->epoch != OSC_EPOCH_START)
		return osc_leave(MPI_ERR_RMA_SYNC);
	error = for_peers(window, NULL, tell_complete);
	failure = flush_locally(window, NULL);
	for_peers(window, NULL, await_sends);
	window->epoch = OSC_EPOCH_NONE;
	return osc_leave(error ?: failure);
}

/* Ends the exposure epoch if every origin has completed and needs no more of us, or is lost. */
static int try_to_end_exposure(struct osc_window *window)
{
	struct osc_peer *peer;
	int error = MPI_SUCCESS;

	SLIST_FOREACH (peer, &window->known, entry)
		if ((peer->exposed_to || peer->fragments) && !peer->error)
			return MPI_SUCCESS;
	SLIST_FOREACH (peer, &window->known, entry) {
		if (peer->exposed_to)
			error = peer->error;
		peer->exposed_to = false;
	}
	window->posted = false;
	return error;
}

static int test(ompi_win_t *win, int *ended)
{
	struct osc_window *window = osc_window_of(win);
	int error;

	osc_enter();
	if (!window->posted)
		return osc_leave(MPI_ERR_RMA_SYNC);
	error = try_to_end_exposure(window);
	*ended = !window->posted;
	if (!*ended)
		osc_turn();
	return osc_leave(error);
}

static int wait_for_origins(ompi_win_t *win)
{
	int error, ended = false;

	do
		error = test(win, &ended);
	while (!error && !ended);
	return error;
}

static int acquire(struct osc_peer *peer, int type, bool checked)
{
	enum osc_kind kind = type == MPI_LOCK_SHARED ? OSC_LOCK_SHARED : OSC_LOCK_EXCLUSIVE;

	if (peer->access == OSC_ACCESS_NONE) {
		if (checked && osc_tell(peer, kind, 0))
			return MPI_ERR_NO_MEM;
		peer->access = checked ? OSC_ACCESS_ASKED : OSC_ACCESS_GIVEN;
		osc_send(peer);
	}
	while (peer->access == OSC_ACCESS_ASKED && !peer->error)
		osc_turn();
	if (peer->error)
		peer->access = OSC_ACCESS_NONE;
	return peer->error;
}

static int release(struct osc_peer *peer)
{
	bool locked = peer->access == OSC_ACCESS_LOCKED;

	await_long_operations(peer);
	peer->access = OSC_ACCESS_NONE;
	peer->unflushed |= locked;
	return locked ? osc_tell(peer, OSC_UNLOCK, 0) : MPI_SUCCESS;
}

/* The unlock travels with the last operations, and one reply answers them all. */
static int release_and_flush(struct osc_window *window, struct osc_peer *peer)
{
	int error = for_peers(window, peer, release), failure = flush_peers(window, peer);

	return error ?: failure;
}

static void count_unlock(struct osc_window *window)
{
	if (--window->locks == 0)
		window->epoch = OSC_EPOCH_NONE;
}

static int lock(int type, int rank, int assertions, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);
	struct osc_peer *peer;
	int error;

	osc_enter();
	error = osc_find_peer(window, rank, &peer);
	if (error)
		return osc_leave(error);
	if (window->no_locks || peer->access != OSC_ACCESS_NONE ||
	    !(is_between_epochs(window) || window->epoch == OSC_EPOCH_LOCK))
		return osc_leave(MPI_ERR_RMA_SYNC);
	window->epoch = OSC_EPOCH_LOCK;
	window->locks++;
	error = acquire(peer, type, !(assertions & MPI_MODE_NOCHECK));
	if (error)
		count_unlock(window);
	return osc_leave(error);
}

static int unlock(int rank, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);
	struct osc_peer *peer;
	int error;

	osc_enter();
	osc_find_peer(window, rank, &peer);
	if (window->epoch != OSC_EPOCH_LOCK || !peer || peer->access == OSC_ACCESS_NONE)
		return osc_leave(MPI_ERR_RMA_SYNC);
	error = release_and_flush(window, peer);
	count_unlock(window);
	return osc_leave(error);
}

/* Takes our own lock, which guards loads and stores too. The others wait for their first access. */
static int lock_all(int assertions, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);
	struct osc_peer *self;

	osc_enter();
	if (window->no_locks || !is_between_epochs(window))
		return osc_leave(MPI_ERR_RMA_SYNC);
	window->epoch = OSC_EPOCH_LOCK_ALL;
	window->unchecked = assertions & MPI_MODE_NOCHECK;
	return osc_leave(osc_reach(window, ompi_comm_rank(window->comm), &self));
}

static int unlock_all(ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);
	int error;

	osc_enter();
	if (window->epoch != OSC_EPOCH_LOCK_ALL)
		return osc_leave(MPI_ERR_RMA_SYNC);
	error = release_and_flush(window, NULL);
	window->epoch = OSC_EPOCH_NONE;
	return osc_leave(error);
}

int osc_reach(struct osc_window *window, int rank, struct osc_peer **peer)
{
	int error = osc_find_peer(window, rank, peer);

	if (error)
		return error;
	switch (window->epoch) {
	case OSC_EPOCH_AFTER_FENCE:
	case OSC_EPOCH_FENCE:
		window->epoch = OSC_EPOCH_FENCE;
		return MPI_SUCCESS;
	case OSC_EPOCH_LOCK_ALL:
		return acquire(*peer, MPI_LOCK_SHARED, !window->unchecked);
	case OSC_EPOCH_START:
		return (*peer)->access == OSC_ACCESS_NONE ? MPI_ERR_RMA_SYNC : await_post(*peer);
	default:
		return (*peer)->access >= OSC_ACCESS_LOCKED ? MPI_SUCCESS : MPI_ERR_RMA_SYNC;
	}
}

/* For one rank, which Open MPI has not checked, or with NULL for all. */
static int flush_in_epoch(ompi_win_t *win, const int *rank,
			  int (*flush)(struct osc_window *window, struct osc_peer *peer))
{
	struct osc_window *window = osc_window_of(win);
	struct osc_peer *peer;
	int error;

	if (rank && *rank == MPI_PROC_NULL)
		return MPI_SUCCESS;
	osc_enter();
	if (!is_passive(window))
		return osc_leave(MPI_ERR_RMA_SYNC);
	if (!rank)
		return osc_leave(flush(window, NULL));
	error = osc_find_peer(window, *rank, &peer);
	if (!peer)
		return osc_leave(error);
	if (window->epoch == OSC_EPOCH_LOCK && peer->access == OSC_ACCESS_NONE)
		return osc_leave(MPI_ERR_RMA_SYNC);
	return osc_leave(flush(window, peer));
}

static int flush(int rank, ompi_win_t *win)
{
	return flush_in_epoch(win, &rank, flush_peers);
}

static int flush_all(ompi_win_t *win)
{
	return flush_in_epoch(win, NULL, flush_peers);
}

static int flush_local(int rank, ompi_win_t *win)
{
	return flush_in_epoch(win, &rank, flush_locally);
}

static int flush_local_all(ompi_win_t *win)
{
	return flush_in_epoch(win, NULL, flush_locally);
}

/* A program that polls its own memory calls this, and only progress changes that memory. */
static int sync_memory(ompi_win_t *win)
{
	opal_progress();
	opal_atomic_mb();
	return MPI_SUCCESS;
}

void osc_set_synchronization(ompi_osc_base_module_t *module)
{
	module->osc_fence = fence;
	module->osc_post = post;
	module->osc_start = start;
	module->osc_complete = complete;
	module->osc_test = test;
	module->osc_wait = wait_for_origins;
	module->osc_lock = lock;
	module->osc_unlock = unlock;
	module->osc_lock_all = lock_all;
	module->osc_unlock_all = unlock_all;
	module->osc_flush = flush;
	module->osc_flush_all = flush_all;
	module->osc_flush_local = flush_local;
	module->osc_flush_local_all = flush_local_all;
	module->osc_sync = sync_memory;
}
