/* The fabric: the root of a program's objects. */
#ifndef PROVIDER_FABRIC_H
#define PROVIDER_FABRIC_H

#include "provider/object.h"

struct fabric {
	struct fid_fabric fid;
	struct object object;
};

int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context);
bool fabric_is_ours(const struct fid_fabric *fid);

#endif
