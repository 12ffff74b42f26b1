/* The monitor that libfabric is given, taken by a stand-in for its cache. */
#include <cleat/fabric.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>

#include "events/space.h"

static struct fid_mem_monitor *monitor;

static int take_monitor(struct fid *cache, struct fid *given, uint64_t flags)
{
	monitor = CLT_CONTAINER(given, struct fid_mem_monitor, fid);
	return 0;
}

static int close_nothing(struct fid *cache)
{
	return 0;
}

/* Takes the place of libfabric's own. */
int fi_open(uint32_t version, const char *name, void *attr, size_t attr_len, uint64_t flags,
	    struct fid **fid, void *context)
{
	static struct fi_ops ops = { .size = sizeof(ops),
				     .close = close_nothing,
				     .bind = take_monitor };
	static struct fid cache = { .ops = &ops };

	*fid = &cache;
	return 0;
}

static int subscribe(const void *addr)
{
	return monitor->export_ops->subscribe(monitor, addr, PAGE);
}

/* A hole can be punched in it with no event. */
static void memory_with_a_file_is_kept_out_of_the_cache(void)
{
	int file = memfd_create("buffer", MFD_CLOEXEC);

	assert_int_equal(ftruncate(file, (off_t)PAGE), 0);
	assert_int_equal(cleat_fabric_monitor(), 0);
	need_sources(CLEAT_SOURCE_KERNEL);
	assert_int_equal(subscribe(map_fresh(PAGE)), 0);
	assert_int_equal(subscribe(mmap(NULL, PAGE, WRITABLE, MAP_SHARED, file, 0)), -ENOTSUP);
	assert_int_equal(subscribe(mmap(NULL, PAGE, WRITABLE, MAP_PRIVATE, file, 0)), -ENOTSUP);
	assert_int_equal(subscribe(mmap(NULL, PAGE, WRITABLE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)),
			 -ENOTSUP);
}

int main(void)
{
	const struct CMUnitTest tests[] = { ISOLATED(memory_with_a_file_is_kept_out_of_the_cache) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
