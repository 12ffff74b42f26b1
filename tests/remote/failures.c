/* Peers that die, are cut off, or are replaced. The others must go on. */
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mount.h>
#include <unistd.h>

#include "remote/suite.h"

enum {
	DEFAULT_TIMEOUT_S = 60,
	PAUSE_US = 2200000,
	RXM_RENDEZVOUS = 200000, /* one packet, which ofi_rxm sends only when asked for it */
	STREAMED = STUCK / WITH_REST,
};

static void send_and_idle(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	greet(self);
	post_send(self, BULK, 2, FI_COMPLETION);
	expect_done(self->tx, post_send(self, COPIED, 1, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	cue(parent);
	idle_until_cue(parent);
}

static void expect_deaths(struct fid_cq *cq, size_t count)
{
	while (count--)
		expect_lost(await_event(cq).entry.err, FI_ECONNRESET);
}

/* The timeout is a minute, which the tests' patience does not last. */
static void a_killed_peer_fails_its_operations_at_once(void **state)
{
	struct process *victim = child_on(AWAY, send_and_idle), *other = child_on(AWAY, stand_by);
	struct endpoint *self;
	fi_addr_t bystander;

	hasten_deaths();
	self = endpoint_open(NULL);
	bystander = meet(self, other);
	meet(self, victim);
	await_cue(victim);
	post_receive(self, BULK, 2);
	post_receive_from(self, self->peer, INLINE, 3, 0);
	post_send(self, BULK, 4, FI_COMPLETION);
	post_send(self, INLINE, 5, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_nothing(self->rx);
	child_kill(victim);
	expect_deaths(self->rx, 2);
	expect_deaths(self->tx, 2);
	receive_and_check(self, COPIED, 1);
	expect_loss(self->tx, post_send(self, INLINE, 6, FI_COMPLETION), FI_ECONNREFUSED);
	check_bystander(self, other, bystander);
}

static void set_cable(const char *host, bool plugged)
{
	assert_ok(run_on(host, plugged ? "ip link set eth0 up" : "ip link set eth0 down"));
}

static void reinsert_peer(struct endpoint *self)
{
	struct name name = { .len = sizeof(name.bytes) };

	assert_ok(fi_av_lookup(self->av, self->peer, name.bytes, &name.len));
	endpoint_reinsert(self, &name);
}

/* Its buffer must stay as it is once it has been handed back, even if the bytes come after all. */
static void receive_until_cut(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *buf = post_receive(self, STUCK, 1);

	greet(self);
	receive_and_check(self, 0, 2);
	cue(parent);
	expect_error(self->rx, buf, FI_ETIMEDOUT);
	blank_fill(buf, STUCK);
	reinsert_peer(self);
	cue(parent);
	await_cue(parent);
	receive_and_check(self, BULK, 3);
	expect_blank(buf, STUCK);
}

static bool try_again(struct endpoint *self)
{
	reinsert_peer(self);
	post_send(self, BULK, 3, FI_COMPLETION);
	return !await_event(self->tx).entry.err;
}

static void a_cut_link_times_out_in_mid_transfer(void **state)
{
	struct process *victim, *other;
	struct endpoint *self;
	fi_addr_t bystander;
	char *sent, *awaited;

	setenv("FI_CLEAT_TIMEOUT", "2", 1);
	victim = child_on(AWAY, receive_until_cut);
	other = child_on(THIRD, stand_by);
	self = endpoint_open(NULL);
	bystander = meet(self, other);
	meet(self, victim);
	awaited = post_receive_from(self, self->peer, INLINE, 9, 0);
	sent = post_send(self, STUCK, 1, FI_COMPLETION);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, 2));
	self->paused = true;
	await_cue(victim);
	child_stop(victim);
	self->paused = false;
	expect_nothing(self->tx);
	set_cable(AWAY, false);
	child_resume(victim);

	expect_error(self->tx, sent, FI_ETIMEDOUT);
	expect_error(self->rx, awaited, FI_ETIMEDOUT);
	await_cue(victim);
	set_cable(AWAY, true);
	cue(victim);
	/* The kernel may take a moment to find the host again. */
	assert_true(try_again(self) || try_again(self));
	child_finish(victim);
	check_bystander(self, other, bystander);
}

static int mend_and_clean_up(void **state)
{
	set_cable(AWAY, true);
	return clean_up(state);
}

/* It has no operation that names its peer, and so only a receive from anyone can tell it. */
static void receive_from_anyone(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *buf;
	int error;

	greet(self);
	post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);
	cue(parent);
	/* The sender's kernel may yet deliver what it held. */
	while (!(error = await_event(self->rx).entry.err))
		post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);
	assert_int_equal(error, FI_ECONNABORTED);
	buf = post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);
	cue(parent);
	await_cue(parent);
	expect_nothing(self->rx);
	reinsert_peer(self);
	cue(parent);
	expect_message(self, buf, INLINE, 1);
}

