/* Every kind of call against a plain model, with members that run in a random order. */
#include <rdma/fi_errno.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/linux.h"
#include "base/sys.h"
#include "base/table.h"
#include "coll/members.h"
#include "coll/team.h"
#include "support/test.h"

enum {
	MOST_MEMBERS = 33
};

#define BLANK 0xa5a5a5a5a5a5a5a5ULL

/* What all members know of one call. Lengths are in words. */
struct plan {
	uint64_t seed;
	unsigned size, root;
	enum coll_kind kind;
	bool in_place, is_uneven;
	size_t count, element; /* the most in a piece, and the words in each */
	size_t starts[MOST_MEMBERS + 1];
};

struct member {
	struct coll_call call;
	struct coll_op op;
	struct plan plan;
	unsigned me, calls;
	bool is_calling;
	uint64_t *input, *output;
};

static uint64_t draw(uint64_t *state, uint64_t limit)
{
	*state += 0x9e3779b97f4a7c15;
	return (clt_mix(*state) >> 16) % limit;
}

/* Neither commutative nor associative, so any other order or grouping shows. */
static uint64_t blend(uint64_t left, uint64_t right)
{
	return left * 3 + (right ^ right >> 7) * 5;
}

static void combine(const struct coll_op *op, const void *left, const void *right, void *out,
		    size_t count)
{
	for (size_t i = 0; i < count * op->size / 8; i++)
		((uint64_t *)out)[i] =
			blend(((const uint64_t *)left)[i], ((const uint64_t *)right)[i]);
}

static bool reduces(const struct plan *plan)
{
	return plan->kind <= COLL_REDUCE_SCATTER;
}

static uint64_t word(const struct plan *plan, unsigned from, unsigned to, size_t at)
{
	return (plan->seed + from * 1000003ULL + to * 7919ULL) * 0x9e3779b97f4a7c15 + at * 0x10001;
}

static uint64_t sum(const struct plan *plan, size_t at)
{
	unsigned width = coll_tree_width(plan->size), member = 0;
	uint64_t terms[MOST_MEMBERS] = { 0 };

	for (unsigned place = 0; place < width; place++) {
		terms[place] = word(plan, member++, 0, at);
		if (place < plan->size - width)
			terms[place] = blend(terms[place], word(plan, member++, 0, at));
	}
	for (; width > 1; width /= 2)
		for (size_t place = 0; place < width / 2; place++)
			terms[place] = blend(terms[2 * place], terms[2 * place + 1]);
	return terms[0];
}

/* The same both ways, as an all-to-all in place needs. A quarter of the uneven ones are empty. */
static size_t piece_len(const struct plan *plan, unsigned from, unsigned to)
{
	uint64_t state = plan->seed + from + (plan->kind == COLL_ALLGATHER ? 0 : to);

	if (!plan->is_uneven)
		return plan->count;
	return draw(&state, 4) ? draw(&state, plan->count + 1) : 0;
}

/* Runs of one kind and root let members get far ahead of each other. */
static struct plan make_plan(unsigned size, unsigned number, size_t most_words)
{
	uint64_t run = number / 3 * 977 + size, state = number * 1009 + size;
	struct plan plan = { .seed = state, .size = size, .element = 1 };

	plan.kind = draw(&run, COLL_ALLTOALL + 1);
	plan.root = draw(&run, size);
	plan.in_place = draw(&state, 2) && plan.kind != COLL_BROADCAST;
	plan.is_uneven =
		draw(&state, 2) && plan.kind >= COLL_REDUCE_SCATTER && plan.kind != COLL_BROADCAST;
	if (plan.kind == COLL_REDUCE_SCATTER || plan.kind > COLL_BROADCAST)
		most_words /= size;
	plan.count = draw(&state, (most_words >> draw(&state, 2) * draw(&state, 16)) + 2);
	if (reduces(&plan) && !draw(&state, 3)) {
		plan.element = (size_t[]){ 3, 100, 4096 }[draw(&state, 3)];
		if (!coll_takes_element(size, plan.element * 8))
			plan.element = 900;
		plan.count = plan.count / plan.element + 1;
	}
	for (unsigned member = 0; member < size; member++)
		plan.starts[member + 1] = plan.starts[member] + piece_len(&plan, member, 0);
	return plan;
}

static bool sends(const struct plan *plan, unsigned from, unsigned to)
{
	if (plan->kind == COLL_GATHER)
		return to == plan->root;
	return plan->kind == COLL_ALLGATHER || plan->kind == COLL_ALLTOALL || from == plan->root;
}

