/* First contacts with few descriptors or none, in a shortage that lasts, and with a stopped peer.
 */
#include <stdio.h>
#include <sys/resource.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/reserve.h"
#include "ipc/shortage.h"
#include "support/connection.h"
#include "survival/suite.h"

enum {
	LIMIT = 200,
	PEERS = 2 * CLT_RESERVE_SIZE, /* so the reserve has to be refilled */
	SHORT_PATIENCE = 3,
};

static unsigned usual_patience;
static size_t left_free;
static const char *failing_call;
static int failing_error;

/* For a child. It stays that way, and so must leave by _exit, or a leak check could not run. */
static void use_up_descriptors(size_t left)
{
	int fds[LIMIT], count = 0;
	struct rlimit limit;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ LIMIT, limit.rlim_max }));
	while ((fds[count] = dup(STDERR_FILENO)) >= 0)
		count++;
	while (left-- && count)
		close(fds[--count]);
}

static void leave_with(struct process *parent)
{
	cue(parent);
	await_cue(parent);
	_exit(0);
}

static void finish(struct process *child)
{
	await_cue(child);
	cue(child);
	child_finish(child);
}

static void call_and_be_called(struct process *parent)
{
	struct endpoint *self = endpoint_open(NULL);
	struct name name;

	use_up_descriptors(left_free);
	tell(parent, &self->name, sizeof(name));
	for (uint64_t tag = 0; tag < PEERS; tag++) {
		hear(parent, &name, sizeof(name));
		endpoint_insert(self, &name);
		if (tag % 2)
			send_and_wait(self, TINY, tag);
		else
			receive_and_check(self, TINY, tag);
	}
	leave_with(parent);
}

static void first_contacts_need_no_free_descriptor(void **state)
{
	for (left_free = 0; left_free <= 3; left_free++) {
		struct process *child = child_start(call_and_be_called);
		struct name name;

		hear(child, &name, sizeof(name));
		for (uint64_t tag = 0; tag < PEERS; tag++) {
			struct endpoint *peer = endpoint_open(NULL);

			endpoint_insert(peer, &name);
			tell(child, &peer->name, sizeof(name));
			if (tag % 2)
				receive_and_check(peer, TINY, tag);
			else
				send_and_wait(peer, TINY, tag);
		}
		finish(child);
		close_endpoints();
	}
}

/* Each end reaches into the other's shared region, and resolves the other's service. */
static struct cleat_shared *share_and_ask(struct process *other, bool is_short)
{
	struct endpoint *self = open_towards(other, &everything);
	struct cleat_shared *own = shared_open(LARGE), *theirs;
	uint64_t cookie = cleat_shared_cookie(own), old;
	struct fi_cleat_service service;
	char name[32];

	region_open(self, cleat_shared_base(own), LARGE, ANY_ACCESS, KEY);
	snprintf(name, sizeof(name), "short-%d", getpid());
	assert_ok(extension_of(self)->register_service(
		&self->ep->fid, &(struct fi_cleat_service_attr){ .name = name }));
	if (is_short)
		use_up_descriptors(0);
	tell(other, &cookie, sizeof(cookie));
	tell(other, name, sizeof(name));
	hear(other, &cookie, sizeof(cookie));
	hear(other, name, sizeof(name));
	assert_ok(extension_of(self)->resolve_service(name, &service));
	assert_ok(cleat_shared_attach(cookie, PATIENCE_MS, &theirs));
	*(uint64_t *)cleat_shared_base(theirs) = 7;
	assert_ok(fetch_and_wait(self, FI_SUM, 1, &old, 0, KEY));
	assert_int_equal(old, 7);
	cleat_shared_release(theirs);
	return own;
}

static void share_and_ask_with_none_free(struct process *parent)
{
	share_and_ask(parent, true);
	leave_with(parent);
}

static void regions_and_services_need_no_free_descriptor(void **state)
{
	struct process *child = child_start(share_and_ask_with_none_free);
	struct cleat_shared *own = share_and_ask(child, false);

	finish(child);
	close_endpoints();
	cleat_shared_release(own);
}

static const struct options connected = { .type = FI_EP_MSG };

static void connect_with_none_free(struct process *parent)
{
	struct endpoint *self = endpoint_open(&connected);
	struct name name;

	hear(parent, &name, sizeof(name));
	use_up_descriptors(0);
	assert_ok(fi_connect(self->ep, name.bytes, NULL, 0));
	expect_notice(self->eq, FI_CONNECTED, NULL);
	send_and_wait(self, TINY, 1);
	leave_with(parent);
}

static void accept_with_none_free(struct process *parent)
{
	struct listener listener = listener_open(endpoint_open(&connected), NULL);

	use_up_descriptors(0);
	tell(parent, &listener.name, sizeof(listener.name));
	receive_and_check(listener_accept(&listener, NULL), TINY, 1);
	leave_with(parent);
}

