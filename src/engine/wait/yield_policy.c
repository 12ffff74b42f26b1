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

static bool is_idle(struct courtesy *courtesy, struct roster *roster, uint64_t now)
{
	uint64_t activity = courtesy->activity;
	bool is_tight = now - courtesy->looked_at <= (uint64_t)courtesy->polls * TIGHT_POLL_NS;

	if (clt_lock_try(&roster->lock)) {
		activity = 0;
		for (size_t i = 0; i < roster->count; i++)
			activity += engine_note_poller(roster->engines[i]);
		clt_unlock(&roster->lock);
	}
	return atomic_exchange(&courtesy->activity, activity) == activity && is_tight;
}

static bool has_peer_on_core(struct roster *roster)
{
	bool found = false;

	clt_lock(&roster->lock);
	for (size_t i = 0; i < roster->count && !found; i++)
		found = engine_shares_core(roster->engines[i]);
	clt_unlock(&roster->lock);
	return found;
}

/* Returns the time after it. */
static uint64_t give_way(struct courtesy *courtesy, struct roster *roster, uint64_t before)
{
	unsigned crowding = courtesy->crowding;
	uint64_t after;

	sched_yield();
	after = clt_now_ns();
	if (after - before > LONE_YIELD_NS)
		courtesy->crowding = clt_min(crowding + MOST_CROWDING / 2, MOST_CROWDING);
	else if (crowding)
		courtesy->crowding = crowding - 1;
	/* By its start, so that a yield across the agreed moment is not held against anyone. */
	if (after - before >= HOG_NS && !has_peer_on_core(roster))
		courtesy->stay_until = clt_align_up(before, HOG_PERIOD_NS);
	return after;
}

void courtesy_consider(struct courtesy *courtesy, struct roster *roster)
{
	uint64_t now = clt_now_ns();
	uint64_t patience =
		now < courtesy->stay_until ? HOG_PATIENCE_NS : PATIENCE_NS >> courtesy->crowding;

	if (!is_idle(courtesy, roster, now))
		courtesy->idle_since = now;
	else if (now - courtesy->idle_since >= patience)
		courtesy->idle_since = now = give_way(courtesy, roster, now);
	courtesy->looked_at = now;
	courtesy->polls = POLLS_PER_LOOK >> (now < courtesy->stay_until ? 0 : courtesy->crowding);
	courtesy->polls_left = courtesy->polls - 1;
}
