/* A queue of completions, in order, that grows as needed. Engines push, the program pops. */
#ifndef ENGINE_CORE_COMPLETION_QUEUE_H
#define ENGINE_CORE_COMPLETION_QUEUE_H

#include <rdma/fi_eq.h>
#include <rdma/fi_errno.h>

#include "base/lock.h"
#include "engine/core/alarm.h"

struct completion {
	struct fi_cq_tagged_entry entry; /* every other format is a prefix of this one */
	fi_addr_t source; /* with FI_EADDRNOTAVAIL on a receive, see completion_unknown_source */
	int error;        /* 0, or a positive FI_E* number */
	size_t overflow;  /* bytes that truncation cut off */
};

/* The address of a sender that the vector lacks, or NULL. Whoever takes the entry frees it. */
static inline struct address *completion_unknown_source(const struct completion *completion)
{
	return completion->error == FI_EADDRNOTAVAIL && completion->source != FI_ADDR_NOTAVAIL
		       ? (struct address *)(uintptr_t)completion->source
		       : NULL;
}

/* By fields, because a wider load stalls on the stores that have just written them. */
CLT_INLINE void completion_copy_entry(struct fi_cq_tagged_entry *to,
				      const struct fi_cq_tagged_entry *from, size_t entry_size)
{
	to->op_context = from->op_context;
	if (entry_size >= sizeof(struct fi_cq_msg_entry)) {
		to->flags = from->flags;
		to->len = from->len;
	}
	if (entry_size >= sizeof(struct fi_cq_data_entry)) {
		to->buf = from->buf;
		to->data = from->data;
	}
	if (entry_size >= sizeof(struct fi_cq_tagged_entry))
		to->tag = from->tag;
}

CLT_INLINE void completion_copy(struct completion *to, const struct completion *from)
{
	completion_copy_entry(&to->entry, &from->entry, sizeof(to->entry));
	to->source = from->source;
	to->error = from->error;
	to->overflow = from->overflow;
}

/* The lock comes after every engine's. head and tail change only under it. */
struct completions {
	/* The reader's own array, while it drives progress on an empty queue that needs no lock. */
	struct fi_cq_tagged_entry *direct, *direct_end;
	struct completion *ring;
	size_t mask;
	size_t limit; /* the capacity, or 0 so that the next push rings the alarm */
	atomic_size_t head, tail;
	struct clt_lock lock;
	struct alarm *alarm;
};

int completions_init(struct completions *queue, bool locked);
void completions_destroy(struct completions *queue);
CLT_NOINLINE int completions_make_room(struct completions *queue);

/* Has the next push ring the alarm, or with NULL no longer. */
void completions_listen(struct completions *queue, struct alarm *alarm);

/* Moves the oldest entry with that context ahead of the rest. Returns whether there is one. */
bool completions_put_first(struct completions *queue, const void *context);

/* Without the lock this is a hint. */
static inline size_t completions_count(const struct completions *queue)
{
	return atomic_load_explicit(&queue->tail, memory_order_relaxed) -
	       atomic_load_explicit(&queue->head, memory_order_relaxed);
}

/* Returns -FI_ENOMEM if the queue is full and cannot grow. */
CLT_INLINE int completions_push(struct completions *queue, const struct completion *completion)
{
	int error = 0;

	if (queue->direct < queue->direct_end) {
		if (clt_likely(!completion->error)) {
			completion_copy_entry(queue->direct++, &completion->entry,
					      sizeof(*queue->direct));
			return 0;
		}
		queue->direct_end = queue->direct; /* later entries stay behind this one */
	}
	clt_lock(&queue->lock);
	if (clt_unlikely(completions_count(queue) >= queue->limit))
		error = completions_make_room(queue);
	if (clt_likely(!error)) {
		size_t tail = atomic_load_explicit(&queue->tail, memory_order_relaxed);

		completion_copy(&queue->ring[tail & queue->mask], completion);
		atomic_store_explicit(&queue->tail, tail + 1, memory_order_relaxed);
	}
	clt_unlock(&queue->lock);
	return error;
}

static inline void completions_begin_direct(struct completions *queue, void *entries, size_t count)
{
	queue->direct = entries;
	queue->direct_end = queue->direct + count;
}

/* Returns how many entries went into the reader's array. */
static inline size_t completions_end_direct(struct completions *queue, const void *entries)
{
	queue->direct_end = queue->direct;
	return (size_t)(queue->direct - (const struct fi_cq_tagged_entry *)entries);
}

/* The reader holds the lock around these two. index < completions_count(). */
static inline const struct completion *completions_at(const struct completions *queue, size_t index)
{
	size_t head = atomic_load_explicit(&queue->head, memory_order_relaxed);

	return &queue->ring[(head + index) & queue->mask];
}

static inline void completions_drop(struct completions *queue, size_t count)
{
	size_t head = atomic_load_explicit(&queue->head, memory_order_relaxed);

	atomic_store_explicit(&queue->head, head + count, memory_order_relaxed);
}

#endif
