/* A second libc replaces pages in the two ways that only the hooks can see. */
#include <cleat/notifier.h>
#include <dlfcn.h>
#include <fcntl.h>
#include <gnu/lib-names.h>
#include <sys/shm.h>

#include "cache/counted.h"

enum {
	ADVICE_GUARD_INSTALL = 102,
	ADVICE_GUARD_REMOVE = 103,
};

static void *load_second_libc(void)
{
	void *libc = dlmopen(LM_ID_NEWLM, LIBC_SO, RTLD_NOW);

	assert_non_null(libc);
	return libc;
}

/* Hits on static data ask the kernel nothing. */
static char *quick_page(void)
{
	static char zeroed[1 << 20];
	static size_t used;

	return (char *)clt_align_up((uintptr_t)zeroed, PAGE) + ++used * PAGE;
}

static void attach_through(void *libc, char *addr)
{
	void *(*attach)(int, const void *, int) = dlsym(libc, "shmat");
	int id = shmget(IPC_PRIVATE, PAGE, 0600);
	void *attached = attach(id, addr, SHM_REMAP);

	shmctl(id, IPC_RMID, NULL);
	assert_ptr_equal(attached, addr);
}

/* Older kernels have no guard pages. */
static void guard_through(void *libc, char *addr)
{
	int (*advise)(void *, size_t, int) = dlsym(libc, "madvise");

	if (advise(addr, PAGE, ADVICE_GUARD_INSTALL))
		attach_through(libc, addr);
	else
		assert_int_equal(advise(addr, PAGE, ADVICE_GUARD_REMOVE), 0);
}

static void expect_misses_after_replacing(void *libc, char *attached, char *guarded)
{
	attach_through(libc, attached);
	guard_through(libc, guarded);
	assert_false(hits(attached, PAGE));
	assert_false(hits(guarded, PAGE));
}

static void expect_no_retention(void *libc)
{
	char *attached = quick_page(), *guarded = map_fresh(PAGE);
	struct cleat_events_report report;

	hits(attached, PAGE);
	hits(guarded, PAGE);
	expect_misses_after_replacing(libc, attached, guarded);
	assert_int_not_equal(stats().mode, CLEAT_MODE_FULL);
	assert_int_equal(cleat_events_test(&report), 0);
	assert_int_equal(report.hooks_error, -ENOTSUP);
}

static void one_that_is_loaded_before_the_cache_opens(void)
{
	void *libc = load_second_libc();

	open_cache((struct cleat_cache_attr){ 0 });
	expect_no_retention(libc);
}

/* No call on the cache comes between the load and the gets that would hit. */
static void one_that_is_loaded_while_regions_are_cached(void)
{
	char *attached = quick_page(), *guarded = quick_page();
	void *libc;

	open_full_cache();
	warm(attached, PAGE);
	warm(guarded, PAGE);
	libc = load_second_libc();
	expect_misses_after_replacing(libc, attached, guarded);
	expect_no_retention(libc);
}

static void one_that_is_loaded_between_two_caches(void)
{
	void *libc;

	open_full_cache();
	assert_int_equal(cleat_cache_close(cache), 0);
	libc = load_second_libc();
	open_cache((struct cleat_cache_attr){ 0 });
	expect_no_retention(libc);
}

static void trusting_the_hooks_does_not_cover_it(void)
{
	open_cache((struct cleat_cache_attr){ .trust = CLEAT_TRUST_HOOKS });
	warm(map_fresh(PAGE), PAGE);
	expect_no_retention(load_second_libc());
}

static void a_watch_fires_and_no_new_one_is_promised(void)
{
	char *addr = map_fresh(PAGE);
	struct cleat_queue *queue;
	uint64_t cookie;

	assert_int_equal(cleat_queue_open(0, &queue), 0);
	need_sources(CLEAT_SOURCE_KERNEL);
	assert_int_equal(cleat_queue_watch(queue, addr, PAGE, 7), 0);
	guard_through(load_second_libc(), addr);
	assert_int_equal(cleat_queue_read(queue, &cookie), 0);
	assert_int_equal(cleat_queue_watch(queue, map_fresh(PAGE), PAGE, 7), -ENOTSUP);
}

static void retention_returns_when_the_last_one_has_gone(void)
{
	void *first = load_second_libc(), *second;

	open_cache((struct cleat_cache_attr){ 0 });
	need_sources(CLEAT_SOURCE_KERNEL);
	second = load_second_libc();
	assert_int_equal(dlclose(second), 0);
	expect_no_retention(first);
	assert_int_equal(dlclose(first), 0);
	warm(map_fresh(PAGE), PAGE);
	assert_int_equal(stats().mode, CLEAT_MODE_FULL);
}

static void other_libraries_and_reading_libc_cost_no_region(void)
{
	char *addr = map_fresh(PAGE);
	void *library;
	Dl_info libc;

	assert_true(dladdr(dlsym(dlopen(LIBC_SO, RTLD_LAZY), "shmat"), &libc));
	assert_ptr_not_equal(
		mmap(NULL, PAGE, PROT_READ, MAP_PRIVATE, open(libc.dli_fname, O_RDONLY), 0),
		MAP_FAILED);
	open_full_cache();
	warm(addr, PAGE);
	assert_null(dlopen(LIBRESOLV_SO, RTLD_NOW | RTLD_NOLOAD));
	library = dlopen(LIBRESOLV_SO, RTLD_NOW);
	assert_non_null(library);
	assert_int_equal(dlclose(library), 0);
	assert_true(hits(addr, PAGE));
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		ISOLATED(one_that_is_loaded_before_the_cache_opens),
		ISOLATED(one_that_is_loaded_while_regions_are_cached),
		ISOLATED(one_that_is_loaded_between_two_caches),
		ISOLATED(trusting_the_hooks_does_not_cover_it),
		ISOLATED(a_watch_fires_and_no_new_one_is_promised),
		ISOLATED(retention_returns_when_the_last_one_has_gone),
		ISOLATED(other_libraries_and_reading_libc_cost_no_region),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