/* Only the sender times out, so the receiver still takes the old link for a good one. */
static void a_broken_link_fails_both_ends_until_both_act(void **state)
{
	struct process *child = child_on(AWAY, receive_from_anyone);
	struct endpoint *self;

	setenv("FI_CLEAT_HOST_TIMEOUT", "1", 1);
	self = open_towards(child, NULL);
	greet(self);
	await_cue(child);
	output_capture();
	set_cable(AWAY, false);
	POST(fi_tinject(self->ep, "lost", INLINE / 2, self->peer, 7));
	assert_int_equal(send_surely(self), FI_ETIMEDOUT);
	expect_one_line(AWAY, "FI_CLEAT_HOST_TIMEOUT");
	usleep(1200000); /* until the last refusal has been given up */
	set_cable(AWAY, true);
	assert_int_equal(send_surely(self), FI_ETIMEDOUT);
	assert_int_equal(fi_tinject(self->ep, NULL, 0, self->peer, 1), -FI_ETIMEDOUT);
	expect_error(self->rx, post_receive_from(self, self->peer, INLINE, 1, 0), FI_ETIMEDOUT);
	for (int tries = 0; tries < 3; tries++) {
		reinsert_peer(self);
		post_send(self, INLINE, 8, FI_COMPLETION | FI_DELIVERY_COMPLETE);
		assert_int_not_equal(await_event(self->tx).entry.err, 0);
	}
	await_cue(child);
	cue(child);
	await_cue(child);
	reinsert_peer(self);
	assert_ok(send_surely(self));
	child_finish(child);
}

enum next_link {
	LOSER_CALLS,
	LOSER_IS_CALLED,
	NEXT_LINKS
};

static enum next_link next_link;

/* The message that follows the lost one must not come before the error. */
static void receive_after_a_loss(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *buf = post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);

	await_cue(parent);
	/* These deliver the call that was given up, and so that link fails first. */
	if (network_has(MADE_UP)) {
		expect_error(self->rx, buf, FI_ECONNABORTED);
		reinsert_peer(self);
		buf = post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);
	}
	cue(parent);
	await_cue(parent);
	if (next_link == LOSER_IS_CALLED)
		POST(fi_tinject(self->ep, NULL, 0, self->peer, 3));
	expect_error(self->rx, buf, FI_ECONNABORTED);
	reinsert_peer(self);
	cue(parent);
	receive_and_check(self, INLINE, 1);
	await_cue(parent);
}

