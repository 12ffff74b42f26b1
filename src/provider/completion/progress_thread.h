/*
 * Automatic progress: a thread that drives a domain's engines while the program does not, and
 * starts its triggered operations.
 *
 * While the program polls an engine itself, the thread stands back: see engine/wait/standby.h.
 */
#ifndef PROVIDER_COMPLETION_PROGRESS_THREAD_H
#define PROVIDER_COMPLETION_PROGRESS_THREAD_H

#include "provider/domain.h"

int driver_start(struct domain *domain, struct driver **started);
void driver_stop(struct driver *driver);

/* False in a forked child, where the thread does not exist. */
bool driver_is_ours(const struct driver *driver);

struct alarm *driver_alarm(struct driver *driver);

#endif
