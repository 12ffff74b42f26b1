/*
 * A short reduce-scatter among many members, by an allreduce's steps. In each exchange a member
 * gives away half of the pieces that it holds, and adds the peer's share of the other half.
 *
 * The steps go to the nearest place first, so the pieces are laid out by their places' numbers
 * with the bits reversed. Every half is then contiguous.
 */
#include "coll/algorithms.h"
#include "coll/mailbox.h"

/* The third block of scratch has each position's first element, and then their total. */
static size_t *starts_of(const struct coll_team *team)
{
	return (size_t *)(team->scratch + 2 * (size_t)COLL_ELEMENT_LIMIT);
}

_Static_assert((COLL_MEMBER_LIMIT + 1) * sizeof(size_t) <= COLL_ELEMENT_LIMIT, "they fit there");

static unsigned position_of(const struct coll_team *team, unsigned member)
{
	unsigned place = coll_place_of(team->size, member), position = 0;

	for (unsigned bit = 1; bit < coll_tree_width(team->size); bit *= 2)
		position = 2 * position + !!(place & bit);
	return position;
}

static size_t piece_count(const struct coll_call *call, unsigned member)
{
	return piece_start(call, member + 1) - piece_start(call, member);
}

/* The second of a pair has its piece after the first's. */
static size_t offset_of(const struct coll_team *team, unsigned member)
{
	bool is_second = member &&
			 coll_place_of(team->size, member - 1) == coll_place_of(team->size, member);

	return (starts_of(team)[position_of(team, member)] +
		(is_second ? piece_count(team->call, member - 1) : 0)) *
	       team->call->op->size;
}

static void lay_out(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	size_t *starts = starts_of(team), size = call->op->size;
	unsigned width = coll_tree_width(team->size);

	memset(starts, 0, (width + 1) * sizeof(*starts));
	for (unsigned member = 0; member < team->size; member++)
		starts[position_of(team, member) + 1] += piece_count(call, member);
	for (unsigned position = 0; position < width; position++)
		starts[position + 1] += starts[position];
	for (unsigned member = 0; member < team->size; member++)
		copy_out(team->scratch + offset_of(team, member),
			 call->send.base + piece_start(call, member) * size,
			 piece_count(call, member) * size);
}

/* Bytes of what is held. */
struct span {
	size_t at, len;
};

static struct span span_of(const struct coll_team *team, unsigned first, unsigned places)
{
	const size_t *starts = starts_of(team), size = team->call->op->size;

	return (struct span){ starts[first] * size,
			      (starts[first + places] - starts[first]) * size };
}

/* Within a pair, all that is held changes hands: everything at first, and two pieces at the end. */
static int take_step(struct coll_team *team, const struct coll_step *step)
{
	struct halving_state *state = &team->halving;
	const struct coll_op *op = team->call->op;
	bool halves = step->actions == (COLL_STEP_SENDS | COLL_STEP_COMBINES);
	bool is_high = step->peer < team->me, is_last = step->actions == COLL_STEP_REPLACES;
	unsigned places = is_last ? 1 : state->places >> halves, gap = halves ? places : 0;
	unsigned first = is_last ? position_of(team, team->me) : state->first + (is_high ? gap : 0);
	struct span kept = span_of(team, first, places), given = span_of(team, first ^ gap, places);
	char *sum =
		state->held == team->scratch ? team->scratch + COLL_ELEMENT_LIMIT : team->scratch;
	const char *theirs, *ours = state->held + kept.at;
	int status;

	if (step->actions & COLL_STEP_SENDS && !state->has_sent &&
	    !mailbox_send(team, step->peer, state->held + given.at, given.len))
		return -FI_EAGAIN;
	state->has_sent = true;
	if (step->actions == COLL_STEP_SENDS)
		return 0;
	status = mailbox_expect(team, step->peer, LANE_PAIR, kept.len, &theirs);
	if (status)
		return status;
	if (is_last)
		copy_out(sum + kept.at, theirs, kept.len);
	else if (kept.len)
		op->combine(op, is_high ? theirs : ours, is_high ? ours : theirs, sum + kept.at,
			    kept.len / op->size);
	mailbox_take(team, step->peer, LANE_PAIR, kept.len);
	state->first = first;
	state->places = places;
	state->held = sum;
	return 0;
}

static int halving_advance(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	struct halving_state *state = &team->halving;
	int status;

	for (; state->step < state->end; state->step++, state->has_sent = false)
		if ((status = take_step(team, state->step)))
			return status;
	copy_out(call->receive.base, state->held + offset_of(team, team->me),
		 piece_count(call, team->me) * call->op->size);
	return 0;
}

int halving_start(struct coll_team *team)
{
	const struct coll_steps *steps = &team->allreduce_steps;

	clt_assert(team->size >= 4);
	lay_out(team);
	team->halving = (struct halving_state){ .step = steps->step,
						.end = steps->step + steps->count,
						.places = coll_tree_width(team->size),
						.held = team->scratch };
	team->advance = halving_advance;
	return halving_advance(team);
}
