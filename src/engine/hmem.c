#include "engine/hmem.h"

#include "engine/device/staged.h"
#include "engine/msg/receive.h"
#include "engine/msg/send.h"
#include "engine/rma/initiator.h"

/* Afterwards FI_HMEM says that the buffer is a device buffer. */
static int open_buffer(struct engine *engine, struct request *request, bool is_exact)
{
	int found = device_open_from(&engine->device_buffers, &request->buffer, is_exact);

	request->flags = (request->flags & ~FI_HMEM) | (found > 0 ? FI_HMEM : 0);
	return found < 0 ? found : 0;
}

static int close_after(int error, const struct request *request)
{
	if (error && request->flags & FI_HMEM)
		device_close(device_buffer_of(&request->buffer));
	return error;
}

/* For bytes that the engine is done with when the call returns. */
static int bring_to_host(struct buffer *buffer, char *room)
{
	int error;

	if (!device_holds(buffer))
		return 0;
	error = device_gather(room, buffer);
	*buffer = BUFFER_AT(room, buffer->len);
	return error;
}

static int bring_input(const char **input, size_t len, char *room)
{
	struct buffer buffer = BUFFER_AT(*input, len);
	int error = *input ? bring_to_host(&buffer, room) : 0;

	*input = buffer.iov[0].iov_base;
	return error;
}

static int prepare(struct engine *engine, struct rma_op *rma_op, char *room)
{
	struct request *request = &rma_op->request;
	size_t len = request->buffer.len;

	if (request->flags & FI_ATOMIC)
		return bring_input(&rma_op->atomic.operand, len, room)
			       ?: bring_input(&rma_op->atomic.compare, len, room + len)
			       ?: (request->buffer.count ? open_buffer(engine, request, true) : 0);
	if ((request->flags & (FI_INJECT | FI_READ)) == FI_INJECT)
		return bring_to_host(&request->buffer, room);
	return open_buffer(engine, request, true);
}

int hmem_transmit(struct channel *channel, const struct request *request,
		  const struct rma_op *rma_op)
{
	struct rma_op own = rma_op ? *rma_op : (struct rma_op){ .request = *request };
	char room[ENGINE_INJECT_LIMIT];
	int error = prepare(channel->engine, &own, room);

	_Static_assert(ATOMIC_LIMIT <= ENGINE_INJECT_LIMIT, "an atomic's inputs fit in the room");
	if (error)
		return error;
	if (rma_op)
		error = rma_on(channel, &own);
	else if (own.request.flags & FI_HMEM)
		error = send_from_device(channel, &own.request);
	else
		error = send_on(channel, &own.request);
	return close_after(error, &own.request);
}

/* Each message in a multi-receive buffer gets a device buffer of its own: see posted_carve. */
int hmem_receive(struct engine *engine, const struct request *request, uint64_t source)
{
	struct request own = *request;

	if (own.flags & FI_MULTI_RECV) {
		own.flags &= device_holds(&own.buffer) ? UINT64_MAX : ~FI_HMEM;
		return receive_from(engine, &own, source);
	}
	return open_buffer(engine, &own, false)
		       ?: close_after(receive_from(engine, &own, source), &own);
}
