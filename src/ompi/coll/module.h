/*
 * coll/cleat's state for one communicator. Every choice between ways to run a call follows from
 * what MPI has all ranks agree on, or from a vote.
 */
#ifndef OMPI_COLL_MODULE_H
#define OMPI_COLL_MODULE_H

#include "ompi/pml/pml.h"

#include <ompi/mca/coll/coll.h>

#include "coll/coll.h"
#include "ompi/coll/messages.h"

/* clang-format off */
#define COLLECTIVES(X) \
	X(allgather) X(allgatherv) X(allreduce) X(alltoall) X(alltoallv) X(alltoallw) X(barrier) \
	X(bcast) X(gather) X(gatherv) X(reduce) X(reduce_scatter) X(reduce_scatter_block) \
	X(scatter) X(scatterv)
/* clang-format on */

/* It is worked out at the first call, so that making a communicator costs nothing. */
enum layout {
	LAYOUT_UNSEEN,
	LAYOUT_ONE_HOST,
	LAYOUT_HOSTS,
	LAYOUT_UNSUITED, /* its ranks are of several jobs, or no two of them share a host */
};

struct module {
	mca_coll_base_module_t base;
	struct coll_team *team; /* of the ranks on this host, or NULL */
	enum layout layout;
	bool has_hmem;      /* with LAYOUT_ONE_HOST: some rank's buffers may be in device memory */
	struct circle host; /* the ranks on this one */
	struct circle leaders;    /* the first rank on each, once these are known */
	int *host_of;             /* by rank, its leader's place among those */
	uint64_t work, next_vote; /* in calls, with long reductions counting as several */
	unsigned calls_without_leaders;
	struct {
#define NEXT_FIELDS(name)                                                                          \
	mca_coll_base_module_##name##_fn_t name;                                                   \
	mca_coll_base_module_t *name##_module;
		COLLECTIVES(NEXT_FIELDS)
#undef NEXT_FIELDS
	} next;
};

static inline struct module *module_of(mca_coll_base_module_t *base)
{
	return CLT_CONTAINER(base, struct module, base);
}

/* Has the component below this one run the call. */
#define PASS_ON(module, name, ...) (module)->next.name(__VA_ARGS__, (module)->next.name##_module)

#define DECLARE(name) typeof(*(mca_coll_base_module_##name##_fn_t)0) module_##name;
COLLECTIVES(DECLARE)
#undef DECLARE

#endif
