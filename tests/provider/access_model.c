/*
 * Random registration, access, messages and closing, against a model of the target's bytes and
 * keys. A batch is in flight together, under the orders that are advertised and a fence where none
 * is. SEED picks the first seed and SEEDS how many follow it.
 */
#include <stdio.h>

#include "provider/one_sided.h"

enum {
	ARENA = 200000,
	KEYS = 6,
	BATCH = 8,
	SOURCE = ARENA / 2 + GUARD,
	STEPS = 400,
	DEFAULT_SEEDS = SANITIZED ? 3 : 12,
};

enum kind {
	WRITE,
	READ,
	ATOMIC,
	SEND,
	KINDS
};

static const uint64_t rights_of[KINDS] = { FI_REMOTE_WRITE, FI_REMOTE_READ, ANY_ACCESS, 0 };

struct arena {
	struct cleat_shared *shared; /* NULL for private memory */
	char *bytes, *expected;
};

struct key {
	struct fid_mr *mr;
	struct arena *arena;
	size_t start, len;
	uint64_t rights;
};

struct step {
	enum kind kind;
	uint64_t number; /* of its key */
	size_t offset, len;
	char *target; /* in the model, or NULL if it reaches none */
	int error;
};

struct outcome {
	struct step step;
	char *buf, *expected; /* what the buffer must hold at the end */
	bool seen;
};

struct model {
	uint64_t state;
	struct endpoint *from, *to;
	struct arena arenas[3];
	struct key keys[KEYS];
	struct outcome batch[BATCH];
	char *sources;                           /* shared, for messages */
	size_t posted, fenced, sends, unmatched; /* of the batch */
	size_t successes, pairs[KINDS][KINDS];
};

static size_t draw(struct model *model, size_t bound)
{
	model->state = model->state * 6364136223846793005 + 1442695040888963407;
	return (model->state >> 33) % bound;
}

static size_t draw_len(struct model *model)
{
	static const size_t bounds[] = { 9, 100, 5000, ARENA / 2 };

	return draw(model, bounds[draw(model, CLT_COUNT(bounds))]);
}

static void toggle_key(struct model *model, uint64_t number)
{
	struct key *key = &model->keys[number];

	if (key->mr) {
		region_close(model->to, key->mr);
		key->mr = NULL;
		return;
	}
	key->arena = &model->arenas[draw(model, CLT_COUNT(model->arenas))];
	key->start = draw(model, ARENA / 4);
	key->len = ARENA / 2 + draw(model, ARENA / 4);
	key->rights = draw(model, 3)   ? ANY_ACCESS
		      : draw(model, 2) ? FI_REMOTE_READ
				       : FI_REMOTE_WRITE;
	key->mr = region_open(model->to, key->arena->bytes + key->start, key->len, key->rights,
			      number);
}

/* The new pages often get the old ones' address. */
static void renew_shared(struct model *model, struct arena *arena)
{
	for (size_t i = 0; i < KEYS; i++)
		if (model->keys[i].mr && model->keys[i].arena == arena)
			toggle_key(model, i);
	cleat_shared_release(arena->shared);
	arena->shared = shared_open(ARENA);
	arena->bytes = cleat_shared_base(arena->shared);
	blank_fill(arena->expected, ARENA);
}

static int judge(const struct key *key, size_t offset, size_t len, uint64_t rights)
{
	if (!key->mr)
		return FI_EKEYREJECTED;
	if (rights & ~key->rights)
		return FI_EACCES;
	return offset + len > key->len ? FI_EFAULT : 0;
}

static void add_in_model(char *target, const char *operands, char *results, size_t len)
{
	memcpy(results, target, len);
	for (size_t at = 0; at < len; at += sizeof(uint32_t)) {
		uint32_t sum, operand;

		memcpy(&sum, target + at, sizeof(sum));
		memcpy(&operand, operands + at, sizeof(operand));
		sum += operand;
		memcpy(target + at, &sum, sizeof(sum));
	}
}

/* Sends keep their order when they are matched, but not when their bytes arrive. */
static bool keeps_order(const struct model *model, enum kind first, enum kind second)
{
	static const uint64_t orders[KINDS][KINDS] = {
		[WRITE] = { FI_ORDER_WAW, FI_ORDER_RAW, FI_ORDER_RAW, FI_ORDER_SAW },
		[READ] = { FI_ORDER_WAR, FI_ORDER_RAR, FI_ORDER_WAR, FI_ORDER_SAR },
		[ATOMIC] = { FI_ORDER_WAW, FI_ORDER_RAW, FI_ORDER_ATOMIC_RAW, FI_ORDER_SAW },
		[SEND] = { FI_ORDER_WAS, FI_ORDER_RAS, FI_ORDER_RAS, 0 },
	};

	return model->from->info->tx_attr->msg_order & orders[first][second];
}

