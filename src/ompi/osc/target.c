/* Serving a peer's records. What needs memory takes it first, so that it can be tried again. */
#include "ompi/osc/window.h"

#include <ompi/datatype/ompi_datatype_internal.h>
#include <stdlib.h>

/* Elements that do not lie side by side in the window are reduced here, under the lock. */
static _Alignas(OSC_ALIGNMENT) char gathered[OSC_FRAGMENT_SIZE];

bool osc_is_defined(const ompi_op_t *op, const ompi_datatype_t *element)
{
	int index = ompi_op_ddt_map[element->id];

	return op == MPI_REPLACE || op == MPI_NO_OP ||
	       ((op->o_flags & OMPI_OP_FLAGS_INTRINSIC) && index >= 0 &&
		op->o_func.intrinsic.fns[index]);
}

static size_t count_runs(const struct osc_record *record)
{
	return clt_max(record->run_count, 1);
}

static struct run run_at(const struct osc_record *record, size_t i)
{
	return record->run_count ? osc_record_runs(record)[i]
				 : (struct run){ record->at, record->len, 1, 0 };
}

static char *address_of(const struct osc_window *window, uint64_t offset)
{
	return (char *)((uintptr_t)window->base + offset);
}

/* Copies between the record's runs and packed bytes. False if a device's copy fails. */
CLT_INLINE bool move_runs(const struct osc_window *window, const struct osc_record *record,
			  char *packed, bool write)
{
	bool is_on_device = osc_is_on_device(address_of(window, run_at(record, 0).at));

	for (size_t i = 0; i < count_runs(record); i++) {
		struct run run = run_at(record, i);

		run.at += (uintptr_t)window->base;
		if (!is_on_device && write)
			run_unpack(packed, run);
		else if (!is_on_device)
			run_pack(packed, run);
		else if (!osc_device_move_run(run, packed, write))
			return false;
		packed += run.count * run.size;
	}
	return true;
}

static bool gather(const struct osc_window *window, const struct osc_record *record, char *to)
{
	return move_runs(window, record, to, false);
}

static bool scatter(const struct osc_window *window, const struct osc_record *record, char *from)
{
	return move_runs(window, record, from, true);
}

/* For pairs such as MPI_DOUBLE_INT, whose operations expect C's padding. */
static void reduce_padded(ompi_op_t *op, char *operands, char *values, size_t len,
			  ompi_datatype_t *element)
{
	_Alignas(OSC_ALIGNMENT) char in[4096], inout[sizeof(in)];
	size_t size = element->super.size, extent = element->super.ub - element->super.lb;

	for (size_t done = 0, part; done < len; done += part) {
		int count = (int)clt_min((len - done) / size, sizeof(in) / extent);

		part = count * size;
		ompi_datatype_sndrcv(operands + done, (int)part, MPI_PACKED, in, count, element);
		ompi_datatype_sndrcv(values + done, (int)part, MPI_PACKED, inout, count, element);
		ompi_op_reduce(op, in, inout, count, element);
		ompi_datatype_sndrcv(inout, count, element, values + done, (int)part, MPI_PACKED);
	}
}

static bool reduce(const struct osc_window *window, struct osc_record *record, ompi_op_t *op,
		   ompi_datatype_t *element)
{
	char *operands = osc_record_data(record), *first = address_of(window, record->at);
	bool padded = !(element->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS);
	int count = (int)(record->len / element->super.size);

	if (!padded && !record->run_count && (uintptr_t)first % element->super.align == 0 &&
	    !osc_is_on_device(first)) {
		ompi_op_reduce(op, operands, first, count, element);
		return true;
	}
	if (!gather(window, record, gathered))
		return false;
	if (padded)
		reduce_padded(op, operands, gathered, record->len, element);
	else
		ompi_op_reduce(op, operands, gathered, count, element);
	return scatter(window, record, gathered);
}

