#include "engine/rma/target.h"

#include "base/log.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/device/staged.h"
#include "engine/rma/device.h"
#include "engine/rma/initiator.h"
#include "engine/rma/mr_table.h"
#include "engine/rndv/net.h"
#include "engine/rndv/rndv.h"
#include "link/revoke.h"

enum {
	MOST_UNREAD = 1 << 18
};

/* A private copy of a frame's header, and what its key leads to. */
struct rma_request {
	struct channel *channel;
	unsigned flags;
	uint64_t ticket, key, offset, data;
	union shape shape;
	const char *payload;
	size_t payload_len;
	const struct region *region;
	struct buffer memory;
};

CLT_INLINE const struct region *find_region(const struct engine *engine, uint64_t key)
{
	const struct region *region = clt_table_get(&engine->binding.regions->by_key, key);

	return region && region_admits(region, engine) ? region : NULL;
}

/* Gives 0 or a positive error number. */
CLT_INLINE int locate(struct rma_request *request)
{
	const struct engine *engine = request->channel->engine;
	uint64_t rights = frame_rights(request->flags);

	request->region = find_region(engine, request->key);
	if (clt_unlikely(!request->region))
		return FI_EKEYREJECTED;
	if (clt_unlikely(rights & ~engine->binding.rights))
		return FI_EACCES;
	return extent_slice(&request->region->extent, request->offset, request->shape.len, rights,
			    &request->memory);
}

static bool put_refusal(struct link *link, unsigned flags, uint64_t ticket, int error)
{
	if (!put_reply(link, FRAME_REFUSAL, flags, ticket, (uint64_t)error))
		return false;
	link->rx.refusals++;
	return true;
}

static CLT_NOINLINE int refuse(const struct rma_request *request, int error)
{
	if (!put_refusal(&request->channel->link, request->flags, request->ticket, error))
		return FRAME_LEFT;
	clt_info("refused a peer's access to %zu bytes at %#zx: %s", (size_t)request->shape.len,
		 (size_t)request->offset, strerror(error));
	request->channel->engine->stats.refused++;
	request->channel->rma.result_bytes = 0;
	return FRAME_TAKEN;
}

CLT_INLINE struct completion event_of(const struct rma_request *request)
{
	struct completion event = {
		.entry = { .flags = (request->flags & FRAME_IS_ATOMIC ? FI_ATOMIC : FI_RMA) |
				    (request->flags & FRAME_READS ? FI_REMOTE_READ
								  : FI_REMOTE_WRITE),
			   .len = request->shape.len },
		.source = FI_ADDR_NOTAVAIL,
	};

	if (request->flags & FRAME_HAS_DATA) {
		event.entry.flags |= FI_REMOTE_CQ_DATA;
		event.entry.data = request->data;
		if (request->channel->engine->binding.report_source)
			event.source = channel_addr(request->channel);
	}
	return event;
}

/* written is the region, if the operation could change it. */
CLT_INLINE void announce(struct engine *engine, const struct completion *event,
			 const struct region *written)
{
	engine->stats.served++;
	report(engine, event, event->entry.flags & FI_REMOTE_CQ_DATA ? FI_COMPLETION : 0);
	if (written && written->counter)
		counter_note(written->counter, event->entry.len, false);
}

CLT_INLINE int finish(const struct rma_request *request)
{
	struct completion event = event_of(request);

	request->channel->rma.result_bytes = 0;
	announce(request->channel->engine, &event,
		 request->flags & FRAME_WRITES ? request->region : NULL);
	return FRAME_TAKEN;
}

CLT_INLINE bool is_on_device(const struct rma_request *request)
{
	return clt_unlikely(request->region->hmem) && device_holds(&request->memory);
}

CLT_INLINE int write_payload(const struct rma_request *request, size_t at)
{
	if (clt_unlikely(request->region->hmem))
		return rma_device_write(&request->memory, at, request->payload,
					request->payload_len);
	buffer_write(&request->memory, at, request->payload, request->payload_len);
	return 0;
}

CLT_INLINE int target_write(struct rma_request *request)
{
	int error = locate(request) ?: write_payload(request, 0);

	return clt_unlikely(error) ? refuse(request, error) : finish(request);
}

