/*
 * Triggered operations and deferred work. Both wait in order of threshold on their counter. A
 * counter changes under an engine's lock, where nothing can be started, so it wakes the domain's
 * progress thread. The program's own calls on counters start what is due without waiting for that.
 */
#ifndef PROVIDER_COMPLETION_TRIGGERS_H
#define PROVIDER_COMPLETION_TRIGGERS_H

#include "provider/core/domain.h"

/* A counter's, under its domain's lock. */
struct trigger_queue {
	TAILQ_HEAD(trigger_list, trigger) waiting;
	LIST_ENTRY(trigger_queue) node; /* while any is waiting */
};

/* Serves as engine_binding's postpone, with the domain as its owner. */
ssize_t triggers_postpone(void *domain, struct engine *engine, const struct rma_op *rma_op);

/* Starts all that is due. Returns true if some must be tried again later. */
bool triggers_run(struct domain *domain);

/* As engine_cancel. A NULL context cancels all of the engine's, deferred work too. */
int triggers_cancel(struct domain *domain, struct engine *engine, const void *context);

/* For an engine that is closing. */
void triggers_forget(struct domain *domain, const struct engine *engine);

/* Before a counter closes: waits for a thread that has changed it and has yet to let go of it. */
void triggers_finish(struct domain *domain);

/* Gives NULL for an object that is no endpoint. */
typedef struct domain *endpoint_domain_fn(struct fid *fid);

/* Serves FI_QUEUE_WORK, FI_CANCEL_WORK and FI_FLUSH_WORK. */
int triggers_control(struct domain *domain, int command, void *arg, endpoint_domain_fn *domain_of);

#endif