static bool is_same_for_all(const struct plan *plan)
{
	return plan->kind == COLL_BROADCAST || plan->kind == COLL_ALLGATHER;
}

static bool send_piece(const struct coll_side *side, unsigned to, struct buffer *buffer)
{
	const struct member *member = CLT_CONTAINER(side, struct member, call.send);

	to = to == COLL_EVERYONE ? member->me : to;
	buffer_set_one(buffer, side->base + to * side->stride,
		       8 * piece_len(&member->plan, member->me, to));
	return true;
}

static bool receive_piece(const struct coll_side *side, unsigned from, struct buffer *buffer)
{
	const struct member *member = CLT_CONTAINER(side, struct member, call.receive);

	buffer_set_one(buffer, side->base + from * side->stride,
		       8 * piece_len(&member->plan, from, member->me));
	return true;
}

static size_t input_words(const struct plan *plan)
{
	if (plan->kind == COLL_REDUCE_SCATTER)
		return plan->starts[plan->size] * plan->element;
	return plan->count * (reduces(plan) ? plan->element : plan->size);
}

static uint64_t *new_blank(size_t words)
{
	return memset(malloc(8 * words + 8), 0xa5, 8 * words + 8);
}

static void prepare_move(struct member *member)
{
	const struct plan *plan = &member->plan;
	struct coll_call *call = &member->call;
	unsigned me = member->me;

	call->send.len = call->receive.len = 8 * plan->count;
	call->send.stride = is_same_for_all(plan) ? 0 : (ptrdiff_t)(8 * plan->count);
	call->receive.stride = (ptrdiff_t)(8 * plan->count);
	call->send.piece = plan->is_uneven ? send_piece : NULL;
	call->receive.piece = plan->is_uneven ? receive_piece : NULL;
	if (plan->in_place && plan->kind == COLL_ALLTOALL)
		call->send.base = call->receive.base;
	for (unsigned to = 0; to < (is_same_for_all(plan) ? 1 : plan->size); to++)
		for (size_t at = 0, len = piece_len(plan, me, to); at < len; at++)
			((uint64_t *)call->send.base)[to * plan->count + at] =
				word(plan, me, to, at);
}

static void prepare(struct member *member)
{
	const struct plan *plan = &member->plan;
	size_t words = input_words(plan);

	member->input = new_blank(words);
	member->output = new_blank(words);
	member->op = (struct coll_op){ combine, 8 * plan->element, plan->seed % 2 };
	member->call = (struct coll_call){ plan->kind,
					   plan->root,
					   plan->in_place,
					   .send.base = (char *)member->input,
					   .receive.base = (char *)member->output,
					   .op = &member->op,
					   .count = plan->count,
					   .starts = plan->is_uneven ? plan->starts : NULL };
	if (!reduces(plan)) {
		prepare_move(member);
		return;
	}
	if (plan->in_place)
		member->call.send.base = member->call.receive.base;
	for (size_t at = 0; at < words; at++)
		((uint64_t *)member->call.send.base)[at] = word(plan, member->me, 0, at);
}

static size_t wrong_in_move(const struct member *member)
{
	const struct plan *plan = &member->plan;
	unsigned me = member->me;
	size_t wrong = 0;

	for (unsigned from = 0; from < plan->size; from++) {
		bool stays = from == me && plan->kind != COLL_ALLTOALL &&
			     (plan->in_place || plan->kind == COLL_BROADCAST);
		size_t len = sends(plan, from, me) && !stays ? piece_len(plan, from, me) : 0;

		for (size_t at = 0; at < plan->count; at++)
			wrong += member->output[from * plan->count + at] !=
				 (at < len ? word(plan, from, is_same_for_all(plan) ? 0 : me, at)
					   : BLANK);
	}
	return wrong;
}

static size_t wrong_in_reduction(const struct member *member)
{
	const struct plan *plan = &member->plan;
	size_t first = 0, words = input_words(plan), len = words, wrong = 0;

	if (plan->kind == COLL_REDUCE_SCATTER) {
		first = plan->starts[member->me] * plan->element;
		len = plan->starts[member->me + 1] * plan->element - first;
	} else if (plan->kind == COLL_BARRIER ||
		   (plan->kind == COLL_REDUCE && plan->root != member->me)) {
		len = 0;
	}
	for (size_t at = 0; at < words; at++)
		wrong += member->output[at] != (at < len         ? sum(plan, first + at)
						: plan->in_place ? word(plan, member->me, 0, at)
								 : BLANK);
	return wrong;
}

