/* Operations that wait for a trigger or a fence, or that end in something other than an entry. */
#include "engine/core/special.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "engine/core/completion.h"
#include "engine/core/order.h"

/* The owner may start other operations on this engine, so the lock is let go meanwhile. */
ssize_t trigger_postpone(struct engine *engine, const struct rma_op *rma_op, uint64_t direction)
{
	struct rma_op directed = *rma_op;
	ssize_t result;

	if (!engine->binding.postpone) {
		clt_warn("the endpoint lacks FI_TRIGGER");
		return -FI_EOPNOTSUPP;
	}
	directed.request.flags |= direction;
	clt_unlock(&engine->lock);
	result = engine->binding.postpone(engine->binding.owner, engine, &directed);
	clt_lock(&engine->lock);
	return result;
}

/* A short send that has been written is overtaken by nothing, but may not have matched. */
bool fence_has_unfinished(struct channel *channel, uint64_t flags)
{
	const struct op *op;

	for (unsigned state = OP_QUEUED + 1; state < OP_STATES; state++)
		TAILQ_FOREACH (op, &channel->ops[state], rndv.node)
			if (!(op->flags & OP_AT_TARGET) && !(op->result.entry.flags & FI_RECV))
				return true;
	return flags & FI_MATCH_COMPLETE && !(flags & (FI_RMA | FI_ATOMIC)) &&
	       !order_all_matched(channel);
}

static void count(struct engine *engine, const struct completion *result)
{
	if (result->entry.flags & engine->counted)
		counter_note(engine->binding.counters[counter_kind(result->entry.flags)],
			     result->entry.len, result->error);
}

/* It has succeeded, and is counted so. Short of memory, it is reported as from no one known. */
static void report_unknown_source(struct engine *engine, struct completion *result, uint64_t flags)
{
	const struct address *sender = (const struct address *)(uintptr_t)result->source;
	struct address *copy =
		result->error || !engine->binding.rx ? NULL : clt_alloc_raw(sizeof(*copy));
	struct completion failure = *result;

	result->source = FI_ADDR_NOTAVAIL;
	failure.error = FI_EADDRNOTAVAIL;
	failure.source = (uintptr_t)copy;
	if (copy) {
		*copy = *sender;
		copy->context = 0;
	}
	if (!copy || completions_push(engine->binding.rx, &failure)) {
		free(copy);
		report(engine, result, flags);
	} else if (!(flags & FI_PEEK)) {
		count(engine, result);
	}
}

static void report_in_person(struct engine *engine, struct completion *result, uint64_t flags)
{
	if (flags & OP_UNKNOWN_SOURCE)
		report_unknown_source(engine, result, flags);
	else
		report(engine, result, flags);
}

/* The proxy may be gone once the program has heard of the end. */
static void report_by_proxy(struct engine *engine, struct completion *result, uint64_t flags)
{
	const struct proxy proxy = *(const struct proxy *)result->entry.op_context;
	uint64_t kind = result->entry.flags & COUNTED_EVENTS;
	bool in_person = flags & FI_COMPLETION || (result->error && !proxy.counter);

	result->entry.op_context = proxy.context;
	if (in_person)
		report_in_person(engine, result, flags);
	if (proxy.counter && kind &&
	    !(in_person && engine->binding.counters[counter_kind(kind)] == proxy.counter))
		counter_note(proxy.counter, result->entry.len, result->error);
}

void report_indirectly(struct engine *engine, struct completion *result, uint64_t flags)
{
	if (engine->is_closing)
		return;
	if (flags & ENGINE_BY_PROXY)
		report_by_proxy(engine, result, flags);
	else
		report_in_person(engine, result, flags);
}

void engine_fail(struct engine *engine, const struct request *request, int error)
{
	struct completion result =
		result_of(request, request->flags & (ENGINE_RMA_FLAGS | FI_SEND | FI_RECV));

	result.entry.len = 0;
	result.error = error;
	clt_lock(&engine->lock);
	report_any(engine, &result, request->flags);
	clt_unlock(&engine->lock);
}
