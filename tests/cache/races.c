/*
 * One thread is still inside munmap while another maps the same address and looks it up. The race
 * is forced: an inline call cannot return before the reader has run, and the reader is held back; a
 * call through libc is held in a handler. The judge is a really pinned page.
 */
#include <malloc.h>
#include <sched.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "backends/ring.h"
#include "base/sys.h"
#include "events/space.h"

enum {
	/* The get has to wait out its patience if the reader is held for all of it. */
	LONG_HOLD_EVERY = 64,
	STALE = 3, /* a child's exit status */
};

static struct {
	struct ring ring;
	enum route unmap_route, map_route;
	bool kernel_lies, through_free;
	char *addr, *block;
	sem_t go, release, finished;
	atomic_bool holding, returned;
} race;

static _Thread_local bool is_unmapper;

static void wait_for(sem_t *semaphore)
{
	while (sem_wait(semaphore))
		continue;
}

static void hold_once(void)
{
	if (atomic_exchange(&race.holding, false))
		wait_for(&race.release);
}

static void hold_unmapper(void *context, const struct cleat_event *event)
{
	if (is_unmapper && event->phase == CLEAT_AFTER)
		hold_once();
}

/* Holds the reader when it has been woken, before it raises its alert. */
static int steer(const char *call)
{
	if (!strcmp(call, "wake"))
		hold_once();
	if (!strstr(call, "UFFDIO_WRITEPROTECT") && !strstr(call, "UFFDIO_CONTINUE"))
		return 0;
	return race.kernel_lies ? EINVAL : 0;
}

static void *unmap_when_told(void *unused)
{
	is_unmapper = true;
	for (;;) {
		wait_for(&race.go);
		if (race.through_free)
			free(race.block);
		else
			unmap(race.unmap_route, race.addr, PAGE);
		race.returned = true;
		sem_post(&race.finished);
	}
	return NULL;
}

static void set_up(enum route unmap_route, enum route map_route)
{
	struct cleat_handler_attr attr = { .handle = hold_unmapper, .mask = CLEAT_EVENT_MUNMAP };
	struct cleat_handler *handler;

	race.unmap_route = unmap_route;
	race.map_route = map_route;
	race.addr = vacant(PAGE);
	if (!ring_open(&race.ring, 16))
		skip_isolated();
	need_sources(CLEAT_SOURCE_KERNEL);
	assert_int_equal(cleat_events_subscribe(&attr, &handler), 0);
	sem_init(&race.go, 0, 0);
	sem_init(&race.release, 0, 0);
	sem_init(&race.finished, 0, 0);
	start_thread(unmap_when_told, NULL);
	map_at(BY_LIBC, race.addr, PAGE);
	clt_fault_hook = steer;
}

static bool reaches(void)
{
	return ring_get_reaches(&race.ring, race.addr, PAGE);
}

/* Gives whether the lookup was stale. */
static bool race_once(bool long_hold)
{
	uint64_t hits;
	bool stale;

	if (race.through_free) {
		race.block = malloc(CLT_MIB);
		race.addr = (char *)clt_align_up((uintptr_t)race.block, PAGE);
	}
	assert_true(reaches());
	hits = ring_stats(&race.ring).hits;
	assert_true(reaches() && reaches());
	assert_int_equal(ring_stats(&race.ring).hits, hits + 2);
	race.returned = false;
	race.holding = true;
	sem_post(&race.go);
	while (CALL(race.map_route, SYS_mmap, (long)race.addr, PAGE, WRITABLE,
		    ANONYMOUS | MAP_FIXED_NOREPLACE, -1) < 0)
		sched_yield();
	assert_false(race.returned);
	if (!long_hold)
		sem_post(&race.release);
	stale = !reaches();
	if (long_hold)
		sem_post(&race.release);
	wait_for(&race.finished);
	if (race.through_free)
		unmap(BY_LIBC, race.addr, PAGE);
	return stale;
}

static void expect_none_stale(size_t count)
{
	size_t stale = 0;

	for (size_t i = 0; i < count; i++)
		stale += race_once(i % LONG_HOLD_EVERY == 0);
	printf("%zu of %zu stale\n", stale, count);
	assert_int_equal(stale, 0);
}

static void expect_all_stale(void)
{
	race.kernel_lies = true;
	for (int i = 0; i < 20; i++)
		assert_true(race_once(true));
}

static void through_libc(void)
{
	set_up(BY_LIBC, BY_LIBC);
	expect_none_stale(rounds(500, 100000));
}

static void inline_calls(void)
{
	set_up(INLINE, INLINE);
	expect_none_stale(rounds(500, 100000));
}

static void inline_unmap_and_map_through_libc(void)
{
	set_up(INLINE, BY_LIBC);
	expect_none_stale(rounds(200, 10000));
}

/* Hits on malloc's memory do not ask the kernel, so this rests on the hooks alone. */
static void free_and_inline_map(void)
{
	if (SANITIZED)
		skip_isolated();
	mallopt(M_MMAP_THRESHOLD, CLT_MIB / 2);
	race.through_free = true;
	set_up(BY_LIBC, INLINE);
	expect_none_stale(rounds(200, 10000));
	assert_int_equal(ring_stats(&race.ring).checked_hits, 0);
}

static void inline_calls_without_the_kernel_check(void)
{
	set_up(INLINE, INLINE);
	expect_all_stale();
}

static void through_libc_without_hooks_or_the_kernel_check(void)
{
	setenv("CLEAT_SOURCES", "kernel", 1);
	setenv("CLEAT_CACHE_TRUST", "kernel", 1);
	set_up(BY_LIBC, BY_LIBC);
	expect_all_stale();
}

static void race_as_first_act(void *long_hold)
{
	set_up(INLINE, INLINE);
	if (race_once(*(bool *)long_hold))
		_exit(STALE);
}

static void count_in_fresh_processes(size_t count, int expected)
{
	for (size_t i = 0; i < count; i++) {
		bool long_hold = expected == STALE || i % 2;
		int status = run_in_child(race_as_first_act, &long_hold);

		if (status == SKIPPED)
			skip_isolated();
		assert_int_equal(status, expected);
	}
	printf("%zu of %zu processes stale\n", expected ? count : 0, count);
}

static void in_fresh_processes(void)
{
	count_in_fresh_processes(rounds(20, 1000), 0);
}

static void in_fresh_processes_that_wrongly_trust_the_hooks(void)
{
	setenv("CLEAT_CACHE_TRUST", "hooks", 1);
	count_in_fresh_processes(rounds(4, 100), STALE);
}

static void as_an_ordinary_user(void)
{
	if (!geteuid())
		assert_int_equal(setresuid(65534, 65534, 65534), 0);
	in_fresh_processes();
	inline_calls();
	race.unmap_route = race.map_route = BY_LIBC;
	expect_none_stale(rounds(500, 100000));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(through_libc),
		ISOLATED(inline_calls),
		ISOLATED(inline_unmap_and_map_through_libc),
		ISOLATED(free_and_inline_map),
		ISOLATED(inline_calls_without_the_kernel_check),
		ISOLATED(through_libc_without_hooks_or_the_kernel_check),
		ISOLATED(in_fresh_processes),
		ISOLATED(in_fresh_processes_that_wrongly_trust_the_hooks),
		ISOLATED(as_an_ordinary_user),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
