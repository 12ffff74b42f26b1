/*
 * Prints the counts in docs/collectives.md. Ours come from running each call among members that
 * have a core each. Open MPI's follow from the algorithm that coll/tuned 4.1.4 picks.
 */
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "coll/counted.h"
#include "coll/members.h"
#include "coll/team.h"
#include "support/test.h"

enum {
	MOST_MEMBERS = 128,
	LONGEST = 240000,
	EAGER_LIMIT = 4096, /* of btl/vader, above which the receiver copies from the sender */
};

/* A member reads a line for each message, and the lines of all that it copies or adds. */
struct counts {
	size_t steps, lines, copied;
};

static size_t lines_read[MOST_MEMBERS], bytes_copied;
static unsigned running;

static size_t lines_in(size_t len)
{
	return (len + CLT_CACHE_LINE - 1) / CLT_CACHE_LINE;
}

/* It copies nothing. Short copies that follow each other through one line count that once. */
void *counted_copy(void *to, const void *from, size_t len)
{
	static uintptr_t last_end[MOST_MEMBERS];
	size_t before = (uintptr_t)from == last_end[running] ? (uintptr_t)from % CLT_CACHE_LINE : 0;

	lines_read[running] += lines_in(before + len) - lines_in(before);
	last_end[running] = (uintptr_t)from + len;
	bytes_copied += len;
	return to;
}

void stage_at(struct stage_tuners *tuners, bool is_swapped, char *to, const struct buffer *buffer,
	      size_t offset, size_t len)
{
	counted_copy(to, (char *)buffer->iov[0].iov_base + offset, len);
}

void unstage(struct stage_tuners *tuners, const struct buffer *buffer, size_t offset,
	     const void *payload, size_t len)
{
	counted_copy(NULL, payload, len);
}

static void counted_add(const struct coll_op *op, const void *left, const void *right, void *out,
			size_t count)
{
	lines_read[running] += 2 * lines_in(count * op->size);
}

/* Takes back, or publishes again, all that the member has posted since those counts. */
static void show_posts(struct coll_team *team, const uint64_t *since, bool shows)
{
	for (unsigned to = 0; to < team->size; to++) {
		const struct outbox *out = &team->peers[to].out;

		for (uint64_t at = since[to]; at < out->posted; at++) {
			union slot_head head = { .word = out->slots[at & out->mask].head };

			head.number = (uint16_t)(at + shows);
			out->slots[at & out->mask].head = head.word;
		}
	}
}

static size_t messages_taken(const struct coll_team *team)
{
	size_t count = 0;

	for (unsigned from = 0; from < team->size; from++)
		count += team->peers[from].in[LANE_PAIR].taken +
			 team->peers[from].in[LANE_EVERYONE].taken;
	return count;
}

/* What is sent in one step can be read only in the next. */
static struct counts count_ours(unsigned size, enum coll_kind kind, size_t len)
{
	static _Alignas(CLT_CACHE_LINE) char input[LONGEST], output[LONGEST];
	static uint64_t posted[MOST_MEMBERS][MOST_MEMBERS];
	const struct coll_call call = { kind, .send = { input, .len = len },
					.receive = { output, .len = len },
					.op = &(struct coll_op){ counted_add, 8, true },
					.count = len / 8 };
	struct coll_team **teams = members_form(size, false);
	struct counts counts = { 0 };
	bool is_done[MOST_MEMBERS] = { false };

	memset(lines_read, 0, sizeof(lines_read));
	bytes_copied = 0;
	for (unsigned left = size, step = 0; left; step++) {
		for (running = 0; running < size; running++) {
			struct coll_team *team = teams[running];
			size_t taken = messages_taken(team);

			for (unsigned to = 0; to < size; to++)
				posted[running][to] = team->peers[to].out.posted;
			if (!is_done[running] &&
			    !(step ? coll_advance(team) : coll_start(team, &call))) {
				is_done[running] = true;
				left--;
			}
			if (messages_taken(team) > taken)
				counts.steps = step;
			show_posts(team, posted[running], false);
		}
		for (unsigned member = 0; member < size; member++)
			show_posts(teams[member], posted[member], true);
		assert_true(step < 100);
	}
	for (unsigned member = 0; member < size; member++)
		counts.lines =
			clt_max(counts.lines, lines_read[member] + messages_taken(teams[member]));
	counts.copied = bytes_copied;
	members_close(teams, size);
	return counts;
}

/* These give the lines that one of Open MPI's messages reads at each end, and what it copies. */
static size_t to_send(size_t len)
{
	return len <= EAGER_LIMIT ? lines_in(len) : 0;
}

static size_t to_receive(size_t len)
{
	return 1 + lines_in(len);
}

static size_t to_copy(size_t len)
{
	return len <= EAGER_LIMIT ? 2 * len : len;
}

static size_t to_add(size_t len)
{
	return 2 * lines_in(len);
}

static size_t levels_of(unsigned size)
{
	return (size_t)__builtin_ctz(size);
}

static struct counts recursive_doubling(unsigned size, size_t len)
{
	size_t levels = levels_of(size);

	return (struct counts){ levels, levels * (to_send(len) + to_receive(len) + to_add(len)),
				size * levels * to_copy(len) };
}

/* Recursive halving after a copy of the input, and with two passes recursive doubling too. */
static struct counts halving(unsigned size, size_t len, size_t passes)
{
	struct counts counts = { passes * levels_of(size), lines_in(len), size * len };