/* Each part names the whole range, and the last one gives the verdict. */
static int target_write_part(struct rma_request *request)
{
	struct channel *channel = request->channel;
	size_t at = channel->rma.written_bytes, end = at + request->payload_len;
	int error = locate(request), verdict = FRAME_TAKEN;

	if (end > request->shape.len)
		return -EPROTO;
	if (!at)
		channel->rma.written_region = error ? 0 : request->region->serial;
	if (!error && request->region->serial != channel->rma.written_region)
		error = FI_EKEYREJECTED;
	if (!error && (error = write_payload(request, at)))
		channel->rma.written_region = 0;
	if (end == request->shape.len)
		verdict = error ? refuse(request, error) : finish(request);
	if (verdict == FRAME_TAKEN)
		channel->rma.written_bytes = end < request->shape.len ? end : 0;
	return verdict;
}

static void apply_in_pieces(struct atomic atomic, const struct buffer *memory, size_t at,
			    size_t len, char *result)
{
	struct buffer slice;

	iov_slice(memory->iov, at, len, &slice);
	for (size_t i = 0, done = 0; i < slice.count; done += slice.iov[i++].iov_len)
		atomic_apply(atomic_from(atomic, at + done), slice.iov[i].iov_base,
			     result ? result + done : NULL, slice.iov[i].iov_len);
}

/* Gives 0 or a positive error number. */
CLT_INLINE int apply(const struct rma_request *request, size_t at, size_t len, char *result)
{
	size_t inputs = atomic_inputs(request->shape.op);
	const struct atomic atomic = { request->shape.op, request->shape.type,
				       inputs > 0 ? request->payload : NULL,
				       inputs > 1 ? request->payload + request->shape.len : NULL };

	if (is_on_device(request))
		return rma_device_apply(atomic, &request->memory, at, len, result);
	if (clt_likely(request->memory.count == 1 && !at))
		atomic_apply(atomic, request->memory.iov[0].iov_base, result, len);
	else
		apply_in_pieces(atomic, &request->memory, at, len, result);
	return 0;
}

/* With no staging space, the result goes in pieces that need none. Gives the frame's verdict. */
CLT_INLINE int put_result(const struct rma_request *request)
{
	struct channel *channel = request->channel;
	size_t *at = &channel->rma.result_bytes;
	struct link *link = &channel->link;
	int error;

	do {
		size_t len = request->shape.len - *at;

		if (len <= frame_room(DATA_WORDS) || *at || !link_reserve(link, 1, len)) {
			if (!link_reserve_reply(link))
				return FRAME_LEFT;
			len = len <= frame_room(DATA_WORDS) ? len : RESULT_PIECE;
		}
		if (!(request->flags & FRAME_IS_ATOMIC))
			stage(channel, DATA_WORDS, &request->memory, *at, len);
		else if (clt_unlikely(error = apply(request, *at, len,
						    link_payload(link, DATA_WORDS, len))))
			return refuse(request, error);
		link_slot(link)->word[WORD_TICKET] = request->ticket;
		link_publish(link, FRAME_RESULT, 0, DATA_WORDS, len);
		*at += len;
	} while (*at < request->shape.len);
	return finish(request);
}

static CLT_NOINLINE int put_result_from_device(struct rma_request request)
{
	char bytes[SHORT_RMA];
	int error = device_gather(bytes, &request.memory);

	request.memory = BUFFER_AT(bytes, request.shape.len);
	return error ? refuse(&request, -error) : put_result(&request);
}

CLT_INLINE int target_read(struct rma_request *request)
{
	struct link *link = &request->channel->link;
	int error = locate(request), verdict;

	if (!revoke_enter(link, REVOKE_SHORT_READS, request->ticket))
		return finish(request);
	if (clt_unlikely(error))
		verdict = refuse(request, error);
	else
		verdict = is_on_device(request) ? put_result_from_device(*request)
						: put_result(request);
	if (verdict == FRAME_TAKEN)
		revoke_mark_answered(link, REVOKE_SHORT_READS, request->ticket);
	else
		revoke_leave(link, REVOKE_SHORT_READS);
	return verdict;
}

/* Sizes are powers of two. */
CLT_INLINE bool holds_whole_elements(const struct buffer *memory, size_t size)
{
	size_t lengths = 0;

	for (size_t i = 0; i < memory->count; i++)
		lengths |= memory->iov[i].iov_len;
	return !(lengths & (size - 1));
}

