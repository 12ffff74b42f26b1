/* What the files at the top of the provider take from each other. */
#ifndef PROVIDER_PROVIDER_H
#define PROVIDER_PROVIDER_H

#include "provider/core/domain.h"

int info_get(uint32_t version, const char *node, const char *service, uint64_t flags,
	     const struct fi_info *hints, struct fi_info **result);
int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context);
int domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **result,
		void *context);

/* These follow no pointer in the object, because hints may name one that has been closed. */
bool fabric_is_ours(const struct fid_fabric *fid);
bool domain_is_ours(const struct fid_domain *fid);

/* Serves fi_mr_map_raw. A raw key is the key's own bytes. */
int mr_import_key(const struct fi_mr_map_raw *raw);

extern struct fi_ops_mr mr_ops;
extern const struct fi_cleat_ops extension_ops; /* from ext/extension.c */

#endif
