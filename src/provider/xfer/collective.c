/* The calls of fi_collective(3). Each fills in a struct collective for one body. */
#include "provider/group/group.h"
#include "provider/xfer/request.h"

/* A call ends only when all members have made it and its data has arrived, which is every level. */
#define CALL_FLAGS                                                                                 \
	(FI_COMPLETION | FI_INJECT | INFO_COMPLETION_LEVELS | FI_MORE | FI_COLLECTIVE | FI_SEND |  \
	 FI_RECV)

/* Gives whether the call takes that operation and type, and the size of an element. */
static bool find_size(enum coll_kind kind, unsigned op, unsigned type, size_t *size)
{
	if (kind == COLL_BARRIER)
		*size = 0;
	else if (kind <= COLL_REDUCE_SCATTER)
		*size = coll_atomic_op_size(op, type);
	else
		*size = atomic_size(FI_ATOMIC_WRITE, type);
	return *size || kind == COLL_BARRIER;
}

static ssize_t post(struct fid_ep *fid, struct collective *call, unsigned op, unsigned type)
{
	const struct endpoint *ep = endpoint_of(fid);
	size_t len;

	if (clt_unlikely(!(ep->caps & FI_COLLECTIVE)))
		return unsupported("a collective call on an endpoint without FI_COLLECTIVE");
	if (clt_unlikely(call->flags & ~CALL_FLAGS))
		return refuse_flags("a collective call", call->flags, CALL_FLAGS);
	if (clt_unlikely(!find_size(call->kind, op, type, &call->size)))
		return refuse_operation(op, type);
	if (__builtin_mul_overflow(call->count, call->size, &len))
		len = SIZE_MAX;
	if (clt_unlikely(len >= ep->tx.bound))
		return refuse_length(ep, FI_SEND, len, ep->tx.bound);
	call->op = op;
	call->type = type;
	call->flags |= ep->tx.forced_flags;
	return groups_post(ep->groups, call);
}

/* Every call's parameters have these names. */
#define CALL(collective_kind, root_addr)                                                           \
	(&(struct collective){ collective_kind, group, root_addr, buf, result, count,              \
			       .flags = flags, .context = context })

static ssize_t barrier2(struct fid_ep *fid, fi_addr_t group, uint64_t flags, void *context)
{
	return post(fid,
		    &(struct collective){ COLL_BARRIER, group, .flags = flags, .context = context },
		    FI_NOOP, FI_VOID);
}

static ssize_t barrier(struct fid_ep *fid, fi_addr_t group, void *context)
{
	return barrier2(fid, group, endpoint_of(fid)->tx.op_flags, context);
}

static ssize_t broadcast(struct fid_ep *fid, void *buf, size_t count, void *desc, fi_addr_t group,
			 fi_addr_t root, enum fi_datatype type, uint64_t flags, void *context)
{
	void *result = buf;

	return post(fid, CALL(COLL_BROADCAST, root), FI_NOOP, type);
}

static ssize_t alltoall(struct fid_ep *fid, const void *buf, size_t count, void *desc, void *result,
			void *result_desc, fi_addr_t group, enum fi_datatype type, uint64_t flags,
			void *context)
{
	return post(fid, CALL(COLL_ALLTOALL, 0), FI_NOOP, type);
}

static ssize_t allreduce(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			 void *result, void *result_desc, fi_addr_t group, enum fi_datatype type,
			 enum fi_op op, uint64_t flags, void *context)
{
	return post(fid, CALL(COLL_ALLREDUCE, 0), op, type);
}

static ssize_t allgather(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			 void *result, void *result_desc, fi_addr_t group, enum fi_datatype type,
			 uint64_t flags, void *context)
{
	return post(fid, CALL(COLL_ALLGATHER, 0), FI_NOOP, type);
}

static ssize_t reduce_scatter(struct fid_ep *fid, const void *buf, size_t count, void *desc,
			      void *result, void *result_desc, fi_addr_t group,
			      enum fi_datatype type, enum fi_op op, uint64_t flags, void *context)
{
	return post(fid, CALL(COLL_REDUCE_SCATTER, 0), op, type);
}

static ssize_t reduce(struct fid_ep *fid, const void *buf, size_t count, void *desc, void *result,
		      void *result_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype type,
		      enum fi_op op, uint64_t flags, void *context)
{
	return post(fid, CALL(COLL_REDUCE, root), op, type);
}

static ssize_t scatter(struct fid_ep *fid, const void *buf, size_t count, void *desc, void *result,
		       void *result_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype type,
		       uint64_t flags, void *context)
{
	return post(fid, CALL(COLL_SCATTER, root), FI_NOOP, type);
}

static ssize_t gather(struct fid_ep *fid, const void *buf, size_t count, void *desc, void *result,
		      void *result_desc, fi_addr_t group, fi_addr_t root, enum fi_datatype type,
		      uint64_t flags, void *context)
{
	return post(fid, CALL(COLL_GATHER, root), FI_NOOP, type);
}

UNSUPPORTED(no_msg, "a collective call by struct fi_msg_collective")

struct fi_ops_collective endpoint_collective_ops = {
	.size = sizeof(struct fi_ops_collective),
	.barrier = barrier,
	.broadcast = broadcast,
	.alltoall = alltoall,
	.allreduce = allreduce,
	.allgather = allgather,
	.reduce_scatter = reduce_scatter,
	.reduce = reduce,
	.scatter = scatter,
	.gather = gather,
	.msg = (void *)no_msg,
	.barrier2 = barrier2,
};

int domain_query_collective(struct fid_domain *fid, enum fi_collective_op collective,
			    struct fi_collective_attr *attr, uint64_t flags)
{
	static const enum coll_kind kinds[] = {
		[FI_BARRIER] = COLL_BARRIER,     [FI_BROADCAST] = COLL_BROADCAST,
		[FI_ALLTOALL] = COLL_ALLTOALL,   [FI_ALLREDUCE] = COLL_ALLREDUCE,
		[FI_ALLGATHER] = COLL_ALLGATHER, [FI_REDUCE_SCATTER] = COLL_REDUCE_SCATTER,
		[FI_REDUCE] = COLL_REDUCE,       [FI_SCATTER] = COLL_SCATTER,
		[FI_GATHER] = COLL_GATHER,
	};
	size_t size;

	if (!(((struct domain *)fid)->caps & FI_COLLECTIVE))
		return unsupported("fi_query_collective in a domain without FI_COLLECTIVE");
	if (!attr || attr->mode)
		return object_refuse(-FI_EINVAL,
				     "fi_query_collective needs attributes with a mode of 0");
	if (flags == FI_SCATTER)
		collective = FI_REDUCE_SCATTER;
	else if (object_check_flags("fi_query_collective", flags, 0))
		return -FI_EBADFLAGS;
	if ((unsigned)collective >= CLT_COUNT(kinds) ||
	    !find_size(kinds[collective], attr->op, attr->datatype, &size))
		return -FI_EOPNOTSUPP;
	attr->datatype_attr =
		(struct fi_atomic_attr){ .count = size ? ENGINE_MESSAGE_LIMIT / size : 0,
					 .size = size };
	attr->max_members = COLL_MEMBER_LIMIT;
	return 0;
}
