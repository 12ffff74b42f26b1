/* Handlers and sources. */
#include <stdlib.h>
#include <string.h>
#include <sys/shm.h>

#include "events/space.h"

enum {
	SUMMARIES = CLEAT_EVENT_MAPPED | CLEAT_EVENT_UNMAPPED
};

static struct cleat_event seen[64];
static atomic_size_t seen_count;

static void keep_event(void *context, const struct cleat_event *event)
{
	if (seen_count < CLT_COUNT(seen)) {
		seen[seen_count] = *event;
		seen_count++;
	}
}

static struct cleat_handler *subscribe(struct cleat_handler_attr attr)
{
	struct cleat_handler *handler;

	assert_int_equal(cleat_events_subscribe(&attr, &handler), 0);
	return handler;
}

static struct cleat_handler *keep_events(unsigned mask)
{
	return subscribe((struct cleat_handler_attr){ .handle = keep_event, .mask = mask });
}

/* Makes a call, and checks that it was reported before and after. */
static long reported(enum cleat_event_type type, enum route route, long number, int count,
		     const long args[6])
{
	long result;

	seen_count = 0;
	result = call_by(route, number, args);
	assert_int_equal(seen_count, 2);
	for (int phase = CLEAT_BEFORE; phase <= CLEAT_AFTER; phase++) {
		assert_int_equal(seen[phase].type, type);
		assert_int_equal(seen[phase].phase, phase);
		assert_int_equal(seen[phase].source, CLEAT_SOURCE_HOOKS);
		assert_memory_equal(seen[phase].args, args, count * sizeof(long));
	}
	assert_int_equal(seen[CLEAT_AFTER].result, result);
	return result;
}

#define REPORTED(type, route, number, ...)                                                         \
	reported(type, route, number, CLT_COUNT(((long[]){ __VA_ARGS__ })),                        \
		 (const long[6]){ __VA_ARGS__ })

static void calls_come_with_arguments_and_result(void)
{
	int id = shmget(IPC_PRIVATE, PAGE, 0600);
	long pin = (long)shmat(id, NULL, 0), top = (long)sbrk(0);

	shmctl(id, IPC_RMID, NULL);
	keep_events(CLEAT_EVENT_ALL & ~SUMMARIES);
	for (enum route route = BY_LIBC; route <= BY_SYSCALL; route++) {
		long addr = REPORTED(CLEAT_EVENT_MMAP, route, SYS_mmap, 0, 2 * PAGE, WRITABLE,
				     ANONYMOUS);

		REPORTED(CLEAT_EVENT_MADVISE, route, SYS_madvise, addr, PAGE, MADV_NORMAL);
		REPORTED(CLEAT_EVENT_MREMAP, route, SYS_mremap, addr, 2 * PAGE, PAGE, 0);
		assert_int_equal(REPORTED(CLEAT_EVENT_MUNMAP, route, SYS_munmap, addr + 1, PAGE),
				 -EINVAL);
		assert_int_equal(REPORTED(CLEAT_EVENT_MUNMAP, route, SYS_munmap, addr, PAGE), 0);
		addr = REPORTED(CLEAT_EVENT_SHMAT, route, SYS_shmat, id, 0, 0);
		assert_int_equal(REPORTED(CLEAT_EVENT_SHMDT, route, SYS_shmdt, addr), 0);
		REPORTED(CLEAT_EVENT_BRK, route, SYS_brk, top);
	}
	shmdt((void *)pin);
}

/* Takes the oldest event, which the reader's thread may still have to deliver. */
static void expect_summary(enum cleat_event_type type, enum cleat_event_phase phase,
			   const char *addr, size_t len)
{
	static size_t taken;

	for (int tries = 0; seen_count <= taken && tries < 20000; tries++)
		usleep(1000);
	assert_true(seen_count > taken);
	assert_int_equal(seen[taken].type, type);
	assert_int_equal(seen[taken].phase, phase);
	assert_ptr_equal(seen[taken].addr, addr);
	assert_int_equal(seen[taken].len, len);
	taken++;
}

static void summaries_give_the_pages_that_came_and_went(void)
{
	char *addr = vacant(8 * PAGE), *other = addr + 4 * PAGE;
	char *top = (char *)clt_align_up((uintptr_t)sbrk(0), PAGE);

	keep_events(SUMMARIES);
	assert_ptr_equal(mmap(addr, PAGE + 1, WRITABLE, ANONYMOUS, -1, 0), addr);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, addr, 2 * PAGE);
	map_at(BY_LIBC, addr, PAGE);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, addr, PAGE);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, addr, PAGE);
	madvise(addr, PAGE, MADV_WILLNEED);
	madvise(addr, PAGE, MADV_DONTNEED);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, addr, PAGE);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_AFTER, addr, PAGE);
	assert_ptr_equal(mremap(addr, PAGE, 2 * PAGE, MREMAP_MAYMOVE | MREMAP_FIXED, other), other);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, addr, PAGE);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, other, 2 * PAGE);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, other, 2 * PAGE);
	munmap(other, 1);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, other, PAGE);
	sbrk((intptr_t)PAGE);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, top, PAGE);
	sbrk(-(intptr_t)PAGE);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, top, PAGE);
}

