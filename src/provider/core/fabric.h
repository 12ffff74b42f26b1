/* The fabric: the root of a program's objects. */
#ifndef PROVIDER_CORE_FABRIC_H
#define PROVIDER_CORE_FABRIC_H

#include <pthread.h>

#include "base/table.h"
#include "provider/core/object.h"

struct fabric {
	struct fid_fabric fid;
	struct object object;
	/* Covers connections, and the lists that join endpoints. It comes before all others. */
	pthread_mutex_t lock;
	struct clt_table handles; /* what fi_info's handle may point at, by address */
};

int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context);
bool fabric_is_ours(const struct fid_fabric *fid);

/* Fills in an error entry's data, in the program's buffer if it lends one, or else by pointer. */
void fabric_give_error_data(const struct fabric *fabric, void *data, size_t len, void **err_data,
			    size_t *err_data_size);

#endif