static void lose_the_first_message(size_t round)
{
	struct process *child;
	struct endpoint *self;
	char *buf;

	next_link = round;
	child = child_on(AWAY, receive_after_a_loss);
	setenv("FI_CLEAT_TIMEOUT", "1", 1);
	self = open_towards(child, NULL);
	unsetenv("FI_CLEAT_TIMEOUT");
	child_stop(child);
	POST(fi_tinject(self->ep, "lost", INLINE / 2, self->peer, 7));
	assert_int_equal(await_event(self->tx).entry.err, FI_ETIMEDOUT);
	child_resume(child);
	cue(child);
	await_cue(child);
	reinsert_peer(self);
	cue(child);
	if (next_link == LOSER_IS_CALLED)
		receive_and_check(self, 0, 3);
	buf = post_send(self, INLINE, 8, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_error(self->tx, buf, FI_ECONNABORTED);
	await_cue(child);
	reinsert_peer(self);
	assert_ok(send_surely(self));
	cue(child);
	child_finish(child);
}

/* The receiver has had no link that could fail. */
static void messages_lost_before_a_link_opened_fail_the_next_link(void **state)
{
	in_rounds(NEXT_LINKS, lose_the_first_message);
}

/* Gives the first error, and reads the queue only when it has an entry. */
static int send_blindly(struct endpoint *self, bool injects)
{
	if (!injects) {
		assert_ok(try_send(self, payload_new(INLINE, 1), INLINE, 1, FI_COMPLETION));
		return await_event(self->tx).entry.err;
	}
	for (struct patience patience = { 0 };; keep_waiting(&patience, "a verdict")) {
		ssize_t result = fi_tinject(self->ep, NULL, 0, self->peer, 1);

		if (result != -FI_EAGAIN)
			return (int)-result;
	}
}

/* By then the link has been idle for so long that no beat is due. */
static void no_send_succeeds_long_after_a_death(void **state)
{
	struct process *children[2];
	struct endpoint *selves[2];

	for (size_t i = 0; i < 2; i++)
		children[i] = child_on(AWAY, greet_and_idle);
	for (size_t i = 0; i < 2; i++) {
		selves[i] = open_towards(children[i], NULL);
		greet(selves[i]);
	}
	usleep(1900000);
	kill_children();
	usleep(300000);
	for (size_t i = 0; i < 2; i++) {
		int error = send_blindly(selves[i], i);

		if (error != FI_ECONNREFUSED)
			assert_int_equal(error, FI_ECONNRESET);
	}
}

static void open_and_close(struct process *parent)
{
	open_towards(parent, NULL);
}

static void cancel_after_a_close(size_t have_spoken)
{
	struct process *child = child_on(AWAY, have_spoken ? greet_and_idle : open_and_close);
	struct endpoint *self = open_towards(child, NULL);
	char *in;

	if (have_spoken) {
		greet(self);
		cue(child);
	}
	child_finish(child);
	expect_nothing(self->rx);
	in = post_receive_from(self, self->peer, INLINE, 1, 0);
	for (int i = 0; i < 15; i++) {
		usleep(20000);
		progress();
	}
	assert_ok(fi_cancel(&self->ep->fid, in));
	expect_error(self->rx, in, FI_ECANCELED);
}

static void a_receive_for_a_peer_that_closed_can_be_cancelled(void **state)
{
	in_rounds(2, cancel_after_a_close);
}

/* Counts the connections that wait to be accepted on that host. */
static void expect_waiting_connections(const char *host, unsigned most)
{
	char command[128];

	snprintf(command, sizeof(command),
		 "ss -Hltn | awk '{ n += $2 } END { exit !NR || n > %u }'", most);
	assert_ok(run_on(host, command));
}

static void receive_and_idle(struct process *parent)
{
	receive_and_check(open_towards(parent, NULL), INLINE, 1);
	idle_until_cue(parent);
}

/* Probes must leave room in its accept queue for those who have yet to call. */
static void a_paused_peer_is_probed_with_one_connection(void **state)
{
	struct process *child = child_on(AWAY, receive_and_idle);
	struct endpoint *self;

	setenv("FI_CLEAT_HOST_TIMEOUT", "1", 1);
	self = open_towards(child, NULL);
	assert_ok(send_surely(self));
	child_stop(child);
	usleep(PAUSE_US);
	expect_waiting_connections(AWAY, 1);
	child_resume(child);
	assert_ok(send_surely(self));
}

static void wait_without_proc(struct process *parent)
{
	struct endpoint *self;

	assert_ok(unshare(CLONE_NEWNS));
	assert_ok(mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL));
	assert_ok(mount("none", "/proc", "tmpfs", 0, NULL));
	setenv("FI_CLEAT_HOST_TIMEOUT", "1", 1);
	self = open_towards(parent, NULL);
	greet(self);
	await_cue(parent);
	assert_ok(send_surely(self));
	cue(parent);
	/* The sanitizers need it at exit. */
	assert_ok(umount("/proc"));
}

