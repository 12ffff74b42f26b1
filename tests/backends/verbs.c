/* All but the first test need the device that CLEAT_TEST_VERBS_DEVICE names. */
#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <cleat/verbs.h>

#include "coexist/ways.h"
#include "loopback.h"
#include "support/kernel.h"
#include "support/test.h"

enum {
	LENGTH = WAY_BYTES,
	REMOTE = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
	NOBODY = 65534,
};

static const char *device;
static struct loopback loopback;
static struct cleat_cache_attr attr;
static struct cleat_cache *cache;
static char *source, *target;

static void open_cache(unsigned flags)
{
	assert_int_equal(cleat_verbs_open(loopback.pd, flags, &attr.backend), 0);
	assert_int_equal(cleat_cache_open(&attr, &cache), 0);
}

static void close_cache(void)
{
	assert_int_equal(cleat_cache_close(cache), 0);
	assert_int_equal(cleat_verbs_close(&attr.backend), 0);
}

static int set_up(void **state)
{
	source = map_pages();
	target = map_pages();
	loopback = loopback_open(device);
	open_cache(REMOTE);
	return 0;
}

/* The protection domain refuses to close if a registration was left. */
static int tear_down(void **state)
{
	close_cache();
	loopback_close(&loopback);
	return munmap(source, LENGTH) || munmap(target, LENGTH);
}

static struct cleat_region *hold(void *addr, unsigned access)
{
	struct cleat_region *region;

	assert_int_equal(cleat_cache_get(cache, addr, LENGTH, access, &region), 0);
	return region;
}

static enum ibv_wc_status transfer(enum ibv_wr_opcode opcode, char *local, unsigned local_access,
				   char *remote, unsigned remote_access)
{
	struct cleat_region *near = hold(local, local_access), *far = hold(remote, remote_access);
	struct ibv_sge bytes = { (uintptr_t)local, LENGTH, cleat_verbs_mr(near)->lkey };
	enum ibv_wc_status status =
		loopback_transfer(&loopback, opcode, bytes, remote, cleat_verbs_mr(far)->rkey);

	cleat_cache_put(cache, near);
	cleat_cache_put(cache, far);
	return status;
}

static enum ibv_wc_status write_to(char *to, char *from)
{
	return transfer(IBV_WR_RDMA_WRITE, from, CLEAT_READ, to, CLEAT_WRITE);
}

static enum ibv_wc_status read_into(char *to, char *from)
{
	return transfer(IBV_WR_RDMA_READ, to, CLEAT_WRITE, from, CLEAT_READ);
}

static void assert_moves(enum ibv_wc_status (*move)(char *to, char *from), char *to, char *from)
{
	static unsigned char stamp;

	memset(to, 0, LENGTH);
	memset(from, 1 + stamp++ % 255, LENGTH);
	assert_int_equal(move(to, from), IBV_WC_SUCCESS);
	assert_int_equal(memcmp(to, from, LENGTH), 0);
}

static struct cleat_cache_stats stats(void)
{
	struct cleat_cache_stats now;

	assert_int_equal(cleat_cache_stats(cache, &now), 0);
	return now;
}

static bool retains(void)
{
	return stats().mode == CLEAT_MODE_FULL || !kernel_is_old();
}

static void bad_arguments_are_refused(void **state)
{
	struct cleat_backend backend = { 0 };
	struct ibv_pd pd;

	assert_int_equal(cleat_verbs_open(NULL, 0, &backend), -EINVAL);
	assert_int_equal(cleat_verbs_open(&pd, 0, NULL), -EINVAL);
	assert_int_equal(cleat_verbs_open(&pd, IBV_ACCESS_ZERO_BASED, &backend), -EINVAL);
	assert_int_equal(cleat_verbs_close(NULL), -EINVAL);
	assert_int_equal(cleat_verbs_close(&backend), -EINVAL);
	assert_null(cleat_verbs_mr(NULL));
}

static void reuse_hits(void **state)
{
	assert_moves(write_to, target, source);
	assert_moves(read_into, target, source);
	assert_int_equal(stats().misses, retains() ? 2 : 4);
	assert_int_equal(stats().hits, retains() ? 2 : 0);
}

