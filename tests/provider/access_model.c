/*
 * Random registration, access and closing, against a model of the target's bytes and keys. Batches
 * are in flight together under the orders that were asked for.
 * SEED picks the first seed and SEEDS how many follow it.
 */
#include <stdio.h>

#include "provider/one_sided.h"

enum {
	ARENA = 200000,
	KEYS = 6,
	BATCH = 8,
	STEPS = 400,
	DEFAULT_SEEDS = SANITIZED ? 3 : 9,
};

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

struct outcome {
	char *buf, *expected; /* what the buffer must hold at the end */
	size_t len;
	int error;
	bool seen;
};

struct model {
	uint64_t state;
	struct endpoint *from, *to;
	struct arena arenas[3];
	struct key keys[KEYS];
	struct outcome batch[BATCH];
	size_t posted, successes;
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

static void post_one(struct model *model)
{
	static const uint64_t kinds[] = { FI_REMOTE_WRITE, FI_REMOTE_READ, ANY_ACCESS };
	uint64_t rights = kinds[draw(model, CLT_COUNT(kinds))], number = draw(model, KEYS);
	size_t len = rights == ANY_ACCESS ? 4 * (1 + draw(model, 20)) : draw_len(model);
	size_t offset = draw(model, ARENA / 2), seed = draw(model, SIZE_MAX);
	struct outcome *outcome = &model->batch[model->posted++];
	const struct key *key = &model->keys[number];
	char *operands = payload_new(rights == ANY_ACCESS ? len : 0, ~seed), *target;

	*outcome = (struct outcome){ payload_new(len, seed), payload_new(len, seed), len,
				     judge(key, offset, len, rights), false };
	if (rights == FI_REMOTE_WRITE)
		post_write(model->from, outcome->buf, len, offset, number);
	else if (rights == FI_REMOTE_READ)
		post_read(model->from, outcome->buf, len, offset, number);
	else
		POST(fi_fetch_atomic(model->from->ep, operands, len / 4, NULL, outcome->buf, NULL,
				     model->from->peer, offset, number, FI_UINT32, FI_SUM,
				     outcome->buf));
	if (outcome->error)
		return;
	target = key->arena->expected + key->start + offset;
	if (rights == FI_REMOTE_WRITE)
		memcpy(target, outcome->expected, len);
	else if (rights == FI_REMOTE_READ)
		memcpy(outcome->expected, target, len);
	else
		add_in_model(target, operands, outcome->expected, len);
	model->successes++;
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
	assert_int_equal(event.entry.err, outcome->error);
	assert_ok(memcmp(outcome->buf, outcome->expected, outcome->len + GUARD));
}

/* Now and then the target is silent for long enough that reads go ahead without it. */
static void run_batch(struct model *model)
{
	size_t count = 1 + draw(model, BATCH);

	for (model->posted = 0; model->posted < count;) {
		post_one(model);
		model->to->paused = draw(model, 2);
		for (size_t turns = draw(model, 4) ? draw(model, 3) : 300; turns--;)
			progress();
		model->to->paused = false;
	}
	while (count--)
		check_completion(model);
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
	open_pair(&(struct options){ .caps = ONE_SIDED,
				     .msg_order = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW },
		  &model.from, &model.to);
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
