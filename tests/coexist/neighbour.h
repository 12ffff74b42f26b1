/* Another library that watches memory. Each is linked with beside.c into a test of its own. */
#ifndef TESTS_COEXIST_NEIGHBOUR_H
#define TESTS_COEXIST_NEIGHBOUR_H

#include <stdbool.h>
#include <stddef.h>

/* Gives false where the library cannot run. Any other failure exits. */
bool neighbour_start(void);
void neighbour_stop(void);

/*
 * Called before and after WAY_BYTES at the buffer may have lost their pages. A library that has
 * no callback uses these to find out what its cache knows.
 */
void neighbour_before(char *buffer);
void neighbour_after(char *buffer);

/* Whether it may replace brk with an inline system call. */
bool neighbour_may_hide_brk(void);

/* A symbol's address. Some libraries patch libc as they load, so they must not be linked in. */
#define NEIGHBOUR_LOAD(library, name) ((__typeof__(name) *)neighbour_load(library, #name))
void *neighbour_load(const char *library, const char *name);

/* For the neighbour to call with each range that it knows to be gone. */
void neighbour_saw(const void *addr, size_t len);

#endif
