/* What the tests of FI_HMEM share. */
#ifndef TESTS_CUDA_HMEM_H
#define TESTS_CUDA_HMEM_H

#include "cuda/fixture.h"
#include "support/access.h"
#include "support/message.h"
#include "support/process.h"

#define TEST(function) cmocka_unit_test_teardown(function, clean_up)

enum {
	KEY = 7,
	STAGED = 3000,
	LONG = 300001, /* goes by an IPC handle where it can */
};

/* The lengths at which a way to move bytes ends, on a host or between hosts, and the next ones. */
#define LENGTHS 22
extern const size_t lengths[LENGTHS];
#define LONGEST (3 * CLT_MIB + 1)

extern const struct options with_hmem;
extern const char *other_host; /* the children's network namespace, or NULL */

int clean_up(void **state);

/* Runs the body in a child that has started the stand-in, and gives the endpoint towards it. */
struct endpoint *start_peer(void (*body)(struct endpoint *self, struct process *parent),
			    struct process **child);

/* Both are followed by a guard, and last until forget or clean_up. */
char *message_in(enum kind kind, size_t len, uint64_t seed);
char *blank_in(enum kind kind, size_t len);
void forget(void *memory);

void refill(void *memory, size_t len, uint64_t seed);
/* Checks the payload, and the blank bytes after it. */
void expect_in(const void *memory, size_t len, uint64_t seed);

/* These wait for the operation, and check it. The tag is the seed. */
void send_from(struct endpoint *self, void *memory, size_t len, uint64_t tag);
void receive_in(struct endpoint *self, enum kind kind, size_t len, uint64_t tag);

int message_tests(void);
int rma_tests(void);
int handle_tests(void);

#endif
