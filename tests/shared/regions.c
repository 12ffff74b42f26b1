/* Shared regions, with no libfabric. */
#include <cleat/shared.h>

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/sys.h"
#include "shared/export_table.h"
#include "support/test.h"

enum {
	LEN = 100000,
	PATIENCE_MS = 20000,
};

static const char *program;

/* Another process, which attaches a region, adds one to its first byte, and holds on to it. */
static int be_user(const char *cookie)
{
	struct cleat_shared *region;
	char byte;
	int error;

	prctl(PR_SET_PDEATHSIG, SIGKILL);
	error = cleat_shared_attach(strtoull(cookie, NULL, 16), PATIENCE_MS, &region);
	if (!error)
		++*(char *)cleat_shared_base(region);
	return write(STDIN_FILENO, &error, sizeof(error)) < 0 || read(STDIN_FILENO, &byte, 1) < 0;
}

struct user {
	pid_t pid;
	int socket;
};

static struct user start_user(uint64_t cookie)
{
	int sockets[2], error = 1;
	char text[20];
	pid_t pid;

	snprintf(text, sizeof(text), "%jx", (uintmax_t)cookie);
	assert_int_equal(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, sockets), 0);
	pid = fork();
	if (!pid) {
		dup2(sockets[1], STDIN_FILENO);
		execl(program, program, text, NULL);
		_exit(1);
	}
	close(sockets[1]);
	assert_int_equal(read(sockets[0], &error, sizeof(error)), sizeof(error));
	assert_int_equal(error, 0);
	return (struct user){ pid, sockets[0] };
}

static void signal_user(struct user user, int number)
{
	assert_int_equal(kill(user.pid, number), 0);
	assert_int_equal(waitpid(user.pid, NULL, WUNTRACED), user.pid);
	if (number == SIGKILL)
		close(user.socket);
}

static struct cleat_shared *allocate(size_t len, unsigned flags)
{
	struct cleat_shared *region;

	assert_int_equal(cleat_shared_alloc(len, flags, &region), 0);
	return region;
}

static char *bytes(const struct cleat_shared *region)
{
	return cleat_shared_base(region);
}

/* Our descriptors, and our mappings of Cleat's memfds. */
static size_t holdings(void)
{
	DIR *descriptors = opendir("/proc/self/fd");
	FILE *maps = fopen("/proc/self/maps", "re");
	size_t count = 0;
	char line[512];

	assert_true(descriptors && maps);
	while (descriptors && readdir(descriptors))
		count++;
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "memfd:cleat") != NULL;
	closedir(descriptors);
	fclose(maps);
	return count;
}

static void a_region_lives_until_its_last_user_lets_go_or_dies(void **state)
{
	size_t before = holdings();
	struct cleat_shared *region = allocate(LEN, 0);
	uint64_t cookie = cleat_shared_cookie(region);
	struct user first = start_user(cookie), second;

	assert_int_equal(bytes(region)[0], 1);
	assert_int_equal(cleat_shared_length(region), clt_align_up(LEN, getpagesize()));
	bytes(region)[LEN - 1] = 42;
	cleat_shared_release(region);
	assert_int_equal(holdings(), before + 1); /* the socket to that user */

	second = start_user(cookie);
	signal_user(first, SIGKILL);
	assert_int_equal(cleat_shared_attach(cookie, PATIENCE_MS, &region), 0);
	signal_user(second, SIGKILL);
	assert_int_equal(cleat_shared_cookie(region), cookie);
	assert_int_equal(bytes(region)[0], 2);
	assert_int_equal(bytes(region)[LEN - 1], 42);
	cleat_shared_release(region);
	assert_int_equal(cleat_shared_attach(cookie, PATIENCE_MS, &region), -ENOENT);
	assert_int_equal(holdings(), before);
}

static void only_a_region_whose_users_are_all_stopped_times_out(void **state)
{
	struct cleat_shared *region = allocate(LEN, 0), *again;
	uint64_t cookie = cleat_shared_cookie(region);
	struct user user = start_user(cookie);

	signal_user(user, SIGSTOP);
	assert_int_equal(cleat_shared_attach(cookie, -1, &again), 0);
	assert_ptr_not_equal(bytes(again), bytes(region));
	cleat_shared_release(again);
	cleat_shared_release(region);
	assert_int_equal(cleat_shared_attach(cookie, 10, &again), -ETIMEDOUT);
	signal_user(user, SIGKILL);
}

