#include "cache/scenarios.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "base/util.h"
#include "cache/subject.h"
#include "common/measure.h"

enum {
	BATCHES = 7,
	BUFFER = 4 * CLT_KIB,
	MAPPING = 64 * CLT_KIB,
	FAST_CALLS = 100000, /* in a batch of calls that stay out of the kernel */
	SLOW_CALLS = 1000,
};

/* What a batch works on. */
struct work {
	char **buffers;
	size_t count;
	char *addr;
	size_t len;
};

typedef void batch_fn(struct work *work, size_t calls);

static atomic_size_t registrations;

void count_registration(void)
{
	atomic_fetch_add_explicit(&registrations, 1, memory_order_relaxed);
}

/* A figure for hits or misses counts only if that is what was timed. */
static void expect_registrations(size_t expected)
{
	if (registrations != expected)
		bench_fail("%zu registrations instead of %zu", (size_t)registrations, expected);
}

/* The median time of one call in ns. The first batch only warms up. */
static double time_calls(batch_fn *batch, struct work *work, size_t calls)
{
	double times[1 + BATCHES];

	for (size_t i = 0; i < CLT_COUNT(times); i++) {
		uint64_t start = bench_now_ns();

		batch(work, calls);
		times[i] = (double)(bench_now_ns() - start) / (double)calls;
	}
	return bench_median(times + 1, BATCHES);
}

