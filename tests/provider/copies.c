/* How large messages cross between processes. The receiver is the parent of the sender. */
#include <errno.h>
#include <sys/syscall.h>

#include "provider/suite.h"
#include "support/syscalls.h"

enum {
	COUNT = 4,
	LEN = (1 << 20) + 4321
};

static void send_all(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	for (size_t i = 0; i < COUNT; i++)
		send_and_wait(self, LEN, i);
}

/* Reads are refused from message number refusal on. */
static struct stats receive_all(size_t refusal, int error)
{
	struct process *child = child_start(send_all);
	struct endpoint *self;

	setenv("FI_CLEAT_STATS", "on", 1);
	if (refusal == 0)
		refuse_syscall(SYS_process_vm_readv, error);
	self = open_towards(child, NULL);
	for (size_t i = 0; i < COUNT; i++) {
		receive_and_check(self, LEN, i);
		if (i + 1 == refusal)
			refuse_syscall(SYS_process_vm_readv, error);
	}
	child_finish(child);
	unsetenv("FI_CLEAT_STATS");
	return endpoint_close_with_stats(self);
}

static void expect_staged(struct stats stats, size_t messages)
{
	assert_int_equal(stat_of(&stats, "staged_bytes"), messages * LEN);
	assert_int_equal(stat_of(&stats, "direct_bytes"), (COUNT - messages) * LEN);
}

static void the_copy_setting_picks_the_path(void **state)
{
	require_direct_reads();
	setenv("FI_CLEAT_COPY", "staged", 1);
	expect_staged(receive_all(SIZE_MAX, 0), COUNT);
	setenv("FI_CLEAT_COPY", "direct", 1);
	expect_staged(receive_all(SIZE_MAX, 0), 0);
}

static void receive_with_eperm(struct process *parent)
{
	expect_staged(receive_all(0, EPERM), COUNT);
}

static void receive_with_enosys(struct process *parent)
{
	expect_staged(receive_all(0, ENOSYS), COUNT);
}

static void check_refusal_from_the_start(void)
{
	child_finish(child_start(receive_with_eperm));
	child_finish(child_start(receive_with_enosys));
}

static void messages_arrive_where_reads_are_refused(void **state)
{
	for_each_copy_mode(check_refusal_from_the_start);
}

static void receive_with_later_refusal(struct process *parent)
{
	expect_staged(receive_all(1, EPERM), COUNT - 1);
}

static void messages_arrive_when_reads_are_refused_in_mid_run(void **state)
{
	require_direct_reads();
	setenv("FI_CLEAT_COPY", "direct", 1);
	child_finish(child_start(receive_with_later_refusal));
}

static void send_and_compute(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	self->paused = true;
	for (size_t i = 0; i < COUNT; i++)
		post_send(self, LEN, i, 0);
	cue(parent);
	await_cue(parent);
	expect_many_done(self->tx, COUNT);
}

static void receive_without_help(bool stop)
{
	struct process *child = child_start(send_and_compute);
	struct endpoint *self = open_towards(child, NULL);

	await_cue(child);
	if (stop)
		child_stop(child);
	for (size_t i = COUNT; i--;)
		receive_and_check(self, LEN, i);
	if (stop)
		child_resume(child);
	cue(child);
	child_finish(child);
}

static void a_large_send_finishes_while_the_sender_computes(void **state)
{
	require_direct_reads();
	receive_without_help(false);
}

static void a_large_send_finishes_while_the_sender_is_stopped(void **state)
{
	require_direct_reads();
	receive_without_help(true);
}

static void a_sender_that_stops_helping_is_not_waited_for(void **state)
{
	struct endpoint *a, *b;

	require_direct_reads();
	open_pair(NULL, &a, &b);
	for (int turns = 0; turns < 12; turns++) {
		char *out = post_send(a, LEN, turns, 0), *in = post_receive(b, LEN, turns);

		a->paused = false;
		for (int turn = 0; turn < turns; turn++)
			progress();
		a->paused = true;
		expect_message(b, in, LEN, turns);
		expect_done(a->tx, out);
		free_buffers();
	}
}

static void exchange(struct process *other)
{
	enum {
		WINDOW = 24
	};
	struct endpoint *self = open_towards(other, NULL);
	char *in[WINDOW];

	for (size_t i = 0; i < WINDOW; i++)
		post_send(self, path_lengths[i % PATHS], i, 0);
	for (size_t i = WINDOW; i--;)
		in[i] = post_receive(self, path_lengths[i % PATHS], i);
	expect_many_done(self->rx, WINDOW);
	expect_many_done(self->tx, WINDOW);
	for (size_t i = 0; i < WINDOW; i++)
		expect_payload(in[i], path_lengths[i % PATHS], i);
	endpoint_close(self);
}

static void check_exchange(void)
{
	struct process *child = child_start(exchange);

	exchange(child);
	child_finish(child);
}

static void windows_of_messages_cross_in_both_directions(void **state)
{
	for_each_copy_mode(check_exchange);
}

int copy_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(the_copy_setting_picks_the_path),
		TEST(messages_arrive_where_reads_are_refused),
		TEST(messages_arrive_when_reads_are_refused_in_mid_run),
		TEST(a_large_send_finishes_while_the_sender_computes),
		TEST(a_large_send_finishes_while_the_sender_is_stopped),
		TEST(a_sender_that_stops_helping_is_not_waited_for),
		TEST(windows_of_messages_cross_in_both_directions),
	};

	return cmocka_run_group_tests_name("copies", tests, NULL, NULL);
}
