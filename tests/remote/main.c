/* usage: scripts/hosts test_remote [PATTERN [INNER-PROVIDER]]. Runs the tests that match. */
#include <fcntl.h>
#include <poll.h>
#include <sched.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "remote/suite.h"

enum {
	BYSTANDER_TAG = 77
};

const size_t way_lengths[WAYS] = { INLINE, COPIED, LENT, BULK };

static const char *inner, *next_host;
static void (*next_body)(struct process *parent);

/* libfabric 1.17's tcp leaks a few hundred bytes for each endpoint and each connection. */
const char *__lsan_default_suppressions(void);
const char *__lsan_default_suppressions(void)
{
	return "leak:libfabric.so";
}

/* Tests read what an exiting child prints. */
const char *__lsan_default_options(void);
const char *__lsan_default_options(void)
{
	return "print_suppressions=0";
}

int clean_up(void **state)
{
	static const char *const settings[] = { "FI_CLEAT_BACKLOG_LIMIT",   "FI_CLEAT_COPY",
						"FI_CLEAT_HOST_TIMEOUT",    "FI_CLEAT_INNER",
						"FI_CLEAT_INTERFACE",       "FI_CLEAT_KEY",
						"FI_CLEAT_TIMEOUT",         "FI_CLEAT_STATS",
						"FI_CLEAT_UNEXPECTED_SIZE", "FI_CLEAT_LINK_AHEAD" };

	fputs(output_release(), stderr);
	kill_children();
	close_endpoints();
	free_buffers();
	for (size_t i = 0; i < CLT_COUNT(settings); i++)
		unsetenv(settings[i]);
	if (inner)
		setenv("FI_CLEAT_INNER", inner, 1);
	return 0;
}

static int open_host(const char *host)
{
	char path[64];

	snprintf(path, sizeof(path), "/run/netns/%s", host);
	return open(path, O_RDONLY | O_CLOEXEC);
}

static void move_and_run(struct process *parent)
{
	int host = open_host(next_host);

	assert_ok(setns(host, CLONE_NEWNET));
	close(host);
	next_body(parent);
}

struct process *child_on(const char *host, void (*body)(struct process *parent))
{
	next_host = host;
	next_body = body;
	return child_start(move_and_run);
}

int run_on(const char *host, const char *command)
{
	char where[64];
	const char *const words[] = { "nsenter", where, "sh", "-c", command, NULL };
	int status = -1;
	pid_t pid;

	snprintf(where, sizeof(where), "--net=/run/netns/%s", host);
	assert_ok(posix_spawnp(&pid, words[0], NULL, NULL, (char *const *)words, environ));
	waitpid(pid, &status, 0);
	return status;
}

void idle_until_cue(struct process *other)
{
	struct pollfd cued = { .fd = other->socket, .events = POLLIN };

	assert_int_equal(poll(&cued, 1, -1), 1);
	await_cue(other);
}

void greet(struct endpoint *self)
{
	char *buf = post_receive(self, INLINE, MARKER_TAG);

	expect_done(self->tx,
		    post_send(self, INLINE, MARKER_TAG, FI_COMPLETION | FI_TRANSMIT_COMPLETE));
	expect_message(self, buf, INLINE, MARKER_TAG);
}

void greet_and_idle(struct process *parent)
{
	greet(open_towards(parent, NULL));
	idle_until_cue(parent);
}

fi_addr_t add_peer(struct endpoint *self, struct process *child)
{
	struct name name;

	tell(child, &self->name, sizeof(name));
	hear(child, &name, sizeof(name));
	return endpoint_insert(self, &name);
}

fi_addr_t meet(struct endpoint *self, struct process *child)
{
	add_peer(self, child);
	greet(self);
	return self->peer;
}

int send_surely(struct endpoint *self)
{
	post_send(self, INLINE, 1, FI_COMPLETION | FI_TRANSMIT_COMPLETE);
	return await_event(self->tx).entry.err;
}

