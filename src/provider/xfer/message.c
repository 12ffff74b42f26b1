/* Every form of fi_send, fi_recv and their tagged twins. Each fills in a request for one body. */
#include <rdma/fi_tagged.h>

#include "provider/xfer/request.h"

#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

/* A hint, and flags that only repeat what the call says. */
#define IDLE_FLAGS (FI_MORE | FI_MSG | FI_TAGGED | FI_SEND | FI_RECV)

/* Programs pass one set of flags in both directions, although these mean nothing to a receive. */
#define IDLE_RECEIVE_FLAGS (IDLE_FLAGS | FI_REMOTE_CQ_DATA | INFO_COMPLETION_LEVELS)

CLT_INLINE ssize_t post_send(struct endpoint *ep, const struct request *request)
{
	size_t bound = request->flags & FI_INJECT ? ep->tx.inject_bound : ep->tx.bound;

	if (clt_unlikely(request->buffer.len >= bound))
		return refuse_length(ep, FI_SEND, request->buffer.len, bound);
	return engine_send(ep->engine, request);
}

CLT_INLINE ssize_t post_receive(struct endpoint *ep, struct request *request)
{
	if (clt_unlikely(request->buffer.len >= ep->rx.bound))
		return refuse_length(ep, FI_RECV, request->buffer.len, ep->rx.bound);
	request->addr |= ep->any_source;
	return engine_receive(ep->engine, request);
}

/* With no data, no tag bits to ignore, and only the count of its buffer. */
CLT_INLINE struct request *describe(struct request *request, size_t count, fi_addr_t addr,
				    uint64_t tag, uint64_t flags, void *context)
{
	request->buffer.count = count;
	request->addr = addr;
	request->tag = tag;
	request->ignore = request->data = 0;
	request->flags = flags;
	request->context = context;
	return request;
}

CLT_INLINE ssize_t send_buffer(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
			       uint64_t tag, uint64_t data, uint64_t flags, void *context)
{
	struct request request;

	describe(&request, 1, dest, tag, flags, context);
	buffer_set_one(&request.buffer, buf, len);
	request.data = data;
	return post_send(endpoint_of(fid), &request);
}

CLT_INLINE ssize_t receive_buffer(struct fid_ep *fid, void *buf, size_t len, fi_addr_t source,
				  uint64_t tag, uint64_t ignore, uint64_t flags, void *context)
{
	struct request request;

	describe(&request, 1, source, tag, flags, context);
	buffer_set_one(&request.buffer, buf, len);
	request.ignore = ignore;
	return post_receive(endpoint_of(fid), &request);
}

CLT_INLINE ssize_t send_vector(struct fid_ep *fid, const struct iovec *iov, struct request *request)
{
	return measure(&request->buffer, iov) ? post_send(endpoint_of(fid), request)
					      : refuse_vector(request->buffer.count);
}

CLT_INLINE ssize_t receive_vector(struct fid_ep *fid, const struct iovec *iov,
				  struct request *request, uint64_t ignore)
{
	if (!measure(&request->buffer, iov) ||
	    clt_unlikely(request->flags & FI_MULTI_RECV && request->buffer.count != 1))
		return refuse_vector(request->buffer.count);
	request->ignore = ignore;
	return post_receive(endpoint_of(fid), request);
}

/* A default of FI_MULTI_RECV applies to untagged receives only. */
CLT_INLINE uint64_t receive_flags(struct fid_ep *fid, uint64_t kind)
{
	uint64_t flags = default_flags(&endpoint_of(fid)->rx) | kind;

	return kind == FI_TAGGED ? flags & ~FI_MULTI_RECV : flags;
}

CLT_INLINE ssize_t send_with_flags(struct fid_ep *fid, const struct iovec *iov,
				   struct request *request, uint64_t data, uint64_t kind)
{
	if (clt_unlikely(request->flags & ~(SEND_FLAGS | IDLE_FLAGS)))
		return refuse_flags("a send", request->flags, SEND_FLAGS | IDLE_FLAGS);
	request->flags = (request->flags & SEND_FLAGS) | endpoint_of(fid)->tx.forced_flags | kind;
	request->data = request->flags & FI_REMOTE_CQ_DATA ? data : 0;
	return send_vector(fid, iov, request);
}

/* A peek or a discard has no buffer, and a claim is found by its context alone. */
static int prepare_probe(struct request *request)
{
	uint64_t flags = request->flags & PROBE_FLAGS;

	if (flags == FI_DISCARD || flags == PROBE_FLAGS)
		return object_refuse(-FI_EBADFLAGS,
				     "FI_DISCARD goes with either FI_PEEK or FI_CLAIM");
	if (flags & FI_CLAIM && !request->context)
		return object_refuse(-FI_EINVAL, "FI_CLAIM needs a context");
	if (flags & (FI_PEEK | FI_DISCARD))
		request->buffer.count = 0;
	if (flags & FI_PEEK)
		request->flags |= FI_COMPLETION; /* its only result */
	else
		request->addr = FI_ADDR_UNSPEC;
	return 0;
}

CLT_INLINE ssize_t receive_with_flags(struct fid_ep *fid, const struct iovec *iov,
				      struct request *request, uint64_t ignore, uint64_t kind)
{
	uint64_t allowed =
		FI_COMPLETION | FI_TRIGGER | (kind == FI_TAGGED ? PROBE_FLAGS : FI_MULTI_RECV);
	int error;

	if (clt_unlikely(request->flags & ~(allowed | IDLE_RECEIVE_FLAGS)))
		return refuse_flags(kind == FI_TAGGED ? "fi_trecvmsg" : "fi_recvmsg",
				    request->flags, allowed | IDLE_RECEIVE_FLAGS);
	request->flags = (request->flags & allowed) | endpoint_of(fid)->rx.forced_flags | kind;
	error = request->flags & PROBE_FLAGS ? prepare_probe(request) : 0;
	return error ? error : receive_vector(fid, iov, request, ignore);
}

