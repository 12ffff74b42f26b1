/*
 * How long a step is tried again when it meets a shortage. Tries are counted, at most one to a
 * tick, so the time for which this process is stopped or starved does not count.
 */
#ifndef CLT_IPC_SHORTAGE_H
#define CLT_IPC_SHORTAGE_H

#include <stdatomic.h>

#include "base/util.h"

/* Zeroed, there is none. */
struct clt_shortage {
	unsigned tries;
	bool told;
	uint64_t next_ns;
};

/* The tries that make about five seconds. Tests lower it. */
extern atomic_uint clt_shortage_patience;

/* Counts a try that failed. True when it is time to give up, and from then on. */
bool clt_shortage_lasts(struct clt_shortage *shortage);

/* True once for each shortage, so that a step which is repeated prints one line. */
static inline bool clt_shortage_report_once(struct clt_shortage *shortage)
{
	bool is_first = !shortage->told;

	shortage->told = true;
	return is_first;
}

#endif
