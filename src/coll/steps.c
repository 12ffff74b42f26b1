#include "coll/steps.h"

/* A place in the tree is a pair or a single member. The root acts for its own pair. */
struct tree {
	unsigned width, pairs, root;
};

static struct tree tree_of(unsigned size, unsigned root)
{
	return (struct tree){ coll_tree_width(size), size - coll_tree_width(size), root };
}

static unsigned place_of(struct tree tree, unsigned member)
{
	return member < 2 * tree.pairs ? member / 2 : member - tree.pairs;
}

unsigned coll_place_of(unsigned size, unsigned member)
{
	return place_of(tree_of(size, 0), member);
}

static unsigned member_at(struct tree tree, unsigned place)
{
	return place < tree.pairs ? 2 * place + tree.root % 2 : place + tree.pairs;
}

static void add(struct coll_steps *steps, unsigned peer, unsigned actions)
{
	steps->step[steps->count++] = (struct coll_step){ peer, actions };
}

/* Gives whether the member acts for its place from here on. */
static bool pair_up(struct tree tree, unsigned me, struct coll_steps *steps)
{
	bool acts = member_at(tree, place_of(tree, me)) == me;

	steps->count = 0;
	if (me < 2 * tree.pairs)
		add(steps, me ^ 1, acts ? COLL_STEP_COMBINES : COLL_STEP_SENDS);
	return acts;
}

void coll_allreduce_steps(unsigned size, unsigned me, struct coll_steps *steps)
{
	struct tree tree = tree_of(size, 0);
	bool acts = pair_up(tree, me, steps);

	for (unsigned distance = 1; acts && distance < tree.width; distance *= 2)
		add(steps, member_at(tree, place_of(tree, me) ^ distance),
		    COLL_STEP_SENDS | COLL_STEP_COMBINES);
	if (me < 2 * tree.pairs)
		add(steps, me ^ 1, acts ? COLL_STEP_SENDS : COLL_STEP_REPLACES);
}

void coll_reduce_steps(unsigned size, unsigned me, unsigned root, struct coll_steps *steps)
{
	struct tree tree = tree_of(size, root);
	unsigned place = place_of(tree, me), from_root = place ^ place_of(tree, root);
	bool acts = pair_up(tree, me, steps);

	for (unsigned distance = 1; acts && distance < tree.width; distance *= 2) {
		acts = !(from_root & distance);
		add(steps, member_at(tree, place ^ distance),
		    acts ? COLL_STEP_COMBINES : COLL_STEP_SENDS);
	}
}

/* A reduction, backwards. */
void coll_broadcast_steps(unsigned size, unsigned me, unsigned root, struct coll_steps *steps)
{
	struct coll_steps up;

	coll_reduce_steps(size, me, root, &up);
	for (steps->count = 0; up.count--;)
		add(steps, up.step[up.count].peer,
		    up.step[up.count].actions == COLL_STEP_SENDS ? COLL_STEP_REPLACES
								 : COLL_STEP_SENDS);
}
