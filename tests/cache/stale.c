/*
 * Every way to replace pages, judged by whether bytes that the kernel writes through a pinned
 * region arrive at the address. Then the same with each protection off, to see the judge object.
 */
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/ring.h"
#include "cache/replace.h"

enum kind {
	OWN_MAPPING,
	MALLOC_HEAP,
	MALLOC_MAPPING,
	KINDS
};

enum protection {
	HOOKS = 1,
	KERNEL = 2,
	NOT_RETAINING_FILES = 4,
	NOT_RETAINING = 8,
	DEFAULTS = HOOKS | KERNEL | NOT_RETAINING_FILES,
};

static struct {
	struct ring ring;
	unsigned access, protections;
	size_t cases, stale, unseen, unavailable;
} run = { .access = CLEAT_WRITE };

static char *obtain_kind(enum kind kind)
{
	static char *volatile block; /* never freed, since it will have other mappings in it */

	if (kind == OWN_MAPPING)
		return map_fresh(BUFFER + PAGE) + PAGE;
	mallopt(M_MMAP_THRESHOLD, kind == MALLOC_HEAP ? 16 * CLT_MIB : 0);
	block = malloc(kind == MALLOC_HEAP ? BUFFER + 3 * PAGE : 4 * CLT_MIB);
	return (char *)clt_align_up((uintptr_t)block, PAGE) + PAGE;
}

static bool reaches(char *addr)
{
	struct cleat_region *region;
	bool reached;

	if (!(run.access & CLEAT_VOUCH))
		return ring_get_reaches(&run.ring, addr, BUFFER);
	assert_int_equal(cleat_cache_get(run.ring.cache, addr, BUFFER, run.access, &region), 0);
	reached = ring_reaches(&run.ring, region, addr, BUFFER);
	cleat_cache_put(run.ring.cache, region);
	return reached;
}

static bool kernel_can_tell(unsigned traits, bool hits_ask)
{
	return !(traits & KERNEL_IS_BLIND) || (traits & ENDS_WATCH && hits_ask);
}

static bool is_protected(unsigned traits, enum route route, bool hits_ask)
{
	if (run.protections & NOT_RETAINING)
		return true;
	if (traits & FILE_BACKED)
		return run.protections & NOT_RETAINING_FILES;
	return (run.protections & HOOKS && route != INLINE) ||
	       (run.protections & KERNEL && kernel_can_tell(traits, hits_ask));
}

static void count_unavailable(const struct replacement *way)
{
	printf("not available: %s\n", way->name);
	run.unavailable++;
}

/* Where the kernel will not pin the new pages, any region is an old one. */
static bool gets_a_region(char *addr)
{
	struct cleat_region *region;

	if (cleat_cache_get(run.ring.cache, addr, BUFFER, run.access, &region))
		return false;
	cleat_cache_put(run.ring.cache, region);
	return true;
}

static void try_case(const struct replacement *way, enum route route, char *addr, bool whole)
{
	bool retains = !(run.protections & NOT_RETAINING) &&
		       !(way->traits & FILE_BACKED && run.protections & NOT_RETAINING_FILES);
	uint64_t misses = ring_stats(&run.ring).misses, hits;
	uint64_t checked_hits = ring_stats(&run.ring).checked_hits;
	bool stale, hits_ask;

	if (!ring_can_pin(&run.ring, addr, BUFFER)) {
		count_unavailable(way);
		return;
	}
	assert_true(reaches(addr) && reaches(addr) && reaches(addr));
	assert_int_equal(ring_stats(&run.ring).misses - misses, retains ? 1 : 3);
	hits_ask = ring_stats(&run.ring).checked_hits != checked_hits;
	if (!(whole ? way->replace(route, addr, BUFFER) : way->replace(route, addr + PAGE, PAGE))) {
		count_unavailable(way);
		return;
	}
	hits = ring_stats(&run.ring).hits;
	stale = ring_can_pin(&run.ring, addr, BUFFER) ? !reaches(addr) : gets_a_region(addr);
	if (is_protected(way->traits, route, hits_ask) &&
	    (stale || ring_stats(&run.ring).hits != hits))
		fail_msg("a hit after %s, route %d", way->name, route);
	if (!run.protections && !stale && !(way->traits & SPARES_PINNED))
		fail_msg("the judge did not notice %s, route %d", way->name, route);
	run.cases++;
	run.stale += stale;
	run.unseen += !kernel_can_tell(way->traits, hits_ask) && route == INLINE;
	assert_int_equal(cleat_cache_flush(run.ring.cache), 0);
}

