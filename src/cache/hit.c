/* Get and put without the lock. cache.h says why this is correct. */
#include <errno.h>

#include "cache/cache.h"
#include "events/uffd.h"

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

/* With a hold counted and rights seen, the region cannot be reused, so its range is stable. */
CLT_INLINE bool serves(const struct cleat_cache *cache, const struct cleat_region *region,
		       const void *addr, size_t len, unsigned rights)
{
	return watcher_is_calm(&cache->watcher) &&
	       (atomic_load_explicit(&region->published, memory_order_acquire) & rights) ==
		       rights &&
	       range_covers(region->node.range,
			    (struct range){ (uintptr_t)addr, (uintptr_t)addr + len });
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
CLT_NOINLINE static int get_uncertain(struct cleat_cache *cache, const void *addr, size_t len,
				      unsigned access, struct cleat_region **region,
				      struct cleat_region *found)
{
	struct holder *holder = own_holder(cache);

	if (serves(cache, found, addr, len, access) && uffd_is_quiet() &&
	    serves(cache, found, addr, len, access)) {
		count(&holder->checked_hits);
		return hand_out(holder, found, region);
	}
	cleat_cache_put(cache, found);
	return cache_get_locked(cache, addr, len, access, region);
}

int cleat_cache_get(struct cleat_cache *cache, const void *addr, size_t len, unsigned access,
		    struct cleat_region **region)
{
	struct cleat_region *found;
	struct holder *holder;

	if (clt_unlikely(!cache || !region || (uintptr_t)addr + len <= (uintptr_t)addr ||
			 !(access & ACCESS_MASK) || access > (ACCESS_MASK | CLEAT_VOUCH)))
		return -EINVAL;
	holder = own_holder(cache);
	found = hints_find(&cache->hints, hint_hash(addr, access));
	if (clt_unlikely(!holder || !found))
		return cache_get_locked(cache, addr, len, access, region);
	add_hold(holder, atomic_load_explicit(&found->index, memory_order_relaxed), 1);
	if (clt_unlikely(!serves(cache, found, addr, len, access | RIGHT_CERTAIN)))
		return get_uncertain(cache, addr, len, access, region, found);
	return hand_out(holder, found, region);
}

void cleat_cache_put(struct cleat_cache *cache, struct cleat_region *region)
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
