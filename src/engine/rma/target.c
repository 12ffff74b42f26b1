#include "engine/rma/target.h"

#include "base/log.h"
#include "engine/core/channel.h"
#include "engine/core/completion.h"
#include "engine/data/stage.h"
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
CLT_INLINE int locate(struct rma_request *rma_request)
{
	const struct engine *engine = rma_request->channel->engine;
	uint64_t rights = frame_rights(rma_request->flags);

	rma_request->region = find_region(engine, rma_request->key);
	if (clt_unlikely(!rma_request->region))
		return FI_EKEYREJECTED;
	if (clt_unlikely(rights & ~engine->binding.rights))
		return FI_EACCES;
	return extent_slice(&rma_request->region->extent, rma_request->offset,
			    rma_request->shape.len, rights, &rma_request->memory);
}

static bool put_refusal(struct link *link, unsigned flags, uint64_t ticket, int error)
{
	if (!put_reply(link, FRAME_REFUSAL, flags, ticket, (uint64_t)error))
		return false;
	link->rx.refusals++;
	return true;
}

static CLT_NOINLINE int refuse(const struct rma_request *rma_request, int error)
{
	if (!put_refusal(&rma_request->channel->link, rma_request->flags, rma_request->ticket,
			 error))
		return FRAME_LEFT;
	clt_info("refused a peer's access to %zu bytes at %#zx: %s", (size_t)rma_request->shape.len,
		 (size_t)rma_request->offset, strerror(error));
	rma_request->channel->engine->stats.refused++;
	rma_request->channel->accesses.result_bytes = 0;
	return FRAME_TAKEN;
}

CLT_INLINE struct completion event_of(const struct rma_request *rma_request)
{
	struct completion event = {
		.entry = { .flags = (rma_request->flags & FRAME_IS_ATOMIC ? FI_ATOMIC : FI_RMA) |
				    (rma_request->flags & FRAME_READS ? FI_REMOTE_READ
								      : FI_REMOTE_WRITE),
			   .len = rma_request->shape.len },
		.source = FI_ADDR_NOTAVAIL,
	};

	if (rma_request->flags & FRAME_HAS_DATA) {
		event.entry.flags |= FI_REMOTE_CQ_DATA;
		event.entry.data = rma_request->data;
		if (rma_request->channel->engine->binding.report_source)
			event.source = channel_addr(rma_request->channel);
	}
	return event;
}

/* written is the region, if the access could change it. */
CLT_INLINE void announce(struct engine *engine, const struct completion *event,
			 const struct region *written)
{
	engine->stats.served++;
	report(engine, event, event->entry.flags & FI_REMOTE_CQ_DATA ? FI_COMPLETION : 0);
	if (written && written->counter)
		counter_note(written->counter, event->entry.len, false);
}

CLT_INLINE int finish(const struct rma_request *rma_request)
{
	struct completion event = event_of(rma_request);

	rma_request->channel->accesses.result_bytes = 0;
	announce(rma_request->channel->engine, &event,
		 rma_request->flags & FRAME_WRITES ? rma_request->region : NULL);
	return FRAME_TAKEN;
}

CLT_INLINE int target_write(struct rma_request *rma_request)
{
	int error = locate(rma_request);

	if (clt_unlikely(error))
		return refuse(rma_request, error);
	buffer_write(&rma_request->memory, 0, rma_request->payload, rma_request->payload_len);
	return finish(rma_request);
}

