#include "engine/msg/match.h"

#include <stdlib.h>

#include "base/sys.h"

enum {
	SHORT_QUEUE = 8,            /* is scanned, not indexed */
	SCANS_BEFORE_REPLACING = 8, /* of the whole queue: about the cost of a new index */
	LINES_AROUND = 3,           /* of an entry, that its operation or message lies in */
	SCOUT_LEAD = 16,
	FEWEST_BITS = 8,
	MOST_KEPT_BITS = 13,
};

/* One of the three is set. */
struct wanted {
	const struct match_key *receive_for, *message_for;
	const void *context;
};

CLT_INLINE bool is_wanted(const struct match_entry *entry, struct wanted wanted)
{
	if (wanted.receive_for)
		return match_accepts(&entry->key, wanted.receive_for);
	if (wanted.message_for)
		return match_accepts(wanted.message_for, &entry->key);
	return entry->context == wanted.context;
}

void match_init(struct match_queue *queue)
{
	TAILQ_INIT(&queue->entries);
}

static void clear_index(struct match_queue *queue, struct match_index *index)
{
	if (index->kind == INDEX_BY_OWN_SHAPE && index->count)
		queue->shape_count = 0;
	free(index->buckets);
	index->buckets = NULL;
	index->bits = index->count = index->covers = 0;
}

void match_destroy(struct match_queue *queue)
{
	for (size_t i = 0; i < MATCH_INDEXES; i++)
		clear_index(queue, &queue->index[i]);
}

static struct match_shape shape_of(const struct match_key *key)
{
	return (struct match_shape){ key->ignore, key->source != 0 };
}

static bool same_shape(struct match_shape a, struct match_shape b)
{
	return a.ignore == b.ignore && a.directed == b.directed;
}

static uint64_t hash_key(const struct match_key *key, struct match_shape shape)
{
	return (key->tag & ~shape.ignore) +
	       (shape.ignore + (shape.directed ? key->source : 0)) * 0xd6e8feb86659fd93;
}

/* By the golden ratio, which gives tags that count up a bucket each. */
static struct match_entry **bucket_at(const struct match_index *index, uint64_t hash)
{
	return &index->buckets[(hash ^ hash >> 32) * 0x9e3779b97f4a7c15 >> (64 - index->bits)];
}

static struct match_entry **bucket_of(const struct match_index *index,
				      const struct match_entry *entry)
{
	struct match_shape shape =
		index->kind == INDEX_BY_SHAPE ? index->shape : shape_of(&entry->key);

	return bucket_at(index, index->kind == INDEX_BY_CONTEXT ? (uintptr_t)entry->context
								: hash_key(&entry->key, shape));
}

/* Adds an unused one for a new shape, or gives NULL if there is no room. */
static struct match_shape_use *use_of(struct match_queue *queue, const struct match_entry *entry)
{
	struct match_shape shape = shape_of(&entry->key);

	for (unsigned i = 0; i < queue->shape_count; i++)
		if (same_shape(queue->shapes[i].shape, shape))
			return &queue->shapes[i];
	if (queue->shape_count == MATCH_SHAPES)
		return NULL;
	queue->shapes[queue->shape_count] = (struct match_shape_use){ .shape = shape };
	return &queue->shapes[queue->shape_count++];
}

CLT_INLINE bool add_to_index(struct match_queue *queue, unsigned which, struct match_entry *entry)
{
	struct match_index *index = &queue->index[which];
	struct match_entry **bucket = bucket_of(index, entry), *oldest = *bucket;

	if (index->kind == INDEX_BY_OWN_SHAPE) {
		struct match_shape_use *use = use_of(queue, entry);

		if (!use)
			return false;
		use->count++;
	}
	if (!oldest)
		oldest = *bucket = entry->ring[which].previous = entry;
	entry->ring[which].next = oldest;
	entry->ring[which].previous = oldest->ring[which].previous;
	entry->ring[which].previous->ring[which].next = entry;
	oldest->ring[which].previous = entry;
	index->covers = entry->serial + 1;
	index->count++;
	return true;
}

