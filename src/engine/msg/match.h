/*
 * Queues of posted receives and of unexpected messages. A search finds the oldest match in
 * constant time.
 *
 * Traffic that arrives in order matches the head and is never hashed. Otherwise a search first
 * brings an index up to date, so each entry is hashed at most once for each index. The entries of a
 * bucket form a ring, oldest first. An index always covers a prefix of the queue, and the rest is
 * scanned, so a shortage of memory costs only time.
 */
#ifndef ENGINE_MSG_MATCH_H
#define ENGINE_MSG_MATCH_H

#include <bsd/sys/queue.h>

#include "base/util.h"

enum {
	MATCH_INDEXES = 4,
	MATCH_SHAPES = 16,
	MATCH_DEEP_QUEUE = 1024, /* outgrows the caches */
};

/* What a receive asks for, or what a message has. */
struct match_key {
	uint64_t tag;
	uint64_t ignore; /* 0 in a message */
	uint64_t source; /* 0 in a receive that takes any */
};

struct match_entry {
	TAILQ_ENTRY(match_entry) order;
	struct match_key key;
	uint64_t serial;
	struct {
		struct match_entry *next, *previous;
	} ring[MATCH_INDEXES];
	void *context;
};

/* The parts of a key that a receive looks at. */
struct match_shape {
	uint64_t ignore;
	bool directed;
};

struct match_index {
	enum {
		INDEX_BY_SHAPE,
		INDEX_BY_OWN_SHAPE,
		INDEX_BY_CONTEXT
	} kind;
	struct match_shape shape;
	uint64_t covers; /* entries with a lower serial */
	uint64_t last_use;
	struct match_entry **buckets; /* the oldest of each; at least twice as many as entries */
	unsigned bits;                /* of a bucket's number */
	size_t count;
};

struct match_queue {
	TAILQ_HEAD(match_list, match_entry) entries;
	size_t count;
	uint64_t next_serial;
	unsigned index_count;
	uint64_t searches, scanned;
	struct match_index index[MATCH_INDEXES];
	/* The shapes of the receives that INDEX_BY_OWN_SHAPE covers: a search tries each. */
	unsigned shape_count;
	struct match_shape_use {
		struct match_shape shape;
		size_t count;
	} shapes[MATCH_SHAPES];
};

/* The queue starts zeroed. Its entries belong to the caller. */
void match_init(struct match_queue *queue);
void match_destroy(struct match_queue *queue);

static inline bool match_accepts(const struct match_key *receive, const struct match_key *message)
{
	return !((receive->tag ^ message->tag) & ~receive->ignore) &&
	       (!receive->source || receive->source == message->source);
}

static inline void match_append(struct match_queue *queue, struct match_entry *entry)
{
	entry->serial = queue->next_serial++;
	queue->count++;
	TAILQ_INSERT_TAIL(&queue->entries, entry, order);
}

CLT_NOINLINE void match_unindex(struct match_queue *queue, struct match_entry *entry);

static inline void match_remove(struct match_queue *queue, struct match_entry *entry)
{
	if (clt_unlikely(queue->index_count))
		match_unindex(queue, entry);
	queue->count--;
	TAILQ_REMOVE(&queue->entries, entry, order);
}

struct match_entry *match_search_receives(struct match_queue *queue,
					  const struct match_key *message);
struct match_entry *match_search_messages(struct match_queue *queue,
					  const struct match_key *receive);
struct match_entry *match_find_context(struct match_queue *queue, const void *context);

/* Starts the cache misses for a message that is some way off, or for one that is near. */
void match_expect(const struct match_queue *receives, const struct match_key *message, bool near);

CLT_INLINE struct match_entry *match_find_receive(struct match_queue *queue,
						  const struct match_key *message)
{
	struct match_entry *oldest = TAILQ_FIRST(&queue->entries);

	if (!oldest || clt_likely(match_accepts(&oldest->key, message)))
		return oldest;
	return match_search_receives(queue, message);
}

CLT_INLINE struct match_entry *match_find_message(struct match_queue *queue,
						  const struct match_key *receive)
{
	struct match_entry *oldest = TAILQ_FIRST(&queue->entries);

	if (!oldest || match_accepts(receive, &oldest->key))
		return oldest;
	return match_search_messages(queue, receive);
}

#endif