/* Each part names the whole range, and the last one gives the verdict. */
static int target_write_part(struct rma_request *rma_request)
{
	struct channel *channel = rma_request->channel;
	size_t at = channel->accesses.written_bytes, end = at + rma_request->payload_len;
	int error = locate(rma_request), verdict = FRAME_TAKEN;

	if (end > rma_request->shape.len)
		return -EPROTO;
	if (!at)
		channel->accesses.written_region = error ? 0 : rma_request->region->serial;
	if (!error && rma_request->region->serial != channel->accesses.written_region)
		error = FI_EKEYREJECTED;
	if (!error)
		buffer_write(&rma_request->memory, at, rma_request->payload,
			     rma_request->payload_len);
	if (end == rma_request->shape.len)
		verdict = error ? refuse(rma_request, error) : finish(rma_request);
	if (verdict == FRAME_TAKEN)
		channel->accesses.written_bytes = end < rma_request->shape.len ? end : 0;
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

CLT_INLINE void apply(const struct rma_request *rma_request, size_t at, size_t len, char *result)
{
	size_t inputs = atomic_inputs(rma_request->shape.op);
	const struct atomic atomic = { rma_request->shape.op, rma_request->shape.type,
				       inputs > 0 ? rma_request->payload : NULL,
				       inputs > 1 ? rma_request->payload + rma_request->shape.len
						  : NULL };

	if (clt_likely(rma_request->memory.count == 1 && !at))
		atomic_apply(atomic, rma_request->memory.iov[0].iov_base, result, len);
	else
		apply_in_pieces(atomic, &rma_request->memory, at, len, result);
}

/* With no staging space, the result goes in pieces that need none. False if the ring is full. */
CLT_INLINE bool put_result(const struct rma_request *rma_request)
{
	struct channel *channel = rma_request->channel;
	size_t *at = &channel->accesses.result_bytes;
	struct link *link = &channel->link;

	do {
		size_t len = rma_request->shape.len - *at;

		if (len <= frame_room(DATA_WORDS) || *at || !link_reserve(link, 1, len)) {
			if (!link_reserve_reply(link))
				return false;
			len = len <= frame_room(DATA_WORDS) ? len : RESULT_PIECE;
		}
		if (rma_request->flags & FRAME_IS_ATOMIC)
			apply(rma_request, *at, len, link_payload(link, DATA_WORDS, len));
		else
			stage(channel, DATA_WORDS, rma_request->memory.iov,
			      rma_request->memory.count, *at, len);
		link_slot(link)->word[WORD_TICKET] = rma_request->ticket;
		link_publish(link, FRAME_RESULT, 0, DATA_WORDS, len);
		*at += len;
	} while (*at < rma_request->shape.len);
	return true;
}

CLT_INLINE int target_read(struct rma_request *rma_request)
{
	struct link *link = &rma_request->channel->link;
	int error = locate(rma_request), verdict;

	if (!revoke_enter(link, REVOKE_SHORT_READS, rma_request->ticket))
		return finish(rma_request);
	if (clt_unlikely(error))
		verdict = refuse(rma_request, error);
	else
		verdict = put_result(rma_request) ? finish(rma_request) : FRAME_LEFT;
	if (verdict == FRAME_TAKEN)
		revoke_mark_answered(link, REVOKE_SHORT_READS, rma_request->ticket);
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

CLT_INLINE int target_atomic(struct rma_request *rma_request)
{
	size_t size = atomic_size(rma_request->shape.op, rma_request->shape.type);
	size_t inputs = atomic_inputs(rma_request->shape.op);
	int error;

	if (!size || rma_request->payload_len != rma_request->shape.len * inputs ||
	    !inputs != !(rma_request->flags & FRAME_WRITES))
		return -EPROTO;
	error = locate(rma_request);
	if (clt_unlikely(error || !holds_whole_elements(&rma_request->memory, size)))
		return refuse(rma_request, error ? error : FI_EINVAL);
	if (!(rma_request->flags & FRAME_READS))
		apply(rma_request, 0, rma_request->shape.len, NULL);
	else if (!put_result(rma_request))
		return FRAME_LEFT;
	return finish(rma_request);
}

/* Makes the operation for a long access. Without one, *verdict is the frame's. */
static struct op *admit(struct rma_request *rma_request, int *verdict)
{
	int error = locate(rma_request);
	struct op *op;

	*verdict = error ? refuse(rma_request, error) : FRAME_TAKEN;
	if (error)
		return NULL;
	op = clt_pool_get(&rma_request->channel->engine->ops);
	op->result = event_of(rma_request);
	op->flags = OP_AT_TARGET;
	op->buffer = rma_request->memory;
	op->rndv.channel = rma_request->channel;
	op->rndv.ticket = rma_request->ticket;
	op->rndv.place =
		(struct place){ .key = rma_request->key, .serial = rma_request->region->serial };
	return op;
}

/* Between hosts, a read's data word may be the key of a landing. */
static int target_bulk_read(struct rma_request *rma_request)
{
	int error = locate(rma_request);

	if (error)
		return refuse(rma_request, error);
	if (!link_reserve_reply(&rma_request->channel->link))
		return FRAME_LEFT;
	rndv_net_send(rma_request->channel, &rma_request->memory, rma_request->ticket,
		      rma_request->data, rma_request->region->serial);
	return FRAME_TAKEN;
}

static int target_long_read(struct rma_request *rma_request)
{
	int verdict = -EPROTO;
	struct op *op = rma_request->ticket & READER_TICKET ? admit(rma_request, &verdict) : NULL;

	if (op) {
		op->rndv.front = 0;
		op->rndv.end = op->buffer.len;
		channel_add(rma_request->channel, op, OP_SENDING_DATA);
	}
	return verdict;
}

static bool is_read(const struct op *op)
{
	return op->result.entry.flags & FI_REMOTE_READ;
}

/* Under the regions' lock. */
static const struct region *region_of(const struct engine *engine, const struct op *op)
{
	const struct region *region = find_region(engine, op->rndv.place.key);

	return region && region->serial == op->rndv.place.serial ? region : NULL;
}

bool rma_target_enter(struct op *op)
{
	struct channel *channel = op->rndv.channel;

	if (is_read(op) && !revoke_enter(&channel->link, REVOKE_LONG_READS, op->rndv.ticket))
		return false;
	regions_enter(channel->engine->binding.regions);
	if (region_of(channel->engine, op))
		return true;
	rma_target_leave(op);
	op->result.error = FI_EKEYREJECTED;
	return false;
}

void rma_target_leave(struct op *op)
{
	struct channel *channel = op->rndv.channel;

	regions_leave(channel->engine->binding.regions);
	if (is_read(op))
		revoke_leave(&channel->link, REVOKE_LONG_READS);
}

bool rma_target_refuse(struct channel *channel, const struct op *op)
{
	if (!put_refusal(&channel->link, 0, op->rndv.ticket, op->result.error))
		return false;
	channel->engine->stats.refused++;
	return true;
}

/* A read is announced by its TOUCHED, since the reader may be at the memory until then. */
void rma_target_end(struct engine *engine, struct op *op)
{
	struct completion event = op->result;
	bool announced = !event.error && !is_read(op);
	const struct region *region;

	regions_enter(engine->binding.regions);
	region = region_of(engine, op);
	op_free(engine, op);
	if (announced)
		announce(engine, &event, region);
	regions_leave(engine->binding.regions);
}

/* The transfer may end at once, and so starts outside the regions' lock. */
static int target_long_write(struct rma_request *rma_request)
{
	struct regions *regions = rma_request->channel->engine->binding.regions;
	struct rts rts = { .ticket = rma_request->ticket };
	struct op *op;
	int verdict;

	if (rma_request->ticket & READER_TICKET ||
	    !buffer_parse(&rts.remote, rma_request->payload, rma_request->payload_len,
			  rma_request->shape.len))
		return -EPROTO;
	regions_enter(regions);
	op = admit(rma_request, &verdict);
	regions_leave(regions);
	if (op)
		rndv_accept(rma_request->channel, op, &rts);
	return verdict;
}

/* A frame's flags decide which rights it needs, so they must suit what its kind will do. */
CLT_INLINE bool is_well_formed(const struct rma_request *rma_request, unsigned kind)
{
	unsigned action = rma_request->flags & (FRAME_READS | FRAME_WRITES | FRAME_IS_ATOMIC);
	size_t len = rma_request->shape.len;

	switch (kind) {
	case FRAME_WRITE:
	case FRAME_WRITE_PART:
	case FRAME_WRITE_RTS:
		return action == FRAME_WRITES;
	case FRAME_READ:
		return rma_request->flags == FRAME_READS && len <= SHORT_RMA;
	case FRAME_READ_CTS:
		return rma_request->flags == FRAME_READS && len;
	case FRAME_ATOMIC:
		return action > FRAME_IS_ATOMIC && len <= ATOMIC_LIMIT;
	default: /* only a neighbour can have written anything by itself */
		return rma_request->flags == FRAME_READS || rma_request->channel->link.neighbour;
	}
}

CLT_INLINE int target_under_lock(struct rma_request *rma_request, unsigned kind)
{
	switch (kind) {
	case FRAME_WRITE:
		return target_write(rma_request);
	case FRAME_WRITE_PART:
		return target_write_part(rma_request);
	case FRAME_READ:
		return target_read(rma_request);
	case FRAME_ATOMIC:
		return target_atomic(rma_request);
	case FRAME_READ_CTS:
		return rma_request->data && rma_request->channel->link.caps & LINK_BULK
			       ? target_bulk_read(rma_request)
			       : target_long_read(rma_request);
	default:
		rma_request->region = find_region(rma_request->channel->engine, rma_request->key);
		return finish(rma_request);
	}
}

/* Nothing that the program posts limits these completions, so their writer is held up instead. */
CLT_INLINE bool would_flood_queue(const struct rma_request *rma_request)
{
	const struct completions *queue = rma_request->channel->engine->binding.rx;

	return clt_unlikely(rma_request->flags & FRAME_HAS_DATA) && queue &&
	       completions_count(queue) >= MOST_UNREAD;
}

int rma_target_on_frame(struct channel *channel, const struct arrival *arrival)
{
	struct regions *regions = channel->engine->binding.regions;
	unsigned kind = arrival->head.kind;
	struct rma_request rma_request;
	int verdict;

	rma_request.channel = channel;
	rma_request.flags = arrival->head.flags;
	rma_request.ticket = arrival_word(arrival, WORD_TICKET);
	rma_request.key = arrival_word(arrival, WORD_KEY);
	rma_request.offset = arrival_word(arrival, WORD_OFFSET);
	rma_request.data = arrival_word(arrival, WORD_RMA_DATA);
	rma_request.payload_len = arrival->head.len;
	rma_request.shape.bits =
		kind == FRAME_WRITE ? rma_request.payload_len : arrival_word(arrival, WORD_SHAPE);
	rma_request.payload = link_arrival_payload(&channel->link, arrival,
						   kind == FRAME_WRITE ? WRITE_WORDS : RMA_WORDS);
	if (clt_unlikely(!rma_request.payload || !is_well_formed(&rma_request, kind) ||
			 channel->accesses.result_bytes > rma_request.shape.len))
		return -EPROTO;
	if (clt_pool_reserve(&channel->engine->ops) || would_flood_queue(&rma_request))
		return FRAME_LEFT;
	if (kind == FRAME_WRITE_RTS)
		return target_long_write(&rma_request);
	regions_enter(regions);
	verdict = target_under_lock(&rma_request, kind);
	regions_leave(regions);
	return verdict;
}
