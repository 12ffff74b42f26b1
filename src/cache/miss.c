/* A get under the lock: find a region in the tree, or decide on a new one and register it. */
#include <errno.h>
#include <sched.h>
#include <string.h>

#include "base/log.h"
#include "cache/cache.h"
#include "events/lifetime.h"
#include "events/mappings.h"
#include "events/sources.h"

enum {
	RETAIN = CLEAT_UNCACHED_REASONS, /* as a verdict, beside the reasons not to */
	EVICTION_PATIENCE = 64,
	WAITS_FOR_OTHERS = 1000,
};

struct get {
	struct cleat_cache *cache;
	const void *addr;
	struct range pages;
	unsigned access;
	int verdict;
	uint64_t deregistrations; /* as they stood before the backend was last asked */
};

static struct cleat_region *find(const struct get *get)
{
	struct range covering = range_covering(get->pages);

	for (struct range_node *node = range_first(&get->cache->watcher.tree, covering); node;
	     node = range_next(node, covering))
		if (region_of(node)->state == REGION_LIVE &&
		    (region_of(node)->rights & get->access) == get->access)
			return region_of(node);
	return NULL;
}

/* Gives up the lock for a while. */
static struct cleat_region *find_confirmed(struct get *get)
{
	struct cleat_region *region;

	monitor_unlock();
	if (!monitor_lock_drained()) {
		get->verdict = CLEAT_UNCACHED_CHANGING;
		return NULL;
	}
	region = find(get);
	if (region && !(region->rights & RIGHT_CERTAIN) && !monitor_confirm(region->node.range))
		return NULL;
	get->cache->stats.checked_hits += region != NULL;
	return region;
}

static struct cleat_region *try_to_hit(struct get *get)
{
	struct cleat_cache *cache = get->cache;
	struct cleat_region *region;

	monitor_lock_current();
	region = find(get);
	if (region && !(region->rights & RIGHT_CERTAIN))
		region = find_confirmed(get);
	if (region) {
		region->holds++;
		region->used = true;
		holds_publish(cache, region, get->addr);
		cache->stats.hits++;
	}
	cache_unlock(cache);
	return region;
}

static int verdict_on_watch(int error)
{
	switch (error) {
	case 0:
		return RETAIN;
	case -EFAULT:
		return -EFAULT;
	case -EXDEV:
		return CLEAT_UNCACHED_FILE;
	case -ENOSPC:
		return CLEAT_UNCACHED_WATCHES;
	default:
		return CLEAT_UNCACHED_REFUSED;
	}
}

static int verdict_on_kind(struct range pages)
{
	struct mapping mapping;

	for (uintptr_t addr = pages.start; addr < pages.end; addr = mapping.range.end) {
		if (mappings_at(addr, &mapping))
			return CLEAT_UNCACHED_REFUSED;
		if (!mapping_is_anonymous(&mapping))
			return CLEAT_UNCACHED_FILE;
	}
	return RETAIN;
}

/* Sets up whatever watch the region needs. Gives RETAIN, a reason not to, or -EFAULT. */
static int judge(const struct get *get, struct cleat_region *region)
{
	uint64_t trust = get->cache->attr.trust;
	unsigned sight = monitor_sight();
	bool only_libc = trust & CLEAT_TRUST_HOOKS && sight & SIGHT_HOOKS && sight & SIGHT_BRK;
	bool watched = sight & SIGHT_KERNEL && (sight & SIGHT_HOOKS || trust & CLEAT_TRUST_KERNEL);

	if (only_libc || monitor_is_owned(get->pages))
		region->rights |= RIGHT_CERTAIN;
	if (get->verdict == RETAIN && !(get->access & CLEAT_VOUCH) && watched)
		return verdict_on_watch(monitor_watch(get->pages, true));
	if (mappings_check(get->pages))
		return -EFAULT;
	if (get->verdict != RETAIN || get->access & CLEAT_VOUCH)
		return get->verdict;
	return only_libc ? verdict_on_kind(get->pages) : CLEAT_UNCACHED_MODE;
}

static bool make_room(struct cleat_cache *cache, size_t len)
{
	if (len > cache->attr.max_bytes)
		return false;
	while (cache->stats.regions >= cache->attr.max_regions ||
	       cache->stats.bytes > cache->attr.max_bytes - len)
		if (!cache_evict_one(cache, EVICTION_PATIENCE))
			return false;
	return true;
}

/* The region is in the tree before its pages are pinned, so that no change slips in between. */
static void admit(struct get *get, struct cleat_region *region, bool claimed)
{
	struct cleat_cache *cache = get->cache;

	monitor_lock_current();
	clt_assert(region->state == REGION_SPARE && !region->published);
	region->node.range = get->pages;
	region->rights = get->access | (claimed ? RIGHT_CERTAIN : 0);
	region->calm = cache->watcher.calm;
	region->used = region->invalidated = false;
	region->state = REGION_DRAINING;
	region->holds++;
	cache->registered++;
	if (!claimed)
		get->verdict = judge(get, region);
	if (get->verdict == RETAIN && !make_room(cache, range_length(get->pages)))
		get->verdict = CLEAT_UNCACHED_LIMIT;
	if (get->verdict == RETAIN) {
		region->state = REGION_REGISTERING;
		watcher_insert(&cache->watcher, &region->node);
		TAILQ_INSERT_TAIL(&cache->clock, region, link);
		cache->stats.regions++;
		cache->stats.bytes += range_length(get->pages);
		clt_assert(cache->stats.regions <= cache->attr.max_regions &&
			   cache->stats.bytes <= cache->attr.max_bytes);
	}
	get->deregistrations = cache->stats.deregistrations;
	cache_unlock(cache);
}

