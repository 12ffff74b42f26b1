#include "events/space.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/shm.h>
#include <sys/wait.h>

#include "base/linux.h"
#include "support/kernel.h"

/* ThreadSanitizer otherwise ends a child that starts a thread, and sleeps before each exit. */
const char *__tsan_default_options(void);
const char *__tsan_default_options(void)
{
	return "die_after_fork=0:atexit_sleep_ms=0:halt_on_error=1";
}

static long call_inline(long number, const long args[6])
{
#if defined(__x86_64__)
	__asm__ volatile("mov (%1), %%rdi; mov 8(%1), %%rsi; mov 16(%1), %%rdx; mov 24(%1), %%r10\n"
			 "mov 32(%1), %%r8; mov 40(%1), %%r9; syscall"
			 : "+a"(number)
			 : "b"(args)
			 : "rcx", "rdx", "rsi", "rdi", "r8", "r9", "r10", "r11", "memory");
#else
	__asm__ volatile("mov x8, %0; ldp x0, x1, [%1]; ldp x2, x3, [%1, #16]\n"
			 "ldp x4, x5, [%1, #32]; svc #0; mov %0, x0"
			 : "+r"(number)
			 : "r"(args)
			 : "x0", "x1", "x2", "x3", "x4", "x5", "x8", "memory");
#endif
	return number;
}

/* In glibc from 2.36. */
extern ssize_t advise_process(int, long, long, int, int) __asm__("process_madvise")
	__attribute__((weak));

static long call_wrapper(long number, const long args[6])
{
	void *addr = (void *)args[0];

	switch (number) {
	case SYS_mmap:
		return (long)mmap(addr, args[1], args[2], args[3], args[4], args[5]);
	case SYS_munmap:
		return munmap(addr, args[1]);
	case SYS_mremap:
		return (long)mremap(addr, args[1], args[2], args[3], (void *)args[4]);
	case SYS_madvise:
		return madvise(addr, args[1], args[2]);
	case SYS_shmat:
		return (long)shmat(args[0], (void *)args[1], args[2]);
	case SYS_shmdt:
		return shmdt(addr);
	case SYS_brk:
		return brk(addr) ? -1 : args[0];
	default:
		errno = ENOSYS;
		return number == SYS_process_madvise && advise_process
			       ? advise_process(args[0], args[1], args[2], args[3], args[4])
			       : -1;
	}
}

long call_by(enum route route, long number, const long args[6])
{
	long result;

	if (route == INLINE)
		return call_inline(number, args);
	result = route == BY_LIBC
			 ? call_wrapper(number, args)
			 : syscall(number, args[0], args[1], args[2], args[3], args[4], args[5]);
	return result == -1 ? -errno : result;
}

char *vacant(size_t len)
{
	static const size_t gap = 8192 * CLT_MIB;
	static char *next;
	char *room;

	if (!next) {
		next = (char *)CALL(INLINE, SYS_mmap, 0, gap, PROT_NONE, ANONYMOUS | MAP_NORESERVE,
				    -1);
		unmap(INLINE, next, gap);
		next += gap / 4;
	}
	room = next;
	next += len + 4 * PAGE;
	return room;
}

char *map_at(enum route route, char *addr, size_t len)
{
	assert_int_equal(
		CALL(route, SYS_mmap, (long)addr, len, WRITABLE, ANONYMOUS | MAP_FIXED, -1), addr);
	return addr;
}

char *map_fresh(size_t len)
{
	return map_at(BY_LIBC, vacant(len), len);
}

void unmap(enum route route, char *addr, size_t len)
{
	assert_int_equal(CALL(route, SYS_munmap, (long)addr, len), 0);
}

void map_in_handler(int number)
{
	int saved_errno = errno;

	unmap(BY_LIBC, mmap(NULL, PAGE, WRITABLE, ANONYMOUS, -1, 0), PAGE);
	errno = saved_errno;
}

size_t count_mappings(void)
{
	int fd = open("/proc/self/maps", O_RDONLY);
	char text[4096];
	size_t lines = 0;

	for (ssize_t got; (got = read(fd, text, sizeof(text))) > 0;)
		while (got--)
			lines += text[got] == '\n';
	close(fd);
	return lines;
}

size_t count_entries(const char *directory)
{
	DIR *stream = opendir(directory);
	size_t count = 0;

	if (!stream)
		abort();
	while (readdir(stream))
		count++;
	closedir(stream);
	return count;
}

static void refuse(long number, unsigned mask, unsigned third_argument)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, number, 0, 4),
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, args[2])),
		BPF_STMT(BPF_ALU | BPF_AND | BPF_K, mask),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, third_argument, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ERRNO | EPERM),
		BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
	};
	struct sock_fprog program = { CLT_COUNT(code), code };

	if (prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0) ||
	    prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program))
		skip_isolated();
}

void refuse_call(long number)
{
	refuse(number, 0, 0);
}

void refuse_call_with(long number, unsigned third_argument)
{
	refuse(number, ~0U, third_argument);
}

pthread_t start_thread(void *(*body)(void *), void *arg)
{
	pthread_t thread;

	assert_int_equal(pthread_create(&thread, NULL, body, arg), 0);
	return thread;
}

size_t rounds(size_t quick, size_t full)
{
	if (getenv("CLEAT_TEST_FULL"))
		return full;
	return SANITIZED || getenv("CLEAT_TEST_IN_GUEST") ? quick / 4 + 1 : quick;
}

void skip_isolated(void)
{
	_exit(SKIPPED);
}

/* The hooks are never a reason to skip: they must work wherever the tests run. */
void need_sources(unsigned sources)
{
	struct cleat_events_report report;

	assert_int_equal(cleat_events_test(&report), 0);
	if (sources & CLEAT_SOURCE_KERNEL &&
	    (report.kernel_error == -ENOSYS || report.kernel_error == -EPERM ||
	     (report.kernel_error == -ENOTSUP && kernel_is_old())))
		skip_isolated();
	assert_int_equal(report.sources & sources, sources);
}

int run_in_child(void (*body)(void *), void *arg)
{
	pid_t child;
	int status;

	fflush(NULL);
	child = fork();
	assert_true(child >= 0);
	if (!child) {
		/* cmocka's handlers would go on with the parent's tests. */
		signal(SIGSEGV, SIG_DFL);
		signal(SIGBUS, SIG_DFL);
		signal(SIGILL, SIG_DFL);
		prctl(PR_SET_PDEATHSIG, SIGKILL);
		body(arg);
		fflush(stdout);
		_exit(0);
	}
	while (waitpid(child, &status, 0) != child)
		assert_int_equal(errno, EINTR);
	return WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
}

static void call_body(void *body)
{
	setenv("CMOCKA_TEST_ABORT", "1", 1);
	((void (*)(void))body)();
}

void run_isolated(void **body)
{
	int status = run_in_child(call_body, *body);

	if (status == SKIPPED)
		skip();
	assert_int_equal(status, 0);
}
