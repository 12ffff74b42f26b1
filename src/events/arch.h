/*
 * What the hooks need from an architecture. A hook replaces one instruction at a libc wrapper's
 * system call (the site) with a jump to a stub, which enters hooks_intercept.
 */
#ifndef EVENTS_ARCH_H
#define EVENTS_ARCH_H

#include "events/raw.h"

enum {
	ARCH_STUB_SIZE = 48,
	ARCH_ANY_CALL = -1 /* the wrapper is syscall() */
};

/* How far from its site a stub may be. */
extern const size_t arch_reach;

/* The wrapper's first unpatched site, or NULL if none is known or can be changed safely now. */
uint8_t *arch_find_site(uint8_t *entry, size_t size, long number);

/* These two need the code to be writable. Other threads may be running through the site. */
void arch_write_stub(uint8_t *stub, const uint8_t *site);
void arch_patch(uint8_t *site, const uint8_t *stub);

bool arch_is_patched(const uint8_t *site, const uint8_t *stub);

/* Whether someone's patch leaves the wrapper before it gets to the site. */
bool arch_is_diverted(const uint8_t *entry, const uint8_t *site);

/* Whether the instruction before a return address is a direct call to the function. */
bool arch_is_call_to(const uint8_t *return_address, const uint8_t *function);

/*
 * Called by the stubs. Returns false to have the wrapper make the system call itself. The wrapper's
 * return address is in one of the first words of stack.
 */
__attribute__((visibility("hidden"), used)) bool
hooks_intercept(long number, const long args[6], const uintptr_t *stack, long *result);

#endif
