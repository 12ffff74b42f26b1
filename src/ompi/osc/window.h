/*
 * osc/cleat: windows that Open MPI's shared memory cannot serve. Operations travel as messages on
 * the window's own communicator, and the target applies them one at a time from opal_progress. So
 * every accumulate is atomic and ordered, whatever its type, operation or alignment.
 *
 * One lock covers all windows. Every function here is called with it held, but for the module's
 * own, whose last argument is Open MPI's window. Errors are MPI's classes or Open MPI's codes.
 */
#ifndef OMPI_OSC_WINDOW_H
#define OMPI_OSC_WINDOW_H

#include "ompi/compat.h"

#include <bsd/sys/queue.h>
#include <ompi/mca/osc/osc.h>
#include <ompi/op/op.h>

#include "ompi/osc/cursor.h"
#include "ompi/osc/exposed.h"
#include "ompi/osc/wire.h"

/* The access epoch. After a fence, one begins only if an operation follows. */
enum osc_epoch {
	OSC_EPOCH_NONE,
	OSC_EPOCH_AFTER_FENCE,
	OSC_EPOCH_FENCE,
	OSC_EPOCH_START,
	OSC_EPOCH_LOCK,
	OSC_EPOCH_LOCK_ALL,
};

enum osc_access {
	OSC_ACCESS_NONE,
	OSC_ACCESS_STARTED, /* it has yet to post */
	OSC_ACCESS_ASKED,
	OSC_ACCESS_LOCKED,
	OSC_ACCESS_GIVEN, /* by a post, or by MPI_MODE_NOCHECK: there is no lock to release */
};

/* An operation of ours that is not complete. */
struct osc_pending {
	TAILQ_ENTRY(osc_pending) entry;
	uint64_t serial;
	size_t replies; /* still to come */
	unsigned holds; /* by the call that makes it, and by its message */
	bool is_long;
	int error;
	ompi_request_t *request; /* may be NULL */
	struct osc_cursor result;
};

/* A message of the pml's, under way: a fragment, or the data of a long operation. */
struct osc_message {
	TAILQ_ENTRY(osc_message) entry;
	struct osc_peer *peer;
	ompi_request_t *request;
	bool (*done)(struct osc_message *message); /* frees it; false to be called again */
	struct osc_pending *pending;               /* at the origin of a long operation */
	uint64_t serial;                           /* at the target of a long put */
	size_t len;
	_Alignas(OSC_ALIGNMENT) char records[];
};

struct osc_peer {
	SLIST_ENTRY(osc_peer) entry;
	struct osc_window *window;
	int rank;
	int error;             /* it is lost, for good */
	ompi_request_t *watch; /* the receive of OSC_TAG_UNUSED */

	struct osc_message *filling; /* the next fragment; with one, it is on the window's unsent */
	TAILQ_ENTRY(osc_peer) unsent_entry;
	size_t fragments; /* under way */

	/* As our target. */
	TAILQ_HEAD(, osc_pending) pending; /* by serial */
	size_t owed;                       /* bytes of replies to come */
	size_t long_count;                 /* pending operations that are long */
	bool unflushed;                    /* it has had accesses that no reply will follow */
	int access_error;                  /* that the program is yet to be told of */
	enum osc_access access;
	unsigned posts; /* that no MPI_Win_start has taken */

	/* As an origin. */
	TAILQ_ENTRY(osc_peer) waiting_entry;
	int wants, holds; /* 0, MPI_LOCK_SHARED or MPI_LOCK_EXCLUSIVE */
	bool refused;     /* an access, since our last reply */
	bool exposed_to;  /* we have posted, and it has not completed */
};

/* What each rank gave when the window was made. */
struct osc_shape {
	uint64_t size;
	int32_t disp_unit, error;
};

