/*
 * A set of disjoint ranges with flags, kept in storage that the owner provides, so that it can
 * change on the event path. When the storage is full the set leaves things out; it never claims
 * too much.
 */
#ifndef EVENTS_SPANS_H
#define EVENTS_SPANS_H

#include "events/ranges.h"

struct span {
	struct range_node node;
	union {
		unsigned flags;
		struct span *next_spare;
	};
};

struct spans {
	struct range_tree tree;
	struct span *spare, *unused, *limit;
	size_t count;
};

void spans_init(struct spans *spans, struct span *storage, size_t capacity);

/* Replaces whatever the set had in the range. */
void spans_add(struct spans *spans, struct range range, unsigned flags);
void spans_remove(struct spans *spans, struct range range);

/* The span that has this address, or NULL. */
struct span *spans_at(const struct spans *spans, uintptr_t addr);

/* Adds a range to the span that ends where it starts, if there is one. */
bool spans_extend(struct spans *spans, struct range range);

static inline struct span *spans_first(const struct spans *spans, struct range range)
{
	return (struct span *)range_first(&spans->tree, range);
}

static inline struct span *spans_next(struct span *span, struct range range)
{
	return (struct span *)range_next(&span->node, range);
}

#endif
