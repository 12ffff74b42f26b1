#include "survival/conversation.h"

#include <sys/mman.h>

#include "survival/suite.h"

#define CONTROL_TAG UINT64_MAX

enum {
	MOST_STEPS = 64,
	FIXED_SEEDS = 4,
	LONGEST = 2 * CLT_MIB,
};

enum origin {
	FROM_HEAP,
	FROM_MAPPING,
	FROM_SHARED_REGION,
	ORIGINS
};

struct memory {
	char *bytes;
	size_t len;
	enum origin origin;
	struct cleat_shared *shared;
};

/* One message, one write and one read of the same length, and one addition. */
struct step {
	size_t len, offset;
	uint64_t seed, send_flags, old_sum;
	bool receives_late;
	struct memory out, in, read;
};

/* The region holds the sum, then what the peer reads, then what it writes. */
struct round {
	struct endpoint *self;
	uint64_t key, seed;
	bool sleeps;
	size_t count, half;
	struct memory region;
	struct step steps[MOST_STEPS];
};

atomic_bool errors_are_expected;

static char *map_new(size_t len)
{
	void *bytes = mmap(NULL, len, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);

	assert_ptr_not_equal(bytes, MAP_FAILED);
	return bytes;
}

static struct memory memory_new(struct round *round, size_t len)
{
	struct memory memory = { .len = len + GUARD, .origin = draw(&round->seed, ORIGINS) };

	/* Short buffers in shared regions travel like any other. */
	if (memory.origin == FROM_SHARED_REGION && len < LARGE)
		memory.origin = FROM_HEAP;
	if (memory.origin == FROM_SHARED_REGION)
		INSIST(cleat_shared_alloc(memory.len, 0, &memory.shared));
	if (memory.shared)
		memory.bytes = cleat_shared_base(memory.shared);
	else if (memory.origin == FROM_HEAP)
		memory.bytes = malloc(memory.len);
	else
		memory.bytes = map_new(memory.len);
	assert_non_null(memory.bytes);
	blank_fill(memory.bytes, memory.len);
	return memory;
}

static void memory_free(struct memory memory)
{
	expect_blank(memory.bytes + memory.len - GUARD, GUARD);
	if (memory.shared)
		cleat_shared_release(memory.shared);
	else if (memory.origin == FROM_HEAP)
		free(memory.bytes);
	else
		assert_ok(munmap(memory.bytes, memory.len));
}

static void plan(struct round *round)
{
	static const uint64_t levels[] = { 0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };

	for (size_t i = 0; i < round->count; i++) {
		struct step *step = &round->steps[i];

		step->len = round->key < FIXED_SEEDS
				    ? path_lengths[i % PATHS]
				    : 1 + draw(&round->seed, LONGEST >> draw(&round->seed, 20));
		step->seed = draw(&round->seed, UINT32_MAX) * MOST_STEPS + i;
		step->send_flags = levels[draw(&round->seed, CLT_COUNT(levels))];
		step->receives_late = draw(&round->seed, 2);
		step->offset = sizeof(uint64_t) + round->half;
		round->half += step->len;
		step->out = memory_new(round, step->len);
		step->in = memory_new(round, step->len);
		step->read = memory_new(round, step->len);
		payload_fill(step->out.bytes, step->len, step->seed);
	}
	round->region = memory_new(round, sizeof(uint64_t) + 2 * round->half);
	memset(round->region.bytes, 0, sizeof(uint64_t));
	for (struct step *step = round->steps; step < round->steps + round->count; step++)
		payload_fill(round->region.bytes + step->offset, step->len, ~step->seed);
}

static void await_successes(const struct round *round, struct fid_cq *cq, size_t count)
{
	while (count--)
		assert_ok((round->sleeps ? sleep_until_event(cq) : await_event(cq)).entry.err);
}

/* The leader speaks first, so that it is the one to connect. */
static void meet(const struct round *round, bool leads)
{
	struct endpoint *self = round->self;

	INSIST(try_receive(self, self->peer, NULL, 0, CONTROL_TAG, 0, 0));
	if (!leads)
		await_successes(round, self->rx, 1);
	INSIST(fi_tinject(self->ep, NULL, 0, self->peer, CONTROL_TAG));
	if (leads)
		await_successes(round, self->rx, 1);
}

static void receive(const struct round *round, bool late)
{
	struct endpoint *self = round->self;

	for (const struct step *step = round->steps; step < round->steps + round->count; step++)
		if (step->receives_late == late)
			INSIST(try_receive(self, self->peer, step->in.bytes, step->len, step->seed,
					   0, 0));
}

static void start_step(const struct round *round, struct step *step)
{
	static const uint64_t one = 1;
	struct endpoint *self = round->self;

	INSIST(try_send(self, step->out.bytes, step->len, step->seed, step->send_flags));
	INSIST(fi_write(self->ep, step->out.bytes, step->len, NULL, self->peer,
			step->offset + round->half, round->key, step));
	INSIST(fi_read(self->ep, step->read.bytes, step->len, NULL, self->peer, step->offset,
		       round->key, step));
	INSIST(fi_fetch_atomic(self->ep, &one, 1, NULL, &step->old_sum, NULL, self->peer, 0,
			       round->key, FI_UINT64, FI_SUM, step));
}

static void check_and_release(const struct round *round)
{
	uint64_t sum, seen = 0;

	for (const struct step *step = round->steps; step < round->steps + round->count; step++) {
		expect_payload(step->in.bytes, step->len, step->seed);
		expect_payload(step->read.bytes, step->len, ~step->seed);
		expect_payload(round->region.bytes + step->offset + round->half, step->len,
			       step->seed);
		assert_true(step->old_sum < round->count && !(seen >> step->old_sum & 1));
		seen |= (uint64_t)1 << step->old_sum % MOST_STEPS;
		memory_free(step->out);
		memory_free(step->in);
		memory_free(step->read);
	}
	memcpy(&sum, round->region.bytes, sizeof(sum));
	assert_int_equal(sum, round->count);
	memory_free(round->region);
}

void converse(struct endpoint *self, uint64_t seed, size_t steps, bool leads)
{
	struct round round = { self, .key = seed, .seed = clt_mix(seed), .count = steps };
	struct fid_mr *mr;

	assert_true(steps <= MOST_STEPS);
	round.sleeps = seed >> leads & 1;
	plan(&round);
	INSIST(fi_mr_reg(self->domain, round.region.bytes, round.region.len - GUARD, ANY_ACCESS, 0,
			 round.key, 0, &mr, NULL));
	region_keep(self, mr);
	meet(&round, leads);
	receive(&round, false);
	for (size_t i = 0; i < steps; i++)
		start_step(&round, &round.steps[i]);
	receive(&round, true);
	await_successes(&round, self->rx, steps);
	await_successes(&round, self->tx, 4 * steps);
	meet(&round, leads);
	region_close(self, mr);
	check_and_release(&round);
}
