/*
 * How cleat run learns that its command used Cleat. It listens on a socket for each event, under a
 * name that its descendants find in the environment. A connection that waits there is the report.
 */
#ifndef CLT_INSPECT_USAGE_H
#define CLT_INSPECT_USAGE_H

#include <stdbool.h>

enum clt_usage_event {
	CLT_USAGE_OPENED, /* an endpoint */
	CLT_USAGE_TALKED, /* to a peer */
	CLT_USAGE_EVENTS
};

struct clt_usage_report {
	int listeners[CLT_USAGE_EVENTS];
};

/* Changes the environment. */
int clt_usage_open(struct clt_usage_report *report);
bool clt_usage_saw(const struct clt_usage_report *report, enum clt_usage_event event);
void clt_usage_close(struct clt_usage_report *report);

/* Only a process's first call for each event does anything, and only under cleat run. */
void clt_usage_tell(enum clt_usage_event event);

#endif