/* Gives FI_FENCE if no advertised order puts the step after an earlier one on the same bytes. */
static uint64_t fence_for(struct model *model, const struct step *step)
{
	uint64_t flags = 0;

	for (size_t i = model->fenced; step->target && i < model->posted; i++) {
		const struct step *earlier = &model->batch[i].step;

		if (!earlier->target || earlier->target >= step->target + step->len ||
		    step->target >= earlier->target + earlier->len)
			continue;
		model->pairs[earlier->kind][step->kind]++;
		if (!keeps_order(model, earlier->kind, step->kind))
			flags = FI_FENCE;
	}
	return flags;
}

/* Most steps aim at the bytes of the one before. */
static struct step draw_step(struct model *model)
{
	struct step step = { .kind = draw(model, KINDS), .number = draw(model, KEYS) };
	const struct key *key;

	step.len = step.kind == ATOMIC ? 4 * (1 + draw(model, 20)) : draw_len(model);
	step.offset = draw(model, ARENA / 2);
	if (model->posted && draw(model, 4)) {
		const struct step *last = &model->batch[model->posted - 1].step;

		step.number = last->number;
		step.offset = last->offset + (draw(model, 2) ? draw(model, last->len + 1) : 0);
	}
	key = &model->keys[step.number];
	step.error = judge(key, step.offset, step.len, rights_of[step.kind]);
	step.target = step.error ? NULL : key->arena->expected + key->start + step.offset;
	return step;
}

static void post_access(struct model *model, const struct outcome *outcome, char *operands,
			uint64_t flags)
{
	const struct step *step = &outcome->step;
	const struct endpoint *from = model->from;
	const struct fi_msg_rma rma = {
		.msg_iov = &(struct iovec){ outcome->buf, step->len },
		.iov_count = 1,
		.addr = from->peer,
		.rma_iov = &(struct fi_rma_iov){ step->offset, step->len, step->number },
		.rma_iov_count = 1,
		.context = outcome->buf,
	};
	const struct fi_msg_atomic sum = {
		.msg_iov = &(struct fi_ioc){ operands, step->len / 4 },
		.iov_count = 1,
		.addr = from->peer,
		.rma_iov = &(struct fi_rma_ioc){ step->offset, step->len / 4, step->number },
		.rma_iov_count = 1,
		.datatype = FI_UINT32,
		.op = FI_SUM,
		.context = outcome->buf,
	};
	struct fi_ioc result = { outcome->buf, step->len / 4 };

	if (step->kind == WRITE)
		POST(fi_writemsg(from->ep, &rma, flags));
	else if (step->kind == READ)
		POST(fi_readmsg(from->ep, &rma, flags));
	else
		POST(fi_fetch_atomicmsg(from->ep, &sum, &result, NULL, 1, flags));
}

/* The receive is in the region. A message with no place there gets its receive after the batch. */
static void post_message(struct model *model, struct outcome *outcome, uint64_t flags)
{
	const struct step *step = &outcome->step;
	const struct key *key = &model->keys[step->number];
	uint64_t tag = (uint64_t)(outcome - model->batch);

	if (draw(model, 2))
		outcome->buf =
			memcpy(model->sources + tag * SOURCE, outcome->buf, step->len + GUARD);
	if (step->target)
		POST(try_receive(model->to, FI_ADDR_UNSPEC,
				 key->arena->bytes + key->start + step->offset, step->len, tag, 0,
				 0));
	POST(try_send(model->from, outcome->buf, step->len, tag, flags));
	outcome->step.error = 0;
	model->sends++;
	model->unmatched += !step->target;
}

/* False if the batch must end, since a fence waits for the receives of long messages. */
static bool post_one(struct model *model)
{
	struct step step = draw_step(model);
	uint64_t flags = fence_for(model, &step), seed = draw(model, SIZE_MAX);
	char *operands = payload_new(step.kind == ATOMIC ? step.len : 0, ~seed);
	struct outcome *outcome = &model->batch[model->posted];

	if (flags && model->unmatched)
		return false;
	if (flags)
		model->fenced = model->posted;
	model->posted++;
	*outcome = (struct outcome){ step, payload_new(step.len, seed), payload_new(step.len, seed),
				     false };
	if (step.kind == SEND)
		post_message(model, outcome, flags);
	else
		post_access(model, outcome, operands, flags);
	if (!step.target)
		return true;
	if (step.kind == READ)
		memcpy(outcome->expected, step.target, step.len);
	else if (step.kind == ATOMIC)
		add_in_model(step.target, operands, outcome->expected, step.len);
	else
		memcpy(step.target, outcome->expected, step.len);
	model->successes++;
	return true;
}