static void finish(struct member *members, struct member *member)
{
	const struct plan *plan = &member->plan;
	size_t wrong = reduces(plan) ? wrong_in_reduction(member) : wrong_in_move(member);

	for (unsigned other = 0; plan->kind == COLL_BARRIER && other < plan->size; other++)
		wrong += members[other].calls + members[other].is_calling <= member->calls;
	if (wrong || member->output[input_words(plan)] != BLANK)
		fail_msg("member %u of %u, call %u of kind %u, count %zu", member->me, plan->size,
			 member->calls, plan->kind, plan->count);
	free(member->input);
	free(member->output);
	member->is_calling = false;
	member->calls++;
}

/* It closes the teams. */
static void run_calls_in(struct coll_team **teams, unsigned calls, size_t most_words)
{
	unsigned size = teams[0]->size;
	bool is_crowded = teams[0]->is_crowded;
	struct member *members = calloc(size, sizeof(*members));
	uint64_t state = size;

	for (unsigned done = 0, waits = 0, me = 0; done < size;) {
		struct member *member = &members[me];
		int status = -FI_EAGAIN;

		if (member->is_calling) {
			status = coll_advance(teams[me]);
		} else if (member->calls < calls) {
			member->me = me;
			member->plan =
				make_plan(size, member->calls + is_crowded * calls, most_words);
			member->is_calling = true;
			prepare(member);
			status = coll_start(teams[me], &member->call);
		}
		if (status == -FI_EAGAIN) {
			assert_true(++waits < 1000000);
			me = draw(&state, size);
			continue;
		}
		assert_ok(status);
		finish(members, member);
		waits = 0;
		/* A member that leaves early takes nothing from the others. */
		if (member->calls == calls) {
			coll_close(teams[me]);
			teams[me] = NULL;
			done++;
		}
	}
	free(members);
	members_close(teams, size);
}

static void run_calls(unsigned size, bool is_crowded, unsigned calls, size_t most_words)
{
	run_calls_in(members_form(size, is_crowded), calls, most_words);
}

static unsigned effort(void)
{
	return getenv("CLEAT_TEST_FULL") ? 200 : SANITIZED ? 1 : 5;
}

static void short_calls_are_right(void **state)
{
	static const unsigned sizes[] = { 1, 2, 3, 4, 7, 12, MOST_MEMBERS };

	for (size_t i = 0; i < 2 * (CLT_COUNT(sizes) - SANITIZED); i++)
		run_calls(sizes[i / 2], i % 2, effort() * 120 / sizes[i / 2], 600);
}

static void long_calls_are_right(void **state)
{
	static const unsigned sizes[] = { 2, 3, 6 };

	for (size_t i = 0; i < 2 * (CLT_COUNT(sizes) - SANITIZED); i++)
		run_calls(sizes[i / 2], i % 2, effort() * 24 / sizes[i / 2], 200000);
}

static void a_large_team_is_right(void **state)
{
	run_calls(8, false, effort() * 6, 600);
	run_calls(11, false, effort() * 6, 100);
	run_calls(9, false, effort() * 3, 60000);
}

static unsigned reads, reads_between_faults;

static int fail_some_reads(const char *call)
{
	return strstr(call, "process_vm_readv") && ++reads % reads_between_faults == 0 ? EPERM : 0;
}

/* A member sends no RTS after its first decline, so each new team has only a few calls. */
static void declined_pieces_are_staged(void **state)
{
	clt_fault_hook = fail_some_reads;
	for (reads_between_faults = 1; reads_between_faults <= 1 + effort();
	     reads_between_faults++) {
		unsigned size = 2 + reads_between_faults % 4;
		struct coll_team **teams = members_form(size, reads_between_faults % 2);

		for (unsigned member = 0; member < size; member++)
			coll_enable(teams[member], ENGINE_COPY_DIRECT);
		run_calls_in(teams, 20 + reads_between_faults % 7, 60000);
	}
	clt_fault_hook = NULL;
	assert_true(reads > reads_between_faults);
}

static struct coll_call broadcast_of(void *bytes, size_t len)
{
	return (struct coll_call){ COLL_BROADCAST, .send = { bytes, .len = len },
				   .receive = { bytes, .len = len } };
}

