/*
 * Automatic progress: a thread that drives a domain's engines while the program does not, and
 * starts its triggered operations.
 *
 * While the program polls an engine itself, the thread stands back: see engine/wait/standby.c.
 */
#ifndef PROVIDER_COMPLETION_PROGRESS_THREAD_H
#define PROVIDER_COMPLETION_PROGRESS_THREAD_H

#include "provider/core/domain.h"

int progress_thread_start(struct domain *domain, struct progress_thread **started);
void progress_thread_stop(struct progress_thread *self);

/* False in a forked child, where the thread does not exist. */
bool progress_thread_is_ours(const struct progress_thread *self);

struct alarm *progress_thread_alarm(struct progress_thread *self);

#endif
