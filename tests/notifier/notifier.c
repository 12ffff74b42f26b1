#include <cleat/notifier.h>
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>

#include "base/sys.h"
#include "events/space.h"

enum {
	BOTH_SOURCES = CLEAT_SOURCE_HOOKS | CLEAT_SOURCE_KERNEL
};

static struct cleat_queue *open_queue(unsigned flags)
{
	struct cleat_queue *queue;

	assert_int_equal(cleat_queue_open(flags, &queue), 0);
	return queue;
}

static bool is_readable(const struct cleat_queue *queue, int wait_ms)
{
	return poll(&(struct pollfd){ cleat_queue_fd(queue), POLLIN, 0 }, 1, wait_ms) == 1;
}

/* Cookies are bits here, so this gives the set that has fired. */
static uint64_t read_all(struct cleat_queue *queue)
{
	uint64_t all = 0, cookie;
	int error;

	while (!(error = cleat_queue_read(queue, &cookie))) {
		assert_false(all & cookie);
		all |= cookie;
	}
	assert_int_equal(error, -EAGAIN);
	return all;
}

static void watch(struct cleat_queue *queue, const char *addr, size_t len, uint64_t cookie)
{
	assert_int_equal(cleat_queue_watch(queue, addr, len, cookie), 0);
}

static void each_queue_gets_its_own_overlapping_cookies_once(void)
{
	struct cleat_queue *first = open_queue(CLEAT_QUEUE_PARTIAL);
	struct cleat_queue *second = open_queue(CLEAT_QUEUE_PARTIAL);
	char *addr = map_fresh(4 * PAGE);

	watch(first, addr, 4 * PAGE, 1);
	watch(first, addr + PAGE + 9, 1, 2);
	watch(first, addr + 2 * PAGE, PAGE, 4);
	watch(second, addr, 2 * PAGE, 8);
	watch(second, addr + 3 * PAGE, PAGE, 1);
	assert_false(cleat_queue_pending(first) || is_readable(first, 0));
	unmap(BY_LIBC, addr + PAGE, PAGE);
	assert_true(cleat_queue_pending(first) && is_readable(first, 0));
	assert_int_equal(read_all(first), 1 | 2);
	assert_false(cleat_queue_pending(first) || is_readable(first, 0));
	assert_int_equal(read_all(second), 8);
	assert_int_equal(cleat_queue_close(first), 0);
	unmap(BY_LIBC, addr, 4 * PAGE);
	assert_int_equal(read_all(second), 1);
}

static void an_unwatched_cookie_is_never_read(void)
{
	struct cleat_queue *queue = open_queue(CLEAT_QUEUE_PARTIAL);
	char *addr = map_fresh(PAGE);

	for (uint64_t cookie = 1; cookie <= 4; cookie *= 2)
		watch(queue, addr, PAGE, cookie);
	assert_int_equal(cleat_queue_unwatch(queue, 1), 0);
	map_at(BY_LIBC, addr, PAGE);
	assert_int_equal(cleat_queue_watch(queue, addr, PAGE, 2), -EEXIST);
	assert_int_equal(cleat_queue_unwatch(queue, 2), 0);
	assert_int_equal(read_all(queue), 4);
	assert_int_equal(cleat_queue_unwatch(queue, 4), -ENOENT);
	watch(queue, addr, PAGE, 4);
	map_at(BY_LIBC, addr, PAGE);
	assert_int_equal(cleat_queue_unwatch(queue, 4), 0);
	assert_false(cleat_queue_pending(queue) || is_readable(queue, 0));
}

static void the_descriptor_stays_readable_until_the_last_cookie_goes(void)
{
	struct cleat_queue *queue = open_queue(CLEAT_QUEUE_PARTIAL);
	char *addr = map_fresh(PAGE);
	uint64_t cookie;

	for (cookie = 1; cookie <= 3; cookie++)
		watch(queue, addr, PAGE, cookie);
	unmap(BY_LIBC, addr, PAGE);
	assert_int_equal(cleat_queue_unwatch(queue, 2), 0);
	for (int left = 2; left; left--) {
		assert_true(cleat_queue_pending(queue) && is_readable(queue, 0));
		assert_int_equal(cleat_queue_read(queue, &cookie), 0);
	}
	assert_false(is_readable(queue, 0));
}

static void a_cookie_is_there_when_an_inline_call_returns(void)
{
	struct cleat_queue *queue = open_queue(0);
	char *addr = map_fresh(2 * PAGE);

	need_sources(BOTH_SOURCES);
	watch(queue, addr + PAGE, PAGE, 2);
	for (size_t i = rounds(2000, 100000); i--;) {
		watch(queue, addr, PAGE, 1);
		map_at(INLINE, addr, PAGE);
		assert_true(cleat_queue_pending(queue));
		assert_int_equal(read_all(queue), 1);
	}
	unmap(INLINE, addr + PAGE, PAGE);
	assert_true(is_readable(queue, 20000));
}

static void shared_memory_can_be_watched(void)
{
	struct cleat_queue *queue = open_queue(0);
	char *addr = mmap(NULL, PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);

	need_sources(BOTH_SOURCES);
	watch(queue, addr, PAGE, 1);
	unmap(INLINE, addr, PAGE);
	assert_int_equal(read_all(queue), 1);
}

static struct {
	char *addr;
	atomic_size_t asked, done;
} race;

