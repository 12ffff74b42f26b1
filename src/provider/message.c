/* Every form of fi_send, fi_recv and their tagged twins. Each fills in a request for one body. */
#include <rdma/fi_tagged.h>

#include "base/log.h"
#include "provider/request.h"

#define PROBE_FLAGS (FI_PEEK | FI_CLAIM | FI_DISCARD)

/* A hint, and flags that only repeat what the call says. */
#define IDLE_FLAGS (FI_MORE | FI_MSG | FI_TAGGED | FI_SEND | FI_RECV)

/* Programs pass one set of flags in both directions, although these mean nothing to a receive. */
#define IDLE_RECEIVE_FLAGS (IDLE_FLAGS | FI_REMOTE_CQ_DATA | INFO_COMPLETION_LEVELS)

CLT_INLINE ssize_t post_send(struct endpoint *ep, const struct request *request)
{
	size_t bound = request->flags & FI_INJECT ? ep->tx.inject_bound : ep->tx.bound;

	if (clt_unlikely(request->len >= bound))
		return refuse_length(ep, FI_SEND, request->len, bound);
	return engine_send(ep->engine, request);
}

CLT_INLINE ssize_t post_receive(struct endpoint *ep, struct request *request)
{
	if (clt_unlikely(request->len >= ep->rx.bound))
		return refuse_length(ep, FI_RECV, request->len, ep->rx.bound);
	request->addr |= ep->any_source;
	return engine_receive(ep->engine, request);
}

CLT_INLINE ssize_t send_buffer(struct fid_ep *fid, const void *buf, size_t len, fi_addr_t dest,
			       uint64_t tag, uint64_t data, uint64_t flags, void *context)
{
	const struct iovec iov = { (void *)buf, len };
	const struct request request = {
		.iov = &iov,
		.count = 1,
		.len = len,
		.addr = dest,
		.tag = tag,
		.data = data,
		.flags = flags,
		.context = context,
	};

	return post_send(endpoint_of(fid), &request);
}

static ssize_t send_vector(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct request request = {
		.iov = msg->msg_iov,
		.count = msg->iov_count,
		.addr = msg->addr,
		.tag = msg->tag,
		.data = flags & FI_REMOTE_CQ_DATA ? msg->data : 0,
		.flags = flags,
		.context = msg->context,
	};

	if (!measure(&request))
		return refuse_vector(request.count);
	return post_send(endpoint_of(fid), &request);
}

CLT_INLINE ssize_t receive_buffer(struct fid_ep *fid, void *buf, size_t len, fi_addr_t source,
				  uint64_t tag, uint64_t ignore, uint64_t flags, void *context)
{
	const struct iovec iov = { buf, len };
	struct request request = {
		.iov = &iov,
		.count = 1,
		.len = len,
		.addr = source,
		.tag = tag,
		.ignore = ignore,
		.flags = flags,
		.context = context,
	};

	return post_receive(endpoint_of(fid), &request);
}

static ssize_t receive_vector(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	struct request request = {
		.iov = msg->msg_iov,
		.count = msg->iov_count,
		.addr = msg->addr,
		.tag = msg->tag,
		.ignore = msg->ignore,
		.flags = flags,
		.context = msg->context,
	};

	if (!measure(&request) || clt_unlikely(flags & FI_MULTI_RECV && request.count != 1))
		return refuse_vector(request.count);
	return post_receive(endpoint_of(fid), &request);
}

/* A default of FI_MULTI_RECV applies to untagged receives only. */
CLT_INLINE uint64_t receive_flags(struct fid_ep *fid, uint64_t kind)
{
	uint64_t flags = default_flags(&endpoint_of(fid)->rx) | kind;

	return kind == FI_TAGGED ? flags & ~FI_MULTI_RECV : flags;
}

static ssize_t send_with_flags(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags,
			       uint64_t kind)
{
	if (clt_unlikely(flags & ~(SEND_FLAGS | IDLE_FLAGS)))
		return refuse_flags("a send", flags, SEND_FLAGS | IDLE_FLAGS);
	return send_vector(fid, msg,
			   (flags & SEND_FLAGS) | endpoint_of(fid)->tx.forced_flags | kind);
}

