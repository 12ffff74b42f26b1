/* Links that are made by a process with no descriptor left. */
#include <sys/resource.h>
#include <unistd.h>

#include "ipc/reserve.h"
#include "remote/suite.h"

static void use_up_descriptors(void)
{
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 128, 128 }));
	while (dup(STDIN_FILENO) >= 0)
		continue;
}

static void greet_with_no_descriptor(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	bool calls;

	use_up_descriptors();
	cue(parent);
	hear(parent, &calls, sizeof(calls));
	if (!calls)
		receive_and_check(self, INLINE, 1);
	else
		assert_ok(send_surely(self));
	greet(self);
}

static void make_first_contact(size_t calls)
{
	struct process *child = child_on(AWAY, greet_with_no_descriptor);
	struct endpoint *self = open_towards(child, NULL);

	await_cue(child);
	tell(child, &(bool){ calls }, sizeof(bool));
	if (calls)
		receive_and_check(self, INLINE, 1);
	else
		assert_ok(send_surely(self));
	greet(self);
	child_finish(child);
}

static void a_first_contact_needs_no_free_descriptor(void **state)
{
	in_rounds(2, make_first_contact);
}

static void fail_with_no_reserve(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	while (clt_reserve_release(CLT_RESERVE_SIZE))
		use_up_descriptors();
	use_up_descriptors();
	cue(parent);
	assert_int_equal(send_surely(self), FI_EMFILE);
	await_cue(parent);
}

static void a_lasting_shortage_of_descriptors_fails_with_its_cause(void **state)
{
	struct process *child = child_on(AWAY, fail_with_no_reserve);
	struct endpoint *self = open_towards(child, NULL);

	await_cue(child);
	output_capture();
	assert_int_equal(send_surely(self), FI_EMFILE);
	expect_one_line(AWAY, "ulimit -n");
	cue(child);
	child_finish(child);
}

int descriptor_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST_NEEDING(SOCKETS, a_first_contact_needs_no_free_descriptor),
		TEST_NEEDING(SOCKETS, a_lasting_shortage_of_descriptors_fails_with_its_cause),
	};

	return cmocka_run_group_tests_name("descriptors", tests, NULL, NULL);
}
