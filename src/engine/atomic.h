/* libfabric's atomic operations, on memory that this process can reach. */
#ifndef ENGINE_ATOMIC_H
#define ENGINE_ATOMIC_H

#include <rdma/fi_domain.h>

#include "base/util.h"

enum {
	ATOMIC_DIFF = FI_MSWAP + 1, /* newer than libfabric 1.17's headers */
	ATOMIC_LIMIT = 4096,        /* bytes of operands and comparands together */
	ATOMIC_LARGEST = sizeof(long double _Complex),
};

/* The arrays need no alignment. One that the operation does not use may be NULL. */
struct atomic {
	unsigned op, type;
	const char *operand, *compare;
};

/* The size of an element, or 0 if the operation is not defined for the type. */
size_t atomic_size(unsigned op, unsigned type);

static inline bool atomic_compares(unsigned op)
{
	return op >= FI_CSWAP && op <= FI_MSWAP;
}

/* How many of operand and compare the operation uses. */
static inline size_t atomic_inputs(unsigned op)
{
	return (op != FI_ATOMIC_READ) + atomic_compares(op);
}

/*
 * Whether the processor can update elements there in one step, so that any process may. The others
 * are updated under a lock of the calling process, which must therefore be the memory's owner.
 */
bool atomic_is_native(unsigned type, const void *target);

/* Updates len bytes of whole elements, one by one. Their old values go to result, if given. */
void atomic_apply(struct atomic atomic, char *target, char *result, size_t len);

/* The same operation, for the elements from that byte on. */
static inline struct atomic atomic_from(struct atomic atomic, size_t offset)
{
	atomic.operand = atomic.operand ? atomic.operand + offset : NULL;
	atomic.compare = atomic.compare ? atomic.compare + offset : NULL;
	return atomic;
}

#endif
