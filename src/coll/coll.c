/* Starting a call, advancing it, and ending it. */
#include <rdma/fi_errno.h>

#include "coll/algorithms.h"

enum {
	POLLS_PER_IDLE = 64
};

static int begin(struct coll_team *team, const struct coll_call *call)
{
	if (clt_unlikely(team->error))
		return team->error;
	team->call = call;
	if (team->is_crowded)
		crowd_note_call(team);
	return call->kind <= COLL_REDUCE_SCATTER ? reduce_start(team) : move_start(team);
}

static int end(struct coll_team *team, int status)
{
	if (clt_unlikely(status)) {
		coll_fail(team, status);
		return status;
	}
	atomic_store_explicit(&team->head->finished, ++team->finished, memory_order_release);
	if (clt_likely(!team->was_truncated))
		return 0;
	team->was_truncated = false;
	return -FI_ETRUNC;
}

/* A member may have sent all that we need of it just before it died, so we try once more. */
static int advance_or_give_up(struct coll_team *team)
{
	int status = team->advance(team);

	if (status != -FI_EAGAIN || !team_has_lost_member(team))
		return status;
	status = team->advance(team);
	return status == -FI_EAGAIN ? -FI_ECONNRESET : status;
}

int coll_start(struct coll_team *team, const struct coll_call *call)
{
	int status = begin(team, call);

	return status == -FI_EAGAIN ? status : end(team, status);
}

int coll_advance(struct coll_team *team)
{
	int status = advance_or_give_up(team);

	return status == -FI_EAGAIN ? status : end(team, status);
}

int coll_run(struct coll_team *team, const struct coll_call *call, void (*idle)(bool gives_way),
	     bool serves)
{
	int status = begin(team, call);

	for (unsigned polls = 1; status == -FI_EAGAIN; polls++) {
		bool yields = team->is_crowded && !crowd_keeps_core(team, polls);
		bool is_due = yields || (polls % POLLS_PER_IDLE == 0 && !team->is_crowded);

		/* A pause would add a tenth to a short call, so the first polls have none. */
		if (is_due || serves)
			idle(yields);
		else if (polls > POLLS_PER_IDLE || team->is_crowded)
			clt_relax();
		status = is_due ? advance_or_give_up(team) : team->advance(team);
	}
	return end(team, status);
}
