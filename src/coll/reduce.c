/*
 * Reductions, in rounds. In each round every member sends a tile of its input to each owner, and
 * an owner adds the tiles up where they lie. The owners are:
 *
 *   everyone, each for all elements    barrier, and an allreduce that is short or between two
 *   the root                           a reduce that is short or between two
 *   everyone, each for its piece       reduce-scatter
 *   some or all, each for a slice      the rest; the round ends with their passing the results on
 *
 * A sum is grouped as coll/steps.h says, whoever works it out and whenever its operands come.
 */
#include "coll/algorithms.h"
#include "coll/mailbox.h"

enum {
	BLOCK_SIZE_IN_CACHE = 8192, /* of the partial sums */
	SLICE_FLOOR = 32768,
	SPARE_MESSAGES = 3, /* beside a round: for its result, and what is lost at the ring's end */
	UNSLICED_READ_LIMIT = 16384, /* bytes of all peers together */
	TREE_LIMIT = 2048,
};

_Static_assert(COLL_ROUND_LIMIT + 2 * SPARE_MESSAGES * COLL_ELEMENT_LIMIT <= STAGING_SIZE,
	       "a round of the longest elements leaves its spare room too");

enum phase {
	PHASE_ADD,
	PHASE_COLLECT
};

/* Elements, or bytes. */
struct tile {
	size_t in, out, len;
};

static const struct coll_op no_op = { .size = 0 };

CLT_INLINE const struct coll_op *op_of(const struct coll_call *call)
{
	return call->kind == COLL_BARRIER ? &no_op : call->op;
}

CLT_INLINE bool is_sliced(const struct coll_team *team)
{
	return team->reduce.owners;
}

/* Whether each member adds up everything, from messages to everyone. */
CLT_INLINE bool is_flat(const struct coll_team *team)
{
	return !is_sliced(team) &&
	       (team->call->kind == COLL_ALLREDUCE || team->call->kind == COLL_BARRIER);
}

/* Slices go to the members after the root, which has enough to do with collecting them. */
CLT_INLINE unsigned slice_of(const struct coll_team *team, unsigned member)
{
	unsigned first = team->call->kind == COLL_REDUCE ? team->call->root + 1 : 0;

	return member >= first ? member - first : member + team->size - first;
}

/* What that member adds up in the round, in bytes. */
CLT_INLINE struct tile tile_of(const struct coll_team *team, unsigned member, size_t round)
{
	const struct coll_call *call = team->call;
	const struct reduce_state *state = &team->reduce;
	size_t size = op_of(call)->size, base = 0, count = call->count, at = round * state->tile;

	if (is_sliced(team)) {
		unsigned slice = slice_of(team, member);

		at = slice < state->owners ? (round * state->owners + slice) * state->tile : count;
	} else if (call->kind == COLL_REDUCE_SCATTER) {
		base = piece_start(call, member);
		count = piece_start(call, member + 1) - base;
	} else if (call->kind == COLL_REDUCE && member != call->root) {
		count = 0;
	}
	return (struct tile){ (base + at) * size, at * size,
			      at < count ? clt_min(count - at, state->tile) * size : 0 };
}

CLT_INLINE bool send_round(struct coll_team *team)
{
	struct reduce_state *state = &team->reduce;
	const char *input = team->call->send.base;
	struct tile tile;

	if (is_flat(team)) {
		tile = tile_of(team, team->me, state->send_round);
		if (!mailbox_send(team, team->everyone, input + tile.in, tile.len))
			return false;
		/* A member of a crowd often makes its next call before anyone polls for it. */
		if (team->is_crowded)
			__builtin_prefetch(next_slot(&team->peers[team->everyone].out), 1);
		return true;
	}
	for (; state->send_turn < team->size; state->send_turn++) {
		tile = tile_of(team, state->send_turn, state->send_round);
		if (tile.len && state->send_turn != team->me &&
		    !mailbox_send(team, state->send_turn, input + tile.in, tile.len))
			return false;
	}
	state->send_turn = 0;
	return true;
}

CLT_INLINE int await_operands(struct coll_team *team, enum lane lane, size_t len)
{
	for (unsigned *turn = &team->reduce.turn; *turn < team->size; ++*turn) {
		int status = *turn == team->me ? 0
					       : mailbox_expect(team, *turn, lane, len,
								&team->peers[*turn].message);

		if (status)
			return status;
	}
	return 0;
}

/* The same elements of each member's message. */
struct operands {
	size_t at, count;
	unsigned pairs;
};

/* The sum of that many places of the tree. It is in out, unless it is one member's operand. */
static const char *sum_of(struct coll_team *team, const struct operands *part, unsigned first,
			  unsigned places, char *out, char *spare)
{
	const struct coll_op *op = team->call->op;
	const char *left, *right;

	if (places > 1) {
		places /= 2;
		right = sum_of(team, part, first + places, places, out, spare);
		left = sum_of(team, part, first, places, spare, spare + COLL_ELEMENT_LIMIT);
	} else if (first < part->pairs) {
		left = team->peers[2 * first].message + part->at;
		right = team->peers[2 * first + 1].message + part->at;
	} else {
		return team->peers[first + part->pairs].message + part->at;
	}
	op->combine(op, left, right, out, part->count);
	return out;
}

