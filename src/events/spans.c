#include "events/spans.h"

#include "base/assert.h"

void spans_init(struct spans *spans, struct span *storage, size_t capacity)
{
	*spans = (struct spans){ .unused = storage, .limit = storage + capacity };
}

static void insert(struct spans *spans, struct range range, unsigned flags)
{
	struct span *span = spans->spare;

	clt_assert(range.start < range.end && !spans_first(spans, range));
	if (span)
		spans->spare = span->next_spare;
	else if (spans->unused < spans->limit)
		span = spans->unused++;
	else
		return;
	span->node.range = range;
	span->flags = flags;
	range_insert(&spans->tree, &span->node);
	spans->count++;
}

void spans_remove(struct spans *spans, struct range range)
{
	struct span *span;

	while ((span = spans_first(spans, range))) {
		struct range old = span->node.range;
		unsigned flags = span->flags;

		range_remove(&spans->tree, &span->node);
		spans->count--;
		span->next_spare = spans->spare;
		spans->spare = span;
		if (old.start < range.start)
			insert(spans, (struct range){ old.start, range.start }, flags);
		if (old.end > range.end)
			insert(spans, (struct range){ range.end, old.end }, flags);
	}
}

void spans_add(struct spans *spans, struct range range, unsigned flags)
{
	if (range.start >= range.end)
		return;
	spans_remove(spans, range);
	insert(spans, range, flags);
}

struct span *spans_at(const struct spans *spans, uintptr_t addr)
{
	return spans_first(spans, (struct range){ addr, addr + 1 });
}

bool spans_extend(struct spans *spans, struct range range)
{
	const struct span *below = spans_at(spans, range.start - 1);

	if (below)
		spans_add(spans, (struct range){ below->node.range.start, range.end },
			  below->flags);
	return below;
}
