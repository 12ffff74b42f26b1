/*
 * An engine's device memory that neighbours have mapped by its IPC handle, and theirs that it has.
 *
 * Both ends know an allocation by its buffer ID, which a process never uses twice, and the exporter
 * asks for that at each operation. So no mapping is used for memory that has since been freed.
 *
 * A mapping does keep that memory in use, and nothing announces a free. So the exporter lists the
 * IDs in its segment, and a thread at each end looks a few times a second: the exporter's for IDs
 * that have gone, and the importer's for mappings whose ID has left the list, or whose exporter has
 * died. That needs no call by either program, and closing, which waits for kernels, delays none.
 */
#ifndef ENGINE_DEVICE_IPC_H
#define ENGINE_DEVICE_IPC_H

#include "backends/cuda/driver.h"
#include "engine/device/staged.h"
#include "link/link.h"

/* Where a neighbour finds a buffer's bytes. Within one process, the offset is their address. */
struct device_export {
	uint64_t id, offset;
	struct ipc_handle handle;
};

/* It starts as NULL, and is made at the first use. Calls on it come under the engine's lock. */
struct device_ipc;

/* For a buffer of one iovec. False if its memory cannot be exported. */
bool ipc_export(struct device_ipc **ipc, const struct link *link, const struct device_buffer *from,
		struct device_export *export);

/* Queues a copy of that many of those bytes to the buffer's start. False if it cannot map them. */
bool ipc_read(struct device_ipc **ipc, const struct link *link, const struct device_export *export,
	      struct device_buffer *to, size_t len);

/* Before a link closes, and before the iface does. Both take NULL too. */
void ipc_forget_link(struct device_ipc *ipc, const struct link *link);
void ipc_close(struct device_ipc *ipc);

#endif