/* The elements in that many bytes, in whole lines where elements divide a line. At least one. */
static size_t elements_in(size_t len, size_t size)
{
	return clt_max(clt_align_down(len, CLT_CACHE_LINE) / size, 1);
}

/* With a twin, the last addition is made for that too, in place of a copy. It may be own. */
static void add_up(struct coll_team *team, const char *own, char *out, char *twin, size_t len)
{
	const struct coll_op *op = team->call->op;
	bool overlaps =
		(uintptr_t)own - (uintptr_t)out < len || (uintptr_t)out - (uintptr_t)own < len;
	bool goes_by_scratch = overlaps && !(own == out && op->works_in_place);
	size_t size = op->size, left = len / size;
	size_t most = len <= BLOCK_SIZE_IN_CACHE ? left : elements_in(BLOCK_SIZE_IN_CACHE, size);
	unsigned half = coll_tree_width(team->size) / 2;
	struct operands part = { .pairs = team->size - 2 * half };
	char *spare = team->scratch + COLL_ELEMENT_LIMIT;

	team->peers[team->me].message = own;
	for (; left; left -= part.count, part.at += part.count * size) {
		const char *low, *high;

		part.count = clt_min(left, most);
		high = sum_of(team, &part, half, half, team->scratch, spare);
		low = sum_of(team, &part, 0, half, spare, spare + COLL_ELEMENT_LIMIT);
		op->combine(op, low, high, goes_by_scratch ? team->scratch : out + part.at,
			    part.count);
		if (goes_by_scratch)
			copy_out(out + part.at, team->scratch, part.count * size);
		if (twin)
			op->combine(op, low, high, twin + part.at, part.count);
	}
}

/* The two halves of the tree have a sum each, which is then in that room. */
static void add_halves(struct coll_team *team, const char *own, char *room, size_t len)
{
	size_t size = team->call->op->size, left = len / size;
	unsigned half = coll_tree_width(team->size) / 2;
	struct operands part = { .pairs = team->size - 2 * half };

	team->peers[team->me].message = own;
	for (; left; left -= part.count, part.at += part.count * size) {
		part.count = clt_min(left, elements_in(BLOCK_SIZE_IN_CACHE, size));
		for (unsigned side = 0; side < 2; side++)
			sum_of(team, &part, side * half, half, room + side * len + part.at,
			       team->scratch);
	}
}

/* In a large team, the root adds the halves of a slice's sum, where it would copy the whole. */
CLT_INLINE bool passes_halves(const struct coll_team *team)
{
	return team->is_large && team->call->kind == COLL_REDUCE;
}

/* A slice's sum goes straight into the message that passes it on. */
static int add_slice(struct coll_team *team, struct tile tile)
{
	const struct coll_call *call = team->call;
	unsigned to = call->kind == COLL_REDUCE ? call->root : team->everyone;
	size_t len = tile.len << passes_halves(team);
	const char *own = call->send.base + tile.in;
	char *room = mailbox_claim(team, to, len), *out = call->receive.base + tile.out;

	if (!room)
		return -FI_EAGAIN;
	if (passes_halves(team)) {
		add_halves(team, own, room, tile.len);
	} else if (call->kind == COLL_REDUCE) {
		add_up(team, own, room, NULL, len);
	} else if (call->op->works_in_place && team->is_large) {
		add_up(team, own, room, out, len);
	} else {
		add_up(team, own, out, NULL, len);
		mailbox_write(team, room, out, len);
	}
	mailbox_post(team, to, len, MESSAGE_LAST);
	return 0;
}

CLT_INLINE int add_round(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	struct tile tile = tile_of(team, team->me, team->reduce.round);
	enum lane lane = is_flat(team) ? team->everyone_lane : LANE_PAIR;
	int status;

	if (!tile.len && call->kind != COLL_BARRIER)
		return 0;
	status = await_operands(team, lane, tile.len);
	if (!status && is_sliced(team))
		status = add_slice(team, tile);
	else if (!status && tile.len)
		add_up(team, call->send.base + tile.in, call->receive.base + tile.out, NULL,
		       tile.len);
	if (status)
		return status;
	for (unsigned member = 0; member < team->size; member++)
		if (member != team->me)
			mailbox_take(team, member, lane, tile.len);
	team->reduce.turn = 0;
	return 0;
}

static int collect_slices(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	enum lane lane = call->kind == COLL_REDUCE ? LANE_PAIR : team->everyone_lane;
	struct reduce_state *state = &team->reduce;

	if (call->kind == COLL_REDUCE && call->root != team->me)
		return 0;
	for (; state->turn < team->size; state->turn++) {
		struct tile tile = tile_of(team, state->turn, state->round);
		size_t len = tile.len << passes_halves(team);
		const char *sum;
		int status;

		if (!tile.len || state->turn == team->me)
			continue;
		status = mailbox_expect(team, state->turn, lane, len, &sum);
		if (status)
			return status;
		if (passes_halves(team))
			call->op->combine(call->op, sum, sum + tile.len,
					  call->receive.base + tile.out, tile.len / call->op->size);
		else
			mailbox_read(team, call->receive.base + tile.out, sum, len);
		mailbox_take(team, state->turn, lane, len);
	}
	state->turn = 0;
	return 0;
}

