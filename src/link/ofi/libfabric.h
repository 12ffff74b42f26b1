/* The few entry points of libfabric that are symbols. Its other calls are inline. */
#ifndef LINK_OFI_LIBFABRIC_H
#define LINK_OFI_LIBFABRIC_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdbool.h>

extern struct libfabric {
	__typeof__(fi_getinfo) *getinfo;
	__typeof__(fi_dupinfo) *dupinfo;
	__typeof__(fi_freeinfo) *freeinfo;
	__typeof__(fi_fabric) *fabric;
	__typeof__(fi_version) *version;
	__typeof__(fi_strerror) *strerror;
} libfabric;

/* They may be called once this has given true. */
bool libfabric_load(void);

#endif
