/* The slow paths of FI_TRIGGER, FI_FENCE, ENGINE_BY_PROXY and ENGINE_NAME_UNKNOWN_SOURCE. */
#ifndef ENGINE_CORE_SPECIAL_H
#define ENGINE_CORE_SPECIAL_H

#include "engine/core/state.h"

/* With any of these, a send or an access leaves its fast path. */
#define SLOW_FLAGS (FI_TRIGGER | FI_FENCE | ENGINE_BY_PROXY)

/* Hands a request with FI_TRIGGER to the owner. The direction is FI_SEND, FI_RECV or 0. */
CLT_NOINLINE ssize_t trigger_postpone(struct engine *engine, const struct rma_op *rma_op,
				      uint64_t direction);

CLT_NOINLINE bool fence_has_unfinished(struct channel *channel, uint64_t flags);

/* Whether an operation with these flags must wait for ones that have left the queue before it. */
static inline bool fence_holds(struct channel *channel, uint64_t flags)
{
	return clt_unlikely(flags & FI_FENCE) && fence_has_unfinished(channel, flags);
}

CLT_NOINLINE void report_indirectly(struct engine *engine, struct completion *result,
				    uint64_t flags);

#endif
