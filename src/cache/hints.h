/*
 * A lossy table from a get's first page and access to the region that served it. Anyone may read
 * it at any time. A slot holds a pointer, with 16 bits of the hash above it.
 */
#ifndef CACHE_HINTS_H
#define CACHE_HINTS_H

#include <stdatomic.h>

#include "base/util.h"

enum {
	HINT_WAYS = CLT_CACHE_LINE / sizeof(uint64_t),
	HINT_TAG_SHIFT = 48
};

struct cleat_region;

struct hints {
	_Atomic uint64_t *slots; /* mapped for the largest size, and touched only up to this one */
	atomic_uint shift;       /* 64 - log2(size) */
	unsigned least_shift;
};

/* The golden ratio spreads evenly spaced pages with hardly a collision. */
static inline uint64_t hint_hash(const void *addr, unsigned access)
{
	return (((uintptr_t)addr >> 12) + ((uint64_t)access << 40)) * 0x9e3779b97f4a7c15;
}

static inline uint64_t hint_tag(uint64_t hash)
{
	return hash >> 24 << HINT_TAG_SHIFT;
}

static inline struct cleat_region *hints_find(const struct hints *hints, uint64_t hash)
{
	size_t home = hash >> atomic_load_explicit(&hints->shift, memory_order_relaxed);

	for (size_t way = 0; way < HINT_WAYS; way++) {
		/* Acquire: the region's index was set before its first hint. */
		uint64_t slot =
			atomic_load_explicit(&hints->slots[home ^ way], memory_order_acquire);

		if (clt_unlikely(!slot))
			break;
		if (clt_likely(!((slot ^ hint_tag(hash)) >> HINT_TAG_SHIFT)))
			return (struct cleat_region *)(slot ^ hint_tag(hash));
	}
	return NULL;
}

int hints_init(struct hints *hints, size_t max_regions);
void hints_destroy(struct hints *hints);

/* These two need the monitor's lock. The table grows with the regions and pages retained. */
void hints_clear(struct hints *hints);
void hints_add(struct hints *hints, uint64_t hash, struct cleat_region *region, size_t regions,
	       size_t bytes);

#endif
