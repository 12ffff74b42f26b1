/* Counters. */
#ifndef PROVIDER_COMPLETION_CNTR_H
#define PROVIDER_COMPLETION_CNTR_H

#include "provider/completion/triggers.h"
#include "provider/completion/wait.h"

struct cntr {
	struct fid_cntr fid;
	struct counter counter;
	struct progress_set engines;
	atomic_bool counts_region; /* so the domain's targets report to it too */
	struct yield_policy yield_policy;
	struct object object;
	struct domain *domain;

	struct trigger_queue triggers;
	struct waitable waitable;
	struct epoll_set epoll, target_epoll;
	_Atomic uint64_t value_seen, errors_seen; /* by the program, so they end no wait */
};

int cntr_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **result,
	      void *context);

/* Makes progress on all that may change it. */
void cntr_drive(struct cntr *cntr);

#define cntr_from(fid) ((struct cntr *)object_as(fid, FI_CLASS_CNTR))

#endif