static void check_completion(struct model *model)
{
	struct event event = await_event(model->from->tx);
	struct outcome *outcome = model->batch;

	while (outcome < model->batch + model->posted - 1 && outcome->buf != event.entry.op_context)
		outcome++;
	assert_ptr_equal(outcome->buf, event.entry.op_context);
	assert_false(outcome->seen);
	outcome->seen = true;
	assert_int_equal(event.entry.err, outcome->step.error);
	assert_ok(memcmp(outcome->buf, outcome->expected, outcome->step.len + GUARD));
}

static bool is_unmatched(const struct step *step)
{
	return step->kind == SEND && !step->target;
}

/* Nothing may wait for the receives that have yet to be posted. */
static void finish_batch(struct model *model)
{
	for (size_t i = 0; i < model->posted; i++)
		while (!model->batch[i].seen && !is_unmatched(&model->batch[i].step))
			check_completion(model);
	for (size_t i = 0; i < model->posted; i++) {
		if (is_unmatched(&model->batch[i].step))
			post_receive(model->to, model->batch[i].step.len, i);
		while (!model->batch[i].seen)
			check_completion(model);
	}
	expect_many_done(model->to->rx, model->sends);
}

/* Now and then the target is silent for long enough that reads go ahead without it. */
static void run_batch(struct model *model)
{
	size_t count = 1 + draw(model, BATCH);

	model->posted = model->fenced = model->sends = model->unmatched = 0;
	while (model->posted < count && post_one(model)) {
		model->to->paused = draw(model, 2);
		for (size_t turns = draw(model, 4) ? draw(model, 3) : 300; turns--;)
			progress();
		model->to->paused = false;
	}
	finish_batch(model);
	for (size_t i = 0; i < CLT_COUNT(model->arenas); i++)
		assert_ok(memcmp(model->arenas[i].bytes, model->arenas[i].expected, ARENA));
	free_buffers();
}

static void run_model(uint64_t seed)
{
	static const char *const copies[] = { "auto", "staged", "direct" };
	static char private[ARENA], expected[3][ARENA];
	struct model model = { .state = seed };

	print_message("seed %ju\n", (uintmax_t)seed);
	setenv("FI_CLEAT_COPY", copies[seed % CLT_COUNT(copies)], 1);
	open_pair(&(struct options){ .caps = ONE_SIDED | FI_FENCE,
				     .msg_order = seed % 2 ? FI_ORDER_RAW : 0 },
		  &model.from, &model.to);
	model.sources = shared_new(BATCH * SOURCE);
	model.arenas[0] = (struct arena){ NULL, private, memcpy(expected[0], private, ARENA) };
	for (size_t i = 1; i < CLT_COUNT(model.arenas); i++) {
		model.arenas[i].expected = expected[i];
		renew_shared(&model, &model.arenas[i]);
	}
	for (int step = 0; step < STEPS; step++) {
		uint64_t number = draw(&model, KEYS);

		if (!draw(&model, 50))
			renew_shared(&model, &model.arenas[1 + draw(&model, 2)]);
		else if (!draw(&model, model.keys[number].mr ? 6 : 1))
			toggle_key(&model, number);
		else
			run_batch(&model);
	}
	assert_true(model.successes > STEPS / 2);
	for (size_t pair = 0; pair < KINDS * KINDS; pair++)
		assert_true(model.pairs[pair / KINDS][pair % KINDS]);
	clean_up(NULL);
	for (size_t i = 0; i < CLT_COUNT(model.arenas); i++)
		cleat_shared_release(model.arenas[i].shared);
}

static void random_accesses_agree_with_a_model(void **state)
{
	unsigned long first = number_from("SEED", 1), count = number_from("SEEDS", DEFAULT_SEEDS);

	for (uint64_t seed = first; seed < first + count; seed++)
		run_model(seed);
}

int access_model_tests(void)
{
	const struct CMUnitTest tests[] = { TEST(random_accesses_agree_with_a_model) };

	return cmocka_run_group_tests_name("access model", tests, NULL, NULL);
}
