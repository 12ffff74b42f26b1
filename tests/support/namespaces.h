/* Namespaces for a process that has no other thread. */
#ifndef TESTS_SUPPORT_NAMESPACES_H
#define TESTS_SUPPORT_NAMESPACES_H

#include <sched.h>
#include <stdbool.h>
#include <sys/types.h>

/* Enters new ones of those kinds, and a new user namespace with the same user. False if refused. */
bool enter_namespaces(int kinds);

/* Like fork, but the child is the first process of new PID, IPC and user namespaces. Needs root. */
pid_t fork_apart(void);

#endif
