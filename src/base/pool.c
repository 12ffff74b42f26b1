#include "base/pool.h"

#include <stdlib.h>

#include "base/assert.h"
#include "base/sys.h"

enum {
	BLOCK_BYTES = 16 * CLT_KIB
};

void clt_pool_init(struct clt_pool *pool, size_t object_size)
{
	clt_assert(object_size);
	*pool = (struct clt_pool){ .object_size =
					   clt_align_up(object_size, _Alignof(max_align_t)) };
}

void clt_pool_destroy(struct clt_pool *pool)
{
	while (pool->blocks) {
		struct clt_pool_link *block = pool->blocks;

		pool->blocks = block->next;
		free(block);
	}
	pool->spare = NULL;
	pool->bytes = 0;
}

int clt_pool_grow(struct clt_pool *pool)
{
	/* Random access to a large pool is bound by TLB misses, unless it is on huge pages. */
	size_t bytes = clt_max(pool->bytes < CLT_HUGE_PAGE ? BLOCK_BYTES : CLT_HUGE_PAGE,
			       CLT_CACHE_LINE + pool->object_size);
	size_t count = (bytes - CLT_CACHE_LINE) / pool->object_size;
	struct clt_pool_link *block = clt_alloc_dense(bytes);

	if (!block)
		return -ENOMEM;
	block->next = pool->blocks;
	pool->blocks = block;
	pool->bytes += bytes;
	while (count--)
		clt_pool_put(pool, (char *)block + CLT_CACHE_LINE + count * pool->object_size);
	return 0;
}
