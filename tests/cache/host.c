/* Things that a program could do before it was watched, at awkward moments, and still can. */
#include <sched.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>
#include <sys/time.h>
#include <sys/wait.h>

#include "base/sys.h"
#include "cache/counted.h"

enum {
	HANG_SECONDS = 60
};

static char *target;
static pthread_t other;

static void *replace_target(void *unused)
{
	return map_at(BY_LIBC, target, PAGE);
}

static void wait_for_a_thread_that_maps(void)
{
	pthread_join(start_thread(replace_target, NULL), NULL);
}

/* A garbage collector stops threads wherever they are, and may map memory before it lets go. */
static void mapping_does_not_wait_for_a_stopped_thread(void)
{
	target = map_fresh(PAGE);
	open_full_cache();
	warm_vouched(target);
	alarm(HANG_SECONDS);
	do_under_lock(map_fresh(PAGE), wait_for_a_thread_that_maps);
	assert_false(hits_with(target, 1, CLEAT_READ | CLEAT_VOUCH));
}

static void grow_by_moving(enum route route, char *addr, size_t len)
{
	char *room = vacant(2 * len);

	assert_int_equal(CALL(route, SYS_mremap, (long)addr, len, 2 * len,
			      MREMAP_MAYMOVE | MREMAP_FIXED, (long)room),
			 room);
}

static void a_mapping_that_grew_unseen_can_be_moved(void)
{
	char *addr = map_at(BY_LIBC, vacant(2 * PAGE), PAGE);

	open_full_cache();
	warm(addr, 1);
	assert_int_equal(CALL(INLINE, SYS_mremap, (long)addr, PAGE, 2 * PAGE, 0), addr);
	grow_by_moving(BY_LIBC, addr, 2 * PAGE);
}

static void *map_at_target(void *unused)
{
	return mmap(target, 2 * PAGE, WRITABLE, ANONYMOUS | MAP_FIXED_NOREPLACE, -1, 0);
}

static void map_across_the_end(void)
{
	unmap(INLINE, target, PAGE);
	other = start_thread(map_at_target, NULL);
	while (CALL(INLINE, SYS_mincore, (long)target, PAGE, (long)&(char){ 0 }))
		sched_yield();
}

static void a_mapping_made_while_its_neighbour_gets_watched_can_be_moved(void)
{
	char *addr = map_at(BY_LIBC, vacant(3 * PAGE), 2 * PAGE);

	target = addr + PAGE;
	open_full_cache();
	do_under_lock(addr, map_across_the_end);
	pthread_join(other, NULL);
	grow_by_moving(BY_LIBC, target, 2 * PAGE);
}

/* Such a child keeps the userfaultfd open, so whatever stays registered would wait for ever. */
static void unmapping_after_the_last_close_does_not_wait_for_a_raw_child(void)
{
	char *addr = map_fresh(PAGE), *moved = vacant(PAGE), *grown = map_fresh(PAGE);
	char *shared = mmap(vacant(PAGE), PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	int ends[2];
	long child;

	open_full_cache();
	warm(addr, 1);
	warm(grown, 1);
	assert_int_equal(cleat_events_watch(shared, PAGE), 0);
	CALL(INLINE, SYS_mremap, (long)addr, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
	     (long)moved);
	assert_int_equal(CALL(INLINE, SYS_mremap, (long)grown, PAGE, 2 * PAGE), grown);
	assert_int_equal(CALL(INLINE, SYS_mremap, (long)shared, PAGE, 2 * PAGE), shared);
	assert_int_equal(pipe(ends), 0);
	child = CALL(INLINE, SYS_clone, SIGCHLD);
	if (!child) {
		CALL(INLINE, SYS_close, ends[1]);
		CALL(INLINE, SYS_exit_group, CALL(INLINE, SYS_read, ends[0], (long)ends, 1));
	}
	alarm(HANG_SECONDS);
	assert_int_equal(cleat_cache_close(cache), 0);
	unmap(BY_LIBC, moved, PAGE);
	unmap(BY_LIBC, grown, 2 * PAGE);
	unmap(BY_LIBC, shared, 2 * PAGE);
	close(ends[1]);
	assert_int_equal(waitpid((pid_t)child, NULL, 0), child);
}

static void a_signal_handlers_call_is_not_taken_for_a_probe(void)
{
	struct itimerval often = { { .tv_usec = 100 }, { .tv_usec = 100 } };

	setenv("CLEAT_SOURCES", "hooks", 1);
	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = map_in_handler }, NULL);
	setitimer(ITIMER_REAL, &often, NULL);
	for (size_t i = rounds(5000, 50000); i--;)
		need_sources(CLEAT_SOURCE_HOOKS);
}

