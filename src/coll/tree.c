/* Barrier and short reductions, by the steps of coll/steps.h, with one message in each. */
#include "coll/algorithms.h"
#include "coll/mailbox.h"

/*
 * Where a step's sum goes: into the next message if there is one, which may have no room yet. Both
 * peers of an exchange must get the same bits, so they do not add in place unless the operation
 * allows.
 */
CLT_INLINE char *place_for_sum(struct coll_team *team, const struct coll_step *next)
{
	const struct coll_call *call = team->call;
	struct tree_state *state = &team->tree;

	if (next == state->end && (state->held != call->receive.base || call->op->works_in_place))
		return call->receive.base;
	if (next < state->end && next->actions & COLL_STEP_SENDS) {
		state->is_written = true;
		return mailbox_claim(team, next->peer, state->len);
	}
	return state->held == team->scratch ? team->scratch + COLL_ELEMENT_LIMIT : team->scratch;
}

CLT_INLINE int receive(struct coll_team *team, const struct coll_step *step)
{
	const struct coll_call *call = team->call;
	struct tree_state *state = &team->tree;
	const char *theirs;
	int status = mailbox_expect(team, step->peer, LANE_PAIR, state->len, &theirs);

	if (status)
		return status;
	if (state->len && step->actions & COLL_STEP_COMBINES) {
		bool is_left = step->peer < team->me;
		char *sum = place_for_sum(team, step + 1);

		if (!sum)
			return -FI_EAGAIN;
		call->op->combine(call->op, is_left ? theirs : state->held,
				  is_left ? state->held : theirs, sum, call->count);
		state->held = sum;
	} else if (state->len) {
		copy_out(call->receive.base, theirs, state->len);
		state->held = call->receive.base;
	}
	mailbox_take(team, step->peer, LANE_PAIR, state->len);
	return 0;
}

CLT_INLINE bool send_held(struct coll_team *team, unsigned peer)
{
	struct tree_state *state = &team->tree;

	if (!state->is_written)
		return mailbox_send(team, peer, state->held, state->len);
	mailbox_post(team, peer, state->len, MESSAGE_LAST);
	state->is_written = false;
	return true;
}

CLT_INLINE int take_steps(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	struct tree_state *state = &team->tree;
	int status;

	for (; state->step < state->end; state->step++, state->has_sent = false) {
		const struct coll_step *step = state->step;

		if (step->actions & COLL_STEP_SENDS && !state->has_sent &&
		    !send_held(team, step->peer))
			return -FI_EAGAIN;
		state->has_sent = true;
		if (step->actions != COLL_STEP_SENDS && (status = receive(team, step)))
			return status;
	}
	if (state->len && state->held != call->receive.base &&
	    (call->kind == COLL_ALLREDUCE || call->root == team->me))
		copy_out(call->receive.base, state->held, state->len);
	return 0;
}

static int tree_advance(struct coll_team *team)
{
	return take_steps(team);
}

int tree_start(struct coll_team *team, size_t len)
{
	const struct coll_call *call = team->call;
	const struct coll_steps *steps = &team->allreduce_steps;

	clt_assert(len <= COLL_ELEMENT_LIMIT);
	if (call->kind == COLL_REDUCE) {
		coll_reduce_steps(team->size, team->me, call->root, &team->reduce_steps);
		steps = &team->reduce_steps;
	}
	team->tree = (struct tree_state){ .step = steps->step,
					  .end = steps->step + steps->count,
					  .held = call->send.base,
					  .len = len };
	team->advance = tree_advance;
	return take_steps(team);
}
