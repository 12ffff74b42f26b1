#include "coll/team.h"

enum {
	POLLS_PER_SWITCH = 32 /* they take about as long */
};

void crowd_find_mates(struct coll_team *team)
{
	struct crowd *crowd = &team->crowd;
	int core = sched_getcpu();

	if (atomic_load_explicit(&team->head->core, memory_order_relaxed) != core)
		atomic_store_explicit(&team->head->core, core, memory_order_relaxed);
	crowd->mate_count = 0;
	for (unsigned member = 0; member < team->size; member++)
		if (member != team->me && atomic_load(&head_of(team, member)->core) == core)
			crowd->mates[crowd->mate_count++] = member;
}

static bool spreads(const struct coll_call *call)
{
	return call->kind == COLL_BROADCAST || call->kind == COLL_SCATTER;
}

void crowd_note_call(struct coll_team *team)
{
	struct crowd *crowd = &team->crowd;

	crowd->awaits_starts = false;
	if (!spreads(team->call))
		return;
	if (team->call->root == team->me)
		crowd->root_before_ours = crowd->last_root;
	crowd->last_root = team->call->root;
}

/*
 * Members that wait for the same starts would only hand the core round. If the last of them keeps
 * it, that one goes straight on to its next call.
 */
static bool is_last_to_wait(const struct coll_team *team)
{
	const struct crowd *crowd = &team->crowd;
	uint64_t call = team->finished + 1;

	atomic_store_explicit(&team->head->awaiting, call, memory_order_relaxed);
	for (unsigned i = 0; i < crowd->mate_count; i++)
		if (atomic_load(&head_of(team, crowd->mates[i])->awaiting) != call)
			return false;
	return true;
}

/* Where the root moves on from call to call, as in a factorisation, all will wait for the next. */
static bool is_next_root(const struct coll_team *team)
{
	const struct crowd *crowd = &team->crowd;
	unsigned root = team->call->root;

	return root != team->me && root == crowd->root_before_ours &&
	       atomic_load(&head_of(team, root)->core) != atomic_load(&team->head->core);
}

/* The root of a gather or a reduce, when all on its core have done their part. */
static bool is_last_to_finish(const struct coll_team *team)
{
	const struct crowd *crowd = &team->crowd;

	if (team->call->root != team->me)
		return false;
	for (unsigned i = 0; i < crowd->mate_count; i++)
		if (atomic_load(&head_of(team, crowd->mates[i])->finished) <= team->finished)
			return false;
	return true;
}

/* In a rooted call, the member that is waited for may be a whole round away on its own core. */
bool crowd_keeps_core(struct coll_team *team, unsigned polls)
{
	const struct crowd *crowd = &team->crowd;
	enum coll_kind kind = team->call->kind;

	if (!crowd->is_whole_host)
		return false;
	if (crowd->awaits_starts)
		return is_last_to_wait(team) && polls <= POLLS_PER_SWITCH;
	if (polls > 2 * POLLS_PER_SWITCH * crowd->mate_count)
		return false;
	if (spreads(team->call))
		return is_next_root(team);
	return (kind == COLL_GATHER || kind == COLL_REDUCE) && is_last_to_finish(team);
}
