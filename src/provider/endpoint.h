/* Endpoints: an engine, the objects bound to it, and the defaults for its operations. */
#ifndef PROVIDER_ENDPOINT_H
#define PROVIDER_ENDPOINT_H

#include <rdma/fi_endpoint.h>

#include "provider/domain.h"

/* One direction of an endpoint. */
struct side {
	/*
	 * Lengths must be below these. Both are 0 until the side is enabled, so that one comparison
	 * checks the length, the state and the capability.
	 */
	size_t bound, inject_bound;
	uint64_t op_flags;     /* for the calls that take no flags */
	uint64_t forced_flags; /* FI_COMPLETION, unless completion is selective */
	struct cq *cq;
};

struct endpoint {
	struct fid_ep fid;
	struct engine *engine;
	struct side tx, rx;
	fi_addr_t any_source; /* all ones without FI_DIRECTED_RECV, to be ORed into a source */
	uint64_t access_caps; /* of ENGINE_ACCESS_FLAGS; 0 until it is enabled */

	struct object object;
	struct domain *domain;
	struct av *av;
	struct eq *eq;
	struct cntr *cntrs[COUNTER_KINDS];
	struct engine_config config;
	uint64_t caps;
	size_t min_multi_recv;
	bool enabled;
};

int endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
		  void *context);

/* From options.c. */
int endpoint_getopt(struct fid *fid, int level, int name, void *value, size_t *len);
int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t len);

/* From message.c. */
extern struct fi_ops_msg endpoint_msg_ops;
extern struct fi_ops_tagged endpoint_tagged_ops;

/* From rma.c and atomics.c. */
extern struct fi_ops_rma endpoint_rma_ops;
extern struct fi_ops_atomic endpoint_atomic_ops;
int domain_query_atomic(struct fid_domain *fid, enum fi_datatype type, enum fi_op op,
			struct fi_atomic_attr *attr, uint64_t flags);

#endif
