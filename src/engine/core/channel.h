/* What every protocol does with a channel: find it, keep operations on it, and write frames. */
#ifndef ENGINE_CORE_CHANNEL_H
#define ENGINE_CORE_CHANNEL_H

#include "engine/core/state.h"
#include "engine/data/stage.h"

/* The high bits of an fi_addr_t may name a receive context. */
static inline struct route *route_slot(struct engine *engine, fi_addr_t addr)
{
	return &engine->routes[(addr + (addr >> 48) * 37) % ROUTE_COUNT];
}

static inline bool route_is_for(const struct engine *engine, const struct route *route,
				fi_addr_t addr)
{
	return clt_likely(route->addr == addr) && clt_likely(route->version == av_version(engine));
}

/* With any of these, a request leaves its fast path. */
#define SLOW_FLAGS (FI_TRIGGER | FI_FENCE | ENGINE_BY_PROXY)

/* For the fast paths: the channel, if it is known and alive. The caller tests CHANNEL_BLOCKS. */
CLT_INLINE struct channel *route_ready(struct engine *engine, const struct request *request)
{
	const struct route *route = route_slot(engine, request->addr);
	struct channel *channel = route->channel;

	if (clt_unlikely(!route_is_for(engine, route, request->addr) || !channel ||
			 request->flags & SLOW_FLAGS || link_peer_closed(&channel->link)))
		return NULL;
	return channel;
}

/* Has the next operation with that source look its route up again. */
void routes_forget(struct engine *engine, uint64_t source);

/* Has the next round of progress end it, unread. The cause is a constant text, or NULL. */
void channel_abort(struct channel *channel, int error, const char *cause);

/* As link_end. */
static inline int channel_end_of(const struct channel *channel)
{
	return channel->abort_error ? channel->abort_error : link_end(&channel->link);
}

/* Whether the engine is its own peer, so that its lock covers the buffers at both ends. */
static inline bool is_loopback(const struct channel *channel)
{
	return channel->key == channel->engine->own_key &&
	       channel->link.pid == channel->engine->pid;
}

/* Frees a closed channel once no stored message refers to it, and its departure is over. */
void channel_release(struct channel *channel);

CLT_NOINLINE void channel_look_up_addr(struct channel *channel);

static inline fi_addr_t channel_addr(struct channel *channel)
{
	if (clt_unlikely(channel->addr_version != av_version(channel->engine)))
		channel_look_up_addr(channel);
	return channel->addr;
}

static inline struct op *channel_first(const struct channel *channel, enum op_state state)
{
	return TAILQ_FIRST(&channel->ops[state]);
}

void channel_add(struct channel *channel, struct op *op, enum op_state state);
void channel_remove(struct op *op);

static inline void channel_move(struct op *op, enum op_state state)
{
	channel_remove(op);
	channel_add(op->rndv.channel, op, state);
}

/* Copies the payload of a frame that has been reserved. */
CLT_INLINE void stage(struct channel *channel, unsigned words, const struct buffer *buffer,
		      size_t offset, size_t len)
{
	struct link *link = &channel->link;
	const char *bytes = (const char *)buffer->iov[0].iov_base + offset;

	if (clt_likely(buffer->count == 1 && len <= frame_room(words))) {
		copy_in(link_payload(link, words, len), bytes, len);
	} else if (clt_likely(buffer->count == 1 && len < STAGE_MEASURED_SIZE)) {
		struct staged staged = link_stage_short(link, len);

		copy_in(staged.bytes, bytes, len);
		link_point_at(link, staged);
	} else {
		struct buffer copy; /* so that the original can stay in registers */

		buffer_copy(&copy, buffer);
		stage_any(link, &channel->tuners, words, &copy, offset, len);
	}
}

#define STREAM_FRAMES 8 /* written with none read between them */
#define SHORT_FRAGMENT (BLOCK_SIZE / 2)

/*
 * Bytes for each frame, of that many to stage. Shorter frames let the receiver start sooner, which
 * gains nothing where swap makes them quick to write, or in the midst of a stream.
 */
static inline size_t fragment_size(const struct link *link, const struct buffer *buffer, size_t len)
{
	return len <= 2 * BLOCK_SIZE && !buffer_is_on_device(buffer) && !link->swap.owned &&
			       link->tx.burst < STREAM_FRAMES
		       ? SHORT_FRAGMENT
		       : BLOCK_SIZE;
}

/* A buffer on its way into frames that have nothing between them. */
struct fragments {
	const struct buffer *buffer;
	bool zcopy; /* the frames point into it */
	size_t step, at, len;
};

/* All of them or none, so that the receiver never has to wait for the sender's next call. */
static inline bool fragments_reserve(struct fragments *self, struct channel *channel)
{
	size_t len = self->buffer->len;

	self->step = self->zcopy ? BLOCK_SIZE : fragment_size(&channel->link, self->buffer, len);
	return link_reserve(&channel->link, (len + self->step - 1) / self->step,
			    self->zcopy ? 0 : len);
}

/* Puts the next payload in place, for the caller to publish. False after the last. */
static inline bool fragments_next(struct fragments *self, struct channel *channel, unsigned words)
{
	const struct buffer *buffer = self->buffer;

	self->at += self->len;
	self->len = clt_min(self->step, buffer->len - self->at);
	/* Only whole blocks are received in place, so the odd bytes go first. */
	if (!self->at && self->zcopy && channel->link.caps & LINK_IN_PLACE)
		self->len = (buffer->len - 1) % BLOCK_SIZE + 1;
	if (!self->len)
		return false;
	if (self->zcopy)
		link_put_zcopy(&channel->link, words, (char *)buffer->iov[0].iov_base + self->at,
			       self->len);
	else
		stage(channel, words, buffer, self->at, self->len);
	channel->link.tx.more = self->at + self->len < buffer->len;
	return true;
}

/* Writes a frame with REPLY_WORDS, unless the ring is full. */
bool put_reply(struct link *link, unsigned kind, unsigned flags, uint64_t ticket, uint64_t value);

/* After some microseconds with no frame either way: wakes the peers' progress threads. */
void channels_note_stall(struct engine *engine);

#endif
