/* Every form of fi_atomic, fi_fetch_atomic and fi_compare_atomic. Each fills in an rma_op. */
#include <rdma/fi_atomic.h>

#include "base/log.h"
#include "engine/engine.h"
#include "provider/xfer/request.h"

enum form {
	BASE,
	FETCH,
	COMPARE
};

/* The size of an element, or 0 if the form does not take that operation and type. */
CLT_INLINE size_t element_size(enum form form, unsigned op, unsigned type)
{
	if ((form == COMPARE) != atomic_compares(op) || (form == BASE && op == FI_ATOMIC_READ))
		return 0;
	/* Before 2.0, that number marks the end of the operations. */
	if (op == ATOMIC_DIFF && FI_VERSION_LT(fi_version(), FI_VERSION(2, 0)))
		return 0;
	return atomic_size(op, type);
}

CLT_INLINE size_t most_bytes(enum form form)
{
	return form == COMPARE ? ATOMIC_LIMIT / 2 : ATOMIC_LIMIT;
}

/* A product that overflows comes out as too long. */
CLT_INLINE size_t bytes_in(size_t count, size_t size)
{
	return count > ATOMIC_LIMIT ? ATOMIC_LIMIT + 1 : count * size;
}

COLD ssize_t refuse_arrays(void)
{
	clt_warn("an atomic call's operands, comparands and results must be equal in number, in "
		 "at most %d pieces each",
		 ENGINE_IOV_LIMIT);
	return -FI_EINVAL;
}

/* What the calls with one array of each kind have in common. */
CLT_INLINE ssize_t post_arrays(struct fid_ep *fid, enum form form, struct atomic atomic,
			       void *result, size_t count, fi_addr_t peer, uint64_t offset,
			       uint64_t key, uint64_t flags, void *context)
{
	size_t size = element_size(form, atomic.op, atomic.type);
	size_t len = bytes_in(count, size);
	const struct rma_op rma_op = {
		.request = { .buffer = { len, form != BASE, { { { result, len } } } },
			     .addr = peer,
			     .flags = flags | FI_ATOMIC | (form == BASE ? FI_WRITE : FI_READ),
			     .context = context },
		.key = key,
		.offset = offset,
		.atomic = { atomic.op, atomic.type,
			    atomic.op == FI_ATOMIC_READ ? NULL : atomic.operand, atomic.compare },
	};

	if (clt_unlikely(!size))
		return refuse_operation(atomic.op, atomic.type);
	if (clt_unlikely(count &&
			 ((atomic.op != FI_ATOMIC_READ && !atomic.operand) ||
			  (form != BASE && !result) || (form == COMPARE && !atomic.compare))))
		return refuse_arrays();
	return post_rma(endpoint_of(fid), &rma_op, most_bytes(form));
}

/* An array of a vector call. */
struct pieces {
	const struct fi_ioc *ioc;
	size_t count;
};

static bool to_buffer(struct pieces pieces, size_t size, struct buffer *buffer)
{
	if (pieces.count > ENGINE_IOV_LIMIT || (pieces.count && !pieces.ioc))
		return false;
	*buffer = (struct buffer){ .count = pieces.count };
	for (size_t i = 0; i < pieces.count; i++) {
		buffer->iov[i] =
			(struct iovec){ pieces.ioc[i].addr, bytes_in(pieces.ioc[i].count, size) };
		buffer->len += buffer->iov[i].iov_len;
		if (buffer->iov[i].iov_len && !buffer->iov[i].iov_base)
			return false;
	}
	return true;
}

/* The engine takes an input in one piece, and is done with it when the call returns. */
static int join(const struct buffer *input, char *room, const char **joined)
{
	*joined = input->count == 1 ? input->iov[0].iov_base : room;
	return input->count == 1 ? 0 : device_gather(room, input);
}

static ssize_t post_pieces(struct fid_ep *fid, enum form form, const struct fi_msg_atomic *msg,
			   struct pieces comparands, struct pieces results, uint64_t flags)
{
	struct pieces operands = { msg->msg_iov, msg->op == FI_ATOMIC_READ ? 0 : msg->iov_count };
	size_t size = element_size(form, msg->op, msg->datatype);
	struct buffer operand, compare, result;
	struct rma_op rma_op = { .atomic = { .op = msg->op, .type = msg->datatype } };
	char room[ATOMIC_LIMIT];
	size_t len;
	int error;

