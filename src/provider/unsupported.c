#include "provider/unsupported.h"

#include <rdma/fi_atomic.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#include "base/log.h"

int unsupported(const char *what)
{
	clt_warn("%s is not supported", what);
	return -FI_ENOSYS;
}

UNSUPPORTED(no_rma, "FI_RMA (fi_read, fi_write and their forms)")
UNSUPPORTED(no_atomic, "FI_ATOMIC (fi_atomic and its forms)")
UNSUPPORTED(no_collective, "FI_COLLECTIVE (fi_barrier and the other collectives)")

struct fi_ops_rma unsupported_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = (void *)no_rma,
	.readv = (void *)no_rma,
	.readmsg = (void *)no_rma,
	.write = (void *)no_rma,
	.writev = (void *)no_rma,
	.writemsg = (void *)no_rma,
	.inject = (void *)no_rma,
	.writedata = (void *)no_rma,
	.injectdata = (void *)no_rma,
};

struct fi_ops_atomic unsupported_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = (void *)no_atomic,
	.writev = (void *)no_atomic,
	.writemsg = (void *)no_atomic,
	.inject = (void *)no_atomic,
	.readwrite = (void *)no_atomic,
	.readwritev = (void *)no_atomic,
	.readwritemsg = (void *)no_atomic,
	.compwrite = (void *)no_atomic,
	.compwritev = (void *)no_atomic,
	.compwritemsg = (void *)no_atomic,
	.writevalid = (void *)no_atomic,
	.readwritevalid = (void *)no_atomic,
	.compwritevalid = (void *)no_atomic,
};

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
