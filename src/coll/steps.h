/*
 * A binary tree over the members, as each one's list of steps. It fixes how every reduction is
 * grouped: the first members pair up until a power of two is left, and those are then combined
 * with their neighbours, in twos, fours and so on.
 */
#ifndef COLL_STEPS_H
#define COLL_STEPS_H

#include "base/util.h"

enum {
	COLL_STEP_LIMIT = 34 /* two for the pairs, and one for each bit of a size */
};

/* Those of one step happen in this order. */
enum {
	COLL_STEP_SENDS = 1,    /* what the member holds */
	COLL_STEP_COMBINES = 2, /* the peer's with that, the lower member's on the left */
	COLL_STEP_REPLACES = 4, /* that with the peer's */
};

struct coll_step {
	unsigned peer, actions;
};

struct coll_steps {
	unsigned count;
	struct coll_step step[COLL_STEP_LIMIT];
};

/* What is left when the first members have paired up. */
static inline unsigned coll_tree_width(unsigned size)
{
	return 1U << (31 - __builtin_clz(size));
}

/* The member's place in the tree, which a pair shares. */
unsigned coll_place_of(unsigned size, unsigned member);

void coll_allreduce_steps(unsigned size, unsigned me, struct coll_steps *steps);
void coll_reduce_steps(unsigned size, unsigned me, unsigned root, struct coll_steps *steps);
void coll_broadcast_steps(unsigned size, unsigned me, unsigned root, struct coll_steps *steps);

#endif
