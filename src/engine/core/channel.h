/* Finding, keeping and ending the channels to an engine's peers. */
#ifndef ENGINE_CORE_CHANNEL_H
#define ENGINE_CORE_CHANNEL_H

#include "engine/core/state.h"

/* The high bits of an fi_addr_t may name a receive context. */
static inline struct route *route_slot(struct engine *engine, fi_addr_t addr)
{
	return &engine->routes[(addr + (addr >> 48) * 37) % ROUTE_COUNT];
}

static inline bool route_is_for(const struct engine *engine, const struct route *route,
				fi_addr_t addr)
{
	return route->addr == addr && route->version == av_version(engine);
}

/* Makes route_slot() right for addr. With connect, it then has a channel too. */
int route_resolve(struct engine *engine, fi_addr_t addr, bool connect);

/* Has the next operation with that source look its route up again. */
void routes_forget(struct engine *engine, uint64_t source);

int channel_connect(struct engine *engine, const struct address *peer, struct channel **channel);
void channel_adopt(struct link *link);

/* In a small job, links to the neighbours in the directory, so that no first message has to. */
CLT_NOINLINE void channel_link_ahead(struct engine *engine);

/* Links to the neighbours that have none, since only a link can tell a close from a death. */
void channel_link_for_close(struct engine *engine);

/* Completes the sends that waited for the link to open, if it has. */
void channel_confirm(struct channel *channel);

/* Fails what waits on the channel with that positive errno value. */
void channel_end(struct channel *channel, int error);

/* Has the next round of progress end it, unread. The cause is a constant text, or NULL. */
void channel_abort(struct channel *channel, int error, const char *cause);

/* As link_end. */
static inline int channel_end_of(const struct channel *channel)
{
	return channel->abort_error ? channel->abort_error : link_end(&channel->link);
}

/* The same as channel_end with ECANCELED, for a channel that this end gives up. */
void channel_discard(struct channel *channel);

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

#endif