CLT_INLINE void remove_from_index(struct match_queue *queue, unsigned which,
				  struct match_entry *entry)
{
	struct match_index *index = &queue->index[which];
	struct match_entry *next = entry->ring[which].next;
	struct match_entry *previous = entry->ring[which].previous;
	struct match_entry **bucket = bucket_of(index, entry);

	next->ring[which].previous = previous;
	previous->ring[which].next = next;
	if (*bucket == entry)
		*bucket = next == entry ? NULL : next;
	index->count--;
	if (index->kind == INDEX_BY_OWN_SHAPE) {
		struct match_shape_use *use = use_of(queue, entry);

		if (use && !--use->count)
			*use = queue->shapes[--queue->shape_count];
	}
}

void match_unindex(struct match_queue *queue, struct match_entry *entry)
{
	for (unsigned i = 0; i < queue->index_count; i++)
		if (entry->serial < queue->index[i].covers)
			remove_from_index(queue, i, entry);
	if (queue->count > 1)
		return;
	for (; queue->index_count; queue->index_count--)
		if (queue->index[queue->index_count - 1].bits > MOST_KEPT_BITS)
			clear_index(queue, &queue->index[queue->index_count - 1]);
}

/* A scout runs ahead, so that the cache misses of several entries overlap. */
static struct match_entry *add_all_from(struct match_queue *queue, unsigned which,
					struct match_entry *entry)
{
	const struct match_index *index = &queue->index[which];
	const struct match_entry *scout = queue->count > MATCH_DEEP_QUEUE ? entry : NULL;

	for (unsigned lead = 0; entry; lead--, entry = TAILQ_NEXT(entry, order)) {
		for (; scout && lead < SCOUT_LEAD; lead++, scout = TAILQ_NEXT(scout, order)) {
			__builtin_prefetch(bucket_of(index, scout), 1);
			__builtin_prefetch(&scout->ring[which], 1);
		}
		if (!add_to_index(queue, which, entry))
			break;
	}
	return entry;
}

/* A larger index starts empty. */
static bool make_room(struct match_queue *queue, struct match_index *index)
{
	unsigned bits = clt_max(index->bits, FEWEST_BITS);
	struct match_entry **buckets;

	while ((size_t)1 << bits < 2 * queue->count)
		bits++;
	if (bits == index->bits)
		return true;
	buckets = clt_alloc_dense(sizeof(void *) << bits);
	if (!buckets)
		return false;
	clear_index(queue, index);
	index->buckets = buckets;
	index->bits = bits;
	return true;
}

/* Returns the oldest entry that the index still does not cover. */
static CLT_NOINLINE struct match_entry *update_index(struct match_queue *queue, unsigned which)
{
	struct match_index *index = &queue->index[which];
	struct match_entry *entry = NULL, *earlier = TAILQ_LAST(&queue->entries, match_list);
	bool has_room = make_room(queue, index);

	if (!index->count)
		entry = TAILQ_FIRST(&queue->entries);
	else
		for (; earlier->serial >= index->covers;
		     earlier = TAILQ_PREV(entry, match_list, order))
			entry = earlier;
	return has_room ? add_all_from(queue, which, entry) : entry;
}

/* With every index taken, the stalest goes once scanning has cost as much as replacing it. */
static CLT_NOINLINE int make_index(struct match_queue *queue, unsigned kind,
				   struct match_shape shape)
{
	unsigned which = queue->index_count;

	if (which < MATCH_INDEXES) {
		queue->index_count++;
	} else {
		if (queue->scanned < SCANS_BEFORE_REPLACING * queue->count)
			return -1;
		queue->scanned = which = 0;
		for (unsigned i = 1; i < MATCH_INDEXES; i++)
			if (queue->index[i].last_use < queue->index[which].last_use)
				which = i;
		clear_index(queue, &queue->index[which]);
	}
	queue->index[which].kind = kind;
	queue->index[which].shape = shape;
	queue->index[which].covers = 0;
	return (int)which;
}

/* Gives -1 to have the whole queue scanned. Otherwise *rest is where to scan from. */
CLT_INLINE int prepare_index(struct match_queue *queue, unsigned kind, struct match_shape shape,
			     struct match_entry **rest)
{
	int which = (int)queue->index_count - 1;

