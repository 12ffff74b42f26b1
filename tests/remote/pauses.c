/* Peers that are stopped for longer than the time-outs. By default none is lost. */
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote/suite.h"

enum {
	PAUSE_US = 2500000,
	BACKLOG = 400, /* of LENT bytes: more than the kernels and the link hold */
	UNTIL_EXIT_US = 200000,
	SHORT_WAIT_S = 10,
};

static void receive_backlog(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *in = blank_new(LENT);

	for (size_t tag = 0; tag < BACKLOG; tag++) {
		POST(try_receive(self, FI_ADDR_UNSPEC, in, LENT, 0, ANY_TAG, FI_COMPLETION));
		expect_message(self, in, LENT, tag);
	}
}

/* One link is idle, one has filled its connection, and one has yet to be accepted. */
static void a_paused_peer_outlasts_the_timeout_for_its_host(void **state)
{
	struct process *idle, *busy, *unmet;
	struct endpoint *to_idle, *to_busy, *to_unmet;
	char *awaited;

	setenv("FI_CLEAT_HOST_TIMEOUT", "1", 1);
	idle = child_on(AWAY, greet_and_idle);
	busy = child_on(AWAY, receive_backlog);
	unmet = child_on(AWAY, receive_backlog);
	to_idle = open_towards(idle, NULL);
	to_busy = open_towards(busy, NULL);
	to_unmet = open_towards(unmet, NULL);
	greet(to_idle);
	awaited = post_receive_from(to_idle, to_idle->peer, INLINE, 1, 0);
	expect_done(to_busy->tx, post_send(to_busy, LENT, 0, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	child_stop(idle);
	child_stop(busy);
	child_stop(unmet);
	for (size_t tag = 0; tag < BACKLOG; tag++) {
		if (tag)
			post_send(to_busy, LENT, tag, FI_COMPLETION);
		post_send(to_unmet, LENT, tag, FI_COMPLETION);
	}
	usleep(PAUSE_US);
	child_resume(idle);
	child_resume(busy);
	child_resume(unmet);
	expect_many_done(to_busy->tx, BACKLOG - 1);
	expect_many_done(to_unmet->tx, BACKLOG);
	child_finish(busy);
	child_finish(unmet);
	assert_ok(send_surely(to_idle));
	assert_ok(fi_cancel(&to_idle->ep->fid, awaited));
	expect_error(to_idle->rx, awaited, FI_ECANCELED);
}

static size_t count;
static bool has_met;

static void receive_count(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	if (has_met)
		greet(self);
	hear(parent, &count, sizeof(count));
	for (size_t tag = 0; tag < count; tag++)
		expect_message(self, post_receive_from(self, FI_ADDR_UNSPEC, COPIED, 0, ANY_TAG),
			       COPIED, tag);
}

static void inject_some(struct endpoint *self, size_t most)
{
	for (count = 0; count < most; count++)
		if (fi_tinject(self->ep, payload_new(COPIED, count), COPIED, self->peer, count))
			break;
	assert_true(count > 0);
}

static void a_close_leaves_a_paused_peers_messages_to_the_background(void **state)
{
	for (int met = 0; met < 2; met++) {
		struct endpoint *self;
		struct process *child;
		time_t start;

		has_met = met;
		child = child_on(AWAY, receive_count);
		self = open_towards(child, NULL);
		if (has_met)
			greet(self);
		child_stop(child);
		inject_some(self, BACKLOG);
		start = time(NULL);
		endpoint_close(self);
		assert_true(time(NULL) - start < SHORT_WAIT_S);
		tell(child, &count, sizeof(count));
		child_resume(child);
		child_finish(child);
	}
}

static struct name receiver;

static void inject_and_exit(struct process *parent)
{
	struct endpoint *self = endpoint_open(NULL);

	endpoint_insert(self, &receiver);
	if (has_met)
		expect_done(self->tx,
			    post_send(self, 0, BACKLOG, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	cue(parent);
	await_cue(parent);
	inject_some(self, 20);
	tell(parent, &count, sizeof(count));
	exit(0);
}

static void receive_after_the_senders_exit(struct process *parent)
{
	struct endpoint *self = endpoint_open(NULL);

	tell(parent, &self->name, sizeof(self->name));
	hear(parent, &count, sizeof(count));
	for (size_t tag = 0; tag < count; tag++)
		receive_and_check(self, COPIED, tag);
}

/* The sender leaves once the peer's kernel has its messages, and otherwise stays. */
static void an_exit_beside_a_paused_peer_loses_nothing(void **state)
{
	for (int met = 0; met < 2; met++) {
		struct process *child = child_on(AWAY, receive_after_the_senders_exit), *sender;

		has_met = met;
		hear(child, &receiver, sizeof(receiver));
		if (!has_met)
			child_stop(child);
		sender = child_on(HOME, inject_and_exit);
		await_cue(sender);
		if (has_met)
			child_stop(child);
		cue(sender);
		hear(sender, &count, sizeof(count));
		if (has_met)
			child_finish(sender);
		else
			usleep(PAUSE_US);
		tell(child, &count, sizeof(count));
		child_resume(child);
		child_finish(child);
		if (!has_met)
			child_finish(sender);
	}
}

static void exit_with_three_domains(struct process *parent)
{
	struct endpoint *first = endpoint_open(NULL), *self = endpoint_open(NULL);
	const struct name idle[] = { first->name, endpoint_open(NULL)->name };

	endpoint_insert(self, &receiver);
	inject_some(self, 1);
	tell(parent, idle, sizeof(idle));
	exit(0);
}

/* Otherwise two processes that exit together can each wait for the other's idle domain. */
static void every_domain_answers_while_an_exit_waits(void **state)
{
	struct process *child = child_on(HOME, receive_after_the_senders_exit), *sender;
	struct endpoint *self;
	struct name idle[2];

	hear(child, &receiver, sizeof(receiver));
	child_stop(child);
	sender = child_on(AWAY, exit_with_three_domains);
	hear(sender, idle, sizeof(idle));
	usleep(UNTIL_EXIT_US);
	self = endpoint_open(NULL);
	for (size_t i = 0; i < CLT_COUNT(idle); i++) {
		endpoint_insert(self, &idle[i]);
		assert_ok(send_surely(self));
	}
	tell(child, &(size_t){ 1 }, sizeof(size_t));
	child_resume(child);
	child_finish(child);
	child_finish(sender);
}

static void offer_and_idle(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	post_send(self, BULK, 1, FI_COMPLETION);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, 2));
	assert_int_not_equal(await_event(self->tx).entry.err, 0);
}

static void a_close_takes_a_receive_back_from_a_paused_sender(void **state)
{
	struct process *child = child_on(AWAY, offer_and_idle);
	struct endpoint *self = open_towards(child, NULL);
	time_t start = time(NULL);
	char *in;

	receive_and_check(self, 0, 2);
	child_stop(child);
	in = post_receive(self, BULK, 1);
	endpoint_close(self);
	assert_true(time(NULL) - start < SHORT_WAIT_S);
	child_resume(child);
	child_finish(child);
	expect_blank(in, BULK);
}

static void greet_fork_and_idle(struct process *parent)
{
	pid_t heir;

	greet(open_towards(parent, NULL));
	heir = fork();
	if (!heir) {
		sleep(2 * patience_seconds());
		_exit(0);
	}
	tell(parent, &heir, sizeof(heir));
	pause();
}

static void a_dead_peer_whose_child_has_its_sockets_is_not_taken_for_paused(void **state)
{
	struct process *child;
	struct endpoint *self;
	struct event event;
	pid_t heir;

	setenv("FI_CLEAT_HOST_TIMEOUT", "1", 1);
	child = child_on(AWAY, greet_fork_and_idle);
	self = open_towards(child, NULL);
	greet(self);
	hear(child, &heir, sizeof(heir));
	post_receive_from(self, self->peer, INLINE, 1, 0);
	child_kill(child);
	event = await_event(self->rx);
	kill(heir, SIGKILL);
	assert_int_equal(event.entry.err, FI_ECONNRESET);
}

static void open_and_idle(struct process *parent)
{
	open_towards(parent, NULL);
	idle_until_cue(parent);
}

static void a_receive_for_a_peer_that_died_unmet_fails_in_the_end(void **state)
{
	struct process *child = child_on(AWAY, open_and_idle);
	struct endpoint *self;

	setenv("FI_CLEAT_HOST_TIMEOUT", "1", 1);
	self = open_towards(child, NULL);
	child_kill(child);
	output_capture();
	expect_error(self->rx, post_receive_from(self, self->peer, INLINE, 1, 0), FI_ECONNREFUSED);
	expect_one_line(AWAY, "died or closed");
}

int pause_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_paused_peer_outlasts_the_timeout_for_its_host),
		TEST(a_close_leaves_a_paused_peers_messages_to_the_background),
		TEST(an_exit_beside_a_paused_peer_loses_nothing),
		TEST(every_domain_answers_while_an_exit_waits),
		TEST(a_close_takes_a_receive_back_from_a_paused_sender),
		TEST(a_receive_for_a_peer_that_died_unmet_fails_in_the_end),
		TEST(a_dead_peer_whose_child_has_its_sockets_is_not_taken_for_paused),
	};

	return cmocka_run_group_tests_name("pauses", tests, NULL, NULL);
}
