#include "engine/core/completion_queue.h"

#include <stdlib.h>

#include "base/sys.h"

/* Small, so that a queue which is read promptly stays in the first-level cache. */
enum {
	FIRST_CAPACITY = 64
};

int completions_init(struct completions *queue, bool locked)
{
	*queue = (struct completions){ .mask = FIRST_CAPACITY - 1,
				       .limit = FIRST_CAPACITY,
				       .lock.needed = locked };
	queue->ring = clt_alloc(FIRST_CAPACITY * sizeof(*queue->ring));
	return queue->ring ? 0 : -FI_ENOMEM;
}

void completions_destroy(struct completions *queue)
{
	for (size_t i = 0; i < completions_count(queue); i++)
		free(completion_unknown_source(completions_at(queue, i)));
	free(queue->ring);
}

static int grow(struct completions *queue)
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

/* The entry is not there yet, but a sleeper takes the lock before it sleeps again. */
int completions_make_room(struct completions *queue)
{
	int error = completions_count(queue) > queue->mask ? grow(queue) : 0;

	if (!queue->limit)
		alarm_ring(queue->alarm);
	queue->limit = queue->mask + 1;
	return error;
}

void completions_listen(struct completions *queue, struct alarm *alarm)
{
	clt_lock(&queue->lock);
	queue->alarm = alarm;
	queue->limit = alarm ? 0 : queue->mask + 1;
	clt_unlock(&queue->lock);
}

static void move_to_head(struct completions *queue, size_t index)
{
	struct completion moved = *completions_at(queue, index);
	size_t head = queue->head;

	for (; index; index--)
		queue->ring[(head + index) & queue->mask] = *completions_at(queue, index - 1);
	queue->ring[head & queue->mask] = moved;
}

bool completions_put_first(struct completions *queue, const void *context)
{
	size_t index = 0, count;

	clt_lock(&queue->lock);
	count = completions_count(queue);
	while (index < count && completions_at(queue, index)->entry.op_context != context)
		index++;
	if (index < count)
		move_to_head(queue, index);
	clt_unlock(&queue->lock);
	return index < count;
}