	for (size_t parts = 2; parts <= size; parts *= 2) {
		size_t part = len / parts;

		counts.lines += passes * (to_send(part) + to_receive(part)) + to_add(part);
		counts.copied += passes * size * to_copy(part);
	}
	return counts;
}

/* A binary tree for the shortest among 8, and otherwise a binomial one. */
static struct counts their_reduce(unsigned size, size_t len)
{
	bool is_binary = size == 8 && len == 8;
	size_t children = is_binary ? 2 : levels_of(size);

	return (struct counts){ levels_of(size),
				children * (to_receive(len) + to_add(len)) +
					is_binary * to_send(len),
				(size - 1) * to_copy(len) };
}

/* Of the lengths here, only 128 ranks broadcast long ones as part of an allreduce. */
static struct counts their_broadcast(unsigned size, size_t len)
{
	size_t levels = levels_of(size), children = size == 32 ? levels - 1 : 2;

	return (struct counts){ levels, to_receive(len) + children * to_send(len),
				(size - 1) * to_copy(len) };
}

static struct counts their_allreduce(unsigned size, size_t len)
{
	struct counts up = their_reduce(size, len), down = their_broadcast(size, len);

	if (size == 128 && len < LONGEST)
		return (struct counts){ up.steps + down.steps, up.lines, up.copied + down.copied };
	return len <= 8 ? recursive_doubling(size, len) : halving(size, len, 2);
}

/* Where it picks a butterfly instead, that needs the same and one step more. */
static struct counts their_reduce_scatter(unsigned size, size_t len)
{
	return halving(size, size * len, 1);
}

/* From 32 ranks on, the shortest is a reduce and a binomial scatter. */
static struct counts their_reduce_scatter_block(unsigned size, size_t len)
{
	struct counts counts = their_reduce(size, size * len);

	if (size < 32 || len > 8)
		return their_reduce_scatter(size, len);
	counts.steps *= 2;
	for (size_t parts = 2; parts <= size; parts *= 2) {
		counts.lines += to_send(size * len / parts);
		counts.copied += parts / 2 * to_copy(size * len / parts);
	}
	return counts;
}

/* These three send a message for each piece, and copy the rank's own. */
static struct counts their_gather(unsigned size, size_t len)
{
	return (struct counts){ 1, (size - 1) * to_receive(len) + lines_in(len),
				(size - 1) * to_copy(len) + len };
}

static struct counts their_scatter(unsigned size, size_t len)
{
	return (struct counts){ 1,
				clt_max((size - 1) * to_send(len) + lines_in(len), to_receive(len)),
				their_gather(size, len).copied };
}

static struct counts their_alltoall(unsigned size, size_t len)
{
	struct counts one = their_gather(size, len);

	return (struct counts){ 1, one.lines + (size - 1) * to_send(len), size * one.copied };
}

/* What coll/cleat runs in a large team. It passes the rest on to Open MPI's algorithms. */
static const struct {
	const char *name;
	enum coll_kind kind;
	size_t longest;
	struct counts (*theirs)(unsigned size, size_t len);
} calls[] = {
	{ "Barrier", COLL_BARRIER, 0, recursive_doubling },
	{ "Allreduce", COLL_ALLREDUCE, LONGEST, their_allreduce },
	{ "Reduce", COLL_REDUCE, LONGEST, their_reduce },
	{ "Reduce_scatter", COLL_REDUCE_SCATTER, LONGEST, their_reduce_scatter },
	{ "Reduce_scatter_block", COLL_REDUCE_SCATTER, 8, their_reduce_scatter_block },
	{ "Bcast", COLL_BROADCAST, COLL_STAGED_LIMIT, their_broadcast },
	{ "Gatherv", COLL_GATHER, LONGEST, their_gather },
	{ "Scatterv", COLL_SCATTER, LONGEST, their_scatter },
	{ "Alltoallv, w", COLL_ALLTOALL, LONGEST, their_alltoall },
};

/* Gives whether ours needs more. A reduce-scatter's length is its input's, if that is enough. */
static bool print_row(size_t call, size_t len, unsigned size)
{
	enum coll_kind kind = calls[call].kind;
	size_t pieces = kind == COLL_REDUCE_SCATTER ? size : 1;
	size_t each = len ? clt_max(clt_align_down(len / pieces, 8), 8) : 0;
	struct counts ours = count_ours(size, kind, each), theirs = calls[call].theirs(size, each);

	printf("| %s | %zu | %u | %zu | %zu | %zu | %zu | %zu | %zu |\n", calls[call].name,
	       each * pieces, size, ours.steps, theirs.steps, ours.lines, theirs.lines, ours.copied,
	       theirs.copied);
	return ours.steps > theirs.steps || ours.lines > theirs.lines ||
	       ours.copied > theirs.copied;
}

static void none_needs_more_than_open_mpis(void **state)
{
	static const size_t lens[] = { 8, 8192, LONGEST };
	unsigned worse = 0;

	for (size_t call = 0; call < CLT_COUNT(calls); call++)
		for (size_t i = 0; i < CLT_COUNT(lens) && (!i || lens[i] <= calls[call].longest);
		     i++)
			for (unsigned size = 8; size <= MOST_MEMBERS; size *= 4)
				worse += print_row(call, clt_min(lens[i], calls[call].longest),
						   size);
	assert_int_equal(worse, 0);
}

int main(void)
{
	const struct CMUnitTest tests[] = { cmocka_unit_test(none_needs_more_than_open_mpis) };

	return cmocka_run_group_tests(tests, NULL, NULL);
}
