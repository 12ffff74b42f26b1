/*
 * Giving the core away when a program polls in vain. With more pollers than cores, each wait
 * otherwise takes whole time slices from the very thread that is waited for.
 *
 * How long a yield takes shows who else wanted the core. If no one did, yields become so rare that
 * they cost nothing. If other pollers did, they come almost at once. If a thread kept the core to
 * the last and no peer needs it, we stay on it too, until a moment that the whole host agrees on:
 * pollers that had each stopped yielding because of the others then all start again together.
 */
#ifndef ENGINE_WAIT_YIELD_POLICY_H
#define ENGINE_WAIT_YIELD_POLICY_H

#include "engine/wait/progress_set.h"

enum {
	HOG_NS = 500000 /* a yield this long has run a thread that keeps the core to the last */
};

/* Zeroed, it has the core to itself. Threads may share one: every field is only a hint. */
struct yield_policy {
	atomic_uint polls_left, polls, crowding;
	_Atomic uint64_t activity, looked_at, idle_since, stay_until;
};

CLT_NOINLINE void yield_policy_consider(struct yield_policy *policy, struct progress_set *set);

/* After a poll of these engines that found nothing. The caller holds no lock. */
CLT_INLINE void yield_policy_note_poll(struct yield_policy *policy, struct progress_set *set)
{
	unsigned left = atomic_load_explicit(&policy->polls_left, memory_order_relaxed);

	if (clt_likely(left))
		atomic_store_explicit(&policy->polls_left, left - 1, memory_order_relaxed);
	else
		yield_policy_consider(policy, set);
}

#endif
