/* Collective calls among two members on this host and two on another. */
#include <unistd.h>

#include "remote/suite.h"
#include "support/group.h"

enum {
	SIZE = 4,
	VICTIM = 3
};

static const struct options blocking = { .wait_obj = FI_WAIT_FD };

static void run(struct endpoint *self, struct group_call call, unsigned me, int error)
{
	struct fi_cq_tagged_entry entry;

	group_post(self, &call, me, SIZE);
	assert_int_equal(fi_cq_sread(self->tx, &entry, 1, NULL, patience_seconds() * 1000),
			 error ? -FI_EAVAIL : 1);
	if (error)
		expect_loss(self->tx, &call, error);
	else
		group_check(&call);
	free_buffers();
}

/* The hosts are namespaces of one kernel, so the long call has them try for an area in vain. */
static void run_every_call(struct endpoint *self, unsigned me)
{
	struct group_call call;

	run(self, (struct group_call){ .kind = FI_ALLREDUCE, .count = BULK / sizeof(uint32_t) }, me,
	    0);
	for (unsigned nth = 0; group_nth_call(nth, SIZE, &call); nth++)
		run(self, call, me, 0);
}

static void follow(struct process *parent)
{
	unsigned me;
	struct endpoint *self = group_follow(parent, blocking, &me);

	run_every_call(self, me);
	output_capture();
	cue(parent);
	if (me == VICTIM)
		pause();
	run(self, (struct group_call){ .kind = FI_BARRIER }, me, FI_ECONNRESET);
}

static void collectives_span_hosts_until_a_member_dies(void **state)
{
	struct process *children[SIZE - 1];
	struct endpoint *self;

	hasten_deaths();
	for (unsigned i = 0; i < SIZE - 1; i++)
		children[i] = child_on(i % 2 ? HOME : AWAY, follow);
	self = group_lead(children, SIZE - 1, blocking);
	run_every_call(self, 0);
	for (unsigned i = 0; i < SIZE - 1; i++)
		await_cue(children[i]);
	output_capture();
	child_kill(children[VICTIM - 1]);
	run(self, (struct group_call){ .kind = FI_BARRIER }, 0, FI_ECONNRESET);
	for (unsigned i = 0; i < VICTIM - 1; i++)
		child_finish(children[i]);
	close_endpoints();
	output_release();
}

int collective_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(collectives_span_hosts_until_a_member_dies),
	};

	return cmocka_run_group_tests_name("collectives", tests, NULL, NULL);
}