/* With more bytes than a slot has, it is staging that fills. */
static void a_root_waits_when_its_ring_is_full(void **state)
{
	for (size_t len = 8; len < 100000; len *= 70) {
		struct coll_team **teams = members_form(3, false);
		unsigned *sent = calloc(1, len), *got = calloc(1, len), read = 0;
		struct coll_call send = broadcast_of(sent, len), receive = broadcast_of(got, len);

		while (!coll_start(teams[0], &send))
			assert_true(++*sent < 1000);
		for (unsigned member = 1; member < 3; member++) {
			assert_int_equal(coll_advance(teams[0]), -FI_EAGAIN);
			for (read = 0; read < *sent; read++) {
				assert_ok(coll_start(teams[member], &receive));
				assert_int_equal(*got, read);
			}
		}
		assert_ok(coll_advance(teams[0]));
		members_close(teams, 3);
		free(sent);
		free(got);
	}
}

static void a_long_piece_is_cut_and_the_team_goes_on(void **state)
{
	struct coll_team **teams = members_form(2, false);
	char sent[] = "abcdef", got[] = "......";
	struct coll_call send = broadcast_of(sent, 6), cut = broadcast_of(got, 2),
			 whole = broadcast_of(got, 6);

	assert_ok(coll_start(teams[0], &send));
	assert_int_equal(coll_start(teams[1], &cut), -FI_ETRUNC);
	assert_string_equal(got, "ab....");
	assert_ok(coll_start(teams[0], &send));
	assert_ok(coll_start(teams[1], &whole));
	assert_string_equal(got, sent);
	members_close(teams, 2);
}

static void pack_nothing(struct packer *packer, size_t offset, void *to, size_t len)
{
}

static void unpack_nothing(struct packer *packer, size_t offset, const void *from, size_t len)
{
}

/* Member 0 has 2 GiB for member 2, and the others have a byte for member 0. */
static bool lopsided_piece(const struct coll_side *side, unsigned peer, struct buffer *buffer)
{
	static struct packer packer = { pack_nothing, unpack_nothing, .memory = MEMORY_HOST };
	unsigned me = (unsigned)side->len, from = side->stride ? me : peer, to = me + peer - from;

	*buffer = (struct buffer){ from ? !to : to == 2 ? 2048 * CLT_MIB : 0, .packer = &packer };
	return true;
}

/* A message also says how much its writer had taken, which may be long ago when it is read. */
static void an_old_message_frees_no_staging(void **state)
{
	struct coll_team **teams = members_form(3, false);
	const struct outbox *out = &teams[0]->peers[2].out;
	struct coll_call calls[3];

	for (size_t me = 0; me < 3; me++)
		calls[me] = (struct coll_call){ COLL_ALLTOALL,
						.send = { NULL, me, true, lopsided_piece },
						.receive = { NULL, me, false, lopsided_piece } };
	assert_int_equal(coll_start(teams[2], &calls[2]), -FI_EAGAIN);
	assert_int_equal(coll_start(teams[0], &calls[0]), -FI_EAGAIN);
	while (teams[0]->move.send.is_open) {
		assert_int_equal(coll_advance(teams[2]), -FI_EAGAIN);
		assert_int_equal(coll_advance(teams[0]), -FI_EAGAIN);
	}
	assert_ok(coll_start(teams[1], &calls[1]));
	assert_ok(coll_advance(teams[0]));
	assert_true(out->taken < out->posted);
	assert_ok(coll_advance(teams[2]));
	members_close(teams, 3);
}

static void libfabric_operations_reduce(void **state)
{
	struct coll_team **teams = members_form(2, false);
	double values[2][2] = { { 1.5, -2 }, { 4, -3 } };
	struct coll_call calls[2];
	struct coll_atomic_op op;

	assert_int_equal(coll_atomic_op_size(FI_BXOR, FI_DOUBLE), 0);
	assert_int_equal(coll_atomic_op_size(FI_CSWAP, FI_UINT64), 0);
	coll_atomic_op_set(&op, FI_MAX, FI_DOUBLE, coll_atomic_op_size(FI_MAX, FI_DOUBLE));
	for (unsigned me = 0; me < 2; me++) {
		calls[me] = (struct coll_call){ COLL_ALLREDUCE, .send.base = (char *)values[me],
						.receive.base = (char *)values[me], .op = &op.op,
						.count = 2 };
		assert_int_equal(coll_start(teams[me], &calls[me]), me ? 0 : -FI_EAGAIN);
	}
	assert_ok(coll_advance(teams[0]));
	assert_true(values[0][0] == 4 && values[0][1] == -2);
	assert_memory_equal(values[0], values[1], sizeof(values[0]));
	members_close(teams, 2);
}