static void a_programs_memfd_is_adopted_and_sealed(void **state)
{
	int fd = memfd_create("own", MFD_CLOEXEC | MFD_ALLOW_SEALING);
	struct cleat_shared *region;
	char byte = 6;

	assert_int_equal(cleat_shared_adopt(fd, &region), -EINVAL);
	assert_int_equal(pwrite(fd, &byte, 1, 0), 1);
	assert_int_equal(ftruncate(fd, LEN), 0);
	assert_int_equal(cleat_shared_adopt(fd, &region), 0);
	assert_int_equal(cleat_shared_length(region), LEN);
	assert_int_equal(ftruncate(fd, 1), -1);
	signal_user(start_user(cleat_shared_cookie(region)), SIGKILL);
	cleat_shared_release(region);
	assert_int_equal(pread(fd, &byte, 1, 0), 1);
	assert_int_equal(byte, 7);
	close(fd);
}

static void bad_arguments_are_refused(void **state)
{
	int unsealable = memfd_create("own", MFD_CLOEXEC),
	    other = open("/dev/null", O_RDWR | O_CLOEXEC);
	size_t before = holdings();
	struct cleat_shared *region;

	assert_int_equal(ftruncate(unsealable, LEN), 0);
	assert_int_equal(cleat_shared_adopt(unsealable, &region), -EPERM);
	assert_int_equal(cleat_shared_adopt(other, &region), -EINVAL);
	assert_int_equal(cleat_shared_adopt(-1, &region), -EBADF);
	assert_int_equal(cleat_shared_alloc(0, 0, &region), -EINVAL);
	assert_int_equal(cleat_shared_alloc(1, 2, &region), -EINVAL);
	assert_int_equal(cleat_shared_alloc(1, 0, NULL), -EINVAL);
	assert_int_equal(cleat_shared_alloc(SIZE_MAX, 0, &region), -ENOMEM);
	assert_int_equal(cleat_shared_attach(0, -1, &region), -ENOENT);
	cleat_shared_release(NULL);
	assert_int_equal(holdings(), before);
	close(unsealable);
	close(other);
}

static long free_huge_pages(void)
{
	FILE *file = fopen("/proc/meminfo", "re");
	char line[128];
	long count = 0;

	while (fgets(line, sizeof(line), file))
		if (!strncmp(line, "HugePages_Free:", 15))
			count = strtol(line + 15, NULL, 10);
	fclose(file);
	return count;
}

static void huge_pages_are_used_where_there_are_any(void **state)
{
	bool any = free_huge_pages() > 0;
	struct cleat_shared *region = allocate(LEN, CLEAT_SHARED_HUGE);
	size_t page_size = cleat_shared_page_size(region);

	print_message("pages of %zu KiB\n", page_size / CLT_KIB);
	assert_true(!any || page_size > (size_t)getpagesize());
	assert_int_equal(cleat_shared_length(region), clt_align_up(LEN, page_size));
	signal_user(start_user(cleat_shared_cookie(region)), SIGKILL);
	assert_int_equal(bytes(region)[0], 1);
	cleat_shared_release(region);
}

static void releasing_spares_what_the_program_has_mapped_over_a_region(void **state)
{
	size_t before = holdings(), page = getpagesize();
	struct cleat_shared *region = allocate(3 * page, 0);
	char *own = mmap(bytes(region) + page, page, PROT_READ | PROT_WRITE,
			 MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0);

	*own = 5;
	cleat_shared_release(region);
	assert_int_equal(holdings(), before);
	assert_int_equal(*own, 5);
	assert_int_equal(munmap(own, page), 0);
}

static size_t descriptors_that_survive_exec(void)
{
	size_t count = 0;

	for (int fd = 0; fd < 1024; fd++)
		count += fcntl(fd, F_GETFD) == 0;
	return count;
}

