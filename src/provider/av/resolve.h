/* Node and service names, as fi_getinfo and fi_av_insertsvc take them. Failures are logged. */
#ifndef PROVIDER_AV_RESOLVE_H
#define PROVIDER_AV_RESOLVE_H

#include <netdb.h>

#include "link/address.h"

/*
 * Finds an address that the format can hold. Either name may be NULL: no node means this machine,
 * and no service an id of 0. A service may be a registered name, unless the flags hold FI_SOURCE.
 * Of the others, only FI_NUMERICHOST counts.
 */
int resolve(uint32_t format, const char *node, const char *service, uint64_t flags,
	    struct address *address);

/* The name that comes steps after this one: an IP address, or anything that ends in a number. */
int resolve_step(const char *name, size_t steps, char stepped[NI_MAXHOST]);

#endif