	if (!size)
		return refuse_operation(msg->op, msg->datatype);
	if (!to_buffer(operands, size, &operand) || !to_buffer(comparands, size, &compare) ||
	    !to_buffer(results, size, &result))
		return refuse_arrays();
	len = msg->op == FI_ATOMIC_READ ? result.len : operand.len;
	if ((form != BASE && result.len != len) || (form == COMPARE && compare.len != len))
		return refuse_arrays();
	if (flags & FI_TRIGGER && (operand.count > 1 || compare.count > 1))
		return object_refuse(-FI_EINVAL,
				     "a triggered atomic takes each input in one piece");
	if (len > most_bytes(form))
		return refuse_size(len, most_bytes(form));
	if (msg->rma_iov_count != 1 || !msg->rma_iov || bytes_in(msg->rma_iov->count, size) < len)
		return refuse_target();
	result.len = len;
	rma_op.request = (struct request){
		.buffer = result,
		.addr = msg->addr,
		.data = msg->data,
		.flags = flags | FI_ATOMIC | (form == BASE ? FI_WRITE : FI_READ),
		.context = msg->context,
	};
	rma_op.key = msg->rma_iov->key;
	rma_op.offset = msg->rma_iov->addr;
	error = msg->op == FI_ATOMIC_READ ? 0 : join(&operand, room, &rma_op.atomic.operand);
	if (!error && form == COMPARE)
		error = join(&compare, room + len, &rma_op.atomic.compare);
	return error ? error : post_rma(endpoint_of(fid), &rma_op, most_bytes(form));
}

static ssize_t post_vector(struct fid_ep *fid, enum form form, struct pieces operands,
			   struct pieces comparands, struct pieces results, fi_addr_t peer,
			   uint64_t offset, uint64_t key, enum fi_datatype type, enum fi_op op,
			   void *context)
{
	const struct fi_rma_ioc target = { offset, SIZE_MAX, key };
	const struct fi_msg_atomic msg = {
		.msg_iov = operands.ioc,
		.iov_count = operands.count,
		.addr = peer,
		.rma_iov = &target,
		.rma_iov_count = 1,
		.datatype = type,
		.op = op,
		.context = context,
	};

	return post_pieces(fid, form, &msg, comparands, results, rma_flags(fid, 0));
}

static ssize_t post_message(struct fid_ep *fid, enum form form, const struct fi_msg_atomic *msg,
			    struct pieces comparands, struct pieces results, uint64_t flags)
{
	if (clt_unlikely(flags & ~ONE_SIDED_CALL_FLAGS))
		return refuse_flags("an atomic call", flags, ONE_SIDED_CALL_FLAGS);
	return post_pieces(fid, form, msg, comparands, results,
			   (flags & SEND_FLAGS) | endpoint_of(fid)->tx.forced_flags);
}

static const struct pieces none;

static CLT_FLATTEN ssize_t base(struct fid_ep *fid, const void *buf, size_t count, void *desc,
				fi_addr_t peer, uint64_t offset, uint64_t key,
				enum fi_datatype type, enum fi_op op, void *context)
{
	return post_arrays(fid, BASE, (struct atomic){ op, type, buf, NULL }, NULL, count, peer,
			   offset, key, rma_flags(fid, 0), context);
}

static CLT_FLATTEN ssize_t base_inject(struct fid_ep *fid, const void *buf, size_t count,
				       fi_addr_t peer, uint64_t offset, uint64_t key,
				       enum fi_datatype type, enum fi_op op)
{
	return post_arrays(fid, BASE, (struct atomic){ op, type, buf, NULL }, NULL, count, peer,
			   offset, key, FI_INJECT, NULL);
}

static ssize_t base_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			   fi_addr_t peer, uint64_t offset, uint64_t key, enum fi_datatype type,
			   enum fi_op op, void *context)
{
	return post_vector(fid, BASE, (struct pieces){ iov, count }, none, none, peer, offset, key,
			   type, op, context);
}

static ssize_t base_message(struct fid_ep *fid, const struct fi_msg_atomic *msg, uint64_t flags)
{
	return post_message(fid, BASE, msg, none, none, flags);
}