static ompi_datatype_t *element_of(const struct osc_record *record, const ompi_op_t *op)
{
	const ompi_datatype_t *element = NULL;

	if (op && record->type < OMPI_DATATYPE_MPI_MAX_PREDEFINED)
		element = ompi_datatype_basicDatatypes[record->type];
	if (!element || !element->super.size || !osc_is_defined(op, element))
		return NULL;
	return (ompi_datatype_t *)element;
}

static bool update(struct osc_peer *peer, struct osc_record *record)
{
	ompi_datatype_t *element;
	ompi_op_t *op;

	if (!record->has_data)
		return true;
	if (record->op == MPI_REPLACE->o_f_to_c_index)
		return scatter(peer->window, record, osc_record_data(record));
	op = opal_pointer_array_get_item(ompi_op_f_to_c_table, record->op);
	element = element_of(record, op);
	if (element)
		return reduce(peer->window, record, op, element);
	osc_lose_peer(peer, MPI_ERR_INTERN);
	return false;
}

/* Whether the runs have the record's length, and lie in the window. A refusal is remembered. */
static bool admit(struct osc_peer *peer, const struct osc_record *record)
{
	const struct osc_window *window = peer->window;
	size_t left = record->len, i;

	for (i = 0; i < count_runs(record); i++) {
		struct run run = run_at(record, i);
		size_t len;

		if (__builtin_mul_overflow(run.size, run.count, &len) || !len || len > left ||
		    !osc_exposed_covers(&window->exposed, (uintptr_t)window->base, run))
			break;
		left -= len;
	}
	if (i == count_runs(record) && !left)
		return true;
	peer->refused = true;
	return false;
}

static struct osc_record *append_reply(struct osc_peer *peer, uint64_t serial, size_t len,
				       bool refused)
{
	struct osc_record *appended, reply = { .kind = OSC_REPLY,
					       .has_data = !refused,
					       .any_refused = peer->refused,
					       .len = len,
					       .serial = serial };

	appended = osc_append(peer, reply);
	if (appended)
		peer->refused = false;
	return appended;
}

/* The old bytes are wanted unless that is NULL. */
static bool apply(struct osc_peer *peer, struct osc_record *record, char *old)
{
	if (old && !gather(peer->window, record, old))
		return false;
	if (record->kind == OSC_COMPARE_AND_SWAP &&
	    (!old || memcmp(old, osc_record_data(record) + record->len, record->len) != 0))
		return true;
	return update(peer, record);
}

static bool serve_access(struct osc_peer *peer, struct osc_record *record)
{
	bool admitted = admit(peer, record);
	struct osc_record *reply = NULL;

	if (record->serial && !(reply = append_reply(peer, record->serial, record->len, !admitted)))
		return false;
	if (!admitted || apply(peer, record, reply ? osc_record_data(reply) : NULL))
		return true;
	peer->refused = true;
	if (reply) {
		osc_take_back(peer, reply);
		append_reply(peer, record->serial, record->len, true);
	}
	return true;
}

static bool long_done(struct osc_message *message)
{
	bool refused = !message->len || message->request->req_status.MPI_ERROR;

	if (message->serial) {
		message->peer->refused |= refused;
		if (!append_reply(message->peer, message->serial, 0, refused))
			return false;
	}
	free(message);
	return true;
}

/* A refused operation still has its message, with no bytes, so that later ones meet theirs. */
static bool serve_long(struct osc_peer *peer, const struct osc_record *record)
{
	struct osc_message *message = malloc(sizeof(*message));
	struct osc_buffer data = { .type = MPI_BYTE };
	bool put = record->kind == OSC_LONG_PUT, refused_before = peer->refused;

	if (!message)
		return false;
	if (admit(peer, record) && !record->run_count)
		data = (struct osc_buffer){ address_of(peer->window, record->at), record->len,
					    MPI_BYTE };
	else if (!put)
		peer->refused = refused_before; /* the empty message says so */
	*message = (struct osc_message){ .peer = peer,
					 .done = long_done,
					 .serial = put ? record->serial : 0,
					 .len = data.count };
	if (put ? !osc_receive_data(message, data, OSC_TAG_PUT)
		: !osc_send_data(message, data, OSC_TAG_GET))
		free(message);
	return true;
}

