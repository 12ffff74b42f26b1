#include "engine/wait/yield_policy.h"

#include <sched.h>

#include "base/sys.h"

enum {
	/* Each step of crowding halves these two. */
	POLLS_PER_LOOK = 512,
	PATIENCE_NS = 32000,
	MOST_CROWDING = 6,
	LONE_YIELD_NS = 3000,
	TIGHT_POLL_NS = 1000, /* with more between its polls, the program is working or yielding */
	HOG_PATIENCE_NS = 2 * HOG_NS,
	HOG_PERIOD_NS = 1 << 26,
};

static bool is_idle(struct yield_policy *policy, struct progress_set *set, uint64_t now)
{
	uint64_t activity = policy->activity;
	bool is_tight = now - policy->looked_at <= (uint64_t)policy->polls * TIGHT_POLL_NS;

	if (clt_lock_try(&set->lock)) {
		activity = 0;
		for (size_t i = 0; i < set->count; i++)
			activity += engine_note_poller(set->engines[i]);
		clt_unlock(&set->lock);
	}
	return atomic_exchange(&policy->activity, activity) == activity && is_tight;
}

static bool has_peer_on_core(struct progress_set *set)
{
	bool found = false;

	clt_lock(&set->lock);
	for (size_t i = 0; i < set->count && !found; i++)
		found = engine_shares_core(set->engines[i]);
	clt_unlock(&set->lock);
	return found;
}

/* Returns the time after it. */
static uint64_t give_way(struct yield_policy *policy, struct progress_set *set, uint64_t before)
{
	unsigned crowding = policy->crowding;
	uint64_t after;

	sched_yield();
	after = clt_now_ns();
	if (after - before > LONE_YIELD_NS)
		policy->crowding = clt_min(crowding + MOST_CROWDING / 2, MOST_CROWDING);
	else if (crowding)
		policy->crowding = crowding - 1;
	/* By its start, so that a yield across the agreed moment is not held against anyone. */
	if (after - before >= HOG_NS && !has_peer_on_core(set))
		policy->stay_until = clt_align_up(before, HOG_PERIOD_NS);
	return after;
}

void yield_policy_consider(struct yield_policy *policy, struct progress_set *set)
{
	uint64_t now = clt_now_ns();
	uint64_t patience =
		now < policy->stay_until ? HOG_PATIENCE_NS : PATIENCE_NS >> policy->crowding;

	if (!is_idle(policy, set, now))
		policy->idle_since = now;
	else if (now - policy->idle_since >= patience)
		policy->idle_since = now = give_way(policy, set, now);
	policy->looked_at = now;
	policy->polls = POLLS_PER_LOOK >> (now < policy->stay_until ? 0 : policy->crowding);
	policy->polls_left = policy->polls - 1;
}
