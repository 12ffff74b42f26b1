/* Puts, gets and accumulates, at their origin. */
#include "ompi/osc/window.h"

#include <stdlib.h>

enum {
	LONG_LEN = 128 << 10, /* from here on, a message of its own costs less than two copies */
	MOST_RUNS = 256,      /* in a record, but for those that finish its last element */
	MOST_DATA = OSC_FRAGMENT_SIZE - sizeof(struct osc_record),
	/* A call waits rather than have more than this under way to a peer, or from it. */
	MOST_FRAGMENTS = 64,
	MOST_OWED = MOST_FRAGMENTS * OSC_FRAGMENT_SIZE,
};

/* A put is MPI_REPLACE on bytes, and a get is MPI_NO_OP with a result. */
struct operation {
	struct osc_buffer operand, result; /* one that is not used has no type */
	struct osc_buffer target;          /* its base is the offset in the window */
	const void *compare;
	ompi_op_t *op;
	bool atomic;
	int rank;
	ptrdiff_t disp;
	ompi_request_t **request; /* may be NULL */

	/* Worked out from those. */
	struct osc_peer *peer;
	struct osc_pending *pending; /* NULL if nothing comes back */
	ompi_datatype_t *element;
	size_t len;
};

/* Lists as many whole elements as one record takes. An element has at most two blocks. */
static void list_runs(const struct operation *operation, struct osc_cursor *target, size_t left,
		      struct osc_record *record, struct run *runs)
{
	size_t element = operation->element->super.size;
	size_t most = MOST_DATA - (target->type ? (MOST_RUNS + 2) * sizeof(struct run) : 0);
	size_t limit = left <= most ? left : most - most % element;

	if (!target->type) {
		record->at = osc_cursor_skip(target, limit).at;
		record->len = limit;
	}
	while (record->len < limit) {
		struct run run = osc_cursor_skip(target, limit - record->len);

		runs[record->run_count++] = run;
		record->len += run.count * run.size;
		if (record->run_count == MOST_RUNS)
			limit = (record->len + element - 1) / element * element;
	}
}

static void expect_reply(const struct operation *operation, size_t len)
{
	operation->pending->replies++;
	operation->peer->owed += len;
}

static bool read_inputs(const struct operation *operation, struct osc_cursor *operand, char *to,
			size_t len)
{
	return (!operation->operand.type || osc_cursor_read(operand, to, len)) &&
	       (!operation->compare ||
		osc_device_move(&BUFFER_AT(operation->compare, len), to + len, false));
}

static int append_access(const struct operation *operation, struct osc_cursor *operand,
			 struct osc_cursor *target, size_t *left)
{
	struct run runs[MOST_RUNS + 2];
	struct osc_record *appended, record = {
		.kind = operation->compare ? OSC_COMPARE_AND_SWAP : OSC_ACCESS,
		.op = operation->op->o_f_to_c_index,
		.type = operation->element->id,
		.has_data = operation->operand.type,
		.serial = operation->pending ? operation->pending->serial : 0,
	};

	list_runs(operation, target, *left, &record, runs);
	appended = osc_append(operation->peer, record);
	if (!appended)
		return MPI_ERR_NO_MEM;
	if (record.run_count)
		memcpy(osc_record_runs(appended), runs, record.run_count * sizeof(*runs));
	if (!read_inputs(operation, operand, osc_record_data(appended), record.len)) {
		osc_take_back(operation->peer, appended);
		return MPI_ERR_BUFFER;
	}
	if (operation->pending)
		expect_reply(operation, record.len);
	/* A reply shows that the earlier records have been served too. */
	operation->peer->unflushed = !operation->pending;
	*left -= record.len;
	return MPI_SUCCESS;
}

static int wait_for_room(struct osc_peer *peer)
{
	while (!peer->error && (peer->fragments >= MOST_FRAGMENTS || peer->owed >= MOST_OWED))
		osc_turn();
	return peer->error;
}

