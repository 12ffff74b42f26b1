/*
 * Scalable endpoints. Each context is an endpoint with an engine of its own, so contexts share
 * nothing on the data path. The engines have one name, and so count as one sender.
 */
#ifndef PROVIDER_EP_SCALABLE_H
#define PROVIDER_EP_SCALABLE_H

#include "provider/ep/endpoint.h"

struct scalable {
	struct fid_ep fid;
	struct object object;
	struct domain *domain;
	struct av *av;
	struct eq *eq;
	struct fi_info *info;
	struct engine_config config; /* with the name that it has taken */
	pid_t owner;                 /* of the name, which a forked child must not take */
	struct services services;

	/* Under the fabric's lock. */
	struct engine *first; /* holds the name while receive context 0 is not open */
	struct context_slot {
		bool is_open;
		struct endpoint *enabled;
	} slots[2][INFO_MAX_CONTEXTS]; /* by "transmits" */
};

int scalable_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
		  void *context);

#define scalable_from(fid) ((struct scalable *)object_as(fid, FI_CLASS_SEP))

/* For a context that has been enabled, one that is about to close, and one that has. */
int scalable_join(struct endpoint *ep);
void scalable_part(struct scalable *sep, uint16_t context);
void scalable_leave(struct scalable *sep, uint16_t context);

#endif