CLT_INLINE int target_atomic(struct rma_request *request)
{
	size_t size = atomic_size(request->shape.op, request->shape.type);
	size_t inputs = atomic_inputs(request->shape.op);
	int error;

	if (!size || request->payload_len != request->shape.len * inputs ||
	    !inputs != !(request->flags & FRAME_WRITES))
		return -EPROTO;
	error = locate(request);
	if (clt_unlikely(error || !holds_whole_elements(&request->memory, size)))
		return refuse(request, error ? error : FI_EINVAL);
	if (request->flags & FRAME_READS)
		return put_result(request);
	error = apply(request, 0, request->shape.len, NULL);
	return clt_unlikely(error) ? refuse(request, error) : finish(request);
}

static const struct op_ops target_ops;

/* Makes the op for a long read or write. Without one, *verdict is the frame's. */
static struct op *admit(struct rma_request *request, int *verdict)
{
	struct engine *engine = request->channel->engine;
	int error = locate(request), found = 0;
	struct op *op;

	if (!error && request->region->hmem)
		found = device_open_from(&engine->device_buffers, &request->memory, true);
	error = found < 0 ? -found : error;
	*verdict = error ? refuse(request, error) : FRAME_TAKEN;
	if (error)
		return NULL;
	/* It follows the messages before it, whose copies may still be in a batch. */
	if (found)
		stream_submit(device_buffer_of(&request->memory)->stream);
	op = clt_pool_get(&engine->ops);
	op->result = event_of(request);
	op->flags = (op->result.entry.flags & OP_AT_TARGET) | (found ? FI_HMEM : 0);
	op->ops = &target_ops;
	op->buffer = request->memory;
	op->rndv.channel = request->channel;
	op->rndv.ticket = request->ticket;
	op->rndv.place = (struct place){ .key = request->key, .serial = request->region->serial };
	return op;
}

/* Between hosts, a read's data word may be the key of a bulk receive. */
static int target_bulk_read(struct rma_request *request)
{
	int error = locate(request);

	if (error)
		return refuse(request, error);
	if (!link_reserve_reply(&request->channel->link))
		return FRAME_LEFT;
	if (is_on_device(request))
		put_reply(&request->channel->link, FRAME_DECLINE, 0, request->ticket, 0);
	else
		rndv_net_send(request->channel, &request->memory, request->ticket, request->data,
			      request->region->serial);
	return FRAME_TAKEN;
}

static int target_long_read(struct rma_request *request)
{
	int verdict = -EPROTO;
	struct op *op = request->ticket & READER_TICKET ? admit(request, &verdict) : NULL;

	if (op) {
		op->rndv.front = 0;
		op->rndv.end = op->buffer.len;
		op->rndv.wants_export = request->data;
		channel_add(request->channel, op, OP_SENDING_DATA);
	}
	return verdict;
}

static bool is_read(const struct op *op)
{
	return op->flags & FI_REMOTE_READ;
}

/* Under the regions' lock. */
static const struct region *region_of(const struct engine *engine, const struct op *op)
{
	const struct region *region = find_region(engine, op->rndv.place.key);

	return region && region->serial == op->rndv.place.serial ? region : NULL;
}

static void leave(struct op *op)
{
	struct channel *channel = op->rndv.channel;

	regions_leave(channel->engine->binding.regions);
	if (is_read(op))
		revoke_leave(&channel->link, REVOKE_LONG_READS);
}

/* Fails if the initiator has revoked it, or with an error if its region has closed. */
static bool enter(struct op *op)
{
	struct channel *channel = op->rndv.channel;

	if (is_read(op) && !revoke_enter(&channel->link, REVOKE_LONG_READS, op->rndv.ticket))
		return false;
	regions_enter(channel->engine->binding.regions);
	if (region_of(channel->engine, op))
		return true;
	leave(op);
	op->result.error = FI_EKEYREJECTED;
	return false;
}

static bool put_fin(struct channel *channel, struct op *op)
{
	if (!op->result.error)
		return put_reply(&channel->link, FRAME_FIN, 0, op->rndv.ticket, 0);
	if (!put_refusal(&channel->link, 0, op->rndv.ticket, op->result.error))
		return false;
	channel->engine->stats.refused++;
	return true;
}

