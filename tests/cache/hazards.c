/* The ways in which a monitor can harm its process, or be harmed by it. */
#include <cleat/notifier.h>
#include <fcntl.h>
#include <malloc.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/utsname.h>
#include <sys/wait.h>

#include "base/linux.h"
#include "base/log.h"
#include "base/sys.h"
#include "cache/counted.h"

static atomic_bool done;
static char *_Atomic target;

static void allocate_and_free(void)
{
	void *volatile block = malloc(CLT_MIB);

	free(block);
}

static int reg_with_malloc(char *addr, size_t len)
{
	allocate_and_free();
	stats();
	return 0;
}

static void dereg_with_malloc(char *addr)
{
	reg_with_malloc(addr, 0);
}

static void log_with_malloc(enum clt_log_level level, const char *function, int line,
			    const char *text)
{
	allocate_and_free();
}

static void *use_and_free(void *unused)
{
	for (size_t i = 0; !done; i++) {
		size_t len = 1000 << i % 11;
		char *block = memset(malloc(len), 1, 1);
		char *mapped = mmap(NULL, PAGE, WRITABLE, ANONYMOUS, -1, 0);

		hits(block, len);
		assert_false(hits(mapped, 1));
		hits(block, len);
		unmap(i % ROUTES, mapped, PAGE);
		free(block);
	}
	return NULL;
}

static void run_for_a_while(void *(*body)(void *), void (*meanwhile)(void), size_t times)
{
	pthread_t threads[] = { start_thread(body, NULL), start_thread(body, NULL) };

	while (times--)
		meanwhile();
	done = true;
	pthread_join(threads[0], NULL);
	pthread_join(threads[1], NULL);
}

static void flush_and_rest(void)
{
	assert_int_equal(cleat_cache_flush(cache), 0);
	usleep(500);
}

static void backends_and_logs_may_allocate_and_call_back(void)
{
	mallopt(M_MMAP_THRESHOLD, 64 * CLT_KIB);
	setenv("CLEAT_LOG", "debug", 1);
	clt_log_set_sink(log_with_malloc);
	backend.on_reg = reg_with_malloc;
	backend.on_dereg = dereg_with_malloc;
	open_full_cache();
	run_for_a_while(use_and_free, flush_and_rest, rounds(300, 10000));
	assert_int_equal(cleat_cache_close(cache), 0);
	assert_int_equal(backend.registered, backend.deregistered);
}

static _Thread_local bool on_event_path;

static int forbid_allocation(const char *call)
{
	assert_false(on_event_path && strstr(call, "alloc"));
	return 0;
}

static void forbid_log(enum clt_log_level level, const char *function, int line, const char *text)
{
	assert_false(on_event_path);
}

static size_t bytes_allocated(void)
{
#if __GLIBC_PREREQ(2, 33)
	return mallinfo2().uordblks;
#else
	return mallinfo().uordblks;
#endif
}

static void the_event_path_neither_allocates_nor_logs_nor_deregisters(void)
{
	char *addr = map_fresh(3000 * PAGE);
	size_t allocated;

	open_full_cache();
	for (size_t i = 0; i < 3000; i++)
		hits(addr + i * PAGE, 1);
	clt_fault_hook = forbid_allocation;
	clt_log_set_sink(forbid_log);
	allocated = bytes_allocated();
	on_event_path = true;
	for (size_t i = 0; i < 3000; i += 2)
		unmap(i % 100 ? BY_LIBC : INLINE, addr + i * PAGE, PAGE);
	assert_int_equal(stats().invalidations, 1500);
	assert_int_equal(bytes_allocated(), allocated);
	assert_int_equal(backend.deregistered, 0);
}

static void signal_everyone(void)
{
	kill(getpid(), SIGPROF);
	usleep(20);
}

static void *use_and_take_signals(void *unused)
{
	sigset_t none;

	sigemptyset(&none);
	pthread_sigmask(SIG_SETMASK, &none, NULL);
	return use_and_free(NULL);
}

static void a_storm_of_signals_that_map_does_no_harm(void)
{
	char *addr = map_fresh(PAGE);
	sigset_t profiler;

	sigaction(SIGPROF, &(struct sigaction){ .sa_handler = map_in_handler }, NULL);
	open_full_cache();
	sigemptyset(&profiler);
	sigaddset(&profiler, SIGPROF);
	pthread_sigmask(SIG_BLOCK, &profiler, NULL);
	run_for_a_while(use_and_take_signals, signal_everyone, rounds(2000, 100000));
	warm(addr, 1);
	map_at(INLINE, addr, PAGE);
	assert_false(hits(addr, 1));
}