static int open_both(struct osc_cursor *one, struct osc_buffer first, struct osc_cursor *other,
		     struct osc_buffer second)
{
	bool opened = osc_cursor_open(one, first);

	return osc_cursor_open(other, second) && opened ? MPI_SUCCESS : MPI_ERR_NO_MEM;
}

static int start_in_records(const struct operation *operation)
{
	struct osc_cursor operand, target;
	size_t left = operation->len;
	int error = open_both(&operand, operation->operand, &target, operation->target);

	while (left && !error)
		error = wait_for_room(operation->peer)
				?: append_access(operation, &operand, &target, &left);
	osc_cursor_close(&target);
	osc_cursor_close(&operand);
	return error;
}

static bool long_done(struct osc_message *message)
{
	/* A target that refuses a get sends no bytes. */
	if (message->len && message->request->req_status._ucount != message->len) {
		message->pending->error = MPI_ERR_RMA_RANGE;
		message->peer->access_error = MPI_ERR_RMA_RANGE;
	}
	osc_pending_release(message->peer, message->pending);
	free(message);
	return true;
}

/* The pml moves the data straight between the program's buffer and the window. */
static CLT_NOINLINE int start_long(const struct operation *operation)
{
	struct osc_message *message = malloc(sizeof(*message));
	struct osc_pending *pending = operation->pending;
	struct osc_peer *peer = operation->peer;
	bool put = operation->operand.type;
	struct osc_record record = { .kind = put ? OSC_LONG_PUT : OSC_LONG_GET,
				     .at = osc_buffer_span(operation->target).at,
				     .len = operation->len,
				     .serial = pending->serial };

	if (!message || !osc_append(peer, record)) {
		free(message);
		return MPI_ERR_NO_MEM;
	}
	*message = (struct osc_message){
		.peer = peer, .done = long_done, .pending = pending, .len = put ? 0 : operation->len
	};
	osc_send(peer);
	if (put ? !osc_send_data(message, operation->operand, OSC_TAG_PUT)
		: !osc_receive_data(message, operation->result, OSC_TAG_GET)) {
		free(message);
		return peer->error;
	}
	if (put)
		expect_reply(operation, 0);
	pending->holds++;
	pending->is_long = true;
	peer->long_count++;
	return MPI_SUCCESS;
}

static struct osc_buffer local_buffer(const struct operation *operation)
{
	return operation->operand.type ? operation->operand : operation->result;
}

/* Over tcp, a stream of fragments is nearly twice as fast as one long message. */
static bool is_long(const struct operation *operation)
{
	const struct osc_peer *peer = operation->peer;

	return !operation->atomic && operation->len >= LONG_LEN &&
	       operation->len == osc_buffer_len(local_buffer(operation)) &&
	       datatype_is_contiguous(operation->target.type, operation->target.count) &&
	       OPAL_PROC_ON_LOCAL_NODE(
		       ompi_comm_peer_lookup(peer->window->comm, peer->rank)->super.proc_flags);
}

/* The lowest to the highest byte that the operation may touch at its target. */
static struct run target_span(const struct operation *operation)
{
	struct run span = osc_buffer_span(operation->target);

	if (datatype_is_contiguous(operation->target.type, operation->target.count))
		span.size = operation->len;
	return span;
}

static bool is_own_copy(const struct operation *operation)
{
	const struct osc_window *window = operation->peer->window;

	return !operation->atomic && osc_is_self(operation->peer) &&
	       osc_exposed_covers(&window->exposed, (uintptr_t)window->base,
				  target_span(operation));
}

static bool copy(struct osc_cursor *to, struct osc_cursor *from, size_t len)
{
	char packed[16384];

	if (!from->type && !osc_is_on_device((void *)from->next))
		return osc_cursor_write(to, (char *)osc_cursor_skip(from, len).at, len);
	for (size_t part; (part = clt_min(len, sizeof(packed))); len -= part)
		if (!osc_cursor_read(from, packed, part) || !osc_cursor_write(to, packed, part))
			return false;
	return true;
}

