/* Memory regions. Only the targets of one-sided accesses need them. */
#ifndef PROVIDER_MR_H
#define PROVIDER_MR_H

#include <rdma/fi_domain.h>

#include "engine/engine.h"

#define MR_IOV_LIMIT ENGINE_IOV_LIMIT

extern struct fi_ops_mr mr_ops;

/* Serves fi_mr_map_raw. A raw key is the key's own bytes. */
int mr_import_key(const struct fi_mr_map_raw *raw);

#endif