static void replace_target(void)
{
	map_at(BY_SYSCALL, target, PAGE);
}

/* As from a signal handler. Only the hooks see this memory, and they cannot take the lock. */
static void a_change_that_cannot_be_recorded_invalidates_everything(void)
{
	target = map_fresh(PAGE);
	open_full_cache();
	warm_vouched(target);
	do_under_lock(map_fresh(PAGE), replace_target);
	assert_false(hits_with(target, 1, CLEAT_READ | CLEAT_VOUCH));
}

static struct cleat_queue *queue;

/* Hits on certain regions look at the same word as this does. */
static void replace_and_look(void)
{
	assert_false(cleat_queue_pending(queue));
	map_at(INLINE, target, PAGE);
	assert_true(cleat_queue_pending(queue));
}

static void an_event_shows_while_the_reader_waits_for_the_lock(void)
{
	target = map_fresh(PAGE);
	open_full_cache();
	assert_int_equal(cleat_queue_open(0, &queue), 0);
	assert_int_equal(cleat_queue_watch(queue, target, 1, 0), 0);
	do_under_lock(map_fresh(PAGE), replace_and_look);
}

static void flood_the_reader(void)
{
	map_at(INLINE, target, PAGE);
	for (int i = 0; i < 70; i++)
		CALL(INLINE, SYS_madvise, (long)target + PAGE, PAGE, MADV_DONTNEED);
}

static void events_that_cannot_be_queued_invalidate_everything(void)
{
	target = map_fresh(2 * PAGE);
	open_full_cache();
	warm(target, 1);
	do_under_lock(map_fresh(PAGE), flood_the_reader);
	assert_false(hits(target, 1));
	map_at(INLINE, target, PAGE);
	assert_false(hits(target, 1));
}

static void use_as_child(void *parents_region)
{
	size_t deregistered = backend.deregistered;

	unmap(BY_LIBC, target + PAGE, PAGE);
	assert_false(hits(target, 1));
	assert_int_equal(stats().regions, 1);
	cleat_cache_put(cache, parents_region);
	warm(target, 1);
	assert_int_equal(backend.deregistered, deregistered);
	map_at(INLINE, target, PAGE);
	assert_false(hits(target, 1));
	assert_int_equal(cleat_cache_close(cache), 0);
	assert_int_equal(backend.deregistered, deregistered + 2);
}

static struct cleat_region *held_at_fork;

static void fork_and_use(void)
{
	assert_int_equal(run_in_child(use_as_child, held_at_fork), 0);
}

static void a_child_starts_empty_whatever_was_locked(void)
{
	if (SANITIZED)
		skip_isolated(); /* their own locks do not survive such a fork */
	target = map_fresh(2 * PAGE);
	open_full_cache();
	warm(target, 1);
	held_at_fork = get(target, 1, READ_WRITE);
	run_for_a_while(use_and_free, fork_and_use, rounds(20, 1000));
	assert_true(hits(target, 1));
}

