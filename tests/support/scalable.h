/* A scalable endpoint whose contexts are the harness's endpoints. */
#ifndef TESTS_SUPPORT_SCALABLE_H
#define TESTS_SUPPORT_SCALABLE_H

#include "support/endpoint.h"

enum {
	CONTEXTS = 3,
	CONTEXT_BITS = 2
};

struct scalable {
	struct endpoint *host; /* has the domain and the address vector */
	struct fid_ep *sep;
	struct endpoint *tx[CONTEXTS], *rx[CONTEXTS];
	struct name name;
};

struct scalable scalable_open(const struct options *options);
void scalable_close(struct scalable *scalable);

/* Transmit context i gets the other's receive context i as peer. Returns the inserted address. */
fi_addr_t scalable_meet(struct scalable *scalable, const struct name *other);

#endif
