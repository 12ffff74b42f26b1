#include "support/syscalls.h"

#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>

#include "base/util.h"
#include "support/test.h"

/* Applies one action to either of two system calls, and another to the rest. */
static void install(unsigned first, unsigned second, unsigned action, unsigned otherwise)
{
	struct sock_filter code[] = {
		BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, first, 1, 0),
		BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, second, 0, 1),
		BPF_STMT(BPF_RET | BPF_K, action),
		BPF_STMT(BPF_RET | BPF_K, otherwise),
	};
	struct sock_fprog program = { CLT_COUNT(code), code };

	assert_int_equal(prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0), 0);
	assert_int_equal(prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &program), 0);
}

void refuse_syscall(int number, int error)
{
	install(number, number, SECCOMP_RET_ERRNO | error, SECCOMP_RET_ALLOW);
}

static void report_syscall(int signal, siginfo_t *info, void *context)
{
	char text[64];
	int len = snprintf(text, sizeof(text), "system call %d was made\n", info->si_syscall);

	/* pwritev2 is the one way to write that is left, because nothing under test uses it. */
	syscall(SYS_pwritev2, STDERR_FILENO, &(struct iovec){ text, len }, 1, -1L, -1L, 0);
	_exit(1);
}

_Noreturn void run_without_syscalls(void (*body)(void *arg), void *arg)
{
	struct sigaction action = { .sa_sigaction = report_syscall, .sa_flags = SA_SIGINFO };

	assert_int_equal(sigaction(SIGSYS, &action, NULL), 0);
	install(SYS_exit_group, SYS_pwritev2, SECCOMP_RET_ALLOW, SECCOMP_RET_TRAP);
	body(arg);
	_exit(0);
}
