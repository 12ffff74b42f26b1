/*
 * How cleat run learns that its command used Cleat. It listens on a socket for each deed, under a
 * name that its descendants find in the environment. A connection that waits there is the report.
 */
#ifndef CLT_INSPECT_USAGE_H
#define CLT_INSPECT_USAGE_H

#include <stdbool.h>

enum clt_deed {
	CLT_DEED_OPENED, /* an endpoint */
	CLT_DEED_TALKED, /* to a peer */
	CLT_DEEDS
};

struct clt_witness {
	int listeners[CLT_DEEDS];
};

/* Changes the environment. */
int clt_witness_open(struct clt_witness *witness);
bool clt_witness_saw(const struct clt_witness *witness, enum clt_deed deed);
void clt_witness_close(struct clt_witness *witness);

/* Only a process's first call for each deed does anything, and only under cleat run. */
void clt_witness_tell(enum clt_deed deed);

#endif
