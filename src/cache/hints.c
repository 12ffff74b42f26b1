#include "cache/hints.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "cache/cache.h"

enum {
	FIRST_SHIFT = 64 - 9,
	SLOTS_PER_REGION = 4,
	MOST_SLOTS_PER_PAGE = 8,
	LEAST_CAPACITY = 1 << 16, /* a few large regions can have many first pages */
};

static size_t size_for(unsigned shift)
{
	return (size_t)1 << (64 - shift);
}

int hints_init(struct hints *hints, size_t max_regions)
{
	hints->shift = hints->least_shift = FIRST_SHIFT;
	while (size_for(hints->least_shift) <
	       clt_max(max_regions * SLOTS_PER_REGION, LEAST_CAPACITY))
		hints->least_shift--;
	return clt_map(size_for(hints->least_shift) * sizeof(*hints->slots), PROT_READ | PROT_WRITE,
		       MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, (void **)&hints->slots);
}

void hints_destroy(struct hints *hints)
{
	if (hints->slots)
		munmap(hints->slots, size_for(hints->least_shift) * sizeof(*hints->slots));
}

static void clear(struct hints *hints)
{
	for (size_t i = 0, size = size_for(hints->shift); i < size; i++)
		atomic_store_explicit(&hints->slots[i], NULL, memory_order_relaxed);
}

void hints_revoke(struct hints *hints)
{
	for (size_t i = 0, size = size_for(hints->shift); i < size; i++)
		if (hints->slots[i])
			region_unpublish(hints->slots[i]);
	clear(hints);
}

/* Growing drops every hint. Each costs one locked hit to make again. */
static bool grow_below(struct hints *hints, size_t size)
{
	if (size_for(hints->shift) >= size || hints->shift == hints->least_shift)
		return false;
	clear(hints);
	hints->shift--;
	return true;
}

/* The first slot that is empty, has this region, or has one that is gone. */
static size_t find_way(const struct hints *hints, size_t bucket, const struct cleat_region *region)
{
	size_t way = 0;

	for (; way < HINT_WAYS; way++) {
		const struct cleat_region *other = hint_at(hints, bucket, way);

		if (!other || other == region || !other->published)
			break;
	}
	return way;
}

void hints_add(struct hints *hints, uintptr_t addr, struct cleat_region *region, size_t regions,
	       size_t bytes)
{
	size_t way;

	while (grow_below(hints, regions * SLOTS_PER_REGION))
		continue;
	way = find_way(hints, hint_bucket(hints, addr), region);
	/* Regions that were reused for other pages leave hints that look alive. Start the line
	 * anew. */
	if (way == HINT_WAYS) {
		grow_below(hints, (bytes >> HINT_PAGE_SHIFT) * MOST_SLOTS_PER_PAGE);
		while (--way)
			hints->slots[hint_bucket(hints, addr) ^ way] = NULL;
	}
	atomic_store_explicit(&hints->slots[hint_bucket(hints, addr) ^ way], region,
			      memory_order_release);
}
