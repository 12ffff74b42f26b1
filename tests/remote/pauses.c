/* Peers that are stopped for longer than the time-outs. By default none is lost. */
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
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
	bool must_meet = network_is("roce"); /* while it connects, a pause looks like a lost host */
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
	if (must_meet)
		expect_done(to_unmet->tx,
			    post_send(to_unmet, LENT, 0, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	child_stop(idle);
	child_stop(busy);
	child_stop(unmet);
	for (size_t tag = 0; tag < BACKLOG; tag++) {
		if (tag)
			post_send(to_busy, LENT, tag, FI_COMPLETION);
		if (tag || !must_meet)
			post_send(to_unmet, LENT, tag, FI_COMPLETION);
	}
	usleep(PAUSE_US);
	child_resume(idle);
	child_resume(busy);
	child_resume(unmet);
	expect_many_done(to_busy->tx, BACKLOG - 1);
	expect_many_done(to_unmet->tx, BACKLOG - must_meet);
	child_finish(busy);
	child_finish(unmet);
	assert_ok(send_surely(to_idle));
	assert_ok(fi_cancel(&to_idle->ep->fid, awaited));
	expect_error(to_idle->rx, awaited, FI_ECANCELED);
}

static size_t count;
static bool has_met, closes, fills;

static void inject_some(struct endpoint *self, size_t most)
{
	for (count = 0; count < most; count++)
		if (fi_tinject(self->ep, payload_new(COPIED, count), COPIED, self->peer, count))
			break;
	assert_true(count > 0);
}

static struct name receiver;

/* After a close it skips the destructors, as a signal would. */
static _Noreturn void leave(struct endpoint *self)
{
	if (!closes)
		exit(0);
	endpoint_close(self);
	_exit(0);
}

static struct endpoint *open_until_cue(struct process *parent)
{
	struct endpoint *self = endpoint_open(NULL);

	endpoint_insert(self, &receiver);
	if (has_met)
		expect_done(self->tx,
			    post_send(self, 0, BACKLOG, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	cue(parent);
	await_cue(parent);
	return self;
}

static void inject_and_leave(struct process *parent)
{
	struct endpoint *self = open_until_cue(parent);

	inject_some(self, has_met ? 20 : BACKLOG);
	tell(parent, &count, sizeof(count));
	leave(self);
}

static void receive_after_the_senders_exit(struct process *parent)
{
	struct endpoint *self = endpoint_open(NULL);

	tell(parent, &self->name, sizeof(self->name));
	hear(parent, &count, sizeof(count));
	for (size_t tag = 0; tag < count; tag++)
		receive_and_check(self, fills ? LENT : COPIED, tag);
}

/* A sender on this host, which has been cued to send to a stopped receiver on another. */
struct pair {
	struct process *sender, *receiver;
	size_t count; /* of the messages that must arrive */
};

static struct pair start_pair(void (*send)(struct process *parent))
{
	struct pair pair = { .receiver = child_on(AWAY, receive_after_the_senders_exit) };

	hear(pair.receiver, &receiver, sizeof(receiver));
	pair.sender = child_on(HOME, send);
	await_cue(pair.sender);
	child_stop(pair.receiver);
	cue(pair.sender);
	hear(pair.sender, &pair.count, sizeof(pair.count));
	return pair;
}

static void resume_and_finish(struct process *child, size_t expected)
{
	tell(child, &expected, sizeof(expected));
	child_resume(child);
	child_finish(child);
}

static void a_sender_leaves_once_a_paused_peers_kernel_has_its_messages(void **state)
{
	struct pair pairs[2];

	has_met = true;
	for (size_t i = 0; i < CLT_COUNT(pairs); i++) {
		closes = i;
		pairs[i] = start_pair(inject_and_leave);
	}
	for (size_t i = 0; i < CLT_COUNT(pairs); i++) {
		child_finish(pairs[i].sender);
		resume_and_finish(pairs[i].receiver, pairs[i].count);
	}
}

/* Standard error is being captured. */
static void await_lines(size_t wanted)
{
	for (struct patience patience = { 0 };; keep_waiting(&patience, "standard error")) {
		char text[1024];
		ssize_t len = pread(STDERR_FILENO, text, sizeof(text), 0);
		size_t lines = 0;

		while (len > 0)
			lines += text[--len] == '\n';
		if (lines >= wanted)
			return;
	}
}

static void fill_connection_and_leave(struct process *parent)
{
	struct endpoint *self = open_until_cue(parent);
	struct event event;

	for (size_t tag = 0; tag < BACKLOG; tag++)
		post_send(self, LENT, tag, FI_COMPLETION);
	for (count = 0; poll_event(self->tx, &event); count++)
		assert_ok(event.entry.err);
	tell(parent, &count, sizeof(count));
	leave(self);
}

/* Two have injects for a peer that has yet to accept, and two have filled their connections. */
static void a_sender_that_must_stay_says_so_and_loses_nothing(void **state)
{
	struct pair pairs[4];
	const char *text;

	output_capture();
	for (size_t i = 0; i < CLT_COUNT(pairs); i++) {
		closes = i % 2;
		has_met = fills = i / 2;
		pairs[i] = start_pair(fills ? fill_connection_and_leave : inject_and_leave);
	}
	fills = false;
	await_lines(CLT_COUNT(pairs));
	for (size_t i = 0; i < CLT_COUNT(pairs); i++) {
		resume_and_finish(pairs[i].receiver, pairs[i].count);
		child_finish(pairs[i].sender);
	}
	text = output_release();
	for (size_t i = 0; i < CLT_COUNT(pairs); i++) {
		assert_non_null(text = strstr(text, "is waiting for"));
		assert_non_null(text = strstr(text, peer_in_text()));
	}
	assert_null(strstr(text, "is waiting for"));
}

static void post_and_leave(struct process *parent)
{
	struct endpoint *self = open_until_cue(parent);

	post_send(self, INLINE, 0, FI_COMPLETION);
	tell(parent, &(size_t){ 0 }, sizeof(size_t));
	leave(self);
}

static void no_one_stays_for_a_send_that_never_completed(void **state)
{
	struct pair pairs[2];

	has_met = false;
	for (size_t i = 0; i < CLT_COUNT(pairs); i++) {
		closes = i;
		pairs[i] = start_pair(post_and_leave);
	}
	for (size_t i = 0; i < CLT_COUNT(pairs); i++)
		child_finish(pairs[i].sender);
}

static size_t count_net_threads(void)
{
	glob_t names;
	size_t found = 0;

	assert_ok(glob("/proc/self/task/*/comm", 0, NULL, &names));
	for (size_t i = 0; i < names.gl_pathc; i++) {
		FILE *file = fopen(names.gl_pathv[i], "re");
		char name[32] = "";

		if (!file)
			continue;
		found += fgets(name, sizeof(name), file) && !strcmp(name, "cleat-net\n");
		fclose(file);
	}
	globfree(&names);
	return found;
}

static void open_and_idle(struct process *parent)
{
	open_towards(parent, NULL);
	idle_until_cue(parent);
}

static void a_close_beside_a_paused_peer_leaves_no_thread(void **state)
{
	struct process *child = child_on(AWAY, open_and_idle);
	struct endpoint *self = open_towards(child, NULL);
	struct patience patience = { 0 };

	child_stop(child);
	post_send(self, INLINE, 1, FI_COMPLETION);
	while (count_net_threads() != 1)
		keep_waiting(&patience, "the thread to start");
	endpoint_close(self);
	while (count_net_threads())
		keep_waiting(&patience, "the thread to end");
}

static void send_into_a_cut(struct process *parent, bool waits_for_the_break)
{
	struct endpoint *self = open_until_cue(parent);

	inject_some(self, 1);
	self->paused = true;
	if (waits_for_the_break)
		await_lines(1);
	leave(self);
}

static void leave_during_a_cut(struct process *parent)
{
	send_into_a_cut(parent, false);
}

static void leave_after_a_cut(struct process *parent)
{
	send_into_a_cut(parent, true);
}

static int mend_and_clean_up(void **state)
{
	assert_ok(run_on(HOME, "ip neigh flush " AWAY " dev eth0 nud all"));
	return clean_up(state);
}

/* Frames for a wrong hardware address vanish. */
static void cut_off_away(void)
{
	assert_ok(run_on(HOME, "ip neigh replace " AWAY " dev eth0 lladdr 02:00:00:00:00:01"));
}

static void a_host_that_is_cut_off_fails_only_its_own_operations(void **state)
{
	struct process *victim = child_on(AWAY, greet_and_idle), *other = child_on(THIRD, stand_by);
	struct endpoint *self;
	fi_addr_t bystander;
	char *awaited;

	shorten_host_timeout();
	self = endpoint_open(NULL);
	bystander = meet(self, other);
	meet(self, victim);
	awaited = post_receive_from(self, self->peer, INLINE, 1, 0);
	cut_off_away();
	expect_loss(self->tx, post_send(self, BULK, 2, FI_COMPLETION), FI_ETIMEDOUT);
	expect_loss(self->rx, awaited, FI_ETIMEDOUT);
	check_bystander(self, other, bystander);
}

static void lose_a_send(void (*send)(struct process *parent))
{
	struct process *child = child_on(AWAY, receive_after_the_senders_exit), *sender;

	hear(child, &receiver, sizeof(receiver));
	has_met = true;
	closes = false;
	shorten_host_timeout();
	output_capture();
	sender = child_on(HOME, send);
	await_cue(sender);
	cut_off_away();
	cue(sender);
	child_finish(sender);
	expect_one_line(AWAY, cause_of_a_cut());
}

static void a_send_that_is_lost_during_an_exit_is_reported(void **state)
{
	lose_a_send(leave_during_a_cut);
}

static void a_send_that_is_lost_after_the_last_poll_is_reported(void **state)
{
	lose_a_send(leave_after_a_cut);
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
	resume_and_finish(child, 1);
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

	shorten_host_timeout();
	child = child_on(AWAY, greet_fork_and_idle);
	self = open_towards(child, NULL);
	greet(self);
	hear(child, &heir, sizeof(heir));
	post_receive_from(self, self->peer, INLINE, 1, 0);
	child_kill(child);
	event = await_event(self->rx);
	kill(heir, SIGKILL);
	expect_lost(event.entry.err, FI_ECONNRESET);
}

static void a_receive_for_a_peer_that_died_unmet_fails_in_the_end(void **state)
{
	struct process *child = child_on(AWAY, open_and_idle);
	struct endpoint *self;

	shorten_host_timeout();
	self = open_towards(child, NULL);
	child_kill(child);
	output_capture();
	expect_loss(self->rx, post_receive_from(self, self->peer, INLINE, 1, 0), FI_ECONNREFUSED);
	if (!network_has(RXM))
		expect_one_line(peer_in_text(), "died or closed");
}

int pause_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_paused_peer_outlasts_the_timeout_for_its_host),
		TEST_NEEDING(SOCKETS, a_sender_leaves_once_a_paused_peers_kernel_has_its_messages),
		TEST(a_sender_that_must_stay_says_so_and_loses_nothing),
		TEST(no_one_stays_for_a_send_that_never_completed),
		TEST(a_close_beside_a_paused_peer_leaves_no_thread),
		TEST_WITH(CABLES, a_send_that_is_lost_during_an_exit_is_reported,
			  mend_and_clean_up),
		TEST_WITH(CABLES, a_send_that_is_lost_after_the_last_poll_is_reported,
			  mend_and_clean_up),
		/* Soft-RoCE sends a packet again for ever, where a device gives up. */
		TEST_WITH(CABLES | OVER_TCP, a_host_that_is_cut_off_fails_only_its_own_operations,
			  mend_and_clean_up),
		TEST(every_domain_answers_while_an_exit_waits),
		TEST(a_close_takes_a_receive_back_from_a_paused_sender),
		TEST(a_receive_for_a_peer_that_died_unmet_fails_in_the_end),
		TEST_NEEDING(OVER_TCP,
			     a_dead_peer_whose_child_has_its_sockets_is_not_taken_for_paused),
	};

	return cmocka_run_group_tests_name("pauses", tests, NULL, NULL);
}
