/* Every form of fi_read and fi_write. Each fills in an rma_op for one body. */
#include <rdma/fi_rma.h>

#include "provider/xfer/request.h"

#define READS (FI_RMA | FI_READ)
#define WRITES (FI_RMA | FI_WRITE)

/* FI_INJECT means nothing to a read, and reaches one through the default flags. */
CLT_INLINE ssize_t post(struct fid_ep *fid, struct rma_op *rma_op, uint64_t offset, uint64_t key)
{
	const struct request *request = &rma_op->request;
	bool injects = (request->flags & (FI_INJECT | FI_WRITE)) == (FI_INJECT | FI_WRITE);

	rma_op->offset = offset;
	rma_op->key = key;
	return post_rma(endpoint_of(fid), rma_op,
			injects ? ENGINE_INJECT_LIMIT : ENGINE_MESSAGE_LIMIT);
}

/* With only the count of its buffer. */
CLT_INLINE void describe(struct rma_op *rma_op, size_t count, fi_addr_t peer, uint64_t data,
			 uint64_t flags, void *context)
{
	struct request *request = &rma_op->request;

	request->buffer.count = count;
	request->addr = peer;
	request->tag = request->ignore = 0;
	request->data = data;
	request->flags = flags;
	request->context = context;
	rma_op->atomic = (struct atomic){ 0 };
}

CLT_INLINE ssize_t post_buffer(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t peer,
			       uint64_t offset, uint64_t key, uint64_t data, uint64_t flags,
			       void *context)
{
	struct rma_op rma_op;

	describe(&rma_op, 1, peer, data, flags, context);
	buffer_set_one(&rma_op.request.buffer, buf, len);
	return post(fid, &rma_op, offset, key);
}

static ssize_t post_vector(struct fid_ep *fid, const struct iovec *iov, size_t count,
			   fi_addr_t peer, uint64_t offset, uint64_t key, uint64_t flags,
			   void *context)
{
	struct rma_op rma_op;

	describe(&rma_op, count, peer, 0, flags, context);
	return measure(&rma_op.request.buffer, iov) ? post(fid, &rma_op, offset, key)
						    : refuse_vector(count);
}

CLT_INLINE ssize_t post_message(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags,
				uint64_t action)
{
	uint64_t allowed = action == WRITES ? SEND_FLAGS : INFO_TX_OP_FLAGS;
	struct rma_op rma_op;

	describe(&rma_op, msg->iov_count, msg->addr, msg->data,
		 (flags & allowed) | endpoint_of(fid)->tx.forced_flags | action, msg->context);
	if (clt_unlikely(flags & ~ONE_SIDED_CALL_FLAGS))
		return refuse_flags("an RMA call", flags, ONE_SIDED_CALL_FLAGS);
	if (!measure(&rma_op.request.buffer, msg->msg_iov))
		return refuse_vector(msg->iov_count);
	if (clt_unlikely(msg->rma_iov_count != 1 || !msg->rma_iov ||
			 msg->rma_iov->len < rma_op.request.buffer.len))
		return refuse_target();
	return post(fid, &rma_op, msg->rma_iov->addr, msg->rma_iov->key);
}

static CLT_FLATTEN ssize_t rma_read(struct fid_ep *fid, void *buf, size_t len, void *desc,
				    fi_addr_t peer, uint64_t offset, uint64_t key, void *context)
{
	return post_buffer(fid, buf, len, peer, offset, key, 0, rma_flags(fid, READS), context);
}

static ssize_t rma_readv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t peer, uint64_t offset, uint64_t key, void *context)
{
	return post_vector(fid, iov, count, peer, offset, key, rma_flags(fid, READS), context);
}

static ssize_t rma_readmsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_message(fid, msg, flags, READS);
}

static CLT_FLATTEN ssize_t rma_write(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				     fi_addr_t peer, uint64_t offset, uint64_t key, void *context)
{
	return post_buffer(fid, buf, len, peer, offset, key, 0, rma_flags(fid, WRITES), context);
}

static ssize_t rma_writev(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			  fi_addr_t peer, uint64_t offset, uint64_t key, void *context)
{
	return post_vector(fid, iov, count, peer, offset, key, rma_flags(fid, WRITES), context);
}

static ssize_t rma_writemsg(struct fid_ep *fid, const struct fi_msg_rma *msg, uint64_t flags)
{
	return post_message(fid, msg, flags, WRITES);
}

static CLT_FLATTEN ssize_t rma_inject(struct fid_ep *fid, const void *buf, size_t len,
				      fi_addr_t peer, uint64_t offset, uint64_t key)
{
	return post_buffer(fid, buf, len, peer, offset, key, 0, WRITES | FI_INJECT, NULL);
}

static ssize_t rma_writedata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
			     uint64_t data, fi_addr_t peer, uint64_t offset, uint64_t key,
			     void *context)
{
	return post_buffer(fid, buf, len, peer, offset, key, data,
			   rma_flags(fid, WRITES) | FI_REMOTE_CQ_DATA, context);
}

static ssize_t rma_injectdata(struct fid_ep *fid, const void *buf, size_t len, uint64_t data,
			      fi_addr_t peer, uint64_t offset, uint64_t key)
{
	return post_buffer(fid, buf, len, peer, offset, key, data,
			   WRITES | FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_rma endpoint_rma_ops = {
	.size = sizeof(struct fi_ops_rma),
	.read = rma_read,
	.readv = rma_readv,
	.readmsg = rma_readmsg,
	.write = rma_write,
	.writev = rma_writev,
	.writemsg = rma_writemsg,
	.inject = rma_inject,
	.writedata = rma_writedata,
	.injectdata = rma_injectdata,
};
