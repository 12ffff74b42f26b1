/* The fabric: the root of a program's objects. */
#ifndef PROVIDER_CORE_FABRIC_H
#define PROVIDER_CORE_FABRIC_H

#include <pthread.h>
#include <string.h>

#include "base/table.h"
#include "provider/core/object.h"

struct fabric {
	struct fid_fabric fid;
	struct object object;
	/* Covers connections, and the lists that join endpoints. It comes before all others. */
	pthread_mutex_t lock;
	struct clt_table handles; /* what fi_info's handle may point at, by address */
};

/*
 * Fills in an error entry's data, in the program's buffer if it has one, or else by pointer. The
 * program's struct ends before err_data_size up to version 1.4.
 */
static inline void fabric_give_error_data(const struct fabric *fabric, void *data, size_t len,
					  void **err_data, size_t *err_data_size)
{
	bool has_size = FI_VERSION_GE(fabric->fid.api_version, FI_VERSION(1, 5));

	if (has_size && *err_data_size && *err_data) {
		len = clt_min(len, *err_data_size);
		memcpy(*err_data, data, len);
	} else {
		*err_data = len ? data : NULL;
	}
	if (has_size)
		*err_data_size = len;
}

#endif
