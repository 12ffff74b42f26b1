/* Get and put without the lock. cache.h says why this is correct. */
#include <errno.h>

#include "cache/cache.h"
#include "events/uffd.h"

#define HOT __attribute__((aligned(CLT_CACHE_LINE)))

/* Only the calling thread writes its counts. Release: its use of the handle comes before. */
CLT_INLINE void add_hold(struct holder *holder, unsigned index, uint32_t amount)
{
	uint32_t holds = atomic_load_explicit(&holder->holds[index], memory_order_relaxed);

	atomic_store_explicit(&holder->holds[index], holds + amount, memory_order_release);
	/* The retirer's membarrier makes this a full fence. */
	atomic_signal_fence(memory_order_seq_cst);
}

CLT_INLINE void count(_Atomic uint64_t *counter)
{
	atomic_store_explicit(counter, atomic_load_explicit(counter, memory_order_relaxed) + 1,
			      memory_order_relaxed);
}

CLT_INLINE struct holder *own_holder(struct cleat_cache *cache)
{
	return atomic_load_explicit(&cache->holders[thread_number], memory_order_relaxed);
}

/* Whether the region has the rights, and so, with a hold counted, a range that cannot change. */
CLT_INLINE bool is_usable(const struct cleat_cache *cache, const struct cleat_region *region,
			  unsigned rights)
{
	return clt_likely(watcher_is_calm(&cache->watcher)) &&
	       clt_likely(
		       !(rights & ~atomic_load_explicit(&region->published, memory_order_acquire)));
}

CLT_INLINE bool serves(const struct cleat_cache *cache, const struct cleat_region *region,
		       struct range bytes, unsigned rights)
{
	return is_usable(cache, region, rights) &&
	       clt_likely(region->node.range.start <= bytes.start) &&
	       clt_likely(bytes.end <= region->node.range.end);
}

CLT_INLINE void hold(struct holder *holder, const struct cleat_region *region)
{
	add_hold(holder, atomic_load_explicit(&region->index, memory_order_relaxed), 1);
}

CLT_INLINE int hand_out(struct holder *holder, struct cleat_region *found,
			struct cleat_region **region)
{
	/* Threads that share the region then only read its cache line. */
	if (clt_unlikely(!atomic_load_explicit(&found->used, memory_order_relaxed)))
		atomic_store_explicit(&found->used, true, memory_order_relaxed);
	count(&holder->hits);
	*region = found;
	return 0;
}

/* The kernel is asked first: an event that it no longer counts has been read, under an alert. */
static bool is_confirmed(const struct cleat_cache *cache, struct holder *holder,
			 const struct cleat_region *region, unsigned access)
{
	if (is_usable(cache, region, RIGHT_CERTAIN))
		return true;
	if (!uffd_is_quiet() || !is_usable(cache, region, access))
		return false;
	count(&holder->checked_hits);
	return true;
}

/* Takes over the hold on the region in the home slot, and tries that and the other slots. */
CLT_NOINLINE static int get_carefully(struct cleat_cache *cache, uintptr_t start, uintptr_t end,
				      unsigned access, struct cleat_region **region,
				      struct cleat_region *found)
{
	struct holder *holder = own_holder(cache);
	size_t home = hint_home(&cache->hints, start);

	for (size_t way = 1;; way++) {
		if (serves(cache, found, (struct range){ start, end }, access) &&
		    is_confirmed(cache, holder, found, access))
			return hand_out(holder, found, region);
		cleat_cache_put(cache, found);
		found = way < HINT_WAYS ? hint_at(&cache->hints, home, way) : NULL;
		if (!found)
			return cache_get_locked(cache, start, end, access, region);
		hold(holder, found);
	}
}

HOT int cleat_cache_get(struct cleat_cache *cache, const void *addr, size_t len, unsigned access,
			struct cleat_region **region)
{
	struct range bytes = { (uintptr_t)addr, (uintptr_t)addr + len };
	struct cleat_region *found;
	struct holder *holder;

	/* No region has any other bad argument's range or rights, so those are refused later. */
	if (clt_unlikely(!cache) || clt_unlikely(bytes.end <= bytes.start) ||
	    clt_unlikely(!region) || clt_unlikely(!(access & ACCESS_MASK)))
		return -EINVAL;
	found = hint_at(&cache->hints, hint_home(&cache->hints, bytes.start), 0);
	holder = own_holder(cache);
	if (clt_unlikely(!holder || !found))
		return cache_get_locked(cache, bytes.start, bytes.end, access, region);
	hold(holder, found);
	if (clt_unlikely(!serves(cache, found, bytes, access | RIGHT_CERTAIN)))
		return get_carefully(cache, bytes.start, bytes.end, access, region, found);
	return hand_out(holder, found, region);
}

HOT void cleat_cache_put(struct cleat_cache *cache, struct cleat_region *region)
{
	struct holder *holder;
	unsigned index;

	if (clt_unlikely(!cache || !region))
		return;
	holder = own_holder(cache);
	index = atomic_load_explicit(&region->index, memory_order_relaxed);
	if (clt_unlikely(!holder || !index)) {
		region_settle(cache, region, 1);
		return;
	}
	add_hold(holder, index, -1U);
	if (clt_unlikely(!atomic_load_explicit(&region->published, memory_order_relaxed)))
		region_settle(cache, region, 0);
}

void *cleat_region_handle(const struct cleat_region *region)
{
	return region ? region->handle : NULL;
}

void *cleat_region_base(const struct cleat_region *region)
{
	return region ? (void *)region->node.range.start : NULL;
}

size_t cleat_region_length(const struct cleat_region *region)
{
	return region ? range_length(region->node.range) : 0;
}

unsigned cleat_region_access(const struct cleat_region *region)
{
	return region ? region->rights & ACCESS_MASK : 0;
}
