/* Counters. */
#ifndef PROVIDER_CNTR_H
#define PROVIDER_CNTR_H

#include "provider/domain.h"
#include "provider/roster.h"

struct cntr {
	struct fid_cntr fid;
	struct counter counter;
	struct roster engines;
	atomic_bool counts_region; /* so the domain's targets report to it too */
	enum fi_wait_obj wait_obj;
	struct object object;
	struct domain *domain;
};

int cntr_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **result,
	      void *context);

/* NULL if the object is anything else. */
struct cntr *cntr_from(struct fid *fid);

#endif