static int copy_at_own_rank(const struct operation *operation)
{
	struct osc_buffer target = operation->target;
	bool put = operation->operand.type;
	struct osc_cursor local, exposed;
	int error;

	target.base = (void *)((uintptr_t)operation->peer->window->base + (uintptr_t)target.base);
	error = open_both(&local, local_buffer(operation), &exposed, target);
	if (!error && !copy(put ? &exposed : &local, put ? &local : &exposed, operation->len))
		error = MPI_ERR_BUFFER;
	osc_cursor_close(&exposed);
	osc_cursor_close(&local);
	return error;
}

/* Only the target knows what is attached to a dynamic window. */
static bool is_in_range(const struct osc_window *window, const struct operation *operation)
{
	uint64_t size = window->shapes[operation->rank].size;
	struct run span = target_span(operation);

	return window->win->w_flavor == MPI_WIN_FLAVOR_DYNAMIC ||
	       (span.at <= size && span.size <= size - span.at);
}

/* A datatype of several kinds of element may still be replaced or fetched, as bytes. */
static ompi_datatype_t *element_of(const struct operation *operation)
{
	ompi_datatype_t *element = NULL;

	if (operation->atomic)
		element =
			ompi_datatype_get_single_predefined_type_from_args(operation->target.type);
	if (!element && (operation->op == MPI_REPLACE || operation->op == MPI_NO_OP))
		return MPI_BYTE;
	return element;
}

static int measure(const struct osc_window *window, struct operation *operation)
{
	ptrdiff_t offset = operation->disp * window->shapes[operation->rank].disp_unit;

	operation->target.base = (void *)offset;
	operation->len = osc_buffer_len(operation->target);
	if (operation->operand.type)
		operation->len = clt_min(operation->len, osc_buffer_len(operation->operand));
	if (operation->result.type)
		operation->len = clt_min(operation->len, osc_buffer_len(operation->result));
	if (!operation->len)
		return MPI_SUCCESS;
	operation->element = element_of(operation);
	if (!operation->element || operation->len % operation->element->super.size)
		return MPI_ERR_TYPE;
	if (!osc_is_defined(operation->op, operation->element))
		return MPI_ERR_OP;
	return is_in_range(window, operation) ? MPI_SUCCESS : MPI_ERR_RMA_RANGE;
}

static int start_at_peer(struct operation *operation)
{
	const struct osc_buffer *result = operation->result.type ? &operation->result : NULL;
	bool by_message = is_long(operation);
	int error;

	if (!by_message && !result)
		return start_in_records(operation);
	operation->pending =
		osc_pending_new(operation->peer, by_message ? NULL : result, operation->request);
	if (!operation->pending)
		return MPI_ERR_NO_MEM;
	error = by_message ? start_long(operation) : start_in_records(operation);
	osc_pending_release(operation->peer, operation->pending);
	if (error && operation->request)
		ompi_request_free(operation->request);
	return error;
}

static CLT_FLATTEN int start(struct operation *operation, ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);
	int error;

	/* An operation that only sends records is complete at its origin when the call returns. */
	if (operation->request)
		*operation->request = &ompi_request_empty;
	osc_enter();
	error = osc_reach(window, operation->rank, &operation->peer) ?: measure(window, operation);
	if (!error && operation->len)
		error = is_own_copy(operation) ? copy_at_own_rank(operation)
					       : start_at_peer(operation);
	if (!error && osc_is_self(operation->peer))
		osc_send(operation->peer);
	return osc_leave(error);
}

static int rput(const void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t disp,
		int target_count, ompi_datatype_t *target_type, ompi_win_t *win,
		ompi_request_t **request)
{
	struct operation operation = { .operand = { origin, count, type },
				       .target = { NULL, target_count, target_type },
				       .op = MPI_REPLACE,
				       .rank = rank,
				       .disp = disp,
				       .request = request };

	return start(&operation, win);
}