/* No fork handler runs here, so the child has the parent's userfaultfd. */
static void a_raw_child_does_not_unwatch_the_parent(void)
{
	char *addr = map_fresh(PAGE);
	long child;
	int status;

	open_full_cache();
	warm(addr, 1);
	child = CALL(INLINE, SYS_clone, SIGCHLD);
	if (!child)
		CALL(INLINE, SYS_exit_group, CALL(BY_SYSCALL, SYS_munmap, (long)addr, PAGE));
	assert_int_equal(waitpid((pid_t)child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_true(hits(addr, 1));
	map_at(INLINE, addr, PAGE);
	assert_false(hits(addr, 1));
}

static int register_with_own_userfaultfd(const char *addr, size_t len)
{
	int fd = (int)syscall(SYS_userfaultfd, O_CLOEXEC | UFFD_USER_MODE_ONLY);
	struct uffdio_register request = { .range = { (uintptr_t)addr, len },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	assert_int_equal(ioctl(fd, UFFDIO_API, &(struct uffdio_api){ .api = UFFD_API }), 0);
	return ioctl(fd, UFFDIO_REGISTER, &request) ? -errno : 0;
}

static void the_program_can_have_its_own_userfaultfd(void)
{
	char *addr = map_fresh(3 * PAGE);

	open_full_cache();
	warm(addr, 1);
	warm(addr + PAGE, 1);
	assert_int_equal(register_with_own_userfaultfd(addr + PAGE, PAGE), -EBUSY);
	assert_int_equal(cleat_events_release(addr + PAGE, 3 * PAGE), -EFAULT);
	assert_int_equal(cleat_events_release(addr + PAGE, PAGE), 0);
	assert_int_equal(register_with_own_userfaultfd(addr + PAGE, PAGE), 0);
	assert_false(hits(addr + PAGE, 1) || hits(addr + PAGE, 1));
	assert_int_equal(stats().uncached[CLEAT_UNCACHED_REFUSED], 2);
	assert_true(hits(addr, 1));
	warm(addr + 2 * PAGE, 1);
}

static void watched_memory_faults_and_moves_as_before(void)
{
	int zeroes = open("/dev/zero", O_RDONLY);

	open_full_cache();
	for (enum route route = BY_LIBC; route < ROUTES; route++) {
		char *addr = map_fresh(8 * PAGE), *moved = vacant(16 * PAGE);

		addr[0] = 7;
		warm(addr + PAGE, 1);
		assert_int_equal(addr[2 * PAGE], 0);
		assert_int_equal(read(zeroes, addr + 3 * PAGE, PAGE), PAGE);
		madvise(addr + 4 * PAGE, PAGE, MADV_DONTNEED);
		map_at(BY_LIBC, addr + 5 * PAGE, PAGE)[0] = 8;
		assert_int_equal(CALL(route, SYS_mremap, (long)addr, 8 * PAGE, 16 * PAGE,
				      MREMAP_MAYMOVE | MREMAP_FIXED, (long)moved),
				 moved);
		assert_int_equal(moved[0] + moved[5 * PAGE] + moved[15 * PAGE], 15);
	}
}

static void dropping_a_region_leaves_its_neighbour_watched(void)
{
	char *addr = map_fresh(4 * PAGE);

	open_full_cache();
	for (size_t i = 0; i < 4; i++)
		warm(addr + i * PAGE, 1);
	assert_int_equal(stats().watches, 1);
	assert_int_equal(cleat_cache_invalidate(cache, addr, 1), 0);
	unmap(BY_LIBC, addr + 2 * PAGE, PAGE);
	for (size_t i = 1; i < 4; i += 2) {
		assert_true(hits(addr + i * PAGE, 1));
		map_at(INLINE, addr + i * PAGE, PAGE);
		assert_false(hits(addr + i * PAGE, 1));
	}
}

static void discarding_mallocs_memory_unwatches_only_that(void)
{
	static char *block;
	char *addr;

	open_full_cache();
	block = malloc(CLT_MIB);
	addr = (char *)clt_align_up((uintptr_t)block, PAGE);
	for (size_t i = 0; i < 3; i++)
		warm(addr + i * PAGE, 1);
	assert_int_equal(madvise(addr + PAGE, PAGE, MADV_DONTNEED), 0);
	assert_false(hits(addr + PAGE, 1));
	for (size_t i = 0; i < 3; i++) {
		assert_true(hits(addr + i * PAGE, 1));
		CALL(INLINE, SYS_madvise, (long)(addr + i * PAGE), PAGE, MADV_DONTNEED);
		assert_false(hits(addr + i * PAGE, 1));
	}
}

static void *fill_heap(void *unused)
{
	size_t before = count_mappings();

	for (int i = 0; i < 4000; i++)
		hits(memset(malloc(8000), 1, 1), 8000); /* NOLINT(clang-analyzer-unix.Malloc) */
	assert_in_range(count_mappings(), 0, before + 8);
	assert_int_equal(stats().uncached[CLEAT_UNCACHED_WATCHES], 0);
	return NULL;
}

static void growing_heaps_stay_in_one_piece(void)
{
	if (SANITIZED)
		skip_isolated();
	open_full_cache();
	fill_heap(NULL);
	pthread_join(start_thread(fill_heap, NULL), NULL);
}

/* Without a watch each of these mappings would merge with the one before. */
static void the_number_of_mappings_is_bounded(void)
{
	size_t count = 20000, before = count_mappings();
	char *addr = vacant(count * PAGE);
	struct utsname kernel;

	open_full_cache();
	/* Older kernels take too long to find a mapping among so many. */
	if (uname(&kernel) || strverscmp(kernel.release, "6.11") < 0)
		skip_isolated();
	for (size_t i = 0; i < count; i++) {
		*map_at(INLINE, addr + i * PAGE, PAGE) = 1;
		hits(addr + i * PAGE, 1);
	}
	assert_in_range(count_mappings(), 0, before + 16384 + (SANITIZED ? 500 : 64));
	assert_int_equal(stats().uncached[CLEAT_UNCACHED_WATCHES], count - 16384);
	unmap(BY_LIBC, addr, count * PAGE);
	warm(map_fresh(PAGE), 1);
	assert_int_equal(stats().watches, 1);
}

static size_t resident_bytes(void)
{
	char text[1024] = "";
	int fd = open("/proc/self/smaps_rollup", O_RDONLY);
	const char *field;

	assert_true(read(fd, text, sizeof(text) - 1) > 0);
	close(fd);
	field = strstr(text, "Anonymous:");
	return field ? strtoul(field + strlen("Anonymous:"), NULL, 10) * CLT_KIB : SIZE_MAX;
}

static void cycle(size_t times)
{
	while (times--) {
		char *addr = mmap(NULL, PAGE << times % 4, WRITABLE, ANONYMOUS, -1, 0);

		warm(addr, 1);
		unmap(times % 16 ? BY_LIBC : INLINE, addr, PAGE << times % 4);
	}
}

static void cycles_leave_memory_and_mappings_flat(void)
{
	size_t bytes, mappings;

	if (SANITIZED)
		skip_isolated();
	/* khugepaged would fill a whole huge page around any page that is in use. */
	assert_int_equal(prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0), 0);
	open_full_cache();
	cycle(1000);
	bytes = resident_bytes();
	mappings = count_mappings();
	cycle(rounds(10000, 1000000));
	printf("gained %zd bytes and %zd mappings\n", resident_bytes() - bytes,
	       count_mappings() - mappings);
	assert_in_range(resident_bytes(), 0, bytes + 4 * PAGE);
	assert_int_equal(count_mappings(), mappings);
}

static void a_region_takes_at_most_256_bytes(void)
{
	size_t count = 100000, before;
	char *addr = map_fresh(count * PAGE);

	if (SANITIZED)
		skip_isolated();
	open_cache((struct cleat_cache_attr){ .max_bytes = SIZE_MAX, .trust = CLEAT_TRUST_HOOKS });
	need_sources(CLEAT_SOURCE_KERNEL);
	before = resident_bytes();
	for (size_t i = 0; i < count; i++)
		warm(addr + i * PAGE, 1);
	printf("%zu bytes a region\n", (resident_bytes() - before) / count);
	assert_int_equal(stats().regions, count);
	assert_in_range(resident_bytes() - before, 0, 256 * count);
}

static void exit_with_regions(void *unused)
{
	open_full_cache();
	get(map_fresh(PAGE), 1, CLEAT_READ);
	start_thread(use_and_free, NULL);
	usleep(2000);
	exit(0);
}

static void exit_does_not_wait_for_live_regions(void)
{
	need_sources(CLEAT_SOURCE_KERNEL);
	assert_int_equal(run_in_child(exit_with_regions, NULL), 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(backends_and_logs_may_allocate_and_call_back),
		ISOLATED(the_event_path_neither_allocates_nor_logs_nor_deregisters),
		ISOLATED(a_storm_of_signals_that_map_does_no_harm),
		ISOLATED(a_change_that_cannot_be_recorded_invalidates_everything),
		ISOLATED(an_event_shows_while_the_reader_waits_for_the_lock),
		ISOLATED(events_that_cannot_be_queued_invalidate_everything),
		ISOLATED(a_child_starts_empty_whatever_was_locked),
		ISOLATED(a_raw_child_does_not_unwatch_the_parent),
		ISOLATED(the_program_can_have_its_own_userfaultfd),
		ISOLATED(watched_memory_faults_and_moves_as_before),
		ISOLATED(dropping_a_region_leaves_its_neighbour_watched),
		ISOLATED(discarding_mallocs_memory_unwatches_only_that),
		ISOLATED(growing_heaps_stay_in_one_piece),
		ISOLATED(the_number_of_mappings_is_bounded),
		ISOLATED(cycles_leave_memory_and_mappings_flat),
		ISOLATED(a_region_takes_at_most_256_bytes),
		ISOLATED(exit_does_not_wait_for_live_regions),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
