#include "engine/rndv/device.h"

#include "engine/device/ipc.h"

static bool is_own_process(const struct channel *channel)
{
	return channel->link.pid == channel->engine->pid;
}

bool rndv_device_fetch(struct channel *channel, const struct buffer *buffer, size_t offset,
		       size_t len)
{
	if (device_fetch(device_buffer_of(buffer), offset, len))
		return true;
	channel_abort(channel, FI_EIO, "a copy from device memory has failed");
	return false;
}

static bool may_use_handles(const struct channel *channel, const struct op *op)
{
	return device_prefers_rndv(channel, op->rndv.end) &&
	       channel->engine->tunables.copy != ENGINE_COPY_STAGED;
}

/* A reader must be able to see afterwards that the region was still open. */
bool rndv_device_can_import(const struct channel *channel, const struct op *op)
{
	return may_use_handles(channel, op) && device_buffer_of(&op->buffer)->memory.count &&
	       (!(op->flags & FI_READ) || op->rndv.place.mr_ref.mr_slot);
}

static bool put_export(struct channel *channel, const struct op *op)
{
	const struct device_buffer *from = device_buffer_of(&op->buffer);
	struct device_export export = { .offset = (uintptr_t)from->memory.iov[0].iov_base };
	struct link *link = &channel->link;

	if (!may_use_handles(channel, op) || from->memory.count != 1 ||
	    (!is_own_process(channel) &&
	     !ipc_export(&channel->engine->device_ipc, link, from, &export)))
		return false;
	/* A read follows the messages before it, but the reader's stream does not follow ours. */
	if (op->flags & OP_AT_TARGET && !stream_wait(from->stream, UINT64_MAX))
		return false;
	memcpy(link_payload(link, DATA_WORDS, sizeof(export)), &export, sizeof(export));
	link_slot(link)->word[WORD_TICKET] = op->rndv.ticket;
	link_publish(link, FRAME_EXPORT, 0, DATA_WORDS, sizeof(export));
	return true;
}

/* An end of 0 also lets the receiver ask again. */
bool rndv_device_prepare_data(struct channel *channel, struct op *op, size_t len)
{
	struct rndv *rndv = &op->rndv;
	bool is_exported = rndv->wants_export && put_export(channel, op);

	rndv->wants_export = false;
	if (!is_exported && rndv_device_fetch(channel, &op->buffer, rndv->front, len))
		return true;
	rndv->front = rndv->end = 0;
	return false;
}

/* Whether the peer may have taken its buffer back, and so have used it again or freed it. */
static bool is_withdrawn(const struct channel *channel, const struct op *op)
{
	return channel_end_of(channel) ||
	       (op->flags & FI_READ && !mr_ref_holds(op->rndv.place.mr_ref));
}

static bool import(struct channel *channel, const struct op *op, const struct device_export *export)
{
	struct device_buffer *to = device_buffer_of(&op->buffer);

	if (is_withdrawn(channel, op))
		return false;
	if (!is_own_process(channel))
		return ipc_read(&channel->engine->device_ipc, &channel->link, export, to,
				op->rndv.end);
	device_copy_from(to, export->offset, op->rndv.end);
	return true;
}

int rndv_device_on_export(struct channel *channel, const struct arrival *arrival)
{
	const void *payload = link_arrival_payload(&channel->link, arrival, DATA_WORDS);
	struct op *op = channel_first(channel, OP_CTS_SENT);
	enum op_state next = OP_FINISHED;
	struct device_export export;

	if (!payload || arrival->head.len != sizeof(export) || !op || !op->rndv.wants_export ||
	    op->rndv.front || op->rndv.ticket != arrival_word(arrival, WORD_TICKET))
		return -EPROTO;
	memcpy(&export, payload, sizeof(export));
	op->rndv.wants_export = false;
	if (op_enter(op)) {
		next = import(channel, op, &export) ? OP_IMPORTING : OP_ACCEPTED;
		op_leave(op);
	}
	channel_move(op, next);
	return FRAME_TAKEN;
}

static void finish_import(struct channel *channel, struct op *op)
{
	struct rndv *rndv = &op->rndv;

	device_wait(device_buffer_of(&op->buffer));
	if (is_withdrawn(channel, op)) {
		channel_move(op, OP_ACCEPTED);
		return;
	}
	channel->engine->stats.device_bytes += rndv->end;
	rndv->front = rndv->end;
	channel_move(op, OP_FINISHED);
}

void rndv_device_advance(struct channel *channel)
{
	struct op *op;

	while ((op = channel_first(channel, OP_IMPORTING)))
		finish_import(channel, op);
	while ((op = channel_first(channel, OP_UPLOADING))) {
		channel_remove(op);
		op_complete(channel->engine, op);
	}
}
