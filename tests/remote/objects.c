/* The other kinds of endpoint, and sleeping, between hosts. */
#include <stdlib.h>
#include <unistd.h>

#include "remote/suite.h"
#include "support/connection.h"
#include "support/footprint.h"
#include "support/scalable.h"

static const struct options connected = { .type = FI_EP_MSG, .wait_obj = FI_WAIT_UNSPEC };
static bool by_port;

static void sleep_for_one(struct fid_cq *cq)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, 20000), 1);
}

static void converse_asleep(struct endpoint *self, bool starts)
{
	for (size_t turn = 0; turn < 2 * WAYS; turn++) {
		size_t len = way_lengths[turn / 2];

		if (turn % 2 != starts) {
			post_send(self, len, turn, 0);
			sleep_for_one(self->tx);
		} else {
			char *in = post_receive(self, len, turn);

			sleep_for_one(self->rx);
			expect_payload(in, len, turn);
		}
	}
}

static struct endpoint *open_connectable(const char *host)
{
	struct fi_info *hints = default_hints();
	struct options options = connected;
	struct endpoint *self;

	hints->ep_attr->type = FI_EP_MSG;
	hints->addr_format = by_port ? FI_SOCKADDR_IN : FI_FORMAT_UNSPEC;
	assert_ok(fi_getinfo(API_VERSION, by_port ? host : NULL, NULL, by_port ? FI_SOURCE : 0,
			     hints, &options.info));
	self = endpoint_open(&options);
	fi_freeinfo(hints);
	fi_freeinfo(options.info);
	return self;
}

static void reject_then_accept(struct process *parent)
{
	struct listener listener = listener_open(open_connectable(AWAY), NULL);
	struct endpoint *server;
	struct notice request;

	tell(parent, &listener.name, sizeof(listener.name));
	request = expect_notice(listener.eq, FI_CONNREQ, "first");
	assert_ok(fi_reject(listener.pep, request.info->handle, "no", 3));
	fi_freeinfo(request.info);
	server = listener_accept(&listener, &connected);
	listener_close(&listener);
	converse_asleep(server, true);
	await_cue(parent);
}

static void connections_are_refused_made_and_ended(void **state)
{
	/* The second round, by port number, ends with a death that only tcp tells at once. */
	for (int round = 0; round < (network_has(SOCKETS) ? 2 : 1); round++) {
		struct endpoint *client;
		struct process *child;
		struct name name;

		by_port = round;
		if (by_port)
			setenv("FI_CLEAT_KEY", "a job's key", 1);
		child = child_on(AWAY, reject_then_accept);
		hear(child, &name, sizeof(name));
		client = open_connectable(HOME);
		assert_ok(fi_connect(client->ep, name.bytes, "first", 6));
		expect_failure(client, FI_ECONNREFUSED, "no");
		client = open_connectable(HOME);
		assert_ok(fi_connect(client->ep, name.bytes, NULL, 0));
		expect_notice(client->eq, FI_CONNECTED, NULL);
		converse_asleep(client, false);
		if (by_port) {
			child_kill(child);
		} else {
			cue(child);
			child_finish(child);
		}
		expect_notice(client->eq, FI_SHUTDOWN, NULL);
		close_endpoints();
	}
}

static void use_contexts(struct process *other)
{
	struct scalable self = scalable_open(NULL);
	struct name name;
	fi_addr_t sender;

	tell(other, &self.name, sizeof(self.name));
	hear(other, &name, sizeof(name));
	sender = scalable_meet(&self, &name);
	for (size_t i = 0; i < CONTEXTS; i++) {
		size_t len = way_lengths[i + 1];
		char *in = post_receive_from(self.rx[i], sender, len, i, 0);

		send_and_wait(self.tx[i], len, i);
		assert_int_equal(expect_message(self.rx[i], in, len, i).source, sender);
	}
	cue(other);
	await_cue(other);
	scalable_close(&self);
}

static void each_context_is_reached_by_the_one_name(void **state)
{
	struct process *child = child_on(AWAY, use_contexts);

	use_contexts(child);
	child_finish(child);
}

static void receive_while_idle(struct process *parent)
{
	struct endpoint *self = open_towards(
		parent, &(struct options){ .type = FI_EP_DGRAM, .progress = FI_PROGRESS_AUTO });
	char *in[WAYS];

	for (size_t way = 0; way < WAYS; way++)
		in[way] = post_receive(self, way_lengths[way], way);
	idle_until_cue(parent);
	for (size_t way = 0; way < WAYS; way++)
		expect_message(self, in[way], way_lengths[way], way);
}

static void datagrams_are_matched_under_automatic_progress(void **state)
{
	struct process *child = child_on(AWAY, receive_while_idle);
	struct endpoint *self = open_towards(child, &(struct options){ .type = FI_EP_DGRAM });

	for (size_t way = 0; way < WAYS; way++)
		expect_done(self->tx, post_send(self, way_lengths[way], way, FI_MATCH_COMPLETE));
	cue(child);
	child_finish(child);
}

static void open_and_weigh(struct process *parent)
{
	long before;

	setenv("FI_CLEAT_INNER", "tcp", 1);
	before = resident_kib();
	endpoint_open(NULL);
	usleep(100000);
	progress();
	assert_in_range(resident_kib() - before, 0, 4 * CLT_KIB);
}

static void an_endpoint_that_no_other_host_has_called_stays_small(void **state)
{
	if (SANITIZED)
		skip();
	child_finish(child_on(HOME, open_and_weigh));
}

int object_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(connections_are_refused_made_and_ended),
		TEST(each_context_is_reached_by_the_one_name),
		TEST(datagrams_are_matched_under_automatic_progress),
		TEST(an_endpoint_that_no_other_host_has_called_stays_small),
	};

	return cmocka_run_group_tests_name("objects", tests, NULL, NULL);
}
