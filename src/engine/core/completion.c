#include "engine/core/completion.h"

#include <stdlib.h>

#include "base/assert.h"
#include "base/sys.h"
#include "engine/device/staged.h"

void report_again(struct engine *engine)
{
	struct op *op;

	while ((op = TAILQ_FIRST(&engine->unreported)) &&
	       !completions_push(queue_for(engine, &op->result), &op->result)) {
		TAILQ_REMOVE(&engine->unreported, op, rndv.node);
		op_free(owner_of(engine, &op->result), op);
	}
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

static void report_entry(struct engine *engine, struct completion *result, uint64_t flags)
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
	bool has_entry = flags & FI_COMPLETION || (result->error && !proxy.counter);

	if (proxy.finish) {
		proxy.finish(result->entry.op_context, result);
		return;
	}
	result->entry.op_context = proxy.context;
	if (has_entry)
		report_entry(engine, result, flags);
	if (proxy.counter && kind &&
	    !(has_entry && engine->binding.counters[counter_kind(kind)] == proxy.counter))
		counter_note(proxy.counter, result->entry.len, result->error);
}

void report_indirectly(struct engine *engine, struct completion *result, uint64_t flags)
{
	if (engine->is_closing)
		return;
	if (flags & ENGINE_BY_PROXY)
		report_by_proxy(engine, result, flags);
	else
		report_entry(engine, result, flags);
}

void report_failure(struct engine *engine, const struct request *request, uint64_t direction,
		    int error)
{
	struct completion result = result_of(request, direction);

	result.entry.len = 0;
	result.error = error;
	report_any(engine, &result, request->flags);
}

const struct op_ops plain_op_ops = { .complete = op_report };

void op_await_device(struct op *op)
{
	if (!device_wait(device_buffer_of(&op->buffer))) {
		op->result.error = FI_EIO;
		op->result.entry.len = op->result.overflow = 0;
	}
}

CLT_NOINLINE void op_close_device(struct op *op)
{
	op_await_device(op);
	device_close(device_buffer_of(&op->buffer));
}

void op_report(struct engine *engine, struct op *op)
{
	uint64_t flags = op->flags;
	struct completion result;

	if (clt_unlikely(op_is_on_device(op)))
		op_close_device(op);
	completion_copy(&result, &op->result);
	op_free(owner_of(engine, &result), op);
	report_any(engine, &result, flags);
}

void op_fail(struct engine *engine, struct op *op, int error)
{
	clt_assert(error > 0);
	op->result.error = error;
	op->result.overflow = 0;
	op->result.entry.len = 0;
	op_complete(engine, op);
}
