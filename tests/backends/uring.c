#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "backends/ring.h"
#include "base/sys.h"
#include "support/test.h"

enum {
	SLOTS = 4,
	BUFFER = 64 * 1024,
	BUFFERS = 4 * SLOTS,
};

static struct ring ring;
static char *memory;

/* With a gap after each, so that no two share a region. */
static char *buffer(size_t index)
{
	return memory + 2 * index * BUFFER;
}

static void *map(void *addr, size_t len, int protection)
{
	void *mapping = mmap(addr, len, protection,
			     MAP_PRIVATE | MAP_ANONYMOUS | (addr ? MAP_FIXED : 0), -1, 0);

	assert_ptr_not_equal(mapping, MAP_FAILED);
	return mapping;
}

static int set_up(void **state)
{
	memory = map(NULL, 2 * BUFFERS * BUFFER, PROT_READ | PROT_WRITE);
	return !ring_open(&ring, SLOTS);
}

static int tear_down(void **state)
{
	clt_fault_hook = NULL;
	ring_close(&ring);
	return munmap(memory, 2 * BUFFERS * BUFFER);
}

static struct cleat_region *hold(size_t index)
{
	struct cleat_region *region;

	assert_int_equal(cleat_cache_get(ring.cache, buffer(index), BUFFER, CLEAT_WRITE, &region),
			 0);
	return region;
}

static void assert_every_slot_is_free(void)
{
	struct cleat_region *regions[SLOTS];

	for (size_t i = 0; i < SLOTS; i++)
		regions[i] = hold(i);
	for (size_t i = 0; i < SLOTS; i++) {
		assert_true(ring_reaches(&ring, regions[i], buffer(i), BUFFER));
		cleat_cache_put(ring.cache, regions[i]);
	}
}

static void bad_arguments_change_nothing(void **state)
{
	struct cleat_backend backend = { 0 };

	assert_int_equal(cleat_uring_open(NULL, 1, &backend), -EINVAL);
	assert_int_equal(cleat_uring_open(&ring.uring, 1, NULL), -EINVAL);
	assert_int_equal(cleat_uring_open(&ring.uring, 0, &backend), -EINVAL);
	assert_int_equal(cleat_uring_open(&ring.uring, 16385, &backend), -EINVAL);
	assert_int_equal(cleat_uring_open(&ring.uring, 1, &backend), -EBUSY);
	assert_int_equal(cleat_uring_close(NULL), -EINVAL);
	assert_int_equal(cleat_uring_close(&backend), -EINVAL);
	assert_int_equal(cleat_uring_index(NULL), -EINVAL);
	assert_every_slot_is_free();
}

static void the_largest_table_works(void **state)
{
	struct ring large;

	assert_true(ring_open(&large, 16384));
	assert_true(ring_get_reaches(&large, buffer(0), BUFFER));
	ring_close(&large);
}

static void a_part_of_a_region_hits(void **state)
{
	bool retains = ring_stats(&ring).mode == CLEAT_MODE_FULL;

	assert_true(ring_get_reaches(&ring, buffer(0), BUFFER));
	assert_true(ring_get_reaches(&ring, buffer(0) + 5001, 9999));
	assert_int_equal(ring_stats(&ring).hits, retains);
}

/* Also shows that the judge can tell old pages from new. */
static void replaced_pages_get_a_new_slot(void **state)
{
	struct cleat_region *old = hold(0);

	map(buffer(0), BUFFER, PROT_READ | PROT_WRITE);
	assert_true(ring_get_reaches(&ring, buffer(0), BUFFER));
	assert_false(ring_reaches(&ring, old, buffer(0), BUFFER));
	cleat_cache_put(ring.cache, old);
}

static void idle_regions_give_up_their_slots(void **state)
{
	for (size_t i = 0; i < 2 * BUFFERS; i++)
		assert_true(ring_get_reaches(&ring, buffer(i % BUFFERS), BUFFER));
}

static void held_regions_keep_their_slots(void **state)
{
	struct cleat_region *regions[SLOTS], *extra;

	for (size_t i = 0; i < SLOTS; i++)
		regions[i] = hold(i);
	assert_int_equal(cleat_cache_get(ring.cache, buffer(SLOTS), 1, CLEAT_READ, &extra),
			 -ENOSPC);
	assert_int_equal(cleat_uring_close(&ring.attr.backend), -EBUSY);
	assert_true(ring_reaches(&ring, regions[0], buffer(0), BUFFER));
	for (size_t i = 0; i < SLOTS; i++)
		cleat_cache_put(ring.cache, regions[i]);
}