struct osc_window {
	ompi_osc_base_module_t module;
	LIST_ENTRY(osc_window) entry;
	ompi_win_t *win;
	ompi_communicator_t *comm;
	struct osc_shape *shapes;
	struct osc_peer **peers; /* by rank, made on first use */
	SLIST_HEAD(, osc_peer) known;
	int error;      /* nothing more can be received */
	uint64_t turns; /* of progress */

	char *received;
	ompi_request_t *receive;
	size_t served; /* how far, in a fragment that a lack of memory interrupted */
	TAILQ_HEAD(, osc_peer) unsent;
	TAILQ_HEAD(, osc_message) messages;
	size_t message_count;

	/* As an origin. */
	enum osc_epoch epoch;
	bool unchecked; /* MPI_Win_lock_all had MPI_MODE_NOCHECK */
	bool no_locks;
	size_t locks;
	uint64_t last_serial;

	/* As a target. */
	void *base;
	struct osc_exposed exposed;
	bool posted;
	long holders; /* of our lock; -1 for an exclusive one */
	TAILQ_HEAD(, osc_peer) waiting;
};

static inline struct osc_window *osc_window_of(ompi_win_t *win)
{
	return CLT_CONTAINER(win->w_osc_module, struct osc_window, module);
}

static inline bool osc_is_self(const struct osc_peer *peer)
{
	return peer->rank == ompi_comm_rank(peer->window->comm);
}

/* progress.c: the lock, the peers, and what opal_progress does for the open windows. */
void osc_enter(void);
int osc_leave(int error); /* gives that */
void osc_turn(void);      /* one turn of a wait, with the lock released */
int osc_start_serving(struct osc_window *window);
void osc_stop_serving(struct osc_window *window);
void osc_stop_serving_all(void);
int osc_find_peer(struct osc_window *window, int rank, struct osc_peer **peer);
void osc_lose_peer(struct osc_peer *peer, int error);

/* stream.c: fragments and other messages. */
/* Appends the record, with room for its runs and data, which the caller fills. NULL: no memory. */
struct osc_record *osc_append(struct osc_peer *peer, struct osc_record record);
void osc_take_back(struct osc_peer *peer, const struct osc_record *last);
int osc_tell(struct osc_peer *peer, enum osc_kind kind, uint64_t serial);
void osc_send(struct osc_peer *peer);
int osc_send_all(struct osc_window *window); /* gives how many fragments */
/* The caller has set the message's peer and callback. Returns false if the peer is now lost. */
bool osc_send_data(struct osc_message *message, struct osc_buffer data, enum osc_tag tag);
bool osc_receive_data(struct osc_message *message, struct osc_buffer data, enum osc_tag tag);
int osc_reap_messages(struct osc_window *window); /* gives how many have ended */
void osc_drop_spare_fragments(void);

/* pending.c: the operations that await their target. */
struct osc_pending *osc_pending_new(struct osc_peer *peer, const struct osc_buffer *result,
				    ompi_request_t **request);
void osc_pending_release(struct osc_peer *peer, struct osc_pending *pending);
void osc_take_reply(struct osc_peer *peer, struct osc_record *reply);
void osc_fail_pending(struct osc_peer *peer);

/* target.c: serving peers. */
/* Serves the records from *served on. False if it must be called again, for lack of memory. */
bool osc_serve(struct osc_peer *peer, char *records, size_t len, size_t *served);
void osc_grant_locks(struct osc_window *window);
void osc_release_lock(struct osc_peer *peer); /* or its place in the queue */
bool osc_is_defined(const ompi_op_t *op, const ompi_datatype_t *element);

/* sync.c: epochs. */
/* Finds the target of an operation, and waits until the epoch lets us access it. */
int osc_reach(struct osc_window *window, int rank, struct osc_peer **peer);
int osc_quiesce(struct osc_window *window);

/* Each fills in its part of the module's functions. */
void osc_set_operations(ompi_osc_base_module_t *module);
void osc_set_synchronization(ompi_osc_base_module_t *module);

#endif