static void greet_and_cue(struct process *parent)
{
	greet(open_towards(parent, NULL));
	cue(parent);
	idle_until_cue(parent);
}

static void a_paused_peer_is_not_lost_without_proc(void **state)
{
	struct process *children[2] = { child_on(HOME, wait_without_proc),
					child_on(AWAY, greet_and_cue) };

	swap_names(children);
	await_cue(children[1]);
	child_stop(children[1]);
	usleep(PAUSE_US);
	child_resume(children[1]);
	cue(children[0]);
	await_cue(children[0]);
	child_finish(children[0]);
}

static struct endpoint *open_at(const char *host, const char *port)
{
	struct fi_info *hints = default_hints(), *info;
	struct endpoint *self;

	assert_ok(fi_getinfo(API_VERSION, host, port, FI_SOURCE, hints, &info));
	self = endpoint_open(&(struct options){ .info = info });
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return self;
}

static void serve_at_port(struct process *parent)
{
	struct endpoint *self;

	idle_until_cue(parent);
	self = open_at(AWAY, "7472");
	cue(parent);
	receive_and_check(self, INLINE, 1);
	await_cue(parent);
}

static void start_server(struct process *server)
{
	cue(server);
	await_cue(server);
}

static void a_restarted_peer_is_reached_again(void **state)
{
	struct process *first, *second;
	struct endpoint *self;
	int error;

	setenv("FI_CLEAT_KEY", "restart", 1);
	first = child_on(AWAY, serve_at_port);
	second = child_on(AWAY, serve_at_port);
	self = endpoint_open(NULL);
	assert_int_equal(fi_av_insertsvc(self->av, AWAY, "7472", &self->peer, 0, NULL), 1);
	start_server(first);
	assert_ok(send_surely(self));
	child_kill(first);
	start_server(second);
	/* One send may go to the old link, and then it says so. */
	error = send_surely(self);
	if (error) {
		assert_int_equal(error, FI_ECONNRESET);
		assert_ok(send_surely(self));
	}
	cue(second);
	child_finish(second);
}

static void send_across_a_restart(struct process *parent)
{
	struct endpoint *self = open_at(HOME, "7471");
	char *buf;

	assert_int_equal(fi_av_insertsvc(self->av, AWAY, "7472", &self->peer, 0, NULL), 1);
	assert_ok(send_surely(self));
	cue(parent);
	await_cue(parent);
	buf = post_send(self, RXM_RENDEZVOUS, 2, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_nothing(self->tx);
	cue(parent);
	expect_loss(self->tx, buf, FI_ECONNRESET);
}

static void succeed_and_call(struct process *parent)
{
	struct endpoint *self;

	idle_until_cue(parent);
	self = open_at(AWAY, "7472");
	assert_int_equal(fi_av_insertsvc(self->av, HOME, "7471", &self->peer, 0, NULL), 1);
	post_send(self, INLINE, 1, FI_COMPLETION);
	cue(parent);
	idle_until_cue(parent);
}

/* The sender is stopped meanwhile, so no probe finds the port empty. */
static void restart_under(void (*send)(struct process *parent),
			  void (*succeed)(struct process *parent))
{
	struct process *first = child_on(AWAY, serve_at_port), *second = child_on(AWAY, succeed);
	struct process *sender;

	start_server(first);
	sender = child_on(HOME, send);
	await_cue(sender);
	child_stop(first);
	cue(sender);
	await_cue(sender);
	child_stop(sender);
	child_kill(first);
	start_server(second);
	child_resume(sender);
	child_finish(sender);
	child_kill(second);
}

/* ofi_rxm never completes that send. */
static void a_restart_fails_a_send_that_is_under_way(void **state)
{
	setenv("FI_CLEAT_KEY", "restart", 1);
	restart_under(send_across_a_restart, serve_at_port);
	restart_under(send_across_a_restart, succeed_and_call);
}

static size_t odd_one_out;

static void stream_across_a_restart(struct process *parent)
{
	struct endpoint *self = open_at(HOME, "7471");

	assert_int_equal(fi_av_insertsvc(self->av, AWAY, "7472", &self->peer, 0, NULL), 1);
	assert_ok(send_surely(self));
	cue(parent);
	await_cue(parent);
	for (size_t i = 0; i < STREAMED; i++)
		post_send(self, i == odd_one_out ? LENT : WITH_REST, 2,
			  FI_COMPLETION | FI_DELIVERY_COMPLETE);
	expect_nothing(self->tx);
	cue(parent);
	for (size_t i = 0; i < STREAMED; i++)
		assert_int_not_equal(await_event(self->tx).entry.err, 0);
}

/* In one of the rounds, the stream stalls between a packet and its rest. */
static void a_restart_fails_a_stream_of_long_sends(void **state)
{
	setenv("FI_CLEAT_KEY", "restart", 1);
	for (odd_one_out = 5; odd_one_out < 2 * STREAMED; odd_one_out += STREAMED)
		restart_under(stream_across_a_restart, serve_at_port);
}

static void offer_and_close(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	greet(self);
	post_send(self, BULK, 1, FI_COMPLETION);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, 2));
	self->paused = true;
	idle_until_cue(parent);
}

