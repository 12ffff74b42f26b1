/*
 * Each of these starts the team's call, and sets the function that advances it. Both give 0,
 * -FI_EAGAIN or an error.
 */
#ifndef COLL_ALGORITHMS_H
#define COLL_ALGORITHMS_H

#include "coll/team.h"

/* Broadcast, gather, scatter, allgather and all-to-all, each byte straight to its reader. */
int move_start(struct coll_team *team);

/* Barrier and the reductions, each element added up in one place or by everyone. */
int reduce_start(struct coll_team *team);

/* Barrier, reduce and allreduce of that many bytes, in a step for each doubling of members. */
int tree_start(struct coll_team *team, size_t len);

/* Likewise, a reduce-scatter whose whole input is at most COLL_ELEMENT_LIMIT bytes. */
int halving_start(struct coll_team *team);

/* The first element of a member's piece in a reduce-scatter, or after the last piece their total.
 */
CLT_INLINE size_t piece_start(const struct coll_call *call, unsigned member)
{
	return call->starts ? call->starts[member] : member * call->count;
}

#endif
