#include "cache/hints.h"

#include <sys/mman.h>

#include "base/sys.h"
#include "cache/cache.h"

enum {
	FIRST_SHIFT = 64 - 9,
	SLOTS_PER_REGION = 2,
	MOST_SLOTS_PER_PAGE = 4,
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

void hints_clear(struct hints *hints)
{
	for (size_t i = 0, size = size_for(hints->shift); i < size; i++)
		atomic_store_explicit(&hints->slots[i], 0, memory_order_relaxed);
}

/* Growing drops every hint. Each costs one locked hit to make again. */
static bool grow_below(struct hints *hints, size_t size)
{
	if (size_for(hints->shift) >= size || hints->shift == hints->least_shift)
		return false;
	hints_clear(hints);
	hints->shift--;
	return true;
}

/* The slot that a search would stop at, or else one whose region is gone. */
static _Atomic uint64_t *find_room(const struct hints *hints, uint64_t hash)
{
	_Atomic uint64_t *dead = NULL;

	for (size_t way = 0; way < HINT_WAYS; way++) {
		_Atomic uint64_t *slot = &hints->slots[hash >> hints->shift ^ way];
		uint64_t pointer = *slot << (64 - HINT_TAG_SHIFT) >> (64 - HINT_TAG_SHIFT);

		if (!pointer)
			return dead ? dead : slot;
		if ((*slot ^ pointer) == hint_tag(hash))
			return slot;
		if (!dead && !((struct cleat_region *)pointer)->published)
			dead = slot;
	}
	return dead;
}

void hints_add(struct hints *hints, uint64_t hash, struct cleat_region *region, size_t regions,
	       size_t bytes)
{
	_Atomic uint64_t *slot;

	/* The top of a pointer is in use where malloc tags memory. */
	if ((uintptr_t)region >> HINT_TAG_SHIFT)
		return;
	while (grow_below(hints, regions * SLOTS_PER_REGION))
		continue;
	slot = find_room(hints, hash);
	if (!slot) {
		grow_below(hints, (bytes >> 12) * MOST_SLOTS_PER_PAGE);
		slot = &hints->slots[hash >> hints->shift];
	}
	atomic_store_explicit(slot, (uintptr_t)region | hint_tag(hash), memory_order_release);
}