static void a_connection_needs_no_free_descriptor(void **state)
{
	struct process *server = child_start(accept_with_none_free);
	struct process *client = child_start(connect_with_none_free);
	struct name name;

	hear(server, &name, sizeof(name));
	tell(client, &name, sizeof(name));
	await_cue(client);
	finish(server);
	cue(client);
	child_finish(client);
}

static void borrow_with_none_free(struct process *parent)
{
	struct patience patience = { 0 };
	unsigned lent;

	endpoint_open(NULL);
	use_up_descriptors(0);
	lent = clt_reserve_release(CLT_RESERVE_SIZE);
	assert_int_equal(lent, CLT_RESERVE_SIZE - CLT_FLOOR_LASTING);
	assert_int_equal(clt_reserve_release(1), 0);
	while (clt_reserve_is_short())
		keep_waiting(&patience, "the reserve to be refilled");
	assert_int_equal(dup(STDERR_FILENO), -1);
	leave_with(parent);
}

static void the_reserve_lends_down_to_its_floor_and_is_refilled(void **state)
{
	finish(child_start(borrow_with_none_free));
}

static int be_impatient(void **state)
{
	usual_patience = atomic_exchange(&clt_shortage_patience, SHORT_PATIENCE);
	return link_on_first_use(state);
}

static int be_patient(void **state)
{
	clt_shortage_patience = usual_patience;
	clt_fault_hook = NULL;
	return clean_up(state);
}

/* A refusal carries no descriptor, so only every other sendmsg fails. */
static int fail_one_kind(const char *call)
{
	static atomic_uint sends;

	if (strncmp(call, failing_call, strlen(failing_call)) != 0)
		return 0;
	return failing_error == ETOOMANYREFS && sends++ % 2 ? 0 : failing_error;
}

static void expect_cause(int error)
{
	char text[128];

	snprintf(text, sizeof(text), ": %s", strerror(error));
	expect_logged(text);
}

static void be_called_in_a_shortage(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	char *in;

	clt_fault_hook = fail_one_kind;
	in = post_receive_from(self, self->peer, TINY, 1, 0);
	cue(parent);
	expect_error(self->rx, in, failing_error);
}

static void a_callee_in_a_lasting_shortage_fails_both_ends_with_its_cause(void **state)
{
	struct process *child;
	struct endpoint *self;

	failing_call = "mmap";
	failing_error = ENOMEM;
	child = child_start(be_called_in_a_shortage);
	self = open_towards(child, NULL);
	await_cue(child);
	expect_error(self->tx, post_send(self, TINY, 1, 0), ENOMEM);
	expect_logged("which has a lasting shortage");
	child_finish(child);
}

static void an_injected_message_that_is_refused_gives_an_error(void **state)
{
	struct process *child;
	struct endpoint *self;

	failing_call = "recvmsg";
	failing_error = EMFILE;
	child = child_start(be_called_in_a_shortage);
	self = open_towards(child, NULL);
	await_cue(child);
	POST(fi_tinject(self->ep, NULL, 0, self->peer, 1));
	assert_int_equal(await_event(self->tx).entry.err, EMFILE);
	child_finish(child);
}

static void call_and_miss_the_answer(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	await_cue(parent);
	clt_fault_hook = fail_one_kind;
	expect_error(self->tx, post_send(self, TINY, 1, 0), failing_error);
	leave_with(parent);
}

static void a_caller_in_a_lasting_shortage_fails_both_ends_with_its_cause(void **state)
{
	struct process *child;
	struct endpoint *self;
	char *in;

	failing_call = "recvmsg";
	failing_error = EMFILE;
	child = child_start(call_and_miss_the_answer);
	self = open_towards(child, NULL);
	in = post_receive(self, TINY, 1);
	cue(child);
	expect_message(self, in, TINY, 1);
	expect_error(self->rx, post_receive_from(self, self->peer, TINY, 2, 0), EMFILE);
	expect_cause(EMFILE);
	finish(child);
}

/* With the limit below every descriptor that is open, the reserve is of no use. */
static void live_below_the_reserve(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);
	struct patience patience = { 0 };
	struct rlimit limit;
	struct name name;
	ssize_t result;

	assert_ok(getrlimit(RLIMIT_NOFILE, &limit));
	assert_ok(setrlimit(RLIMIT_NOFILE, &(struct rlimit){ 3, limit.rlim_max }));
	while ((result = fi_tinject(self->ep, NULL, 0, self->peer, 1)) == -FI_EAGAIN)
		keep_waiting(&patience, "the call to be given up");
	assert_int_equal(result, -FI_EMFILE);
	expect_error(self->rx, post_receive_from(self, self->peer, TINY, 1, 0), EMFILE);
	expect_cause(EMFILE);
	cue(parent);
	await_cue(parent);
	assert_ok(setrlimit(RLIMIT_NOFILE, &limit));
	hear(parent, &name, sizeof(name));
	endpoint_insert(self, &name);
	send_and_wait(self, TINY, 2);
	receive_and_check(self, TINY, 3);
}