static void protect_start_of_cache(int protection)
{
	mprotect((void *)clt_align_down((uintptr_t)cache, PAGE), 2 * PAGE, protection);
}

static void overtake(int number)
{
	protect_start_of_cache(WRITABLE);
	stats();
}

/* The get has its hint when it faults on noting its hold. The handler acts as a second thread. */
static void get_while_another_call_empties_the_cache(void *unused)
{
	sigaction(SIGSEGV, &(struct sigaction){ .sa_handler = overtake }, NULL);
	protect_start_of_cache(PROT_READ);
	assert_false(hits(target, 1));
}

static void no_thread_of_a_child_hits_on_the_parents_region(void)
{
	if (SANITIZED)
		skip_isolated();
	target = malloc(1);
	open_full_cache();
	warm(target, 1);
	assert_int_equal(run_in_child(get_while_another_call_empties_the_cache, NULL), 0);
}

static void invalidate_target(void)
{
	assert_int_equal(cleat_cache_invalidate(cache, target, PAGE), 0);
}

static void feed_target(void)
{
	struct cleat_event event = { .type = CLEAT_EVENT_UNMAPPED, .addr = target, .len = PAGE };

	assert_int_equal(cleat_events_feed(&event), 0);
}

static void attach_inline(char *addr)
{
	int id = shmget(IPC_PRIVATE, PAGE, 0600);
	long attached = CALL(INLINE, SYS_shmat, id, (long)addr, SHM_REMAP);

	shmctl(id, IPC_RMID, NULL);
	assert_int_equal(attached, addr);
}

static void a_hit_that_asks_notices_a_segment_in_any_page(void)
{
	enum {
		PAGES = 7
	};

	open_full_cache();
	for (size_t replaced = 0; replaced < PAGES; replaced++) {
		for (size_t split = 0; split < PAGES; split++) {
			char *addr = map_fresh(PAGES * PAGE);

			assert_int_equal(madvise(addr, split * PAGE, MADV_DONTDUMP), 0);
			hits(addr, PAGES * PAGE);
			if (split % 2)
				warm(addr, PAGES * PAGE);
			attach_inline(addr + replaced * PAGE);
			assert_false(hits(addr, PAGES * PAGE) || hits(addr, PAGES * PAGE));
		}
	}
}

static int refuse_to_answer(const char *call)
{
	return strstr(call, "UFFDIO_CONTINUE") ? ENOTTY : 0;
}

static void a_kernel_that_will_not_say_still_gives_hits(void)
{
	clt_fault_hook = refuse_to_answer;
	open_full_cache();
	warm(map_fresh(PAGE), PAGE);
}

static void attach_unseen_and(void (*announce)(void))
{
	target = map_fresh(2 * PAGE);
	warm(target, 1);
	warm(target + PAGE, 1);
	attach_inline(target);
	announce();
	assert_false(hits(target, 1));
	assert_int_equal(CALL(INLINE, SYS_shmdt, (long)target), 0);
	map_at(INLINE, target, PAGE);
	assert_false(hits(target, 1));
}

static void announcing_an_unseen_change_is_enough(void)
{
	open_full_cache();
	attach_unseen_and(invalidate_target);
	attach_unseen_and(feed_target);
}

static void a_watch_that_was_asked_for_outlasts_a_discard(void)
{
	static char zeroed[1 << 18];
	char *addr = (char *)clt_align_up((uintptr_t)zeroed, PAGE) + PAGE;

	open_full_cache();
	assert_int_equal(cleat_events_watch(addr, PAGE), 0);
	assert_int_equal(madvise(addr, PAGE, MADV_DONTNEED), 0);
	warm_vouched(addr);
	CALL(INLINE, SYS_madvise, (long)addr, PAGE, MADV_DONTNEED);
	assert_int_equal(stats().invalidations, 1);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(mapping_does_not_wait_for_a_stopped_thread),
		ISOLATED(a_mapping_that_grew_unseen_can_be_moved),
		ISOLATED(a_mapping_made_while_its_neighbour_gets_watched_can_be_moved),
		ISOLATED(unmapping_after_the_last_close_does_not_wait_for_a_raw_child),
		ISOLATED(a_signal_handlers_call_is_not_taken_for_a_probe),
		ISOLATED(no_thread_of_a_child_hits_on_the_parents_region),
		ISOLATED(a_hit_that_asks_notices_a_segment_in_any_page),
		ISOLATED(a_kernel_that_will_not_say_still_gives_hits),
		ISOLATED(announcing_an_unseen_change_is_enough),
		ISOLATED(a_watch_that_was_asked_for_outlasts_a_discard),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
