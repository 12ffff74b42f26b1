/* The calls that start an operation. Each tries its fast path, and else looks for the peer. */
#include "base/log.h"
#include "engine/hmem.h"
#include "engine/msg/receive.h"
#include "engine/msg/send.h"
#include "engine/peer/connect.h"
#include "engine/peer/departure.h"
#include "engine/progress.h"
#include "engine/rma/initiator.h"
#include "engine/rndv/net.h"
#include "engine/route.h"

/* A slow path gets this copy, so that the fast path's request can stay in registers. */
CLT_INLINE const struct request *request_copy(struct request *copy, const struct request *request)
{
	buffer_copy(&copy->buffer, &request->buffer);
	copy->addr = request->addr;
	copy->tag = request->tag;
	copy->ignore = request->ignore;
	copy->data = request->data;
	copy->flags = request->flags;
	copy->context = request->context;
	return copy;
}

/* The owner may start other operations on this engine, so the lock is let go meanwhile. */
static CLT_NOINLINE ssize_t postpone(struct engine *engine, const struct rma_op *rma_op,
				     uint64_t direction)
{
	struct rma_op directed = *rma_op;
	ssize_t result;

	if (!engine->binding.postpone) {
		clt_warn("the endpoint lacks FI_TRIGGER");
		return -FI_EOPNOTSUPP;
	}
	directed.request.flags |= direction;
	clt_unlock(&engine->lock);
	result = engine->binding.postpone(engine->binding.owner, engine, &directed);
	clt_lock(&engine->lock);
	return result;
}

/* A peer that is not there is the operation's failure, where it has a completion to say so. */
static bool fails_by_completion(const struct request *request, int error)
{
	return (error == -FI_ECONNREFUSED || error == -FI_ECONNRESET || error == -FI_EACCES ||
		error == -FI_ESHUTDOWN || error == -FI_ECONNABORTED || error == -FI_ETIMEDOUT) &&
	       (request->flags & (FI_INJECT | FI_COMPLETION)) != FI_INJECT;
}

/* Gives what the call returns, for a request whose start gave that error. */
static int after_error(struct engine *engine, const struct request *request, uint64_t direction,
		       int error)
{
	bool by_completion;

	/* A program that only retries must still learn of a death, and still let its peer send. */
	if (error == -FI_EAGAIN) {
		engine->has_pending = true;
		progress(engine);
	}
	if (error == -FI_EAGAIN || error == -FI_ENOMEM || error == -FI_EINVAL ||
	    error == -FI_EFAULT)
		return error;
	by_completion = fails_by_completion(request, error) && !clt_pool_reserve(&engine->ops);
	if (by_completion)
		report_failure(engine, request, direction, -error);
	departure_told(engine, route_slot(engine, request->addr)->source,
		       by_completion ? FI_SEND : 0);
	return by_completion ? 0 : error;
}

/* For a send, rma_op is NULL. */
static CLT_NOINLINE int transmit(struct engine *engine, const struct request *request,
				 const struct rma_op *rma_op)
{
	uint64_t direction = rma_op ? request->flags & ENGINE_RMA_FLAGS : FI_SEND;
	struct channel *channel;
	int error = route_find_channel(engine, request->addr, &channel);
	bool polls = !error && rndv_net_is_in_a_run(channel, request->buffer.len);

	if (!error && channel->states & CHANNEL_OPENING)
		channel_confirm(channel);
	if (!error && clt_unlikely(channel->states & CHANNEL_HMEM))
		error = hmem_transmit(channel, request, rma_op);
	else if (!error)
		error = rma_op ? rma_on(channel, rma_op) : send_on(channel, request);
	if (error)
		return after_error(engine, request, direction, error);
	if (polls)
		progress(engine);
	return 0;
}

static CLT_NOINLINE CLT_FLATTEN ssize_t send_any(struct engine *engine,
						 const struct request *request)
{
	if (request->buffer.len <= ENGINE_INJECT_LIMIT && send_at_once(engine, request))
		return 0;
	if (clt_unlikely(request->flags & FI_TRIGGER))
		return postpone(engine, &(struct rma_op){ .request = *request }, FI_SEND);
	return transmit(engine, request, NULL);
}

/* send_at_once again, from which the compiler can drop all that concerns staging. */
ssize_t engine_send(struct engine *engine, const struct request *request)
{
	struct request copy;
	ssize_t result = 0;

	clt_lock(&engine->lock);
	if (request->buffer.len > INLINE_SIZE || request->buffer.count != 1 ||
	    !send_at_once(engine, request))
		result = send_any(engine, request_copy(&copy, request));
	clt_unlock(&engine->lock);
	return result;
}

static CLT_NOINLINE CLT_FLATTEN bool try_send_any(struct engine *engine,
						  const struct request *request)
{
	return request->buffer.len <= ENGINE_INJECT_LIMIT && send_at_once(engine, request);
}

bool engine_try_send(struct engine *engine, const struct request *request)
{
	struct request copy;
	bool sent;

	clt_assert(!(request->flags & FI_COMPLETION));
	clt_lock(&engine->lock);
	if (request->buffer.len <= INLINE_SIZE && request->buffer.count == 1)
		sent = send_at_once(engine, request);
	else
		sent = try_send_any(engine, request_copy(&copy, request));
	clt_unlock(&engine->lock);
	return sent;
}

