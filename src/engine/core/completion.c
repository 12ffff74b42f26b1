#include "engine/core/completion.h"

#include <stdlib.h>

#include "engine/rma/initiator.h"
#include "engine/rma/target.h"

void report_again(struct engine *engine)
{
	struct op *op;

	while ((op = TAILQ_FIRST(&engine->unreported)) &&
	       !completions_push(queue_for(engine, &op->result), &op->result)) {
		TAILQ_REMOVE(&engine->unreported, op, rndv.node);
		op_free(owner_of(engine, &op->result), op);
	}
}

static void free_and_report(struct engine *engine, struct op *op)
{
	uint64_t flags = op->flags;
	struct completion result;

	completion_copy(&result, &op->result);
	op_free(owner_of(engine, &result), op);
	report_any(engine, &result, flags);
}

void multi_release(struct engine *engine, struct op *whole)
{
	if (--whole->multi.users)
		return;
	/* Without an error, the flag alone says that the entry is about no message. */
	whole->result.entry.flags =
		FI_MULTI_RECV | (whole->result.error ? whole->result.entry.flags : 0);
	whole->flags |= FI_COMPLETION;
	free_and_report(engine, whole);
}

/* The last part to finish carries the buffer's release, so that it follows all the data. */
static void complete_part(struct engine *engine, struct op *part)
{
	struct op *whole = part->whole;
	bool releases = whole->multi.users == 1 && !whole->result.error;

	if (releases) {
		part->result.entry.flags |= FI_MULTI_RECV;
		part->flags |= FI_COMPLETION;
	}
	free_and_report(engine, part);
	if (releases)
		op_free(engine->srx, whole);
	else
		multi_release(engine, whole);
}

void op_complete(struct engine *engine, struct op *op)
{
	if (op->flags & OP_OWNS_BUFFER)
		free(op->buffer.iov[0].iov_base);
	if (op->flags & RMA_KINDS)
		rma_end(op);
	if (op->flags & OP_AT_TARGET)
		rma_target_end(engine, op);
	else if (op->flags & OP_IS_PART)
		complete_part(engine, op);
	else
		free_and_report(engine, op);
}

void op_fail(struct engine *engine, struct op *op, int error)
{
	op->result.error = error;
	op->result.overflow = 0;
	op->result.entry.len = 0;
	op_complete(engine, op);
}
