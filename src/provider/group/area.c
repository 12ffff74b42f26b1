/*
 * A group's shared memory. Making it takes about as long as a thousand short calls by messages, so
 * a group on one host makes that many first. Members count alike, and so try before the same call.
 * If any cannot have the area, all go on by messages, and try again after as much work again.
 */
#include "provider/group/state.h"

enum {
	FIRST_DUE = 1024,
	BYTES_PER_CALL = 2048, /* that count as one more */
	AREA_LIMIT = 64,       /* at a time, in one process */
	SPIN_NS = 4000000,     /* for the service threads, which wake no one */
	/* They take about as long as the way out through the queue and back in. */
	POLLS_PER_TURN = 32,
};

static atomic_uint areas_held;

static bool is_on_one_host(const struct group *group)
{
	for (unsigned i = 0; i < group->size; i++)
		if (i != group->me && group->members[i].greeting.host != group->greeting.host)
			return false;
	return true;
}

/* Member 0 makes the area, and the others ask for it. */
static void acquire(struct group *group)
{
	struct area_state *area = &group->area;
	int error = -FI_ENOSPC;

	if (areas_held++ < AREA_LIMIT)
		error = group->me ? coll_attach(area->cookie, group->size, group->me, &area->team)
				  : coll_create(group->size, 0, &area->team);
	if (error) {
		clt_info("collectives go without shared memory: %s", strerror(-error));
		areas_held--;
	}
}

void area_release(struct group *group)
{
	if (group->area.team)
		areas_held--;
	coll_close(group->area.team);
	group->area.team = NULL;
	group->area.is_running = false;
}

void area_note_call(struct group *group, const struct coll_call *call)
{
	struct area_state *area = &group->area;

	if (area->team)
		return;
	area->work += 1 + piece_len(call) / BYTES_PER_CALL;
	if (area->work <= clt_max(area->due, FIRST_DUE))
		return;
	area->due = 2 * area->work;
	if (group->size == 1 || !is_on_one_host(group))
		return;
	if (!group->me)
		acquire(group);
	area->cookie = area->team ? coll_cookie(area->team) : 0;
	area->stage = AREA_SPREADS_COOKIE;
}

static int spread_cookie(struct group *group)
{
	struct area_state *area = &group->area;
	struct coll_side side = { .base = (char *)&area->cookie, .len = sizeof(area->cookie) };
	int status = messages_run(
		group,
		&(struct coll_call){ .kind = COLL_BROADCAST, .send = side, .receive = side });

	if (!status && group->me && area->cookie)
		acquire(group);
	area->attached_ns = clt_now_ns();
	return status;
}

static int await_area(struct group *group)
{
	struct area_state *area = &group->area;
	int status = group->me && area->team ? coll_await_area(area->team) : 0;

	if (status == -FI_EAGAIN) {
		group->need = clt_now_ns() - area->attached_ns < SPIN_NS ? NEEDS_SPIN : NEEDS_POLLS;
		return status;
	}
	area->vote = area->team && !status;
	return 0;
}

static int vote(struct group *group)
{
	struct area_state *area = &group->area;
	struct coll_side side = { .base = (char *)&area->vote, .len = sizeof(area->vote) };
	struct coll_atomic_op all;
	int status;

	coll_atomic_op_set(&all, FI_LAND, FI_UINT8, sizeof(area->vote));
	status = messages_run(group, &(struct coll_call){ .kind = COLL_ALLREDUCE,
							  .send = side,
							  .receive = side,
							  .op = &all.op });
	if (status)
		return status;
	if (area->vote) {
		coll_enable(area->team, group->groups->copy);
		area->polls = coll_is_crowded(area->team) ? 0 : POLLS_PER_TURN;
		clt_debug("%u members share an area for collectives", group->size);
	} else {
		area_release(group);
	}
	return 0;
}

static int settle(struct group *group)
{
	static int (*const stages[])(struct group * group) = {
		[AREA_SPREADS_COOKIE] = spread_cookie,
		[AREA_ATTACHES] = await_area,
		[AREA_VOTES] = vote,
	};
	int status = 0;

	while (group->area.stage && !(status = stages[group->area.stage](group)))
		group->area.stage = (group->area.stage + 1) % CLT_COUNT(stages);
	return status;
}

static void wake(void *context, unsigned member)
{
	const struct group *group = context;

	engine_wake_peer(group->groups->engine, group->members[member].addr);
}

int area_run(struct group *group, const struct coll_call *call)
{
	struct area_state *area = &group->area;
	int status = settle(group);

	if (status)
		return status;
	if (!area->team)
		return messages_run(group, call);
	status = area->is_running ? coll_advance(area->team) : coll_start(area->team, call);
	for (unsigned polls = 0; status == -FI_EAGAIN && polls < area->polls; polls++)
		status = coll_advance(area->team);
	coll_wake_sleepers(area->team, wake, group);
	area->is_running = status == -FI_EAGAIN;
	if (area->is_running)
		group->need = NEEDS_POLLS;
	return status;
}
