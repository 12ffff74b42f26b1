/* Counts of holds that each thread keeps for itself. */
#include <linux/membarrier.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys.h"
#include "cache/cache.h"

CLT_THREAD_LOCAL size_t thread_number;

static atomic_bool numbers_taken[THREAD_LIMIT];
static pthread_key_t exit_key;
static bool have_exit_key;

/* The counts stay as they are: a hold may end on another thread than it began on. */
static void return_number(void *taken)
{
	thread_number = 0;
	*(atomic_bool *)taken = false;
}

static void create_exit_key(void)
{
	have_exit_key = !pthread_key_create(&exit_key, return_number);
}

static void take_number(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, create_exit_key);
	for (unsigned number = 1; have_exit_key && number < THREAD_LIMIT; number++) {
		if (numbers_taken[number] || atomic_exchange(&numbers_taken[number], true))
			continue;
		thread_number = number;
		if (pthread_setspecific(exit_key, &numbers_taken[number]))
			return_number(&numbers_taken[number]);
		return;
	}
}

static size_t counts_size(const struct cleat_cache *cache)
{
	return cache->index_limit * sizeof(uint32_t);
}

/* A thread that gets no counts takes the lock for every get and put. */
void holds_prepare_thread(struct cleat_cache *cache)
{
	struct holder *holder;
	void *counts;

	if (!thread_number && cache->index_limit)
		take_number();
	holder = &cache->holders[thread_number];
	if (!thread_number || !cache->index_limit || holder->counts ||
	    clt_map(counts_size(cache), PROT_READ | PROT_WRITE,
		    MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0, &counts))
		return;
	monitor_lock();
	holder->counts = counts;
	holder->one = NO_HOLD;
	cache->holder_end = clt_max(cache->holder_end, thread_number + 1);
	cache->holder_count++;
	monitor_unlock();
}

void holds_destroy(struct cleat_cache *cache)
{
	for (unsigned number = 1; number < cache->holder_end; number++)
		if (cache->holders[number].counts)
			munmap(cache->holders[number].counts, counts_size(cache));
}

bool holds_can_publish(void)
{
	return !CLT_SYS(syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0));
}

void holds_publish(struct cleat_cache *cache, struct cleat_region *region, const void *addr)
{
	clt_assert(monitor_is_held() && region->state == REGION_LIVE);
	if (!region->index && cache->last_index + 1 < cache->index_limit) {
		region->barred = ~0U;
		region->index = ++cache->last_index;
	}
	if (!region->index)
		return;
	atomic_store_explicit(&region->published, region->rights, memory_order_release);
	if (region->rights & RIGHT_CERTAIN)
		atomic_store_explicit(&region->barred, ~region->rights, memory_order_release);
	hints_add(&cache->hints, (uintptr_t)addr, region, cache->stats.regions, cache->stats.bytes);
}

uint32_t holds_count(const struct cleat_cache *cache, const struct cleat_region *region)
{
	uint32_t holds = region->holds;
	unsigned index = region->index;

	clt_assert(monitor_is_held() && (!index || index < cache->index_limit));
	for (unsigned number = 1; index && number < cache->holder_end; number++) {
		const struct holder *holder = &cache->holders[number];

		if (!holder->counts)
			continue;
		/* In this order, since a failed hit may add to the count and then clear the other.
		 */
		holds += holder->one == region;
		holds += holder->counts[index];
	}
	return holds;
}

bool holds_barrier(struct cleat_cache *cache)
{
	clt_assert(monitor_is_held());
	if (cache->needs_barrier &&
	    cache->holder_count > (cache->holders[thread_number].counts != NULL) &&
	    CLT_SYS(syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0, 0)))
		return false;
	cache->needs_barrier = false;
	return true;
}
