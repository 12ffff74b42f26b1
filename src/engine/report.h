/* The start and the end of an operation. */
#ifndef ENGINE_REPORT_H
#define ENGINE_REPORT_H

#include "engine/state.h"

/* direction is FI_SEND or FI_RECV. */
CLT_INLINE struct completion result_of(const struct request *request, uint64_t direction)
{
	return (struct completion){
		.entry = { .op_context = request->context,
			   .flags = direction | (request->flags & (FI_MSG | FI_TAGGED)),
			   .len = direction == FI_RECV ? 0 : request->len,
			   .tag = request->tag },
		.source = FI_ADDR_NOTAVAIL,
	};
}

CLT_INLINE struct op *op_create(struct engine *engine, const struct request *request,
				uint64_t direction)
{
	struct op *op = clt_pool_get(&engine->ops);

	if (clt_unlikely(!op))
		return NULL;
	op->result = result_of(request, direction);
	op->flags = request->flags;
	buffer_set(&op->buffer, request->iov, request->count, request->len);
	return op;
}

static inline void op_free(struct engine *engine, struct op *op)
{
	clt_pool_put(&engine->ops, op);
}

/* Keeps a result until its queue has room. The pool has a spare operation. */
void report_later(struct engine *engine, struct completion result);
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
		report_later(engine, *result);
	/* After the entry, so that a program which waits for the count finds the entry too. */
	if (clt_unlikely(result->entry.flags & engine->counted) && !(flags & FI_PEEK))
		counter_note(engine->binding.counters[counter_kind(result->entry.flags)],
			     result->entry.len, result->error);
}

/* Frees the operation, which is on no list, and reports its result. */
void op_complete(struct engine *engine, struct op *op);
void op_fail(struct engine *engine, struct op *op, int error);

/* Ends one use of a multi-receive buffer. The last one reports its release. */
void multi_release(struct engine *engine, struct op *whole);

#endif
