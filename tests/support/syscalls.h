/* seccomp filters. Each binds the calling thread for good, so use them in a child. */
#ifndef TESTS_SUPPORT_SYSCALLS_H
#define TESTS_SUPPORT_SYSCALLS_H

/* Makes one system call fail with an errno value. */
void refuse_syscall(int number, int error);

/* Runs body and exits: with 0, or with a message at its first system call. */
_Noreturn void run_without_syscalls(void (*body)(void *arg), void *arg);

#endif