static char *map(void *addr, size_t len)
{
	char *memory = mmap(addr, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	if (memory == MAP_FAILED || (addr && memory != addr))
		bench_fail("cannot map %zu bytes at %p", len, addr);
	return memory;
}

static pthread_t start_thread(void *(*body)(void *), void *arg)
{
	pthread_t thread;

	if (pthread_create(&thread, NULL, body, arg))
		bench_fail("cannot start a thread");
	return thread;
}

/* In a fixed random order. The spare room keeps any two off each other's pages. */
static struct work allocate_buffers(size_t count)
{
	struct work work = { .buffers = bench_alloc(count * sizeof(char *)), .count = count };
	unsigned seed = 1;

	for (size_t i = 0; i < count; i++) {
		size_t other = (size_t)rand_r(&seed) % (i + 1);

		work.buffers[i] = other < i ? work.buffers[other] : NULL;
		work.buffers[other] = bench_alloc(3 * BUFFER);
	}
	return work;
}

static void use_in_turn(struct work *work, size_t calls)
{
	char **buffers = work->buffers;

	for (size_t at = 0, count = work->count; calls--; at = at + 1 < count ? at + 1 : 0)
		subject_use(buffers[at], BUFFER);
}

static double hit(size_t count)
{
	struct work work = allocate_buffers(count);
	double time = time_calls(use_in_turn, &work, FAST_CALLS);

	expect_registrations(count);
	return time;
}

/* Both threads use the cache until each has its figure, so that neither is timed alone. */
struct rival {
	unsigned index;
	char *buffer;
	double time;
};

static void *compete(void *arg)
{
	static atomic_uint ready, timed;
	struct rival *rival = arg;
	struct work work = { .buffers = &rival->buffer, .count = 1 };

	bench_pin(bench_cpu(rival->index));
	if (!rival->buffer)
		rival->buffer = bench_alloc(BUFFER);
	for (ready++; ready < 2;)
		use_in_turn(&work, 1);
	rival->time = time_calls(use_in_turn, &work, FAST_CALLS / 2);
	for (timed++; timed < 2;)
		use_in_turn(&work, SLOW_CALLS);
	return NULL;
}

static double hit_in_two_threads(size_t regions)
{
	char *shared = regions == 1 ? bench_alloc(BUFFER) : NULL;
	struct rival first = { 0, shared, 0 }, second = { 1, shared, 0 };
	pthread_t thread;

	if (shared)
		subject_use(shared, BUFFER);
	thread = start_thread(compete, &second);
	compete(&first);
	pthread_join(thread, NULL);
	expect_registrations(regions);
	return (first.time + second.time) / 2;
}

static void use_vouched(struct work *work, size_t calls)
{
	while (calls--)
		subject_use_vouched(work->buffers[0], BUFFER);
}

static double hit_in_own_mapping(size_t vouched)
{
	char *buffer = map(NULL, MAPPING);
	struct work work = { .buffers = &buffer, .count = 1 };
	double time = vouched ? time_calls(use_vouched, &work, FAST_CALLS)
			      : time_calls(use_in_turn, &work, FAST_CALLS / 10);

	expect_registrations(1);
	return time;
}

static void use_once(struct work *work, size_t calls)
{
	while (calls--)
		subject_use(work->buffers[--work->count], BUFFER);
}

static double miss(size_t calls)
{
	struct work work = allocate_buffers((1 + BATCHES) * calls);
	double time = time_calls(use_once, &work, calls);

	expect_registrations((1 + BATCHES) * calls);
	return time;
}

static void map_use_unmap(struct work *work, size_t calls)
{
	while (calls--) {
		char *memory = map(NULL, MAPPING);

		subject_use(memory, MAPPING);
		munmap(memory, MAPPING);
	}
}

static void allocate_use_free(struct work *work, size_t calls)
{
	while (calls--) {
		char *memory = bench_alloc(CLT_MIB);

		subject_use(memory, CLT_MIB);
		free(memory);
	}
}

static double cycle(size_t through_malloc)
{
	double time;

	/* Or malloc would soon keep the block, and there would be nothing but hits. */
	mallopt(M_MMAP_THRESHOLD, CLT_MIB / 2);
	time = time_calls(through_malloc ? allocate_use_free : map_use_unmap, NULL, SLOW_CALLS / 2);
	expect_registrations((1 + BATCHES) * SLOW_CALLS / 2);
	return time;
}

static void allocate_free(struct work *work, size_t calls)
{
	while (calls--) {
		void *memory = bench_alloc(work->len);

		bench_keep(memory);
		free(memory);
	}
}

/* Under 128 KiB free calls no one, then it shrinks the heap, and from 512 KiB it unmaps. */
static double other_malloc(size_t len)
{
	struct work work = allocate_buffers(1);

	mallopt(M_MMAP_THRESHOLD, CLT_MIB / 2);
	use_in_turn(&work, 1);
	work.len = len;
	return time_calls(allocate_free, &work, len < MAPPING ? FAST_CALLS : SLOW_CALLS / 2);
}

static void *time_in_arena(void *time)
{
	*(double *)time = other_malloc(CLT_MIB / 4);
	return NULL;
}

/* A second thread's heap is a mapping, which free shrinks by discarding. */
static double other_arena(size_t unused)
{
	double time;

	pthread_join(start_thread(time_in_arena, &time), NULL);
	return time;
}

static void map_unmap(struct work *work, size_t calls)
{
	while (calls--)
		munmap(map(work->addr, MAPPING), MAPPING);
}

static void write_discard(struct work *work, size_t calls)
{
	while (calls--) {
		*work->addr = 1;
		bench_keep(work->addr);
		madvise(work->addr, MAPPING, MADV_DONTNEED);
	}
}

/* The middle third of a mapping whose other thirds are cached. */
static struct work between_cached(void)
{
	char *memory = map(NULL, 3 * MAPPING);

	subject_use(memory, MAPPING);
	subject_use(memory + 2 * MAPPING, MAPPING);
	return (struct work){ .addr = memory + MAPPING };
}

/* The middle third of a mapping that nothing merges with, since merging is costly and by chance. */
static struct work between_guards(void)
{
	struct work elsewhere = allocate_buffers(1);
	char *memory = map(NULL, 3 * MAPPING);

	use_in_turn(&elsewhere, 1);
	mprotect(memory, 3 * MAPPING, PROT_NONE);
	return (struct work){ .addr = memory + MAPPING };
}

static double other_mmap(size_t beside)
{
	struct work work = beside ? between_cached() : between_guards();

	munmap(work.addr, MAPPING);
	return time_calls(map_unmap, &work, SLOW_CALLS);
}

static double other_discard(size_t unused)
{
	struct work work = between_cached();

	return time_calls(write_discard, &work, SLOW_CALLS);
}

/* Sums the numbers after a label in a file of /proc/self, and counts the lines that have it. */
static double read_proc(const char *path, const char *label, double *lines)
{
	FILE *file = fopen(path, "re");
	char line[4096];
	double sum = 0;

	if (!file)
		bench_fail("%s: %s", path, strerror(errno));
	for (*lines = 0; fgets(line, sizeof(line), file);) {
		if (!strncmp(line, label, strlen(label))) {
			sum += strtod(line + strlen(label), NULL);
			++*lines;
		}
	}
	fclose(file);
	return sum;
}

struct footprint {
	double bytes, mappings;
};

static struct footprint footprint(void)
{
	struct footprint now;

	now.bytes = CLT_KIB * read_proc("/proc/self/smaps", "Anonymous:", &now.mappings);
	return now;
}

static double region_size(size_t count)
{
	struct work work = allocate_buffers(count);
	double before = footprint().bytes;

	use_in_turn(&work, count);
	expect_registrations(count);
	return (footprint().bytes - before) / (double)count;
}

static struct footprint growth_in(size_t cycles)
{
	struct footprint before, after;

	map_use_unmap(NULL, SLOW_CALLS);
	footprint(); /* so that the first reading's own buffers do not count */
	before = footprint();
	map_use_unmap(NULL, cycles);
	after = footprint();
	expect_registrations(SLOW_CALLS + cycles);
	return (struct footprint){ after.bytes - before.bytes, after.mappings - before.mappings };
}

static double bytes_gained(size_t cycles)
{
	return growth_in(cycles).bytes;
}

static double mappings_gained(size_t cycles)
{
	return growth_in(cycles).mappings;
}

const struct scenario scenarios[] = {
	{ "hit-one", "malloc'd, 1 region", BESIDE_UCX, hit, 1 },
	{ "hit-some", "malloc'd, 1,000 regions", BESIDE_UCX, hit, 1000 },
	{ "hit-many", "malloc'd, 100,000 regions", BESIDE_UCX, hit, 100000 },
	{ "hit-threads", "two threads, a region each", BESIDE_UCX, hit_in_two_threads, 2 },
	{ "hit-shared", "two threads, one region", BESIDE_UCX, hit_in_two_threads, 1 },
	{ "hit-mapped", "the program's own mapping", BESIDE_UCX, hit_in_own_mapping, false },
	{ "hit-vouched", "the same, vouched for", BESIDE_UCX, hit_in_own_mapping, true },
	{ "miss-heap", "malloc'd, first use", BESIDE_UCX, miss, SLOW_CALLS / 2 },
	{ "miss-cycle", "mmap, get, put, munmap", BESIDE_UCX, cycle, false },
	{ "miss-malloc", "malloc 1 MiB, get, put, free", BESIDE_UCX, cycle, true },
	{ "other-small", "malloc 64 B, free", BESIDE_NO_CACHE, other_malloc, 64 },
	{ "other-medium", "malloc 4 KiB, free", BESIDE_NO_CACHE, other_malloc, BUFFER },
	{ "other-heap", "malloc, free, moving the break", BESIDE_NO_CACHE, other_malloc,
	  CLT_MIB / 4 },
	{ "other-arena", "the same, in a second thread's heap", BESIDE_NO_CACHE, other_arena, 0 },
	{ "other-large", "malloc 1 MiB, free", BESIDE_NO_CACHE, other_malloc, CLT_MIB },
	{ "other-mmap", "mmap, munmap", BESIDE_NO_CACHE, other_mmap, false },
	{ "other-between", "the same, between two regions", BESIDE_NO_CACHE, other_mmap, true },
	{ "other-discard", "write, discard between two regions", BESIDE_NO_CACHE, other_discard,
	  0 },
	{ "size", "bytes for each of 100,000 regions", ALONE, region_size, 100000 },
	{ "growth-bytes", "bytes gained in a million cycles", ALONE, bytes_gained, 1000000 },
	{ "growth-mappings", "mappings gained in a million cycles", ALONE, mappings_gained,
	  1000000 },
	{ 0 },
};
