/* Completion queues. Entries and errors come out in the order in which they happened. */
#ifndef PROVIDER_COMPLETION_CQ_H
#define PROVIDER_COMPLETION_CQ_H

#include "engine/engine.h"
#include "provider/completion/wait.h"
#include "provider/core/domain.h"
#include "provider/core/format.h"

struct cq {
	struct fid_cq fid;
	struct completions queue;
	struct progress_set engines;
	enum fi_cq_format format;
	bool writes_direct;         /* a read may have entries written straight to its array */
	_Atomic uint8_t easy_reads; /* found all that they asked for, and so made no progress */
	struct yield_policy yield_policy;
	struct object object;
	struct domain *domain;

	struct waitable waitable;
	struct epoll_set epoll;
	bool has_threshold;
	atomic_uint signals, signals_seen; /* calls of fi_cq_signal */
	union formatted unknown_source;    /* the last error's data, under the queue's lock */
};

int cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **result,
	    void *context);

/* From now on, other threads than its reader may add entries. Does nothing with NULL. */
void cq_admit_other_threads(struct cq *cq);

/* If an entry with that context is waiting, the next fi_cq_read gives it and no other. */
void cq_single_out(struct cq *cq, const void *context);

#define cq_from(fid) ((struct cq *)object_as(fid, FI_CLASS_CQ))

#endif