	*rest = TAILQ_FIRST(&queue->entries);
	if (queue->count <= SHORT_QUEUE)
		return -1;
	while (which >= 0 &&
	       (queue->index[which].kind != kind || !same_shape(queue->index[which].shape, shape)))
		which--;
	if (which < 0)
		which = make_index(queue, kind, shape);
	if (which < 0)
		return -1;
	queue->index[which].last_use = queue->searches++;
	*rest = queue->index[which].count == queue->count ? NULL
							  : update_index(queue, (unsigned)which);
	return queue->index[which].count ? which : -1;
}

/* In a deep queue these all miss the cache. Asked for together, they cost one wait. */
CLT_INLINE void fetch_surroundings(const struct match_entry *entry)
{
	for (int line = -LINES_AROUND; line <= LINES_AROUND; line++)
		__builtin_prefetch((const void *)((uintptr_t)entry + line * CLT_CACHE_LINE), 1);
}

/* The first in the ring is the one, unless two keys share a bucket. */
CLT_INLINE struct match_entry *look_up(const struct match_queue *queue, int which, uint64_t hash,
				       struct wanted wanted)
{
	struct match_entry *oldest = which < 0 ? NULL : *bucket_at(&queue->index[which], hash);
	struct match_entry *entry = oldest;

	if (oldest && queue->count > MATCH_DEEP_QUEUE)
		fetch_surroundings(oldest);
	while (entry && !is_wanted(entry, wanted)) {
		entry = entry->ring[which].next;
		if (entry == oldest)
			return NULL;
	}
	return entry;
}

CLT_INLINE struct match_entry *scan(struct match_queue *queue, struct match_entry *entry,
				    struct wanted wanted)
{
	for (; entry && !is_wanted(entry, wanted); entry = TAILQ_NEXT(entry, order))
		queue->scanned++;
	return entry;
}

struct match_entry *match_search_receives(struct match_queue *queue,
					  const struct match_key *message)
{
	struct wanted wanted = { .receive_for = message };
	struct match_entry *best = NULL, *rest;
	int which = prepare_index(queue, INDEX_BY_OWN_SHAPE, (struct match_shape){ 0 }, &rest);

	for (unsigned i = 0; i < queue->shape_count; i++) {
		uint64_t hash = hash_key(message, queue->shapes[i].shape);
		struct match_entry *entry = look_up(queue, which, hash, wanted);

		if (entry && (!best || entry->serial < best->serial))
			best = entry;
	}
	return best ? best : scan(queue, rest, wanted);
}

void match_expect(const struct match_queue *receives, const struct match_key *message, bool near)
{
	const struct match_index *index = receives->index;

	if (!receives->shape_count)
		return;
	while (index->kind != INDEX_BY_OWN_SHAPE)
		index++;
	for (unsigned i = 0; i < receives->shape_count; i++) {
		struct match_entry **bucket =
			bucket_at(index, hash_key(message, receives->shapes[i].shape));

		if (near && *bucket)
			fetch_surroundings(*bucket);
		else
			__builtin_prefetch(bucket, 1);
	}
}

CLT_INLINE struct match_entry *search(struct match_queue *queue, unsigned kind,
				      struct match_shape shape, uint64_t hash, struct wanted wanted)
{
	struct match_entry *rest;
	int which = prepare_index(queue, kind, shape, &rest);
	struct match_entry *entry = look_up(queue, which, hash, wanted);

	return entry ? entry : scan(queue, rest, wanted);
}

struct match_entry *match_search_messages(struct match_queue *queue,
					  const struct match_key *receive)
{
	struct match_shape shape = shape_of(receive);

	return search(queue, INDEX_BY_SHAPE, shape, hash_key(receive, shape),
		      (struct wanted){ .message_for = receive });
}

struct match_entry *match_find_context(struct match_queue *queue, const void *context)
{
	return search(queue, INDEX_BY_CONTEXT, (struct match_shape){ 0 }, (uintptr_t)context,
		      (struct wanted){ .context = context });
}
