#include "base/lock.h"

#include <sched.h>

enum {
	SPINS_BEFORE_YIELD = 200
};

void clt_lock_wait(struct clt_lock *lock)
{
	unsigned spins = 0;

	while (atomic_load_explicit(clt_lock_word(lock), memory_order_relaxed) ||
	       !clt_lock_try(lock)) {
		if (spins++ < SPINS_BEFORE_YIELD)
			clt_relax();
		else
			sched_yield();
	}
}
