/* The start and the end of an operation. */
#ifndef ENGINE_CORE_COMPLETION_H
#define ENGINE_CORE_COMPLETION_H

#include "engine/core/state.h"

/* direction is FI_SEND, FI_RECV, or an RMA operation's ENGINE_RMA_FLAGS. */
CLT_INLINE struct completion result_of(const struct request *request, uint64_t direction)
{
	return (struct completion){
		.entry = { .op_context = request->context,
			   .flags = direction | (request->flags & (FI_MSG | FI_TAGGED)),
			   .len = direction == FI_RECV ? 0 : request->buffer.len,
			   .tag = request->tag },
		.source = FI_ADDR_NOTAVAIL,
	};
}

/* Of an operation that only has to be reported. */
extern const struct op_ops plain_op_ops;

/* Leaves its result and its ops unset. */
CLT_INLINE struct op *op_create_bare(struct engine *engine, const struct request *request)
{
	struct op *op = clt_pool_get(&engine->ops);

	if (clt_likely(op)) {
		op->flags = request->flags;
		buffer_copy(&op->buffer, &request->buffer);
	}
	return op;
}

CLT_INLINE struct op *op_create(struct engine *engine, const struct request *request,
				uint64_t direction, const struct op_ops *ops)
{
	struct completion result = result_of(request, direction);
	struct op *op = op_create_bare(engine, request);

	if (clt_likely(op)) {
		completion_copy(&op->result, &result);
		op->ops = ops;
	}
	return op;
}

static inline void op_free(struct engine *engine, struct op *op)
{
	clt_pool_put(&engine->ops, op);
}

/* The engine whose pool has the operation with that result. */
CLT_INLINE struct engine *owner_of(struct engine *engine, const struct completion *result)
{
	return result->entry.flags & (FI_RECV | FI_MULTI_RECV) ? engine->srx : engine;
}

/* Keeps a result until its queue has room. The pool has a spare operation. */
CLT_INLINE void report_later(struct engine *engine, const struct completion *result)
{
	struct op *op = clt_pool_get(&owner_of(engine, result)->ops);

	if (op) {
		completion_copy(&op->result, result);
		TAILQ_INSERT_TAIL(&engine->unreported, op, rndv.node);
		engine->has_pending = true;
	}
}

void report_again(struct engine *engine);

CLT_INLINE struct completions *queue_for(const struct engine *engine,
					 const struct completion *result)
{
	return result->entry.flags & (FI_SEND | FI_READ | FI_WRITE) ? engine->binding.tx
								    : engine->binding.rx;
}

/* Every operation ends here, once. The pool has a spare operation. */
CLT_INLINE void report(struct engine *engine, const struct completion *result, uint64_t flags)
{
	struct completions *queue = queue_for(engine, result);

	if ((flags & FI_COMPLETION || result->error) && clt_likely(queue) &&
	    clt_unlikely(completions_push(queue, result)))
		report_later(engine, result);
	/* After the entry, so that a program which waits for the count finds the entry too. */
	if (clt_unlikely(result->entry.flags & engine->counted) && !(flags & FI_PEEK))
		counter_note(engine->binding.counters[counter_kind(result->entry.flags)],
			     result->entry.len, result->error);
}

CLT_NOINLINE void report_indirectly(struct engine *engine, struct completion *result,
				    uint64_t flags);

/* For an operation that no fast path has taken. */
CLT_INLINE void report_any(struct engine *engine, const struct completion *result, uint64_t flags)
{
	if (clt_unlikely(flags & (ENGINE_BY_PROXY | OP_UNKNOWN_SOURCE))) {
		struct completion copy;

		completion_copy(&copy, result);
		report_indirectly(engine, &copy, flags);
	} else {
		report(engine, result, flags);
	}
}

/* For a request that has no operation, with a positive error. The pool has a spare operation. */
void report_failure(struct engine *engine, const struct request *request, uint64_t direction,
		    int error);

/* For one on a device. Waits for its copies, and notes their failure. The second also closes it. */
void op_await_device(struct op *op);
void op_close_device(struct op *op);

/* Frees the operation and reports its result, which is how most ops complete. */
void op_report(struct engine *engine, struct op *op);

/* For an operation that is on no list. */
static inline void op_complete(struct engine *engine, struct op *op)
{
	op->ops->complete(engine, op);
}

void op_fail(struct engine *engine, struct op *op, int error);

#endif