static void try_way(const struct replacement *way, enum route route)
{
	if ((way->traits & ONLY_BY_LIBC && route != BY_LIBC) ||
	    (way->traits & ONLY_INLINE && route != INLINE) ||
	    (way->traits & NEEDS_LIBC_MALLOC && SANITIZED))
		return;
	if (way->obtain) {
		try_case(way, route, way->obtain(), true);
		return;
	}
	for (enum kind kind = OWN_MAPPING; kind < (SANITIZED ? MALLOC_MAPPING : KINDS); kind++) {
		try_case(way, route, obtain_kind(kind), true);
		try_case(way, route, obtain_kind(kind), false);
	}
}

static void try_all(enum cleat_cache_mode mode, unsigned protections)
{
	run.protections = protections;
	if (!ring_open(&run.ring, 16))
		skip_isolated();
	if (protections & KERNEL)
		need_sources(CLEAT_SOURCE_KERNEL);
	assert_int_equal(ring_stats(&run.ring).mode, mode);
	assert_true(reaches(map_fresh(BUFFER))); /* so that the cache has done its allocating */
	for (const struct replacement *way = replacements; way->name; way++)
		for (enum route route = BY_LIBC; route < ROUTES; route++)
			try_way(way, route);
	printf("%zu cases, %zu stale; %zu leave no trace; %zu not available\n", run.cases,
	       run.stale, run.unseen, run.unavailable);
	assert_true(run.cases > 2 * run.unavailable);
	ring_close(&run.ring);
}

static void right_by_default(void)
{
	try_all(CLEAT_MODE_FULL, DEFAULTS);
	assert_true(run.stale <= run.unseen);
}

static void right_as_an_ordinary_user(void)
{
	if (!geteuid())
		assert_int_equal(setresuid(65534, 65534, 65534), 0);
	right_by_default();
}

static void right_without_userfaultfd(void)
{
	refuse_call(SYS_userfaultfd);
	try_all(CLEAT_MODE_HOOKS, NOT_RETAINING);
}

static void right_without_hooks(void)
{
	refuse_call_with(SYS_mprotect, WRITABLE | PROT_EXEC);
	try_all(CLEAT_MODE_KERNEL, NOT_RETAINING | KERNEL);
}

static void stale_if_hooks_alone_are_trusted(void)
{
	setenv("CLEAT_SOURCES", "hooks", 1);
	setenv("CLEAT_CACHE_TRUST", "hooks", 1);
	try_all(CLEAT_MODE_HOOKS, DEFAULTS & ~KERNEL);
	assert_true(run.stale > run.unseen);
}

static void stale_if_the_kernel_alone_is_trusted(void)
{
	setenv("CLEAT_SOURCES", "kernel", 1);
	setenv("CLEAT_CACHE_TRUST", "kernel", 1);
	try_all(CLEAT_MODE_KERNEL, DEFAULTS & ~HOOKS);
	/* Here every hit asks the kernel, so only guard regions can escape. They came in 6.13. */
	assert_true(run.unseen ? run.stale > run.unseen : !run.stale);
}

static void stale_every_time_with_no_protection(void)
{
	setenv("CLEAT_SOURCES", "none", 1);
	run.access |= CLEAT_VOUCH;
	try_all(CLEAT_MODE_BLIND, 0);
}

static void write_as_child(void *addr)
{
	memset(addr, 1, BUFFER);
}

static void a_fork_and_mprotect_leave_pinned_pages(void)
{
	char *addr = map_fresh(BUFFER);

	need_sources(CLEAT_SOURCE_KERNEL);
	if (!ring_open(&run.ring, 16))
		skip_isolated();
	assert_true(reaches(addr));
	assert_int_equal(run_in_child(write_as_child, addr), 0);
	assert_true(reaches(addr));
	assert_false(mprotect(addr, BUFFER, PROT_READ) || mprotect(addr, BUFFER, WRITABLE));
	memset(addr, 2, BUFFER);
	assert_true(reaches(addr));
	assert_int_equal(ring_stats(&run.ring).hits, 2);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(right_by_default),
		ISOLATED(right_as_an_ordinary_user),
		ISOLATED(right_without_userfaultfd),
		ISOLATED(right_without_hooks),
		ISOLATED(stale_if_hooks_alone_are_trusted),
		ISOLATED(stale_if_the_kernel_alone_is_trusted),
		ISOLATED(stale_every_time_with_no_protection),
		ISOLATED(a_fork_and_mprotect_leave_pinned_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