/* Members 0 and 1 share a core, and member 2 has another. */
static void a_member_keeps_its_core_only_if_it_is_next(void **state)
{
	static const struct coll_call barrier = { .kind = COLL_BARRIER };
	struct coll_team **teams = members_form(3, true);
	char byte = 0;
	struct coll_call broadcast = broadcast_of(&byte, 1);

	for (unsigned me = 0; me < 3; me++) {
		teams[me]->head->core = me == 2;
		teams[me]->crowd.is_whole_host = true;
		teams[me]->crowd.mates[0] = !me;
		teams[me]->crowd.mate_count = me < 2;
	}
	for (unsigned me = 0; me < 2; me++) {
		assert_int_equal(coll_start(teams[me], &barrier), -FI_EAGAIN);
		assert_int_equal(crowd_keeps_core(teams[me], 1), me == 1);
	}
	assert_false(crowd_keeps_core(teams[1], 1000));
	assert_ok(coll_start(teams[2], &barrier));
	for (unsigned me = 0; me < 2; me++)
		assert_ok(coll_advance(teams[me]));
	for (unsigned turn = 0; turn < 2; turn++) {
		broadcast.root = turn ? 1 : 2;
		for (unsigned i = 0; i < 3; i++)
			assert_ok(coll_start(teams[(broadcast.root + i) % 3], &broadcast));
	}
	broadcast.root = 2;
	for (unsigned me = 0; me < 2; me++) {
		assert_int_equal(coll_start(teams[me], &broadcast), -FI_EAGAIN);
		assert_int_equal(crowd_keeps_core(teams[me], 1), me == 1);
	}
	assert_false(crowd_keeps_core(teams[1], 1000));
	members_close(teams, 3);
}

static void yield(bool gives_way)
{
	sched_yield();
}

static void a_dead_member_fails_the_call(void **state)
{
	static const struct coll_call barrier = { .kind = COLL_BARRIER };
	struct coll_team *team;
	int ends[2];
	uint64_t cookie;
	pid_t child;

	assert_ok(pipe(ends));
	if (!(child = fork())) {
		if (coll_create(2, 0, &team))
			_exit(1);
		cookie = coll_cookie(team);
		_exit(write(ends[1], &cookie, sizeof(cookie)) < 0 || pause());
	}
	close(ends[1]);
	assert_int_equal(read(ends[0], &cookie, sizeof(cookie)), sizeof(cookie));
	close(ends[0]);
	assert_int_equal(member_attach(cookie, 3, 1, &team), -EPROTO);
	coll_close(team);
	assert_ok(member_attach(cookie, 2, 1, &team));
	coll_enable(team, ENGINE_COPY_AUTO);
	assert_int_equal(coll_start(team, &barrier), -FI_EAGAIN);
	assert_int_equal(coll_advance(team), -FI_EAGAIN);
	kill(child, SIGKILL);
	waitpid(child, NULL, 0);
	usleep(50000);
	assert_int_equal(coll_advance(team), -FI_ECONNRESET);
	assert_int_equal(coll_run(team, &barrier, yield, false), -FI_ECONNRESET);
	coll_close(team);
	assert_int_equal(member_attach(cookie, 2, 1, &team), -ENOENT);
	coll_close(team);
}

static atomic_int calls_until_fault;

static int fail_one(const char *call)
{
	return clt_thread_id() == getpid() && calls_until_fault-- == 0 ? ENOMEM : 0;
}

static void a_shortage_gives_an_error(void **state)
{
	unsigned failures = 0;

	for (int first = 0; calls_until_fault <= 0; first++) {
		struct coll_team *team = NULL;

		calls_until_fault = first;
		clt_fault_hook = fail_one;
		failures += coll_create(2, 0, &team) < 0 && !team;
		clt_fault_hook = NULL;
		coll_close(team);
	}
	assert_true(failures >= 8);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(a_dead_member_fails_the_call),
		cmocka_unit_test(short_calls_are_right),
		cmocka_unit_test(long_calls_are_right),
		cmocka_unit_test(a_large_team_is_right),
		cmocka_unit_test(declined_pieces_are_staged),
		cmocka_unit_test(a_root_waits_when_its_ring_is_full),
		cmocka_unit_test(a_long_piece_is_cut_and_the_team_goes_on),
		cmocka_unit_test(an_old_message_frees_no_staging),
		cmocka_unit_test(libfabric_operations_reduce),
		cmocka_unit_test(a_member_keeps_its_core_only_if_it_is_next),
		cmocka_unit_test(a_shortage_gives_an_error),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
