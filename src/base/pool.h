/*
 * A pool of equal objects. It grows by blocks and never shrinks, so that a steady state calls no
 * allocator. An object is zero at first, and later as it was put back, but for its first word. The
 * owner does any locking.
 */
#ifndef CLT_BASE_POOL_H
#define CLT_BASE_POOL_H

#include "base/util.h"

struct clt_pool_link {
	struct clt_pool_link *next;
};

struct clt_pool {
	struct clt_pool_link *spare, *blocks;
	size_t object_size, bytes;
};

void clt_pool_init(struct clt_pool *pool, size_t object_size);

/* Also releases the objects that were never put back. */
void clt_pool_destroy(struct clt_pool *pool);

/* Adds spare objects, or returns -ENOMEM. */
int clt_pool_grow(struct clt_pool *pool);

/* After this succeeds, the next get does too. */
static inline int clt_pool_reserve(struct clt_pool *pool)
{
	return clt_likely(pool->spare) ? 0 : clt_pool_grow(pool);
}

static inline void *clt_pool_get(struct clt_pool *pool)
{
	struct clt_pool_link *object;

	if (clt_pool_reserve(pool))
		return NULL;
	object = pool->spare;
	pool->spare = object->next;
	return object;
}

/* Overwrites the object's first word. */
static inline void clt_pool_put(struct clt_pool *pool, void *object)
{
	struct clt_pool_link *link = object;

	link->next = pool->spare;
	pool->spare = link;
}

#endif
