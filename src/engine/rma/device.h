/*
 * A peer's short operations on device memory. They wait for their copies, since the credit for a
 * frame tells the initiator that it has taken effect. Errors are positive error numbers.
 */
#ifndef ENGINE_RMA_DEVICE_H
#define ENGINE_RMA_DEVICE_H

#include "engine/rma/atomic.h"
#include "engine/rma/mr.h"

/* Writes a part of the memory, which may be the host's. Only the last part waits. */
int rma_device_write(const struct buffer *memory, size_t at, const void *bytes, size_t len);

/* As atomic_apply, for a part of the memory. It is atomic among this process's engines. */
int rma_device_apply(struct atomic atomic, const struct buffer *memory, size_t at, size_t len,
		     void *result);

#endif