/* A peek or a discard has no buffer, and a claim is found by its context alone. */
static ssize_t probe(struct fid_ep *fid, struct fi_msg_tagged msg, uint64_t flags)
{
	if ((flags & PROBE_FLAGS) == FI_DISCARD || (flags & PROBE_FLAGS) == PROBE_FLAGS) {
		clt_warn("FI_DISCARD goes with either FI_PEEK or FI_CLAIM");
		return -FI_EBADFLAGS;
	}
	if (flags & FI_CLAIM && !msg.context) {
		clt_warn("FI_CLAIM needs a context");
		return -FI_EINVAL;
	}
	if (flags & (FI_PEEK | FI_DISCARD))
		msg.iov_count = 0;
	if (flags & FI_PEEK)
		flags |= FI_COMPLETION; /* its only result */
	else
		msg.addr = FI_ADDR_UNSPEC;
	return receive_vector(fid, &msg, flags);
}

static ssize_t receive_with_flags(struct fid_ep *fid, const struct fi_msg_tagged *msg,
				  uint64_t flags, uint64_t kind)
{
	uint64_t allowed =
		FI_COMPLETION | FI_TRIGGER | (kind == FI_TAGGED ? PROBE_FLAGS : FI_MULTI_RECV);

	if (clt_unlikely(flags & ~(allowed | IDLE_RECEIVE_FLAGS)))
		return refuse_flags(kind == FI_TAGGED ? "fi_trecvmsg" : "fi_recvmsg", flags,
				    allowed | IDLE_RECEIVE_FLAGS);
	flags = (flags & allowed) | endpoint_of(fid)->rx.forced_flags | kind;
	return flags & PROBE_FLAGS ? probe(fid, *msg, flags) : receive_vector(fid, msg, flags);
}

/* The vector forms all take the tagged descriptor, which holds every other. */
CLT_INLINE struct fi_msg_tagged describe(const struct iovec *iov, size_t count, fi_addr_t addr,
					 uint64_t tag, uint64_t ignore, void *context)
{
	return (struct fi_msg_tagged){
		.msg_iov = iov,
		.iov_count = count,
		.addr = addr,
		.tag = tag,
		.ignore = ignore,
		.context = context,
	};
}

static CLT_FLATTEN ssize_t msg_recv(struct fid_ep *fid, void *buf, size_t len, void *desc,
				    fi_addr_t source, void *context)
{
	return receive_buffer(fid, buf, len, source, 0, 0, receive_flags(fid, FI_MSG), context);
}

static ssize_t msg_recvv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t source, void *context)
{
	const struct fi_msg_tagged msg = describe(iov, count, source, 0, 0, context);

	return receive_vector(fid, &msg, receive_flags(fid, FI_MSG));
}

static ssize_t msg_recvmsg(struct fid_ep *fid, const struct fi_msg *untagged, uint64_t flags)
{
	const struct fi_msg_tagged msg = describe(untagged->msg_iov, untagged->iov_count,
						  untagged->addr, 0, 0, untagged->context);

	return receive_with_flags(fid, &msg, flags, FI_MSG);
}

static CLT_FLATTEN ssize_t msg_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				    fi_addr_t dest, void *context)
{
	return send_buffer(fid, buf, len, dest, 0, 0, send_flags(fid, FI_MSG), context);
}

static ssize_t msg_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t dest, void *context)
{
	const struct fi_msg_tagged msg = describe(iov, count, dest, 0, 0, context);

	return send_vector(fid, &msg, send_flags(fid, FI_MSG));
}

static ssize_t msg_sendmsg(struct fid_ep *fid, const struct fi_msg *untagged, uint64_t flags)
{
	struct fi_msg_tagged msg = describe(untagged->msg_iov, untagged->iov_count, untagged->addr,
					    0, 0, untagged->context);

	msg.data = untagged->data;
	return send_with_flags(fid, &msg, flags, FI_MSG);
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
	const struct fi_msg_tagged msg = describe(iov, count, source, tag, ignore, context);

	return receive_vector(fid, &msg, receive_flags(fid, FI_TAGGED));
}

static ssize_t tagged_recvmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return receive_with_flags(fid, msg, flags, FI_TAGGED);
}

static CLT_FLATTEN ssize_t tagged_send(struct fid_ep *fid, const void *buf, size_t len, void *desc,
				       fi_addr_t dest, uint64_t tag, void *context)
{
	return send_buffer(fid, buf, len, dest, tag, 0, send_flags(fid, FI_TAGGED), context);
}

static ssize_t tagged_sendv(struct fid_ep *fid, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t dest, uint64_t tag, void *context)
{
	const struct fi_msg_tagged msg = describe(iov, count, dest, tag, 0, context);

	return send_vector(fid, &msg, send_flags(fid, FI_TAGGED));
}

static ssize_t tagged_sendmsg(struct fid_ep *fid, const struct fi_msg_tagged *msg, uint64_t flags)
{
	return send_with_flags(fid, msg, flags, FI_TAGGED);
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