static void read_only_memory_is_refused(void **state)
{
	struct cleat_region *region;

	map(buffer(SLOTS), BUFFER, PROT_READ);
	assert_int_equal(cleat_cache_get(ring.cache, buffer(SLOTS), BUFFER, CLEAT_READ, &region),
			 -EFAULT);
	assert_every_slot_is_free();
}

static int fail_updates(const char *call)
{
	return strstr(call, "io_uring_register") ? ENOMEM : 0;
}

static void failed_updates_lose_no_slot(void **state)
{
	struct cleat_region *region;

	assert_every_slot_is_free();
	clt_fault_hook = fail_updates;
	assert_int_equal(cleat_cache_get(ring.cache, buffer(SLOTS), 1, CLEAT_READ, &region),
			 -ENOMEM);
	clt_fault_hook = NULL;
	assert_every_slot_is_free();
}

static void deregistration_empties_the_slot(void **state)
{
	struct cleat_region *region = hold(0);
	int slot = cleat_uring_index(region);

	assert_int_equal(ring_read(&ring, slot, buffer(0), BUFFER), BUFFER);
	cleat_cache_put(ring.cache, region);
	assert_int_equal(cleat_cache_flush(ring.cache), 0);
	assert_int_equal(ring_read(&ring, slot, buffer(0), BUFFER), -EFAULT);
}

static void an_idle_slot_is_emptied_after_its_memory_goes(void **state)
{
	struct cleat_region *region = hold(0);
	int slot = cleat_uring_index(region);

	cleat_cache_put(ring.cache, region);
	map(buffer(0), BUFFER, PROT_READ | PROT_WRITE);
	for (int turn = 0; turn < 30000 && !ring_stats(&ring).deregistrations; turn++)
		usleep(1000);
	assert_int_equal(ring_read(&ring, slot, buffer(0), BUFFER), -EFAULT);
}

static void a_single_issuer_is_left_to_its_own_thread(void **state)
{
	struct cleat_backend backend;
	struct io_uring single;

	if (io_uring_queue_init(1, &single, IORING_SETUP_SINGLE_ISSUER))
		skip();
	assert_int_equal(cleat_uring_open(&single, 1, &backend), 0);
	assert_null(backend.background_dereg);
	assert_int_equal(cleat_uring_close(&backend), 0);
	io_uring_queue_exit(&single);
}

static void a_child_cannot_touch_the_slots(void **state)
{
	struct cleat_backend *backend = &ring.attr.backend;
	struct cleat_region *region = hold(0);
	pid_t child = fork();
	void *handle;
	int status;

	if (!child) {
		backend->dereg(backend->context, cleat_region_handle(region));
		_exit(backend->reg(backend->context, buffer(0), BUFFER, CLEAT_WRITE, &handle) !=
			      -EPERM ||
		      cleat_uring_close(backend));
	}
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_true(ring_reaches(&ring, region, buffer(0), BUFFER));
	cleat_cache_put(ring.cache, region);
}

/* Gives NULL if every transfer arrived. */
static void *use_half_of_the_buffers(void *half)
{
	for (size_t i = 0; i < 300; i++)
		if (!ring_get_reaches(&ring, buffer(2 * i % BUFFERS + (uintptr_t)half), 4096))
			return &ring;
	return NULL;
}

static void threads_share_the_slots(void **state)
{
	pthread_t thread;
	void *mine, *theirs;

	assert_int_equal(pthread_create(&thread, NULL, use_half_of_the_buffers, (void *)1), 0);
	mine = use_half_of_the_buffers(0);
	pthread_join(thread, &theirs);
	assert_null(mine);
	assert_null(theirs);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest tests[] = {
		TEST(deregistration_empties_the_slot),
		TEST(bad_arguments_change_nothing),
		TEST(the_largest_table_works),
		TEST(a_part_of_a_region_hits),
		TEST(replaced_pages_get_a_new_slot),
		TEST(idle_regions_give_up_their_slots),
		TEST(held_regions_keep_their_slots),
		TEST(read_only_memory_is_refused),
		TEST(failed_updates_lose_no_slot),
		TEST(a_child_cannot_touch_the_slots),
		TEST(threads_share_the_slots),
		TEST(an_idle_slot_is_emptied_after_its_memory_goes),
		TEST(a_single_issuer_is_left_to_its_own_thread),
	};

	if (!ring_open(&ring, 1))
		return SKIPPED;
	ring_close(&ring);
	return cmocka_run_group_tests(tests, NULL, NULL);
}