static void a_segment_goes_whole_though_it_was_split(void)
{
	int id = shmget(IPC_PRIVATE, 3 * PAGE, 0600);
	char *addr;

	need_sources(CLEAT_SOURCE_KERNEL); /* emulators make up their own list of mappings */
	keep_events(SUMMARIES);
	addr = shmat(id, NULL, 0);
	shmctl(id, IPC_RMID, NULL);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, addr, 3 * PAGE);
	mprotect(addr + PAGE, PAGE, PROT_READ);
	shmdt(addr);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, addr, 3 * PAGE);
}

static void the_kernel_reports_inline_calls_on_watched_memory(void)
{
	char *addr = map_fresh(2 * PAGE), *other = vacant(PAGE);

	need_sources(CLEAT_SOURCE_KERNEL);
	assert_int_equal(cleat_events_watch(addr, PAGE), -ENOTSUP);
	keep_events(SUMMARIES);
	assert_int_equal(cleat_events_watch(addr, 3 * PAGE), -EFAULT);
	assert_int_equal(cleat_events_watch(addr, 2 * PAGE), 0);
	unmap(INLINE, addr + PAGE, PAGE);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_AFTER, addr + PAGE, PAGE);
	assert_int_equal(seen[0].source, CLEAT_SOURCE_KERNEL);
	CALL(INLINE, SYS_mremap, (long)addr, PAGE, PAGE, MREMAP_MAYMOVE | MREMAP_FIXED,
	     (long)other);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_AFTER, addr, PAGE);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, other, PAGE);
}

static char order[8];

static void add_to_order(void *letter, const struct cleat_event *event)
{
	order[strlen(order)] = *(const char *)letter;
	errno = EDOM;
}

static void handlers_run_by_priority_and_keep_errno(void)
{
	static char letters[] = "cadb";
	static const int priorities[] = { 5, -3, 5, 0 };
	struct cleat_handler *handlers[4];
	char *addr = map_fresh(2 * PAGE);

	for (int i = 0; i < 4; i++)
		handlers[i] = subscribe((struct cleat_handler_attr){ .handle = add_to_order,
								     .context = &letters[i],
								     .mask = CLEAT_EVENT_UNMAPPED,
								     .priority = priorities[i] });
	errno = 0;
	munmap(addr, PAGE);
	assert_int_equal(errno, 0);
	assert_int_equal(cleat_events_unsubscribe(handlers[3]), 0);
	munmap(addr + PAGE, PAGE);
	assert_string_equal(order, "abcdacd");
}

static void leave_from_inside(void *handler, const struct cleat_event *event)
{
	assert_int_equal(cleat_events_unsubscribe(*(struct cleat_handler **)handler), -EDEADLK);
	seen_count++;
}

static void a_handler_cannot_wait_for_itself(void)
{
	static struct cleat_handler *handler;

	handler = subscribe((struct cleat_handler_attr){
		.handle = leave_from_inside, .context = &handler, .mask = CLEAT_EVENT_MUNMAP });
	munmap(NULL, 0);
	assert_int_equal(seen_count, 2);
}

static atomic_int entered, left;

static void linger(void *context, const struct cleat_event *event)
{
	entered++;
	usleep(30000);
	left++;
}

static void *feed_one(void *unused)
{
	cleat_events_feed(&(struct cleat_event){ .type = CLEAT_EVENT_SHMDT });
	return NULL;
}

static void unsubscribing_waits_for_a_running_handler(void)
{
	struct cleat_handler *handler = subscribe(
		(struct cleat_handler_attr){ .handle = linger, .mask = CLEAT_EVENT_SHMDT });
	pthread_t thread = start_thread(feed_one, NULL);

	while (!entered)
		usleep(100);
	assert_int_equal(cleat_events_unsubscribe(handler), 0);
	assert_int_equal(left, 1);
	pthread_join(thread, NULL);
}

static struct {
	int starts, stops;
	char memory[256];
} device;

static const struct cleat_memory on_device = { .type = CLEAT_MEMORY_DEVICE, .pci_bus = 0x3b };

static int start_device(void *error)
{
	device.starts++;
	return error ? *(int *)error : 0;
}

static void stop_device(void *context)
{
	device.stops++;
}

static void replay_device(void *context, cleat_event_fn *report, void *report_context)
{
	report(report_context, &(struct cleat_event){ .type = CLEAT_EVENT_MAPPED,
						      .phase = CLEAT_AFTER,
						      .memory = on_device,
						      .addr = device.memory,
						      .len = sizeof(device.memory) });
}

static int locate_on_device(void *context, const void *addr, size_t len,
			    struct cleat_memory *memory)
{
	*memory = on_device;
	return addr == device.memory ? 0 : -ENOENT;
}