static int rget(void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t disp,
		int target_count, ompi_datatype_t *target_type, ompi_win_t *win,
		ompi_request_t **request)
{
	struct operation operation = { .result = { origin, count, type },
				       .target = { NULL, target_count, target_type },
				       .op = MPI_NO_OP,
				       .rank = rank,
				       .disp = disp,
				       .request = request };

	return start(&operation, win);
}

static int rget_accumulate(const void *origin, int count, ompi_datatype_t *type, void *result,
			   int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t disp,
			   int target_count, ompi_datatype_t *target_type, ompi_op_t *op,
			   ompi_win_t *win, ompi_request_t **request)
{
	struct operation operation = { .operand = { origin, count, op == MPI_NO_OP ? NULL : type },
				       .result = { result, result_count, result_type },
				       .target = { NULL, target_count, target_type },
				       .op = op,
				       .atomic = true,
				       .rank = rank,
				       .disp = disp,
				       .request = request };

	return start(&operation, win);
}

static int compare_and_swap(const void *origin, const void *compare, void *result,
			    ompi_datatype_t *type, int rank, ptrdiff_t disp, ompi_win_t *win)
{
	struct operation operation = { .operand = { origin, 1, type },
				       .result = { result, 1, type },
				       .target = { NULL, 1, type },
				       .compare = compare,
				       .op = MPI_REPLACE,
				       .atomic = true,
				       .rank = rank,
				       .disp = disp };

	return ompi_datatype_is_predefined(type) ? start(&operation, win) : MPI_ERR_TYPE;
}

static int put(const void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t disp,
	       int target_count, ompi_datatype_t *target_type, ompi_win_t *win)
{
	return rput(origin, count, type, rank, disp, target_count, target_type, win, NULL);
}

static int get(void *origin, int count, ompi_datatype_t *type, int rank, ptrdiff_t disp,
	       int target_count, ompi_datatype_t *target_type, ompi_win_t *win)
{
	return rget(origin, count, type, rank, disp, target_count, target_type, win, NULL);
}

static int raccumulate(const void *origin, int count, ompi_datatype_t *type, int rank,
		       ptrdiff_t disp, int target_count, ompi_datatype_t *target_type,
		       ompi_op_t *op, ompi_win_t *win, ompi_request_t **request)
{
	return rget_accumulate(origin, count, type, NULL, 0, NULL, rank, disp, target_count,
			       target_type, op, win, request);
}

static int accumulate(const void *origin, int count, ompi_datatype_t *type, int rank,
		      ptrdiff_t disp, int target_count, ompi_datatype_t *target_type, ompi_op_t *op,
		      ompi_win_t *win)
{
	return raccumulate(origin, count, type, rank, disp, target_count, target_type, op, win,
			   NULL);
}

static int get_accumulate(const void *origin, int count, ompi_datatype_t *type, void *result,
			  int result_count, ompi_datatype_t *result_type, int rank, ptrdiff_t disp,
			  int target_count, ompi_datatype_t *target_type, ompi_op_t *op,
			  ompi_win_t *win)
{
	return rget_accumulate(origin, count, type, result, result_count, result_type, rank, disp,
			       target_count, target_type, op, win, NULL);
}

static int fetch_and_op(const void *origin, void *result, ompi_datatype_t *type, int rank,
			ptrdiff_t disp, ompi_op_t *op, ompi_win_t *win)
{
	return get_accumulate(origin, 1, type, result, 1, type, rank, disp, 1, type, op, win);
}

void osc_set_operations(ompi_osc_base_module_t *module)
{
	module->osc_put = put;
	module->osc_get = get;
	module->osc_accumulate = accumulate;
	module->osc_get_accumulate = get_accumulate;
	module->osc_fetch_and_op = fetch_and_op;
	module->osc_compare_and_swap = compare_and_swap;
	module->osc_rput = rput;
	module->osc_rget = rget;
	module->osc_raccumulate = raccumulate;
	module->osc_rget_accumulate = rget_accumulate;
}
