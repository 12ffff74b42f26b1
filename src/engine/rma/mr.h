/* The memory regions that peers may reach through the engines of one domain. */
#ifndef ENGINE_RMA_MR_H
#define ENGINE_RMA_MR_H

#include <bsd/sys/queue.h>
#include <pthread.h>
#include <rdma/fi_errno.h>

#include "base/table.h"
#include "engine/core/counter.h"
#include "engine/data/buffer.h"

struct engine;

#define REMOTE_RIGHTS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* All that decides which memory RMA reaches. The owner and its neighbours use the same code. */
struct extent {
	uint64_t base;    /* what peers call the first byte */
	uint32_t rights;  /* of REMOTE_RIGHTS */
	uint32_t counted; /* the kinds that the owner must be told of; only in the MR table */
	struct buffer memory;
};

/* Gives the memory that an RMA operation covers, or a positive error number. */
CLT_INLINE int extent_slice(const struct extent *extent, uint64_t offset, size_t len,
			    uint64_t rights, struct buffer *slice)
{
	const struct buffer *memory = &extent->memory;
	uint64_t at = offset - extent->base;

	if (clt_unlikely(rights & ~extent->rights))
		return FI_EACCES;
	if (clt_unlikely(at > memory->len || len > memory->len - at))
		return FI_EFAULT;
	if (clt_unlikely(memory->count != 1)) {
		iov_slice(memory->iov, at, len, slice);
		return 0;
	}
	slice->len = len;
	slice->count = 1;
	slice->iov[0] = (struct iovec){ (void *)((uintptr_t)memory->iov[0].iov_base + at), len };
	return 0;
}

struct region {
	uint64_t key;
	uint64_t serial;         /* tells it from earlier regions with its key */
	uint64_t authorization;  /* if not 0, the only engine_config.key that reaches it */
	struct counter *counter; /* of writes; may be NULL */
	struct extent extent;
	bool hmem;         /* its memory may be a device's, so each access asks */
	bool is_on_device; /* it was at first, so neighbours need not try to read it */
};

/*
 * An engine holds the lock for reading while it touches a region's memory, so nothing does once
 * regions_remove has returned. It comes after an engine's lock, and before a completion queue's.
 */
struct regions {
	bool locked;
	struct clt_table by_key;
	uint64_t last_serial;
	LIST_HEAD(, engine) engines;
	pthread_rwlock_t lock;
};

void regions_init(struct regions *regions, bool locked);
void regions_destroy(struct regions *regions);

/* Sets the region's serial. -FI_ENOKEY: its key is in use. */
int regions_add(struct regions *regions, struct region *region);
void regions_remove(struct regions *regions, struct region *region);
void regions_count(struct regions *regions, struct region *region, struct counter *counter);

/* For an engine that peers may reach, once it is bound. */
void regions_join(struct regions *regions, struct engine *engine);
void regions_part(struct regions *regions, struct engine *engine);

static inline void regions_enter(struct regions *regions)
{
	if (regions->locked)
		pthread_rwlock_rdlock(&regions->lock);
}

static inline void regions_leave(struct regions *regions)
{
	if (regions->locked)
		pthread_rwlock_unlock(&regions->lock);
}

#endif