static void a_source_runs_while_needed_and_replays(void)
{
	struct cleat_source_attr attr = { .start = start_device,
					  .stop = stop_device,
					  .replay = replay_device,
					  .locate = locate_on_device };
	struct cleat_source *source, *broken;
	struct cleat_handler *handler;
	struct cleat_memory memory;
	int error = -ENODEV;

	assert_int_equal(cleat_source_add(&attr, &source), 0);
	attr.context = &error;
	assert_int_equal(cleat_source_add(&attr, &broken), 0);
	assert_int_equal(device.starts, 0);
	handler = subscribe((struct cleat_handler_attr){
		.handle = keep_event, .mask = CLEAT_EVENT_MAPPED, .flags = CLEAT_REPLAY });
	assert_int_equal(device.starts, 2);
	assert_int_equal(seen_count, 1);
	expect_summary(CLEAT_EVENT_MAPPED, CLEAT_AFTER, device.memory, sizeof(device.memory));
	assert_int_equal(cleat_memory_locate(device.memory, 1, &memory), 0);
	assert_memory_equal(&memory, &on_device, sizeof(memory));
	assert_int_equal(cleat_memory_locate(&error, 1, &memory), 0);
	assert_int_equal(memory.type, CLEAT_MEMORY_HOST);
	assert_int_equal(cleat_events_unsubscribe(handler), 0);
	assert_int_equal(device.stops, 1);
	assert_int_equal(cleat_source_remove(source), 0);
	assert_int_equal(cleat_source_remove(broken), 0);
	assert_int_equal(device.stops, 1);
}

static void fed_events_reach_handlers(void)
{
	struct cleat_event event = {
		.type = CLEAT_EVENT_UNMAPPED, .memory = on_device, .addr = device.memory, .len = 7
	};

	assert_int_equal(cleat_events_feed(&event), 0);
	keep_events(CLEAT_EVENT_UNMAPPED);
	assert_int_equal(cleat_events_feed(&event), 0);
	expect_summary(CLEAT_EVENT_UNMAPPED, CLEAT_BEFORE, device.memory, 7);
	assert_int_equal(seen[0].source, CLEAT_SOURCE_PROGRAM);
	assert_int_equal(seen[0].memory.pci_bus, 0x3b);
}

static void bad_arguments_are_refused(void)
{
	struct cleat_handler_attr attrs[] = {
		{ .mask = CLEAT_EVENT_ALL },
		{ .handle = keep_event },
		{ .handle = keep_event, .mask = CLEAT_EVENT_ALL + 1 },
		{ .handle = keep_event, .mask = CLEAT_EVENT_ALL, .flags = 2 },
		{ .handle = keep_event, .mask = CLEAT_EVENT_ALL, .reserved[1] = 1 },
	};
	struct cleat_event events[] = {
		{ .type = 0 },
		{ .type = CLEAT_EVENT_MMAP | CLEAT_EVENT_BRK },
		{ .type = CLEAT_EVENT_UNMAPPED, .addr = order },
		{ .type = CLEAT_EVENT_UNMAPPED, .addr = order, .len = SIZE_MAX },
	};
	struct cleat_handler *handler;

	for (size_t i = 0; i < CLT_COUNT(attrs); i++)
		assert_int_equal(cleat_events_subscribe(&attrs[i], &handler), -EINVAL);
	for (size_t i = 0; i < CLT_COUNT(events); i++)
		assert_int_equal(cleat_events_feed(&events[i]), -EINVAL);
	assert_int_equal(cleat_events_subscribe(NULL, &handler), -EINVAL);
	assert_int_equal(cleat_events_unsubscribe(NULL), -EINVAL);
	assert_int_equal(cleat_events_feed(NULL), -EINVAL);
	assert_int_equal(cleat_events_test(NULL), -EINVAL);
	assert_int_equal(cleat_events_watch(NULL, 1), -EINVAL);
	assert_int_equal(cleat_events_release(order, 0), -EINVAL);
	assert_int_equal(cleat_source_add(NULL, NULL), -EINVAL);
	assert_int_equal(cleat_source_remove(NULL), -EINVAL);
	assert_int_equal(cleat_memory_locate(order, 1, NULL), -EINVAL);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(calls_come_with_arguments_and_result),
		ISOLATED(summaries_give_the_pages_that_came_and_went),
		ISOLATED(a_segment_goes_whole_though_it_was_split),
		ISOLATED(the_kernel_reports_inline_calls_on_watched_memory),
		ISOLATED(handlers_run_by_priority_and_keep_errno),
		ISOLATED(a_handler_cannot_wait_for_itself),
		ISOLATED(unsubscribing_waits_for_a_running_handler),
		ISOLATED(a_source_runs_while_needed_and_replays),
		ISOLATED(fed_events_reach_handlers),
		ISOLATED(bad_arguments_are_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
