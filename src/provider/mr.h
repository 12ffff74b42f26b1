/* Memory regions. Messages need none, but programs may register their buffers all the same. */
#ifndef PROVIDER_MR_H
#define PROVIDER_MR_H

#include <rdma/fi_domain.h>

#define MR_IOV_LIMIT 4

extern struct fi_ops_mr mr_ops;

#endif
