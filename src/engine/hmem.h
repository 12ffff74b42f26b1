/* Starting an operation whose buffers may be in device memory. */
#ifndef ENGINE_HMEM_H
#define ENGINE_HMEM_H

#include "engine/core/state.h"

/* As send_on, or with an rma_op as rma_on. Bad device memory gives -FI_EFAULT or -FI_EIO. */
int hmem_transmit(struct channel *channel, const struct request *request,
		  const struct rma_op *rma_op);

/* As receive_from. */
int hmem_receive(struct engine *engine, const struct request *request, uint64_t source);

#endif