static void a_peer_that_closes_fails_the_receive_that_it_matched(void **state)
{
	struct process *child = child_on(AWAY, offer_and_close);
	struct endpoint *self = open_towards(child, NULL);
	char *buf;

	greet(self);
	receive_and_check(self, 0, 2);
	buf = post_receive(self, BULK, 1);
	self->paused = true;
	cue(child);
	child_finish(child);
	expect_error(self->rx, buf, FI_ESHUTDOWN);
	expect_blank(buf, BULK);
}

static void *kill_soon(void *child)
{
	usleep(200000);
	kill(((struct process *)child)->pid, SIGKILL);
	return NULL;
}

/* The close has sent its last packet by then, and waits for word of the message. */
static void a_close_does_not_wait_for_a_peer_that_dies(void **state)
{
	struct process *child = child_on(AWAY, greet_and_idle);
	time_t start = time(NULL);
	struct endpoint *self;
	pthread_t killer;

	hasten_deaths();
	self = open_towards(child, NULL);
	greet(self);
	child_stop(child);
	send_and_wait(self, INLINE, 1);
	assert_ok(pthread_create(&killer, NULL, kill_soon, child));
	endpoint_close(self);
	pthread_join(killer, NULL);
	assert_true(time(NULL) - start < DEFAULT_TIMEOUT_S / 2);
}

int failure_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_killed_peer_fails_its_operations_at_once),
		TEST_WITH(SOCKETS, a_cut_link_times_out_in_mid_transfer, mend_and_clean_up),
		TEST_WITH(SOCKETS, a_broken_link_fails_both_ends_until_both_act, mend_and_clean_up),
		TEST(messages_lost_before_a_link_opened_fail_the_next_link),
		TEST_NEEDING(SOCKETS, no_send_succeeds_long_after_a_death),
		TEST(a_receive_for_a_peer_that_closed_can_be_cancelled),
		TEST_NEEDING(SOCKETS, a_paused_peer_is_probed_with_one_connection),
		TEST(a_paused_peer_is_not_lost_without_proc),
		TEST(a_close_does_not_wait_for_a_peer_that_dies),
		TEST_NEEDING(PORTS, a_restarted_peer_is_reached_again),
		TEST_NEEDING(PORTS, a_restart_fails_a_send_that_is_under_way),
		TEST_NEEDING(SOCKETS, a_restart_fails_a_stream_of_long_sends),
		TEST(a_peer_that_closes_fails_the_receive_that_it_matched),
	};

	return cmocka_run_group_tests_name("failures", tests, NULL, NULL);
}