/*
 * A round is added up only after it has been sent, so in place nothing is overwritten too soon.
 * Sending keeps a round ahead, but not with slices: their results must always find room.
 */
static int reduce_advance(struct coll_team *team)
{
	struct reduce_state *state = &team->reduce;
	int status;

	for (; state->round < state->rounds; state->round++) {
		size_t ahead = clt_min(state->round + 2 - is_sliced(team), state->rounds);

		while (state->send_round < ahead && send_round(team))
			state->send_round++;
		if (state->send_round == state->round)
			return -FI_EAGAIN;
		team->crowd.awaits_starts =
			state->rounds == 1 && !is_sliced(team) && team->call->kind != COLL_REDUCE;
		if (state->phase == PHASE_ADD && (status = add_round(team)))
			return status;
		if (is_sliced(team)) {
			state->phase = PHASE_COLLECT;
			if ((status = collect_slices(team)))
				return status;
			state->phase = PHASE_ADD;
		}
	}
	return 0;
}

CLT_INLINE size_t divide_up(size_t dividend, size_t divisor)
{
	return dividend <= divisor ? dividend > 0 : (dividend + divisor - 1) / divisor;
}

static void plan_slices(struct coll_team *team, size_t count, size_t size)
{
	struct reduce_state *state = &team->reduce;
	size_t len = count * size, owners = team->size - (team->call->kind == COLL_REDUCE);
	size_t floor = team->is_crowded ? SLICE_FLOOR : 4 * CLT_CACHE_LINE, most;

	owners = clt_min(owners, divide_up(len, floor));
	state->owners = (unsigned)owners;
	most = elements_in(STAGING_SIZE / (owners + (SPARE_MESSAGES << passes_halves(team))), size);
	state->rounds = divide_up(count, owners * most);
	state->tile = divide_up(count, owners * state->rounds);
}

static size_t longest_piece(const struct coll_team *team)
{
	const size_t *starts = team->call->starts;
	size_t longest = 0;

	for (unsigned member = 0; member < team->size; member++)
		longest = clt_max(longest, starts[member + 1] - starts[member]);
	return longest;
}

CLT_INLINE bool needs_slices(const struct coll_team *team, size_t len)
{
	if (team->size <= 2 || team->call->kind == COLL_REDUCE_SCATTER)
		return false;
	if (team->call->kind == COLL_REDUCE && team->is_crowded)
		return len > COLL_ROUND_LIMIT;
	return len * (team->size - 1) > UNSLICED_READ_LIMIT;
}

CLT_INLINE void plan(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	struct reduce_state *state = &team->reduce;
	bool scatters = call->kind == COLL_REDUCE_SCATTER;
	size_t count = scatters && call->starts ? longest_piece(team) : call->count;
	size_t size = call->op->size, limit = CHUNK, most;

	if (needs_slices(team, count * size)) {
		plan_slices(team, count, size);
		return;
	}
	if (scatters && team->size > 2)
		limit = clt_min(limit, COLL_ROUND_LIMIT / team->size);
	state->tile = count;
	state->rounds = count > 0;
	if (count * size <= limit)
		return;
	/* Equal tiles, so that each fills just the lines that the last has read. */
	most = elements_in(limit, size);
	state->tile = clt_min(
		most, clt_align_up(divide_up(count, divide_up(count, most)), CLT_CACHE_LINE));
	state->rounds = divide_up(count, state->tile);
}

static int copy_alone(const struct coll_team *team)
{
	const struct coll_call *call = team->call;
	size_t count = call->kind == COLL_REDUCE_SCATTER ? piece_start(call, 1) : call->count;

	if (call->kind != COLL_BARRIER && count)
		memmove(call->receive.base, call->send.base, count * call->op->size);
	return 0;
}

int reduce_start(struct coll_team *team)
{
	const struct coll_call *call = team->call;
	size_t len = call->count * op_of(call)->size;

	if (team->size == 1)
		return copy_alone(team);
	if (len <= TREE_LIMIT && call->kind != COLL_REDUCE_SCATTER &&
	    (team->size == 2 || !team->is_crowded))
		return len || call->kind == COLL_BARRIER ? tree_start(team, len) : 0;
	if (call->kind == COLL_REDUCE_SCATTER && team->is_large &&
	    piece_start(call, team->size) * call->op->size <=
		    clt_min(SLOT_SIZE * team->size, COLL_ELEMENT_LIMIT))
		return halving_start(team);
	team->reduce = (struct reduce_state){ .rounds = 1 };
	if (call->kind != COLL_BARRIER)
		plan(team);
	team->advance = reduce_advance;
	return reduce_advance(team);
}
