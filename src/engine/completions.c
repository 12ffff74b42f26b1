#include "engine/completions.h"

#include <stdlib.h>

#include "base/sys.h"

/* Small, so that a queue which is read promptly stays in the first-level cache. */
enum {
	FIRST_CAPACITY = 64
};

int completions_init(struct completions *queue, bool locked)
{
	*queue = (struct completions){ .mask = FIRST_CAPACITY - 1, .lock.needed = locked };
	queue->ring = clt_alloc(FIRST_CAPACITY * sizeof(*queue->ring));
	return queue->ring ? 0 : -FI_ENOMEM;
}

void completions_destroy(struct completions *queue)
{
	free(queue->ring);
}

int completions_grow(struct completions *queue)
{
	size_t mask = queue->mask * 2 + 1;
	struct completion *ring = clt_alloc((mask + 1) * sizeof(*ring));

	if (!ring)
		return -FI_ENOMEM;
	for (size_t at = queue->head; at != queue->tail; at++)
		ring[at & mask] = queue->ring[at & queue->mask];
	free(queue->ring);
	queue->ring = ring;
	queue->mask = mask;
	return 0;
}
