/* Peers and networks that are slow or stopped. Only a silent one may be taken for lost. */
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/sys.h"
#include "remote/suite.h"

enum {
	STALLED = 10,                 /* more than there are receives at first */
	LONGEST_LENT = 176 * CLT_KIB, /* with no rest */
	LENT_AT_ONCE = 12,
	IDLE_MS = 500,
	LONG_WAIT_S = 10,
};

static void echo_on_cue(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	greet(self);
	idle_until_cue(parent);
	greet(self);
}

static void a_short_timeout_spares_an_idle_link(void **state)
{
	struct process *child;
	struct endpoint *self;
	char *buf;

	setenv("FI_CLEAT_TIMEOUT", "0.05", 1);
	child = child_on(AWAY, echo_on_cue);
	self = open_towards(child, NULL);
	greet(self);
	buf = post_receive_from(self, self->peer, INLINE, MARKER_TAG, 0);
	usleep(IDLE_MS * 1000);
	cue(child);
	expect_message(self, buf, INLINE, MARKER_TAG);
	send_and_wait(self, INLINE, MARKER_TAG);
	child_finish(child);
}

static void receive_slowly(struct process *parent)
{
	receive_and_check(open_towards(parent, NULL), STUCK, 1);
}

/* The sender's beats wait behind its bytes. */
static void a_transfer_may_outlast_the_timeout(void **state)
{
	struct process *child;

	if (run_on(HOME, "tc qdisc add dev eth0 root tbf rate 64mbit burst 64k latency 50ms"))
		skip();
	setenv("FI_CLEAT_TIMEOUT", "1", 1);
	child = child_on(AWAY, receive_slowly);
	send_and_wait(open_towards(child, NULL), STUCK, 1);
	child_finish(child);
}

static int speed_up_and_clean_up(void **state)
{
	run_on(HOME, "tc qdisc del dev eth0 root");
	return clean_up(state);
}

static void answer_one(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	receive_and_check(self, INLINE, 1);
	tell(parent, &self->name, sizeof(self->name));
	idle_until_cue(parent);
}

/* Each domain has a connection of its own, and fills it with more than the kernel takes. */
static void fill_connections(struct process *parent)
{
	char *buf = payload_new(LONGEST_LENT, 2);
	struct endpoint *senders[STALLED];
	struct name target_name;

	hear(parent, &target_name, sizeof(target_name));
	for (size_t i = 0; i < STALLED; i++) {
		senders[i] = endpoint_open(NULL);
		endpoint_insert(senders[i], &target_name);
		assert_ok(send_surely(senders[i]));
	}
	cue(parent);
	await_cue(parent);
	for (size_t i = 0; i < (size_t)STALLED * LENT_AT_ONCE; i++)
		POST(try_send(senders[i % STALLED], buf, LONGEST_LENT, 2, 0));
	cue(parent);
	idle_until_cue(parent);
}

static void peers_that_stop_in_mid_packet_delay_no_one_else(void **state)
{
	struct process *target = child_on(AWAY, answer_one);
	struct process *senders = child_on(HOME, fill_connections);
	struct endpoint *self = open_towards(target, NULL);
	struct name target_name;
	time_t start;

	assert_ok(send_surely(self));
	hear(target, &target_name, sizeof(target_name));
	tell(senders, &target_name, sizeof(target_name));
	await_cue(senders);
	child_stop(target);
	cue(senders);
	await_cue(senders);
	child_stop(senders);
	child_resume(target);
	/* The first messages may still find a receive. */
	usleep(IDLE_MS * 1000);
	start = time(NULL);
	assert_ok(send_surely(self));
	assert_true(time(NULL) - start < LONG_WAIT_S);
}

static atomic_int wake_ups_to_fail;

static int fail_some_wake_ups(const char *call)
{
	return !strncmp(call, "sendto", strlen("sendto")) && wake_ups_to_fail-- > 0 ? ENOBUFS : 0;
}

/* With no peer on its own host, the endpoint has no regular tick. */
static void a_wake_up_that_meets_a_shortage_is_only_late(void **state)
{
	struct process *child = child_on(AWAY, echo_on_cue);
	struct endpoint *self = open_towards(child, &(struct options){ .wait_obj = FI_WAIT_FD });
	struct pollfd ready = { .events = POLLIN };
	int woken;

	greet(self);
	assert_ok(fi_control(&self->rx->fid, FI_GETWAIT, &ready.fd));
	POST(fi_trywait(self->fabric, &(struct fid *){ &self->rx->fid }, 1));
	wake_ups_to_fail = 3;
	clt_fault_hook = fail_some_wake_ups;
	cue(child);
	woken = poll(&ready, 1, patience_seconds() * 1000);
	clt_fault_hook = NULL;
	assert_int_equal(woken, 1);
	greet(self);
	child_finish(child);
}

int delay_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_short_timeout_spares_an_idle_link),
		TEST_WITH(OVER_TCP, a_transfer_may_outlast_the_timeout, speed_up_and_clean_up),
		TEST(peers_that_stop_in_mid_packet_delay_no_one_else),
		TEST(a_wake_up_that_meets_a_shortage_is_only_late),
	};

	return cmocka_run_group_tests_name("delays", tests, NULL, NULL);
}