static void replaced_pages_carry_the_new_bytes(void **state)
{
	for (const struct way *way = ways; way->name; way++) {
		char *buffer = way->obtain();

		print_message("%s\n", way->name);
		assert_moves(write_to, target, buffer);
		way->remove(buffer);
		refill(buffer);
		assert_moves(write_to, target, buffer);
		assert_moves(read_into, buffer, source);
		assert_int_equal(munmap(buffer, LENGTH), 0);
	}
}

static void read_only_memory_can_be_sent(void **state)
{
	memset(source, 7, LENGTH);
	assert_int_equal(mprotect(source, LENGTH, PROT_READ), 0);
	assert_int_equal(write_to(target, source), IBV_WC_SUCCESS);
	assert_memory_equal(target, source, LENGTH);
}

/* A page that was never written is the shared zero page, which the first write replaces. */
static void a_first_write_after_registration_is_sent(void **state)
{
	assert_int_equal(write_to(target, source), IBV_WC_SUCCESS);
	assert_moves(write_to, target, source);
}

/* Linux 5.10's soft-RoCE gives the initiator only a flush. */
static void assert_refused(enum ibv_wc_status status)
{
	if (status != IBV_WC_WR_FLUSH_ERR || !kernel_is_old())
		assert_int_equal(status, IBV_WC_REM_ACCESS_ERR);
}

static void a_region_for_reading_takes_no_write(void **state)
{
	memset(source, 7, LENGTH);
	assert_refused(transfer(IBV_WR_RDMA_WRITE, source, CLEAT_READ, target, CLEAT_READ));
	assert_int_equal(target[0], 0);
}

static void peers_have_no_access_by_default(void **state)
{
	close_cache();
	open_cache(0);
	assert_refused(write_to(target, source));
}

static void a_backend_in_use_stays_open(void **state)
{
	struct cleat_region *region = hold(source, CLEAT_READ);

	assert_int_equal(cleat_verbs_close(&attr.backend), -EBUSY);
	cleat_cache_put(cache, region);
}

static void a_child_leaves_the_keys_alone(void **state)
{
	pid_t child;
	int status;

	assert_moves(write_to, target, source);
	child = fork();
	if (!child)
		_exit(cleat_cache_close(cache) != 0);
	assert_int_equal(waitpid(child, &status, 0), child);
	assert_int_equal(status, 0);
	assert_moves(write_to, target, source);
	assert_int_equal(stats().hits, retains() ? 2 : 0);
}

static void the_locked_memory_limit_evicts(void **state)
{
	struct rlimit before, few;

	getrlimit(RLIMIT_MEMLOCK, &before);
	few = (struct rlimit){ 4 * LENGTH, before.rlim_max };
	assert_int_equal(setrlimit(RLIMIT_MEMLOCK, &few), 0);
	for (int i = 0; i < 10; i++)
		cleat_cache_put(cache, hold(map_pages(), CLEAT_WRITE));
	setrlimit(RLIMIT_MEMLOCK, &before);
	assert_int_equal(stats().evictions > 0, retains());
	assert_moves(write_to, target, source);
}

int main(void)
{
#define TEST(name) cmocka_unit_test_setup_teardown(name, set_up, tear_down)
	const struct CMUnitTest anywhere[] = { cmocka_unit_test(bad_arguments_are_refused) };
	const struct CMUnitTest on_a_device[] = {
		TEST(reuse_hits),
		TEST(replaced_pages_carry_the_new_bytes),
		TEST(read_only_memory_can_be_sent),
		TEST(a_first_write_after_registration_is_sent),
		TEST(a_region_for_reading_takes_no_write),
		TEST(peers_have_no_access_by_default),
		TEST(a_backend_in_use_stays_open),
		TEST(a_child_leaves_the_keys_alone),
		TEST(the_locked_memory_limit_evicts),
	};

	device = getenv("CLEAT_TEST_VERBS_DEVICE");
	/* Root has no limit on locked memory. */
	if (device && !getuid() && setuid(NOBODY))
		return 1;
	return cmocka_run_group_tests(anywhere, NULL, NULL) ||
	       (device && cmocka_run_group_tests(on_a_device, NULL, NULL));
}