static void *unmap_on_request(void *count)
{
	for (size_t round = 1; round <= *(size_t *)count; round++) {
		while (race.asked < round)
			sched_yield();
		unmap(round % ROUTES, race.addr, PAGE);
		race.done = round;
	}
	return NULL;
}

static void unwatch_and_sync_race_with_the_event(void)
{
	struct cleat_queue *queue = open_queue(0);
	size_t count = rounds(600, 100000);
	pthread_t thread;

	need_sources(BOTH_SOURCES);
	race.addr = map_fresh(PAGE);
	thread = start_thread(unmap_on_request, &count);
	for (size_t round = 1; round <= count; round++) {
		watch(queue, race.addr, PAGE, 1);
		watch(queue, race.addr, PAGE, 2);
		race.asked = round;
		assert_int_equal(cleat_queue_unwatch(queue, 1), 0);
		while (CALL(INLINE, SYS_mmap, (long)race.addr, PAGE, WRITABLE,
			    ANONYMOUS | MAP_FIXED_NOREPLACE, -1) < 0)
			sched_yield();
		while (cleat_queue_sync(queue))
			continue;
		assert_int_equal(read_all(queue), 2);
	}
	pthread_join(thread, NULL);
}

static void a_missing_source_needs_consent(void)
{
	char *addr = map_fresh(PAGE);
	struct cleat_queue *strict, *partial;

	setenv("CLEAT_SOURCES", "hooks", 1);
	strict = open_queue(0);
	partial = open_queue(CLEAT_QUEUE_PARTIAL);
	assert_int_equal(cleat_queue_watch(strict, addr, PAGE, 1), -ENOTSUP);
	watch(partial, addr, PAGE, 1);
	assert_int_equal(cleat_queue_sync(partial), 0);
	unmap(BY_SYSCALL, addr, PAGE);
	assert_int_equal(read_all(partial), 1);
}

static void use_in_child(void *inherited)
{
	struct cleat_queue *queue;
	uint64_t cookie;

	map_at(BY_LIBC, race.addr, PAGE);
	assert_int_equal(cleat_queue_read(inherited, &cookie), -ESTALE);
	queue = open_queue(CLEAT_QUEUE_PARTIAL);
	assert_int_equal(cleat_queue_read(inherited, &cookie), -ESTALE);
	watch(queue, race.addr, PAGE, 2);
	assert_int_equal(cleat_queue_close(inherited), 0);
	unmap(BY_LIBC, race.addr, PAGE);
	assert_int_equal(read_all(queue), 2);
}

static void a_child_leaves_the_parents_queue_alone(void)
{
	struct cleat_queue *queue = open_queue(CLEAT_QUEUE_PARTIAL);

	if (SANITIZED)
		skip_isolated(); /* their runtimes keep the parent's threads on their books */
	race.addr = map_fresh(PAGE);
	watch(queue, race.addr, PAGE, 1);
	assert_int_equal(run_in_child(use_in_child, queue), 0);
	assert_false(cleat_queue_pending(queue) || is_readable(queue, 0));
	unmap(BY_LIBC, race.addr, PAGE);
	assert_int_equal(read_all(queue), 1);
}

static int fail_allocations(const char *call)
{
	return call[0] == 'm' ? ENOMEM : 0;
}

static void bad_arguments_and_shortage_change_nothing(void)
{
	struct cleat_queue *queue = open_queue(CLEAT_QUEUE_PARTIAL), *other;
	char *addr = map_fresh(PAGE);

	assert_int_equal(cleat_queue_open(4, &other), -EINVAL);
	assert_int_equal(cleat_queue_open(CLEAT_QUEUE_PARTIAL | CLEAT_QUEUE_PRIVATE, &other),
			 -EINVAL);
	assert_int_equal(cleat_queue_open(0, NULL), -EINVAL);
	assert_int_equal(cleat_queue_close(NULL), -EINVAL);
	assert_int_equal(cleat_queue_read(queue, NULL), -EINVAL);
	assert_int_equal(cleat_queue_fd(NULL), -EINVAL);
	assert_int_equal(cleat_queue_watch(NULL, addr, 1, 1), -EINVAL);
	assert_int_equal(cleat_queue_watch(queue, NULL, 1, 1), -EINVAL);
	assert_int_equal(cleat_queue_watch(queue, addr, 0, 1), -EINVAL);
	assert_int_equal(cleat_queue_watch(queue, addr, SIZE_MAX, 1), -EINVAL);
	clt_fault_hook = fail_allocations;
	assert_int_equal(cleat_queue_open(0, &other), -ENOMEM);
	assert_int_equal(cleat_queue_watch(queue, addr, 1, 1), -ENOMEM);
	clt_fault_hook = NULL;
	assert_int_equal(cleat_queue_watch(queue, addr, PAGE + 1, 1), -EFAULT);
	assert_int_equal(cleat_queue_unwatch(queue, 1), -ENOENT);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(each_queue_gets_its_own_overlapping_cookies_once),
		ISOLATED(an_unwatched_cookie_is_never_read),
		ISOLATED(the_descriptor_stays_readable_until_the_last_cookie_goes),
		ISOLATED(a_cookie_is_there_when_an_inline_call_returns),
		ISOLATED(shared_memory_can_be_watched),
		ISOLATED(unwatch_and_sync_race_with_the_event),
		ISOLATED(a_missing_source_needs_consent),
		ISOLATED(a_child_leaves_the_parents_queue_alone),
		ISOLATED(bad_arguments_and_shortage_change_nothing),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
