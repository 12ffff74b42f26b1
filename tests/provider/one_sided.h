/* What the tests of regions, RMA and atomics share. */
#ifndef TESTS_PROVIDER_ONE_SIDED_H
#define TESTS_PROVIDER_ONE_SIDED_H

#include <cleat/shared.h>

#include "provider/suite.h"
#include "support/access.h"

enum {
	KEY = 77,
	OTHER_KEY
};

static const struct options one_sided = { .caps = ONE_SIDED };

/* Runs a check with target_new giving each kind of memory, and with each way to copy. */
void for_each_path(void (*check)(void));
void for_each_memory(void (*check)(void));

/* Blank and guarded. The first two last until clean_up. */
char *target_new(size_t len);
char *shared_new(size_t len);
struct cleat_shared *shared_open(size_t len);

/*
 * Both processes call it, after link_on_first_use and with a shared region open under KEY. It
 * leaves them with one link, on which each has mapped the other's region.
 */
void map_each_other(struct endpoint *self, struct process *other, bool goes_first);

#endif
