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
struct visit {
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
CLT_INLINE int locate(struct visit *visit)
{
	const struct engine *engine = visit->channel->engine;
	uint64_t rights = frame_rights(visit->flags);

	visit->region = find_region(engine, visit->key);
	if (clt_unlikely(!visit->region))
		return FI_EKEYREJECTED;
	if (clt_unlikely(rights & ~engine->binding.rights))
		return FI_EACCES;
	return extent_slice(&visit->region->extent, visit->offset, visit->shape.len, rights,
			    &visit->memory);
}

static bool put_refusal(struct link *link, unsigned flags, uint64_t ticket, int error)
{
	if (!transfer_reply(link, FRAME_REFUSAL, flags, ticket, (uint64_t)error))
		return false;
	link->rx.refusals++;
	return true;
}

static CLT_NOINLINE int refuse(const struct visit *visit, int error)
{
	if (!put_refusal(&visit->channel->link, visit->flags, visit->ticket, error))
		return FRAME_LEFT;
	clt_info("refused a peer's access to %zu bytes at %#zx: %s", (size_t)visit->shape.len,
		 (size_t)visit->offset, fi_strerror(error));
	visit->channel->engine->stats.refused++;
	visit->channel->accesses.served_bytes = 0;
	return FRAME_TAKEN;
}

CLT_INLINE struct completion event_of(const struct visit *visit)
{
	struct completion event = {
		.entry = { .flags = (visit->flags & FRAME_IS_ATOMIC ? FI_ATOMIC : FI_RMA) |
				    (visit->flags & FRAME_READS ? FI_REMOTE_READ : FI_REMOTE_WRITE),
			   .len = visit->shape.len },
		.source = FI_ADDR_NOTAVAIL,
	};

	if (visit->flags & FRAME_HAS_DATA) {
		event.entry.flags |= FI_REMOTE_CQ_DATA;
		event.entry.data = visit->data;
		if (visit->channel->engine->binding.report_source)
			event.source = channel_addr(visit->channel);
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

CLT_INLINE int finish(const struct visit *visit)
{
	struct completion event = event_of(visit);

	visit->channel->accesses.served_bytes = 0;
	announce(visit->channel->engine, &event,
		 visit->flags & FRAME_WRITES ? visit->region : NULL);
	return FRAME_TAKEN;
}

CLT_INLINE int serve_write(struct visit *visit)
{
	int error = locate(visit);

	if (clt_unlikely(error))
		return refuse(visit, error);
	buffer_write(&visit->memory, 0, visit->payload, visit->payload_len);
	return finish(visit);
}

/* Each part names the whole range, and the last one gives the verdict. */
static int serve_write_part(struct visit *visit)
{
	struct channel *channel = visit->channel;
	size_t at = channel->accesses.written_bytes, end = at + visit->payload_len;
	int error = locate(visit), verdict = FRAME_TAKEN;

	if (end > visit->shape.len)
		return -EPROTO;
	if (!at)
		channel->accesses.written_region = error ? 0 : visit->region->serial;
	if (!error && visit->region->serial != channel->accesses.written_region)
		error = FI_EKEYREJECTED;
	if (!error)
		buffer_write(&visit->memory, at, visit->payload, visit->payload_len);
	if (end == visit->shape.len)
		verdict = error ? refuse(visit, error) : finish(visit);
	if (verdict == FRAME_TAKEN)
		channel->accesses.written_bytes = end < visit->shape.len ? end : 0;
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

CLT_INLINE void apply(const struct visit *visit, size_t at, size_t len, char *result)
{
	size_t inputs = atomic_inputs(visit->shape.op);
	const struct atomic atomic = { visit->shape.op, visit->shape.type,
				       inputs > 0 ? visit->payload : NULL,
				       inputs > 1 ? visit->payload + visit->shape.len : NULL };

	if (clt_likely(visit->memory.count == 1 && !at))
		atomic_apply(atomic, visit->memory.iov[0].iov_base, result, len);
	else
		apply_in_pieces(atomic, &visit->memory, at, len, result);
}

/* With no staging space, the result goes in pieces that need none. False if the ring is full. */
CLT_INLINE bool put_result(const struct visit *visit)
{
	struct channel *channel = visit->channel;
	size_t *at = &channel->accesses.served_bytes;
	struct link *link = &channel->link;

	do {
		size_t len = visit->shape.len - *at;

		if (len <= frame_room(DATA_WORDS) || *at || !link_reserve(link, 1, len)) {
			if (!link_reserve_reply(link))
				return false;
			len = len <= frame_room(DATA_WORDS) ? len : RESULT_PIECE;
		}
		if (visit->flags & FRAME_IS_ATOMIC)
			apply(visit, *at, len, link_payload(link, DATA_WORDS, len));
		else
			stage(channel, DATA_WORDS, visit->memory.iov, visit->memory.count, *at,
			      len);
		link_slot(link)->word[WORD_TICKET] = visit->ticket;
		link_publish(link, FRAME_RESULT, 0, DATA_WORDS, len);
		*at += len;
	} while (*at < visit->shape.len);
	return true;
}

CLT_INLINE int serve_read(struct visit *visit)
{
	struct link *link = &visit->channel->link;
	int error = locate(visit), verdict;

	if (!baton_take(link, BATON_SHORT_READS, visit->ticket))
		return finish(visit);
	if (clt_unlikely(error))
		verdict = refuse(visit, error);
	else
		verdict = put_result(visit) ? finish(visit) : FRAME_LEFT;
	if (verdict == FRAME_TAKEN)
		baton_mark_answered(link, BATON_SHORT_READS, visit->ticket);
	else
		baton_drop(link, BATON_SHORT_READS);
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

CLT_INLINE int serve_atomic(struct visit *visit)
{
	size_t size = atomic_size(visit->shape.op, visit->shape.type);
	size_t inputs = atomic_inputs(visit->shape.op);
	int error;

	if (!size || visit->payload_len != visit->shape.len * inputs ||
	    !inputs != !(visit->flags & FRAME_WRITES))
		return -EPROTO;
	error = locate(visit);
	if (clt_unlikely(error || !holds_whole_elements(&visit->memory, size)))
		return refuse(visit, error ? error : FI_EINVAL);
	if (!(visit->flags & FRAME_READS))
		apply(visit, 0, visit->shape.len, NULL);
	else if (!put_result(visit))
		return FRAME_LEFT;
	return finish(visit);
}

/* Makes the operation for a long access. Without one, *verdict is the frame's. */
static struct op *admit(struct visit *visit, int *verdict)
{
	int error = locate(visit);
	struct op *op;

	*verdict = error ? refuse(visit, error) : FRAME_TAKEN;
	if (error)
		return NULL;
	op = clt_pool_get(&visit->channel->engine->ops);
	op->result = event_of(visit);
	op->flags = OP_SERVED;
	op->buffer = visit->memory;
	op->transfer.channel = visit->channel;
	op->transfer.ticket = visit->ticket;
	op->transfer.place = (struct place){ .key = visit->key, .serial = visit->region->serial };
	return op;
}

/* Between hosts, a read's data word may be the key of a landing. */
static int deliver_long_read(struct visit *visit)
{
	int error = locate(visit);

	if (error)
		return refuse(visit, error);
	if (!link_reserve_reply(&visit->channel->link))
		return FRAME_LEFT;
	span_deliver(visit->channel, &visit->memory, visit->ticket, visit->data,
		     visit->region->serial);
	return FRAME_TAKEN;
}

static int serve_long_read(struct visit *visit)
{
	int verdict = -EPROTO;
	struct op *op = visit->ticket & READER_TICKET ? admit(visit, &verdict) : NULL;

	if (op) {
		op->transfer.front = 0;
		op->transfer.end = op->buffer.len;
		channel_add(visit->channel, op, OP_PUSHING);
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
	const struct region *region = find_region(engine, op->transfer.place.key);

	return region && region->serial == op->transfer.place.serial ? region : NULL;
}

bool serve_enter(struct op *op)
{
	struct channel *channel = op->transfer.channel;

	if (is_read(op) && !baton_take(&channel->link, BATON_LONG_READS, op->transfer.ticket))
		return false;
	regions_enter(channel->engine->binding.regions);
	if (region_of(channel->engine, op))
		return true;
	serve_leave(op);
	op->result.error = FI_EKEYREJECTED;
	return false;
}

void serve_leave(struct op *op)
{
	struct channel *channel = op->transfer.channel;

	regions_leave(channel->engine->binding.regions);
	if (is_read(op))
		baton_drop(&channel->link, BATON_LONG_READS);
}

bool serve_refuse(struct channel *channel, const struct op *op)
{
	if (!put_refusal(&channel->link, 0, op->transfer.ticket, op->result.error))
		return false;
	channel->engine->stats.refused++;
	return true;
}

/* A read is announced by its TOUCHED, since the reader may be at the memory until then. */
void serve_end(struct engine *engine, struct op *op)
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
static int serve_long_write(struct visit *visit)
{
	struct regions *regions = visit->channel->engine->binding.regions;
	struct offer offer = { .ticket = visit->ticket };
	struct op *op;
	int verdict;

	if (visit->ticket & READER_TICKET ||
	    !buffer_parse(&offer.remote, visit->payload, visit->payload_len, visit->shape.len))
		return -EPROTO;
	regions_enter(regions);
	op = admit(visit, &verdict);
	regions_leave(regions);
	if (op)
		transfer_accept(visit->channel, op, &offer);
	return verdict;
}

/* A frame's flags decide which rights it needs, so they must suit what its kind will do. */
CLT_INLINE bool is_well_formed(const struct visit *visit, unsigned kind)
{
	unsigned action = visit->flags & (FRAME_READS | FRAME_WRITES | FRAME_IS_ATOMIC);
	size_t len = visit->shape.len;

	switch (kind) {
	case FRAME_WRITE:
	case FRAME_WRITE_PART:
	case FRAME_WRITE_OFFER:
		return action == FRAME_WRITES;
	case FRAME_READ:
		return visit->flags == FRAME_READS && len <= SHORT_ACCESS;
	case FRAME_READ_PULL:
		return visit->flags == FRAME_READS && len;
	case FRAME_ATOMIC:
		return action > FRAME_IS_ATOMIC && len <= ATOMIC_LIMIT;
	default: /* only a neighbour can have written anything by itself */
		return visit->flags == FRAME_READS || visit->channel->link.neighbour;
	}
}

CLT_INLINE int serve_under_lock(struct visit *visit, unsigned kind)
{
	switch (kind) {
	case FRAME_WRITE:
		return serve_write(visit);
	case FRAME_WRITE_PART:
		return serve_write_part(visit);
	case FRAME_READ:
		return serve_read(visit);
	case FRAME_ATOMIC:
		return serve_atomic(visit);
	case FRAME_READ_PULL:
		return visit->data && visit->channel->link.remote ? deliver_long_read(visit)
								  : serve_long_read(visit);
	default:
		visit->region = find_region(visit->channel->engine, visit->key);
		return finish(visit);
	}
}

/* Nothing that the program posts limits these completions, so their writer is held up instead. */
CLT_INLINE bool would_flood_queue(const struct visit *visit)
{
	const struct completions *queue = visit->channel->engine->binding.rx;

	return clt_unlikely(visit->flags & FRAME_HAS_DATA) && queue &&
	       completions_count(queue) >= MOST_UNREAD;
}

int serve_frame(struct channel *channel, const struct arrival *arrival)
{
	struct regions *regions = channel->engine->binding.regions;
	unsigned kind = arrival->head.kind;
	struct visit visit;
	int verdict;

	visit.channel = channel;
	visit.flags = arrival->head.flags;
	visit.ticket = arrival_word(arrival, WORD_TICKET);
	visit.key = arrival_word(arrival, WORD_KEY);
	visit.offset = arrival_word(arrival, WORD_OFFSET);
	visit.data = arrival_word(arrival, WORD_ACCESS_DATA);
	visit.payload_len = arrival->head.len;
	visit.shape.bits =
		kind == FRAME_WRITE ? visit.payload_len : arrival_word(arrival, WORD_SHAPE);
	visit.payload = link_arrival_payload(&channel->link, arrival,
					     kind == FRAME_WRITE ? WRITE_WORDS : ACCESS_WORDS);
	if (clt_unlikely(!visit.payload || !is_well_formed(&visit, kind) ||
			 channel->accesses.served_bytes > visit.shape.len))
		return -EPROTO;
	if (clt_pool_reserve(&channel->engine->ops) || would_flood_queue(&visit))
		return FRAME_LEFT;
	if (kind == FRAME_WRITE_OFFER)
		return serve_long_write(&visit);
	regions_enter(regions);
	verdict = serve_under_lock(&visit, kind);
	regions_leave(regions);
	return verdict;
}