void stand_by(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	greet(self);
	idle_until_cue(parent);
	receive_and_check(self, BULK, BYSTANDER_TAG);
	send_and_wait(self, BULK, BYSTANDER_TAG);
}

void check_bystander(struct endpoint *self, struct process *child, fi_addr_t addr)
{
	self->peer = addr;
	cue(child);
	send_and_wait(self, BULK, BYSTANDER_TAG);
	receive_and_check(self, BULK, BYSTANDER_TAG);
	child_finish(child);
}

void swap_names(struct process *children[2])
{
	struct name name;

	for (size_t i = 0; i < 2; i++) {
		hear(children[i], &name, sizeof(name));
		tell(children[!i], &name, sizeof(name));
	}
}

bool network_is(const char *name)
{
	return !strcmp(getenv("CLEAT_TEST_NETWORK") ?: "tcp", name);
}

bool network_has(unsigned needs)
{
	unsigned offered = network_is("tcp")     ? PORTS | CABLES | SOCKETS
			   : network_is("roce")  ? PORTS | CABLES | RXM
			   : network_is("verbs") ? MADE_UP | PORTS | RXM
			   : network_is("efa")   ? MADE_UP | LONG_NAMES
						 : MADE_UP;

	return !(needs & ~(offered | (network_is("roce") ? 0 : OVER_TCP)));
}

/* In emulation, soft-RoCE can take a second to connect. */
void shorten_host_timeout(void)
{
	setenv("FI_CLEAT_HOST_TIMEOUT", network_is("roce") ? "3" : "1", 1);
}

void hasten_deaths(void)
{
	if (network_has(RXM))
		shorten_host_timeout();
}

/* A device fails a packet to a lost peer. ofi_rxm takes none once its connection has gone. */
void expect_lost(int error, int over_tcp)
{
	if (network_has(SOCKETS) ||
	    (error != FI_ECONNABORTED && (error != FI_ETIMEDOUT || !network_has(RXM))))
		assert_int_equal(error, over_tcp);
}

void expect_loss(struct fid_cq *cq, const void *context, int over_tcp)
{
	struct event event = await_event(cq);

	assert_ptr_equal(event.entry.op_context, context);
	expect_lost(event.entry.err, over_tcp);
}

const char *peer_in_text(void)
{
	return network_has(PORTS) ? "the endpoint at " AWAY : "on another host";
}

const char *cause_of_a_cut(void)
{
	return network_has(SOCKETS) ? "FI_CLEAT_HOST_TIMEOUT" : "failed a transfer";
}

static void (*round_body)(size_t round);
static size_t next_round;

static void run_round(struct process *parent)
{
	round_body(next_round);
	clean_up(NULL);
}

void in_rounds(size_t count, void (*body)(size_t round))
{
	for (size_t round = 0; round < count; round++) {
		struct process *child;

		if (!network_is("roce")) {
			body(round);
			continue;
		}
		round_body = body;
		next_round = round;
		child = child_start(run_round);
		waitid(P_PID, child->pid, &(siginfo_t){ 0 }, WEXITED | WNOWAIT);
		child_finish(child);
	}
}

static const struct test *next_test;

static void run_next_test(size_t round)
{
	next_test->function(NULL);
}

void run_if_possible(void **test)
{
	next_test = *test;
	if (!network_has(next_test->needs))
		skip();
	in_rounds(1, run_next_test);
}

int main(int argc, char **argv)
{
	int home = open_host(HOME);

	if (home < 0) {
		fputs("run this under scripts/hosts\n", stderr);
		return 1;
	}
	close(home);
	/* See in_rounds. */
	if (!network_is("roce"))
		start_libfabric();
	inner = argc > 2 ? argv[2] : NULL;
	clean_up(NULL);
	if (argc > 1)
		cmocka_set_test_filter(argv[1]);
	return message_tests() + access_tests() + name_tests() + failure_tests() + delay_tests() +
		       descriptor_tests() + pause_tests() + fault_tests() + object_tests() +
		       collective_tests() +
		       (network_has(SOCKETS) ? stranger_tests() : network_tests()) !=
	       0;
}
