#include "engine/courtesy.h"

#include <sched.h>

#include "base/sys.h"

enum {
	LONGEST_PATIENCE = 4096, /* in rounds; each step of crowding halves it */
	MOST_CROWDING = 10,
	LONE_YIELD_NS = 3000,
};

static CLT_NOINLINE void give_way(struct courtesy *courtesy)
{
	uint64_t start = clt_now_ns();

	sched_yield();
	courtesy->idle_rounds = 0;
	if (clt_now_ns() - start > LONE_YIELD_NS)
		courtesy->crowding = clt_min(courtesy->crowding + MOST_CROWDING / 2, MOST_CROWDING);
	else if (courtesy->crowding)
		courtesy->crowding--;
}

void courtesy_note_round(struct courtesy *courtesy, uint64_t activity)
{
	if (activity != courtesy->activity) {
		courtesy->activity = activity;
		courtesy->idle_rounds = 0;
	} else if (++courtesy->idle_rounds >= (uint32_t)LONGEST_PATIENCE >> courtesy->crowding) {
		give_way(courtesy);
	}
}
