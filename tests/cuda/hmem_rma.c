/* RMA and atomics, from and to device memory. */
#include "cuda/hmem.h"

static struct fid_mr *expose(struct endpoint *self, enum kind kind, void *memory, size_t len,
			     uint64_t key)
{
	const struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ memory, len },
					 .iov_count = 1,
					 .access = ANY_ACCESS,
					 .requested_key = key,
					 .iface = kind == ON_HOST ? FI_HMEM_SYSTEM : FI_HMEM_CUDA };
	struct fid_mr *mr;

	assert_ok(
		fi_mr_regattr(self->domain, &attr, kind == ON_HOST ? 0 : FI_HMEM_DEVICE_ONLY, &mr));
	return region_keep(self, mr);
}

struct step {
	enum kind kind; /* KINDS for the end */
	size_t len;
};

/* The initiator reads one payload and writes the next, a byte into the region. */
static void serve_steps(struct endpoint *self, struct process *parent)
{
	struct step step;

	for (hear(parent, &step, sizeof(step)); step.kind < KINDS;
	     hear(parent, &step, sizeof(step))) {
		char *memory = blank_in(step.kind, step.len + 1);
		struct fid_mr *mr = expose(self, step.kind, memory, step.len + 1, KEY);

		refill(memory + 1, step.len, step.len);
		cue(parent);
		await_cue(parent);
		expect_in(memory + 1, step.len, step.len + 1);
		region_close(self, mr);
		forget(memory);
	}
}

static void read_and_write(struct endpoint *self, struct process *child, enum kind kind,
			   struct step step)
{
	char *memory = blank_in(kind, step.len);

	tell(child, &step, sizeof(step));
	await_cue(child);
	assert_ok(read_and_wait(self, memory, step.len, 1, KEY));
	expect_in(memory, step.len, step.len);
	refill(memory, step.len, step.len + 1);
	assert_ok(write_and_wait(self, memory, step.len, 1, KEY));
	cue(child);
	forget(memory);
}

static void reads_and_writes_between_every_pair_of_memories(void **state)
{
	unsigned opens = stand_in_count().opens;
	struct process *child;
	struct endpoint *self = start_peer(serve_steps, &child);

	for (size_t i = 0; i < LENGTHS; i++)
		for (enum kind own = 0; own <= ON_DEVICE; own++)
			for (enum kind peers = !own; peers < (i % 5 == 1 ? KINDS : IN_POOL);
			     peers++)
				read_and_write(self, child, own,
					       (struct step){ peers, lengths[i] });
	assert_int_equal(stand_in_count().opens > opens, !other_host);
	tell(child, &(struct step){ .kind = KINDS }, sizeof(struct step));
	child_finish(child);
}

static void serve_words(struct endpoint *self, struct process *parent)
{
	char *words = blank_in(ON_DEVICE, 2 * sizeof(uint64_t));
	uint64_t values[2] = { 100, 200 };

	memory_copy(words, values, sizeof(values));
	expose(self, ON_DEVICE, words, sizeof(values), KEY);
	cue(parent);
	await_cue(parent);
	memory_copy(values, words, sizeof(values));
	assert_int_equal(values[0], 1);
	assert_int_equal(values[1], 204);
}

static void atomics_have_every_array_on_the_device(void **state)
{
	uint64_t *arrays = (uint64_t *)blank_in(ON_DEVICE, 4 * sizeof(uint64_t));
	uint64_t *operands = arrays, *comparand = arrays + 2, *result = arrays + 3, got;
	const struct fi_ioc pieces[] = { { operands, 1 }, { operands + 1, 1 } };
	struct process *child;
	struct endpoint *self = start_peer(serve_words, &child);

	memory_copy(arrays, (uint64_t[]){ 1, 2, 101 }, 3 * sizeof(uint64_t));
	await_cue(child);
	POST(fi_atomicv(self->ep, pieces, NULL, 2, self->peer, 0, KEY, FI_UINT64, FI_SUM, arrays));
	expect_done(self->tx, arrays);
	POST(fi_compare_atomic(self->ep, operands, 1, NULL, comparand, NULL, result, NULL,
			       self->peer, 0, KEY, FI_UINT64, FI_CSWAP, result));
	expect_done(self->tx, result);
	memory_copy(&got, result, sizeof(got));
	assert_int_equal(got, 101);
	assert_ok(fetch_and_wait(self, FI_SUM, 2, &got, sizeof(got), KEY));
	assert_int_equal(got, 202);
	cue(child);
	child_finish(child);
}

/* Copies in a batch have no order, so these must not share one with the message's. */
static void rma_follows_a_message_to_the_same_memory(void **state)
{
	char *target = blank_in(ON_DEVICE, LONG), *result = blank_in(ON_HOST, LONG);
	char *message = message_in(ON_HOST, STAGED, 1), *update = message_in(ON_HOST, STAGED, 2);
	struct endpoint *a, *b;

	open_pair(&with_hmem, &a, &b);
	transfer(a, b, 1, 0);
	expose(b, ON_DEVICE, target, LONG, KEY);
	POST(try_receive(b, FI_ADDR_UNSPEC, target, STAGED, 1, 0, FI_COMPLETION));
	POST(fi_tinject(a->ep, message, STAGED, a->peer, 1));
	assert_ok(read_and_wait(a, result, LONG, 0, KEY));
	expect_in(result, STAGED, 1);
	POST(try_receive(b, FI_ADDR_UNSPEC, target, STAGED, 1, 0, FI_COMPLETION));
	POST(fi_tinject(a->ep, message, STAGED, a->peer, 1));
	assert_ok(write_and_wait(a, update, STAGED, 0, KEY));
	expect_in(target, STAGED, 2);
}

static void other_makers_memory_is_refused(void **state)
{
	struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ blank_in(ON_DEVICE, 8), 8 },
				   .iov_count = 1,
				   .iface = FI_HMEM_CUDA };
	struct fid_mr *mr;

	assert_int_equal(fi_mr_regattr(endpoint_open(NULL)->domain, &attr, 0, &mr), -FI_ENOSYS);
	attr.iface = FI_HMEM_ROCR;
	assert_int_equal(fi_mr_regattr(endpoint_open(&with_hmem)->domain, &attr, 0, &mr),
			 -FI_ENOSYS);
}

int rma_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(reads_and_writes_between_every_pair_of_memories),
		TEST(atomics_have_every_array_on_the_device),
		TEST(rma_follows_a_message_to_the_same_memory),
		TEST(other_makers_memory_is_refused),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
