/* Changing the address space by each route, and running tests in processes of their own. */
#ifndef TESTS_EVENTS_SPACE_H
#define TESTS_EVENTS_SPACE_H

#include <cleat/events.h>
#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"
#include "support/test.h"

#define PAGE ((size_t)getpagesize())

enum {
	WRITABLE = PROT_READ | PROT_WRITE,
	ANONYMOUS = MAP_PRIVATE | MAP_ANONYMOUS,
};

enum route {
	BY_LIBC,
	BY_SYSCALL,
	INLINE,
	ROUTES
};

/* Gives a negative errno value. */
long call_by(enum route route, long number, const long args[6]);
#define CALL(route, number, ...) call_by(route, number, (const long[6]){ __VA_ARGS__ })

/* Unmapped room, far from where the kernel puts mappings that ask for no address. */
char *vacant(size_t len);

/* These assert success. map_at replaces whatever is there. */
char *map_at(enum route route, char *addr, size_t len);
char *map_fresh(size_t len);
void unmap(enum route route, char *addr, size_t len);

/* A signal handler that maps and unmaps a page. */
void map_in_handler(int number);

size_t count_mappings(void);
size_t count_entries(const char *directory);

/* Has seccomp fail a system call with EPERM: always, or for one value of its third argument. */
void refuse_call(long number);
void refuse_call_with(long number, unsigned third_argument);

pthread_t start_thread(void *(*body)(void *), void *arg);

/* Waits for another thread, for so long that only a fault fails the test. */
#define AWAIT(condition)                                                                           \
	for (int turn_ = 0; !(condition); usleep(1000))                                            \
	assert_true(turn_++ < 30000)

/* The number of rounds for a test: the quick one, or the full one if CLEAT_TEST_FULL is set. */
size_t rounds(size_t quick, size_t full);

/* Ends the isolated test as skipped. */
_Noreturn void skip_isolated(void);

/* The same, unless these built-in sources work. */
void need_sources(unsigned sources);

/* Gives the child's exit status, or 128 plus its signal. A failed assertion aborts the child. */
int run_in_child(void (*body)(void *), void *arg);

/* A test in a child, where libc is not yet patched and no setting has been read. */
void run_isolated(void **body);
#define ISOLATED(body)                                                                             \
	{                                                                                          \
		.name = #body, .test_func = run_isolated, .initial_state = (void *)(body)          \
	}

#endif
