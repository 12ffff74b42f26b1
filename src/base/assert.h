/*
 * Checks of Cleat's own invariants and lock rules, never of what a user or a peer supplies. Only a
 * Debug build makes them. Every other build compiles the condition and does not evaluate it.
 */
#ifndef CLT_BASE_ASSERT_H
#define CLT_BASE_ASSERT_H

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* 1 in a Debug build, where cmake/flags.cmake sets it. */
#ifndef CLT_CHECKS
#define CLT_CHECKS 0
#endif

#define CLT_QUOTE(text) #text
#define CLT_QUOTE_VALUE(macro) CLT_QUOTE(macro)
#define CLT_HERE __FILE__ ":" CLT_QUOTE_VALUE(__LINE__)

#define clt_assert(condition)                                                                      \
	(CLT_CHECKS && !(condition)                                                                \
		 ? clt_assert_fail("cleat: " CLT_HERE ": assertion failed: " #condition "\n")      \
		 : (void)0)

/* Uses no stdio, because a check may fail inside malloc or in a signal handler. */
__attribute__((cold, noreturn)) static inline void clt_assert_fail(const char *line)
{
	(void)!write(STDERR_FILENO, line, strlen(line));
	abort();
}

#endif
