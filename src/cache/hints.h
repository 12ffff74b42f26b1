/*
 * A lossy table from a get's first page to the regions that have served it. Anyone may read it at
 * any time. A page hashes to one slot, and overflows into the others of that cache line.
 */
#ifndef CACHE_HINTS_H
#define CACHE_HINTS_H

#include <stdatomic.h>

#include "base/util.h"

struct cleat_region;

enum {
	HINT_WAYS = CLT_CACHE_LINE / sizeof(struct cleat_region *),
	HINT_PAGE_SHIFT = 12
};

struct hints {
	/* Mapped for the largest size, and touched only up to the present one. */
	struct cleat_region *_Atomic *slots;
	atomic_uint shift; /* 64 - log2(size) */
	unsigned least_shift;
};

/* The golden ratio spreads evenly spaced pages with hardly a collision. */
static inline size_t hint_bucket(const struct hints *hints, uintptr_t addr)
{
	return (addr >> HINT_PAGE_SHIFT) * 0x9e3779b97f4a7c15 >>
	       atomic_load_explicit(&hints->shift, memory_order_relaxed);
}

/* Acquire: the region's index was set before its first hint. NULL ends a search. */
static inline struct cleat_region *hint_at(const struct hints *hints, size_t bucket, size_t way)
{
	return atomic_load_explicit(&hints->slots[bucket ^ way], memory_order_acquire);
}

int hints_init(struct hints *hints, size_t max_regions);
void hints_destroy(struct hints *hints);

/* For a forked child: empties the table, and fails the hits of threads that have read it already.
 */
void hints_revoke(struct hints *hints);

/* Needs the monitor's lock. The table grows with the regions and bytes retained. */
void hints_add(struct hints *hints, uintptr_t addr, struct cleat_region *region, size_t regions,
	       size_t bytes);

#endif
