/* libfabric's operations as reductions. */
#include "coll/coll.h"

static void combine(const struct coll_op *op, const void *left, const void *right, void *out,
		    size_t count)
{
	const struct coll_atomic_op *atomic = CLT_CONTAINER(op, const struct coll_atomic_op, op);

	atomic_combine(atomic->fi_op, atomic->fi_type, left, right, out, count);
}

size_t coll_atomic_op_size(unsigned fi_op, unsigned fi_type)
{
	return fi_op <= FI_BXOR ? atomic_size(fi_op, fi_type) : 0;
}

void coll_atomic_op_set(struct coll_atomic_op *atomic, unsigned fi_op, unsigned fi_type,
			size_t size)
{
	*atomic = (struct coll_atomic_op){ { combine, size, true }, fi_op, fi_type };
}
