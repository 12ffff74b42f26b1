/*
 * Checks that the counts and lists of links agree, in a build with CLT_CHECKS. Call these under the
 * engine's lock, between operations. They hold whatever a peer writes to shared memory.
 */
#ifndef LINK_VALIDATE_H
#define LINK_VALIDATE_H

#include "link/iface.h"

void link_validate(const struct link *link);

/* Validates each of its links too. */
void iface_validate(const struct iface *iface);

#endif
