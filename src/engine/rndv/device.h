/*
 * Operations with a buffer in device memory.
 *
 * Their bytes are staged like any packer's. But a neighbour that has device memory too says so in
 * its CTS, and the sender may then answer EXPORT in place of DATA. The receiver copies from device
 * to device and sends FIN, or sends another CTS if it cannot map that memory.
 *
 * Copies to the device are queued as frames arrive, and awaited together at the end of the round.
 */
#ifndef ENGINE_RNDV_DEVICE_H
#define ENGINE_RNDV_DEVICE_H

#include "engine/core/channel.h"
#include "engine/core/completion.h"

/* Between neighbours, staging is the faster up to this length: it needs no turn on the GPU. */
#define DEVICE_EAGER_SIZE (32 * CLT_KIB)

#define DEVICE_STATES (STATE_BIT(OP_IMPORTING) | STATE_BIT(OP_UPLOADING))

/* Whether a send or a write from device memory should wait for its CTS, to offer an EXPORT. */
static inline bool device_prefers_rndv(const struct channel *channel, size_t len)
{
	return len > DEVICE_EAGER_SIZE && !link_is_remote(&channel->link);
}

/* Before those bytes of a device buffer are staged. If they cannot be had, it aborts the link. */
bool rndv_device_fetch(struct channel *channel, const struct buffer *buffer, size_t offset,
		       size_t len);

/* Whether an accepted rendezvous can take an EXPORT. */
bool rndv_device_can_import(const struct channel *channel, const struct op *op);

/* With a frame reserved for that many bytes of DATA. With false, the sender has none left. */
bool rndv_device_prepare_data(struct channel *channel, struct op *op, size_t len);

int rndv_device_on_export(struct channel *channel, const struct arrival *arrival);

/* Waits for the copies of the operations in DEVICE_STATES, and moves them on. */
void rndv_device_advance(struct channel *channel);

/* For a receive that has been given all its bytes. */
static inline void receive_complete(struct channel *channel, struct op *op)
{
	if (clt_unlikely(op_is_on_device(op)) && !channel->closed &&
	    !(op->flags & FI_DELIVERY_COMPLETE))
		channel_add(channel, op, OP_UPLOADING);
	else
		op_complete(channel->engine, op);
}

#endif
