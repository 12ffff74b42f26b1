/*
 * A lock for short sections that its owner can switch off. Releasing it is a plain store, so a
 * sender does not wait there for its message's cache line.
 */
#ifndef CLT_BASE_LOCK_H
#define CLT_BASE_LOCK_H

#include <stdatomic.h>

#include "base/assert.h"
#include "base/util.h"

struct clt_lock {
	atomic_bool held;
	bool needed;         /* set before the first use */
	uintptr_t elsewhere; /* how far away the lock is that stands for this one */
};

/* Makes the two one lock, before the first is used. */
static inline void clt_lock_share(struct clt_lock *lock, struct clt_lock *other)
{
	lock->needed = other->needed;
	lock->elsewhere = (uintptr_t)other - (uintptr_t)lock;
}

static inline atomic_bool *clt_lock_word(struct clt_lock *lock)
{
	return (atomic_bool *)((uintptr_t)&lock->held + lock->elsewhere);
}

/* For assertions. It cannot tell which thread is the holder. */
static inline bool clt_lock_is_held(const struct clt_lock *lock)
{
	return !lock->needed ||
	       atomic_load_explicit(clt_lock_word((struct clt_lock *)lock), memory_order_relaxed);
}

static inline bool clt_lock_try(struct clt_lock *lock)
{
	return !lock->needed ||
	       !atomic_exchange_explicit(clt_lock_word(lock), true, memory_order_acquire);
}

void clt_lock_wait(struct clt_lock *lock);

static inline void clt_lock(struct clt_lock *lock)
{
	if (clt_unlikely(!clt_lock_try(lock)))
		clt_lock_wait(lock);
}

static inline void clt_unlock(struct clt_lock *lock)
{
	clt_assert(clt_lock_is_held(lock));
	if (lock->needed)
		atomic_store_explicit(clt_lock_word(lock), false, memory_order_release);
}

#endif