/* A shared lock may overtake an exclusive one, or ranks that hold it could wait for each other. */
void osc_grant_locks(struct osc_window *window)
{
	struct osc_peer *peer, *next;

	TAILQ_FOREACH_SAFE (peer, &window->waiting, waiting_entry, next) {
		bool shared = peer->wants == MPI_LOCK_SHARED;

		if (window->holders < 0)
			return;
		if ((window->holders && !shared) || osc_tell(peer, OSC_GRANT, 0))
			continue;
		TAILQ_REMOVE(&window->waiting, peer, waiting_entry);
		window->holders += shared ? 1 : -1;
		peer->holds = peer->wants;
		peer->wants = 0;
	}
}

static void queue_for_lock(struct osc_peer *peer, int type)
{
	if (peer->wants || peer->holds) {
		osc_lose_peer(peer, MPI_ERR_INTERN);
		return;
	}
	peer->wants = type;
	TAILQ_INSERT_TAIL(&peer->window->waiting, peer, waiting_entry);
	osc_grant_locks(peer->window);
}

void osc_release_lock(struct osc_peer *peer)
{
	struct osc_window *window = peer->window;

	if (peer->wants)
		TAILQ_REMOVE(&window->waiting, peer, waiting_entry);
	if (peer->holds)
		window->holders -= peer->holds == MPI_LOCK_SHARED ? 1 : -1;
	peer->wants = peer->holds = 0;
	osc_grant_locks(window);
}

static void serve_notice(struct osc_peer *peer, struct osc_record *record)
{
	switch (record->kind) {
	case OSC_REPLY:
		osc_take_reply(peer, record);
		break;
	case OSC_LOCK_SHARED:
		queue_for_lock(peer, MPI_LOCK_SHARED);
		break;
	case OSC_LOCK_EXCLUSIVE:
		queue_for_lock(peer, MPI_LOCK_EXCLUSIVE);
		break;
	case OSC_GRANT:
		peer->access = OSC_ACCESS_LOCKED;
		break;
	case OSC_UNLOCK:
		osc_release_lock(peer);
		break;
	case OSC_POST:
		peer->posts++;
		break;
	case OSC_COMPLETE:
		peer->exposed_to = false;
		break;
	default:
		osc_lose_peer(peer, MPI_ERR_INTERN);
	}
}

static bool serve_record(struct osc_peer *peer, struct osc_record *record)
{
	switch (record->kind) {
	case OSC_ACCESS:
	case OSC_COMPARE_AND_SWAP:
		return serve_access(peer, record);
	case OSC_LONG_PUT:
	case OSC_LONG_GET:
		return serve_long(peer, record);
	case OSC_FLUSH:
		return append_reply(peer, record->serial, 0, false);
	default:
		serve_notice(peer, record);
		return true;
	}
}

static bool is_whole(const struct osc_record *record, size_t left)
{
	if (left < sizeof(*record))
		return false;
	/* A reply must fit in a fragment too. */
	if (record->kind != OSC_LONG_PUT && record->kind != OSC_LONG_GET &&
	    record->len > OSC_FRAGMENT_SIZE - sizeof(*record))
		return false;
	return osc_record_size(record) <= left;
}

bool osc_serve(struct osc_peer *peer, char *records, size_t len, size_t *served)
{
	while (*served < len && !peer->error) {
		struct osc_record *record = (struct osc_record *)(records + *served);

		if (!is_whole(record, len - *served))
			osc_lose_peer(peer, MPI_ERR_INTERN);
		else if (serve_record(peer, record))
			*served += osc_record_size(record);
		else
			return false;
	}
	return true;
}
