#include "engine/msg/unexpected.h"

#include <stdlib.h>

#include "base/sys.h"

enum {
	SMALLEST = 3 * CLT_CACHE_LINE,
	LARGEST_POOLED = SMALLEST + ENGINE_INJECT_LIMIT,
	KEPT_BYTES = 8 * CLT_MIB, /* a greater flood's memory goes back once it has drained */
};

_Static_assert(sizeof(struct message) + sizeof(uint64_t) + sizeof(struct iovec) <= SMALLEST,
	       "an RTS of one buffer takes the smallest size");
_Static_assert(SMALLEST << (STORE_CLASSES - 1) >= LARGEST_POOLED, "an inject needs no malloc");

static struct clt_pool *pool_for(struct store *store, size_t size)
{
	struct clt_pool *pool = store->pool;

	while (pool->object_size < size)
		pool++;
	return pool;
}

void store_init(struct store *store)
{
	for (size_t i = 0; i < STORE_CLASSES; i++)
		clt_pool_init(&store->pool[i], clt_min((size_t)SMALLEST << i, LARGEST_POOLED));
}

void store_destroy(struct store *store)
{
	for (size_t i = 0; i < STORE_CLASSES; i++)
		clt_pool_destroy(&store->pool[i]);
	store->peak_bytes = 0;
}

struct message *store_get(struct store *store, size_t payload_size)
{
	size_t size = sizeof(struct message) + payload_size;
	struct message *message;

	if (size <= LARGEST_POOLED) {
		struct clt_pool *pool = pool_for(store, size);

		size = pool->object_size;
		message = clt_pool_get(pool);
	} else {
		message = clt_alloc_raw(size);
	}
	if (!message)
		return NULL;
	message->size = size;
	store->bytes += size;
	store->peak_bytes = clt_max(store->peak_bytes, store->bytes);
	return message;
}

void store_put(struct store *store, struct message *message)
{
	store->bytes -= message->size;
	if (message->size <= LARGEST_POOLED)
		clt_pool_put(pool_for(store, message->size), message);
	else
		free(message);
	if (!store->bytes && store->peak_bytes > KEPT_BYTES)
		store_destroy(store);
}
