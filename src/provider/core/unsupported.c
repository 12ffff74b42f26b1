#include "provider/core/unsupported.h"

#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>

#include "base/log.h"

int unsupported(const char *what)
{
	clt_warn("%s is not supported", what);
	return -FI_ENOSYS;
}

UNSUPPORTED(no_collective, "FI_COLLECTIVE (fi_barrier and the other collectives)")

struct fi_ops_collective unsupported_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = (void *)no_collective,
	.broadcast = (void *)no_collective,
	.alltoall = (void *)no_collective,
	.allreduce = (void *)no_collective,
	.allgather = (void *)no_collective,
	.reduce_scatter = (void *)no_collective,
	.reduce = (void *)no_collective,
	.scatter = (void *)no_collective,
	.gather = (void *)no_collective,
	.msg = (void *)no_collective,
	.barrier2 = (void *)no_collective,
};
