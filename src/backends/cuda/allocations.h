/*
 * The device allocations that the source answers for. A callback may not ask the driver anything,
 * and a call that frees names only an address, so lengths are kept here. Whatever leaves the table
 * is fed as unmapped. The table has a lock of its own, which is never held across a driver call.
 */
#ifndef BACKENDS_CUDA_ALLOCATIONS_H
#define BACKENDS_CUDA_ALLOCATIONS_H

#include <cleat/events.h>
#include <stdbool.h>

struct allocation {
	uintptr_t addr;
	size_t len;
	struct cleat_memory memory;
	void *context;
	bool adopted; /* the driver told of it when asked; its making was not seen */
};

/* For one that has just been made. Feeds it as mapped. */
void allocations_add(const struct allocation *allocation);

/*
 * For one that the driver has described. It may have been freed since, so this gives -EAGAIN if the
 * count of frees is no longer what it was before the driver was asked.
 */
int allocations_adopt(const struct allocation *allocation, uint64_t frees);
uint64_t allocations_frees(void);

/* Around a call that frees. Another thread may adopt the allocation again between the two. */
void allocations_before_free(uintptr_t addr);
void allocations_after_free(uintptr_t addr);

/* Drops a context's allocations, or with NULL everyone's. */
void allocations_drop(const void *context, bool only_adopted);

/* Finds the one that has the address. */
bool allocations_find(uintptr_t addr, struct allocation *found);
void allocations_replay(cleat_event_fn *report, void *context);

#endif