CLT_FLATTEN bool engine_try_send_to_self(struct engine *engine, const struct request *request)
{
	struct channel *channel;
	bool sent;

	clt_lock(&engine->lock);
	channel = route_ready(engine, request);
	sent = channel && !(channel->states & CHANNEL_BLOCKS) && send_to_self(channel, request);
	clt_unlock(&engine->lock);
	return sent;
}

int engine_reach(struct engine *engine, fi_addr_t addr)
{
	struct channel *channel;
	int error;

	clt_lock(&engine->lock);
	error = route_find_channel(engine, addr, &channel);
	clt_unlock(&engine->lock);
	return error;
}

int engine_link_ahead(struct engine *engine, fi_addr_t addr)
{
	int error;

	clt_lock(&engine->lock);
	error = route_link_ahead_to(engine, addr);
	clt_unlock(&engine->lock);
	return error;
}

static CLT_NOINLINE ssize_t rma_any(struct engine *engine, struct channel *channel,
				    const struct rma_op *rma_op)
{
	if (channel && !(channel->states & CHANNEL_BLOCKS) && rma_start(channel, rma_op))
		return 0;
	if (rma_op->request.flags & FI_TRIGGER)
		return postpone(engine, rma_op, 0);
	return transmit(engine, &rma_op->request, rma_op);
}

ssize_t engine_rma(struct engine *engine, const struct rma_op *rma_op)
{
	struct channel *channel;
	ssize_t result = 0;

	clt_lock(&engine->lock);
	channel = route_ready(engine, &rma_op->request);
	if (!channel || !rma_at_once(engine, channel, rma_op)) {
		struct rma_op copy;

		request_copy(&copy.request, &rma_op->request);
		copy.key = rma_op->key;
		copy.offset = rma_op->offset;
		copy.atomic = (struct atomic){ rma_op->atomic.op, rma_op->atomic.type,
					       rma_op->atomic.operand, rma_op->atomic.compare };
		result = rma_any(engine, channel, &copy);
	}
	clt_unlock(&engine->lock);
	return result;
}

static int receive_as_asked(struct engine *engine, const struct request *request, uint64_t source)
{
	return clt_unlikely(request->flags & FI_HMEM) ? hmem_receive(engine, request, source)
						      : receive_from(engine, request, source);
}

/* A peek that finds nothing looks once more after progress, and then fails by its completion. */
static int peek_again(struct engine *engine, const struct request *request, uint64_t source)
{
	int error;

	progress(engine);
	error = receive_as_asked(engine, request, source);
	if (error != -FI_ENOMSG)
		return error;
	if (clt_pool_reserve(&engine->ops))
		return -FI_ENOMEM;
	error = departure_fails_peek(engine, source);
	report_failure(engine, request, FI_RECV, error ? error : FI_ENOMSG);
	return 0;
}

/* The source is 0 for anyone. */
static int find_source(struct engine *engine, const struct request *request, uint64_t *source)
{
	const struct route *route = route_slot(engine, request->addr);
	bool is_directed = request->addr != FI_ADDR_UNSPEC &&
			   (request->flags & (FI_CLAIM | FI_PEEK)) != FI_CLAIM;
	int error = 0;

	if (is_directed && !route_is_for(engine, route, request->addr))
		error = route_resolve(engine, request->addr, false);
	*source = is_directed ? route->source : 0;
	return error;
}

static CLT_NOINLINE ssize_t receive_any(struct engine *engine, const struct request *request)
{
	uint64_t source;
	int error;

	if (clt_unlikely(request->flags & FI_TRIGGER))
		return postpone(engine, &(struct rma_op){ .request = *request }, FI_RECV);
	error = find_source(engine, request, &source);
	if (!error)
		error = receive_as_asked(engine, request, source);
	return error == -FI_ENOMSG && request->flags & FI_PEEK ? peek_again(engine, request, source)
							       : error;
}

int engine_peek(struct engine *engine, const struct request *request, struct completion *result)
{
	uint64_t source;
	int error, lost;

	clt_lock(&engine->lock);
	error = find_source(engine, request, &source);
	if (!error)
		error = receive_peek(engine, request, source, result);
	if (error == -FI_ENOMSG && !(request->flags & FI_DISCARD) &&
	    (lost = departure_fails_peek(engine, source)))
		error = -lost;
	clt_unlock(&engine->lock);
	return error;
}

ssize_t engine_receive(struct engine *engine, const struct request *request)
{
	struct request copy;
	ssize_t result = 0;

	clt_lock(&engine->lock);
	if (!receive_at_once(engine, request))
		result = receive_any(engine, request_copy(&copy, request));
	clt_unlock(&engine->lock);
	return result;
}

void engine_fail(struct engine *engine, const struct request *request, int error)
{
	clt_lock(&engine->lock);
	report_failure(engine, request, request->flags & (ENGINE_RMA_FLAGS | FI_SEND | FI_RECV),
		       error);
	clt_unlock(&engine->lock);
}