/* Whether another try makes sense. Other threads may be giving back resources too. */
static bool relieve_backend(struct get *get, int error, unsigned turn)
{
	struct cleat_cache *cache = get->cache;
	size_t evicted = 0;
	bool others_help;

	reaper_wait(cache);
	monitor_lock_current();
	if (error == -EEXIST)
		evicted = cache_evict_range(cache, get->pages);
	else
		while (evicted < (size_t)1 << clt_min(turn, 32) && cache_evict_one(cache, SIZE_MAX))
			evicted++;
	others_help = get->deregistrations != cache->stats.deregistrations ||
		      cache->deregistering || !TAILQ_EMPTY(&cache->retired) ||
		      !TAILQ_EMPTY(&cache->deferred);
	get->deregistrations = cache->stats.deregistrations;
	cache_unlock(cache);
	if (!evicted && others_help)
		sched_yield();
	return evicted || (others_help && turn < WAITS_FOR_OTHERS);
}

static int register_pages(struct get *get, struct cleat_region *region)
{
	const struct cleat_backend *backend = &get->cache->attr.backend;
	unsigned turn = 0;
	int error;

	clt_assert(!monitor_is_held());
	do
		error = backend->reg(backend->context, (void *)get->pages.start,
				     range_length(get->pages), get->access & ACCESS_MASK,
				     &region->handle);
	while ((error == -ENOMEM || error == -ENOSPC || error == -EEXIST) &&
	       relieve_backend(get, error, turn++));
	if (error == CLEAT_DO_NOT_RETAIN) {
		get->verdict = CLEAT_UNCACHED_BACKEND;
		return 0;
	}
	if (error)
		clt_debug("the backend refused %zu bytes at %p: %s", range_length(get->pages),
			  get->addr, strerror(-error));
	return error > 0 ? -error : error;
}

/* Without this, a buffer that is used at ever greater lengths would be pinned many times over. */
static void evict_superseded(struct cleat_cache *cache, struct cleat_region *region)
{
	struct range pages = region->node.range;

	for (struct range_node *node = range_first(&cache->watcher.tree, pages), *next; node;
	     node = next) {
		struct cleat_region *other = region_of(node);

		next = range_next(node, pages);
		if (other != region && range_covers(pages, node->range) &&
		    !(other->rights & ~region->rights))
			region_evict_if_idle(cache, other);
	}
}

static void commit(struct get *get, struct cleat_region *region)
{
	struct cleat_cache *cache = get->cache;

	monitor_lock();
	cache->stats.misses++;
	if (region->state == REGION_REGISTERING && get->verdict != RETAIN)
		region_unlink(cache, region);
	if (region->state == REGION_REGISTERING) {
		region->state = REGION_LIVE;
		evict_superseded(cache, region);
	} else {
		cache->stats.uncached[get->verdict == RETAIN ? CLEAT_UNCACHED_CHANGING
							     : get->verdict]++;
	}
	cache_unlock(cache);
}

static void abandon(struct cleat_cache *cache, struct cleat_region *region)
{
	monitor_lock();
	if (region->state == REGION_REGISTERING)
		region_unlink(cache, region);
	region->state = REGION_SPARE;
	region->holds--;
	cache->registered--;
	monitor_unlock();
	region_free(cache, region);
}

static int miss(struct get *get, bool claimed, struct cleat_region **region)
{
	struct cleat_region *fresh = region_alloc(get->cache);
	int error;

	if (!fresh)
		return -ENOMEM;
	if (reaper_start(get->cache))
		get->verdict = CLEAT_UNCACHED_LIMIT;
	admit(get, fresh, claimed);
	error = get->verdict < 0 ? get->verdict : register_pages(get, fresh);
	if (error) {
		abandon(get->cache, fresh);
		return error;
	}
	commit(get, fresh);
	*region = fresh;
	return 0;
}

int cache_get_locked(struct cleat_cache *cache, uintptr_t start, uintptr_t end, unsigned access,
		     struct cleat_region **region)
{
	const void *addr = (const void *)start;
	struct get get = { .cache = cache, .addr = addr, .access = access, .verdict = RETAIN };
	struct cleat_region *found;
	int error;

	if (access & ~(ACCESS_MASK | CLEAT_VOUCH) ||
	    range_from_caller(addr, end - start, &get.pages))
		return -EINVAL;
	error = cache_enter(cache);
	if (error)
		return error;
	control_check_hooks();
	holds_prepare_thread(cache);
	found = try_to_hit(&get);
	if (!found)
		return miss(&get, sources_claim(addr, end - start), region);
	*region = found;
	return 0;
}