static void a_process_that_can_neither_call_nor_accept_says_so_and_recovers(void **state)
{
	struct process *child = child_start(live_below_the_reserve);
	struct endpoint *self = endpoint_open(NULL), *later;
	struct patience patience = { 0 };
	struct event event;
	struct name name;

	hear(child, &name, sizeof(name));
	tell(child, &self->name, sizeof(name));
	endpoint_insert(self, &name);
	await_cue(child);
	expect_error(self->tx, post_send(self, TINY, 1, 0), ECONNRESET);
	expect_logged("no link with the callers");
	cue(child);
	later = endpoint_open(NULL);
	tell(child, &later->name, sizeof(name));
	receive_and_check(later, TINY, 2);
	/* It listens again at a tick. */
	do {
		keep_waiting(&patience, "the peer to listen again");
		endpoint_close(self);
		self = endpoint_open(NULL);
		endpoint_insert(self, &name);
		post_send(self, TINY, 3, 0);
		event = await_event(self->tx);
	} while (event.entry.err);
	child_finish(child);
}

static void hold_a_region_in_a_shortage(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &everything);
	struct cleat_shared *region = shared_open(LARGE);
	uint64_t cookie = cleat_shared_cookie(region);

	region_open(self, cleat_shared_base(region), LARGE, ANY_ACCESS, KEY);
	receive_and_check(self, TINY, 1);
	clt_fault_hook = fail_one_kind;
	tell(parent, &cookie, sizeof(cookie));
	leave_with(parent);
}

static void a_region_that_cannot_be_handed_over_holds_no_one_up(void **state)
{
	for (int accepts = 0; accepts < 2; accepts++) {
		struct cleat_shared *region;
		struct process *child;
		struct endpoint *self;
		uint64_t cookie, old;

		failing_call = accepts ? "sendmsg" : "accept4";
		failing_error = accepts ? ETOOMANYREFS : ENFILE;
		child = child_start(hold_a_region_in_a_shortage);
		self = open_towards(child, &everything);
		send_and_wait(self, TINY, 1);
		hear(child, &cookie, sizeof(cookie));
		assert_ok(fetch_and_wait(self, FI_SUM, 1, &old, 0, KEY));
		if (accepts)
			assert_int_equal(cleat_shared_attach(cookie, -1, &region), -ETOOMANYREFS);
		expect_cause(failing_error);
		finish(child);
	}
}

static void receive_from_all(struct process *parent)
{
	struct endpoint *self = endpoint_open(NULL);

	tell(parent, &self->name, sizeof(self->name));
	for (uint64_t tag = 0; tag < PEERS; tag++)
		receive_and_check(self, TINY, tag);
	leave_with(parent);
}

/* The wait outlasts the patience, which must not apply to a peer that is only stopped. */
static void any_number_may_call_a_stopped_peer(void **state)
{
	for (int is_killed = 0; is_killed < 2; is_killed++) {
		struct process *child = child_start(receive_from_all);
		struct endpoint *callers[PEERS];
		struct name name;

		hear(child, &name, sizeof(name));
		child_stop(child);
		for (uint64_t tag = 0; tag < PEERS; tag++) {
			callers[tag] = endpoint_open(NULL);
			endpoint_insert(callers[tag], &name);
			post_send(callers[tag], TINY, tag, 0);
		}
		/* It would be lost if its sender then left. */
		assert_int_equal(
			fi_tinject(callers[PEERS - 1]->ep, NULL, 0, callers[PEERS - 1]->peer, 0),
			-FI_EAGAIN);
		(is_killed ? child_kill : child_resume)(child);
		for (size_t i = 0; i < PEERS; i++)
			assert_int_equal(await_event(callers[i]->tx).entry.err,
					 is_killed ? ECONNRESET : 0);
		if (!is_killed)
			finish(child);
		close_endpoints();
	}
}

#define TEST_IMPATIENT(function) cmocka_unit_test_setup_teardown(function, be_impatient, be_patient)

int first_contact_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST_UNLINKED(first_contacts_need_no_free_descriptor),
		TEST_UNLINKED(regions_and_services_need_no_free_descriptor),
		TEST_UNLINKED(a_connection_needs_no_free_descriptor),
		TEST(the_reserve_lends_down_to_its_floor_and_is_refilled),
		TEST_IMPATIENT(a_callee_in_a_lasting_shortage_fails_both_ends_with_its_cause),
		TEST_IMPATIENT(an_injected_message_that_is_refused_gives_an_error),
		TEST_IMPATIENT(a_caller_in_a_lasting_shortage_fails_both_ends_with_its_cause),
		TEST_IMPATIENT(a_process_that_can_neither_call_nor_accept_says_so_and_recovers),
		TEST_IMPATIENT(a_region_that_cannot_be_handed_over_holds_no_one_up),
		TEST_IMPATIENT(any_number_may_call_a_stopped_peer),
	};

	return cmocka_run_group_tests_name("first contact", tests, NULL, NULL);
}