/* A read is announced by its TOUCHED, since the reader may be at the memory until then. */
static void complete(struct engine *engine, struct op *op)
{
	struct completion event = op->result;
	bool announced = !event.error && !is_read(op);
	const struct region *region;

	if (op_is_on_device(op))
		op_close_device(op);
	regions_enter(engine->binding.regions);
	region = region_of(engine, op);
	op_free(engine, op);
	if (announced)
		announce(engine, &event, region);
	regions_leave(engine->binding.regions);
}

static const struct op_ops target_ops = {
	.complete = complete,
	.put_fin = put_fin,
	.enter = enter,
	.leave = leave,
};

/* The rendezvous may end at once, and so starts outside the regions' lock. */
static int target_long_write(struct rma_request *request)
{
	struct regions *regions = request->channel->engine->binding.regions;
	struct rts rts = { .ticket = request->ticket };
	struct op *op;
	int verdict;

	if (request->ticket & READER_TICKET ||
	    !buffer_parse(&rts.remote, request->payload, request->payload_len, request->shape.len))
		return -EPROTO;
	regions_enter(regions);
	op = admit(request, &verdict);
	regions_leave(regions);
	if (op)
		rndv_accept(request->channel, op, &rts);
	return verdict;
}

/* A frame's flags decide which rights it needs, so they must suit what its kind will do. */
CLT_INLINE bool is_well_formed(const struct rma_request *request, unsigned kind)
{
	unsigned action = request->flags & (FRAME_READS | FRAME_WRITES | FRAME_IS_ATOMIC);
	size_t len = request->shape.len;

	switch (kind) {
	case FRAME_WRITE:
	case FRAME_WRITE_PART:
	case FRAME_WRITE_RTS:
		return action == FRAME_WRITES;
	case FRAME_READ:
		return request->flags == FRAME_READS && len <= SHORT_RMA;
	case FRAME_READ_CTS:
		return request->flags == FRAME_READS && len;
	case FRAME_ATOMIC:
		return action > FRAME_IS_ATOMIC && len <= ATOMIC_LIMIT;
	default: /* only a neighbour can have written anything by itself */
		return request->flags == FRAME_READS || request->channel->link.neighbour;
	}
}

CLT_INLINE int target_under_lock(struct rma_request *request, unsigned kind)
{
	switch (kind) {
	case FRAME_WRITE:
		return target_write(request);
	case FRAME_WRITE_PART:
		return target_write_part(request);
	case FRAME_READ:
		return target_read(request);
	case FRAME_ATOMIC:
		return target_atomic(request);
	case FRAME_READ_CTS:
		return request->data && request->channel->link.caps & LINK_BULK
			       ? target_bulk_read(request)
			       : target_long_read(request);
	default:
		request->region = find_region(request->channel->engine, request->key);
		return finish(request);
	}
}

/* Nothing that the program posts limits these completions, so their writer is held up instead. */
CLT_INLINE bool would_flood_queue(const struct rma_request *request)
{
	const struct completions *queue = request->channel->engine->binding.rx;

	return clt_unlikely(request->flags & FRAME_HAS_DATA) && queue &&
	       completions_count(queue) >= MOST_UNREAD;
}

int rma_target_on_frame(struct channel *channel, const struct arrival *arrival)
{
	struct regions *regions = channel->engine->binding.regions;
	unsigned kind = arrival->head.kind;
	struct rma_request request;
	int verdict;

	request.channel = channel;
	request.flags = arrival->head.flags;
	request.ticket = arrival_word(arrival, WORD_TICKET);
	request.key = arrival_word(arrival, WORD_KEY);
	request.offset = arrival_word(arrival, WORD_OFFSET);
	request.data = arrival_word(arrival, WORD_RMA_DATA);
	request.payload_len = arrival->head.len;
	request.shape.bits =
		kind == FRAME_WRITE ? request.payload_len : arrival_word(arrival, WORD_SHAPE);
	request.payload = link_arrival_payload(&channel->link, arrival,
					       kind == FRAME_WRITE ? WRITE_WORDS : RMA_WORDS);
	if (clt_unlikely(!request.payload || !is_well_formed(&request, kind) ||
			 channel->rma.result_bytes > request.shape.len))
		return -EPROTO;
	if (clt_pool_reserve(&channel->engine->ops) || would_flood_queue(&request))
		return FRAME_LEFT;
	if (kind == FRAME_WRITE_RTS)
		return target_long_write(&request);
	regions_enter(regions);
	verdict = target_under_lock(&request, kind);
	regions_leave(regions);
	return verdict;
}