static CLT_FLATTEN ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
				    fi_addr_t source, void *context)
{
	return receive_buffer(fid, buf, len, source, 0, 0, receive_flags(fid, FI_MSG), context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t source, void *context)
{
	struct request request;

	return receive_vector(
		fid, iov, describe(&request, count, source, 0, receive_flags(fid, FI_MSG), context),
		0);
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct request request;

	return receive_with_flags(
		fid, msg->msg_iov,
		describe(&request, msg->iov_count, msg->addr, 0, flags, msg->context), 0, FI_MSG);
}

static CLT_FLATTEN ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				    fi_addr_t dest, void *context)
{
	return send_buffer(fid, buf, len, dest, 0, 0, send_flags(fid, FI_MSG), context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t dest, void *context)
{
	struct request request;

	return send_vector(fid, iov,
			   describe(&request, count, dest, 0, send_flags(fid, FI_MSG), context));
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *msg, uint64_t flags)
{
	struct request request;

	return send_with_flags(
		fid, msg->msg_iov,
		describe(&request, msg->iov_count, msg->addr, 0, flags, msg->context), msg->data,
		FI_MSG);
}

static CLT_FLATTEN ssize_t msg_inject(struct fid_ep *fid, const void *buf, size_t len,
				      fi_addr_t dest)
{
	return send_buffer(fid, buf, len, dest, 0, 0, FI_MSG | FI_INJECT, NULL);
}

static CLT_FLATTEN ssize_t msg_senddata(struct fid_ep *fid, const void *buf, size_t len, void *desc,
					uint64_t data, fi_addr_t dest, void *context)
{
	return send_buffer(fid, buf, len, dest, 0, data,
			   send_flags(fid, FI_MSG) | FI_REMOTE_CQ_DATA, context);
}

static CLT_FLATTEN ssize_t msg_injectdata(struct fid_ep *fid, const void *buf, size_t len,
					  uint64_t data, fi_addr_t dest)
{
	return send_buffer(fid, buf, len, dest, 0, data, FI_MSG | FI_INJECT | FI_REMOTE_CQ_DATA,
			   NULL);
}

struct fi_ops_msg endpoint_msg_ops = {
	.size = sizeof(struct fi_ops_msg),
	.recv = msg_recv,
	.recvv = msg_recvv,
	.recvmsg = msg_recvmsg,
	.send = msg_send,
	.sendv = msg_sendv,
	.sendmsg = msg_sendmsg,
	.inject = msg_inject,
	.senddata = msg_senddata,
	.injectdata = msg_injectdata,
};

static CLT_FLATTEN ssize_t tagged_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
				       fi_addr_t source, uint64_t tag, uint64_t ignore,
				       void *context)
{
	return receive_buffer(fid, buf, len, source, tag, ignore, receive_flags(fid, FI_TAGGED),
			      context);
}

static ssize_t tagged_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t source, uint64_t tag, uint64_t ignore, void *context)
{
	struct request request;

	return receive_vector(
		fid, iov,
		describe(&request, count, source, tag, receive_flags(fid, FI_TAGGED), context),
		ignore);
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct request request;

	return receive_with_flags(
		fid, msg->msg_iov,
		describe(&request, msg->iov_count, msg->addr, msg->tag, flags, msg->context),
		msg->ignore, FI_TAGGED);
}

static CLT_FLATTEN ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				       fi_addr_t dest, uint64_t tag, void *context)
{
	return send_buffer(fid, buf, len, dest, tag, 0, send_flags(fid, FI_TAGGED), context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t dest, uint64_t tag, void *context)
{
	struct request request;

	return send_vector(
		fid, iov,
		describe(&request, count, dest, tag, send_flags(fid, FI_TAGGED), context));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct request request;

	return send_with_flags(
		fid, msg->msg_iov,
		describe(&request, msg->iov_count, msg->addr, msg->tag, flags, msg->context),
		msg->data, FI_TAGGED);
}

static CLT_FLATTEN ssize_t tagged_inject(struct fid_ep *fid, const void *buf, size_t len,
					 fi_addr_t dest, uint64_t tag)
{
	return send_buffer(fid, buf, len, dest, tag, 0, FI_TAGGED | FI_INJECT, NULL);
}

static CLT_FLATTEN ssize_t tagged_senddata(struct fid_ep *fid, const void *buf, size_t len,
					   void *desc, uint64_t data, fi_addr_t dest, uint64_t tag,
					   void *context)
{
	return send_buffer(fid, buf, len, dest, tag, data,
			   send_flags(fid, FI_TAGGED) | FI_REMOTE_CQ_DATA, context);
}

static CLT_FLATTEN ssize_t tagged_injectdata(struct fid_ep *fid, const void *buf, size_t len,
					     uint64_t data, fi_addr_t dest, uint64_t tag)
{
	return send_buffer(fid, buf, len, dest, tag, data,
			   FI_TAGGED | FI_INJECT | FI_REMOTE_CQ_DATA, NULL);
}

struct fi_ops_tagged endpoint_tagged_ops = {
	.size = sizeof(struct fi_ops_tagged),
	.recv = tagged_recv,
	.recvv = tagged_recvv,
	.recvmsg = tagged_recvmsg,
	.send = tagged_send,
	.sendv = tagged_sendv,
	.sendmsg = tagged_sendmsg,
	.inject = tagged_inject,
	.senddata = tagged_senddata,
	.injectdata = tagged_injectdata,
};