/* It would keep the pages, and a listener that nobody answers, for as long as it ran. */
static void a_program_that_a_user_starts_gets_no_descriptor_of_a_region(void **state)
{
	size_t before = descriptors_that_survive_exec();
	struct cleat_shared *region = allocate(LEN, 0), *again;

	assert_int_equal(cleat_shared_attach(cleat_shared_cookie(region), PATIENCE_MS, &again), 0);
	assert_int_equal(descriptors_that_survive_exec(), before);
	cleat_shared_release(again);
	cleat_shared_release(region);
}

static void a_forked_child_neither_ends_nor_prolongs_a_region(void **state)
{
	struct cleat_shared *region = allocate(LEN, 0), *again;
	uint64_t cookie = cleat_shared_cookie(region);
	pid_t child = fork();

	if (!child) {
		bytes(region)[0] = 9;
		cleat_shared_release(region);
		raise(SIGSTOP);
		_exit(0);
	}
	assert_int_equal(waitpid(child, NULL, WUNTRACED), child);
	assert_int_equal(cleat_shared_attach(cookie, PATIENCE_MS, &again), 0);
	assert_int_equal(bytes(again)[0], 9);
	cleat_shared_release(again);
	cleat_shared_release(region);
	assert_int_equal(cleat_shared_attach(cookie, PATIENCE_MS, &again), -ENOENT);
	signal_user((struct user){ child, -1 }, SIGKILL);
}

static void a_range_is_shared_only_if_a_region_holds_all_of_it(void **state)
{
	enum {
		START = 1 << 20
	};
	static struct clt_export_table ledger = {
		.used = 1, .entry[0] = { .serial = 1, .start = START, .len = LEN }
	};

	assert_non_null(clt_export_table_find(&ledger, START, LEN));
	assert_non_null(clt_export_table_find(&ledger, START + LEN - 1, 1));
	assert_null(clt_export_table_find(&ledger, START - 1, 2));
	assert_null(clt_export_table_find(&ledger, START + 1, LEN));
	assert_null(clt_export_table_find(&ledger, START + LEN, 1));
	assert_null(clt_export_table_find(&ledger, START + 1, SIZE_MAX));
	ledger.entry[0].serial = 0;
	assert_null(clt_export_table_find(&ledger, START, 1));
}

static _Thread_local int calls_before_fault;

static int fail_in_turn(const char *call)
{
	return --calls_before_fault ? 0 : ENOMEM;
}

static void a_shortage_at_any_step_leaks_nothing(void **state)
{
	size_t before = holdings();
	int failures = 0;

	clt_fault_hook = fail_in_turn;
	for (int turn = 1; turn == 1 || calls_before_fault <= 0; turn++) {
		struct cleat_shared *region = NULL, *again = NULL;
		int left;

		calls_before_fault = turn;
		if (cleat_shared_alloc(LEN, 0, &region) ||
		    cleat_shared_attach(cleat_shared_cookie(region), PATIENCE_MS, &again))
			failures++;
		left = calls_before_fault;
		calls_before_fault = 0;
		cleat_shared_release(again);
		cleat_shared_release(region);
		assert_int_equal(holdings(), before);
		calls_before_fault = left;
	}
	clt_fault_hook = NULL;
	assert_true(failures > 10);
}

int main(int argc, char **argv)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_region_lives_until_its_last_user_lets_go_or_dies),
		cmocka_unit_test(only_a_region_whose_users_are_all_stopped_times_out),
		cmocka_unit_test(a_programs_memfd_is_adopted_and_sealed),
		cmocka_unit_test(bad_arguments_are_refused),
		cmocka_unit_test(huge_pages_are_used_where_there_are_any),
		cmocka_unit_test(releasing_spares_what_the_program_has_mapped_over_a_region),
		cmocka_unit_test(a_program_that_a_user_starts_gets_no_descriptor_of_a_region),
		cmocka_unit_test(a_forked_child_neither_ends_nor_prolongs_a_region),
		cmocka_unit_test(a_range_is_shared_only_if_a_region_holds_all_of_it),
		cmocka_unit_test(a_shortage_at_any_step_leaks_nothing),
	};

	program = argv[0];
	return argc > 1 ? be_user(argv[1]) : cmocka_run_group_tests(tests, NULL, NULL);
}