static CLT_FLATTEN ssize_t fetch(struct fid_ep *fid, const void *buf, size_t count, void *desc,
				 void *result, void *result_desc, fi_addr_t peer, uint64_t offset,
				 uint64_t key, enum fi_datatype type, enum fi_op op, void *context)
{
	return post_arrays(fid, FETCH, (struct atomic){ op, type, buf, NULL }, result, count, peer,
			   offset, key, rma_flags(fid, 0), context);
}

static ssize_t fetch_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc, size_t count,
			    struct fi_ioc *results, void **result_desc, size_t result_count,
			    fi_addr_t peer, uint64_t offset, uint64_t key, enum fi_datatype type,
			    enum fi_op op, void *context)
{
	return post_vector(fid, FETCH, (struct pieces){ iov, count }, none,
			   (struct pieces){ results, result_count }, peer, offset, key, type, op,
			   context);
}

static ssize_t fetch_message(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			     struct fi_ioc *results, void **result_desc, size_t result_count,
			     uint64_t flags)
{
	return post_message(fid, FETCH, msg, none, (struct pieces){ results, result_count }, flags);
}

static CLT_FLATTEN ssize_t compare(struct fid_ep *fid, const void *buf, size_t count, void *desc,
				   const void *comparand, void *compare_desc, void *result,
				   void *result_desc, fi_addr_t peer, uint64_t offset, uint64_t key,
				   enum fi_datatype type, enum fi_op op, void *context)
{
	return post_arrays(fid, COMPARE, (struct atomic){ op, type, buf, comparand }, result, count,
			   peer, offset, key, rma_flags(fid, 0), context);
}

static ssize_t compare_vector(struct fid_ep *fid, const struct fi_ioc *iov, void **desc,
			      size_t count, const struct fi_ioc *comparands, void **compare_desc,
			      size_t compare_count, struct fi_ioc *results, void **result_desc,
			      size_t result_count, fi_addr_t peer, uint64_t offset, uint64_t key,
			      enum fi_datatype type, enum fi_op op, void *context)
{
	return post_vector(fid, COMPARE, (struct pieces){ iov, count },
			   (struct pieces){ comparands, compare_count },
			   (struct pieces){ results, result_count }, peer, offset, key, type, op,
			   context);
}

static ssize_t compare_message(struct fid_ep *fid, const struct fi_msg_atomic *msg,
			       const struct fi_ioc *comparands, void **compare_desc,
			       size_t compare_count, struct fi_ioc *results, void **result_desc,
			       size_t result_count, uint64_t flags)
{
	return post_message(fid, COMPARE, msg, (struct pieces){ comparands, compare_count },
			    (struct pieces){ results, result_count }, flags);
}

static int count_for(enum form form, enum fi_datatype type, enum fi_op op, size_t *count)
{
	size_t size = element_size(form, op, type);

	if (size && count)
		*count = most_bytes(form) / size;
	return size ? 0 : -FI_EOPNOTSUPP;
}

static int base_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return count_for(BASE, type, op, count);
}

static int fetch_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return count_for(FETCH, type, op, count);
}

static int compare_valid(struct fid_ep *fid, enum fi_datatype type, enum fi_op op, size_t *count)
{
	return count_for(COMPARE, type, op, count);
}

int domain_query_atomic(struct fid_domain *fid, enum fi_datatype type, enum fi_op op,
			struct fi_atomic_attr *attr, uint64_t flags)
{
	enum form form = flags == FI_FETCH_ATOMIC     ? FETCH
			 : flags == FI_COMPARE_ATOMIC ? COMPARE
						      : BASE;

	if (form == BASE && flags)
		return flags & FI_TAGGED ? -FI_EOPNOTSUPP : -FI_EBADFLAGS;
	if (attr)
		attr->size = element_size(form, op, type);
	return count_for(form, type, op, attr ? &attr->count : NULL);
}

struct fi_ops_atomic endpoint_atomic_ops = {
	.size = sizeof(struct fi_ops_atomic),
	.write = base,
	.writev = base_vector,
	.writemsg = base_message,
	.inject = base_inject,
	.readwrite = fetch,
	.readwritev = fetch_vector,
	.readwritemsg = fetch_message,
	.compwrite = compare,
	.compwritev = compare_vector,
	.compwritemsg = compare_message,
	.writevalid = base_valid,
	.readwritevalid = fetch_valid,
	.compwritevalid = compare_valid,
};
