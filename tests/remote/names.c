/* Who can be reached, by what name, and who is let in. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/address.h"
#include "remote/suite.h"
#include "support/connection.h"

#define PORT "7471"
#define KEY "correct horse battery staple"

static uint32_t format;

static struct fi_info *look_up(const char *node, const char *service, uint64_t flags)
{
	struct fi_info *hints = default_hints(), *info;

	hints->addr_format = format;
	assert_ok(fi_getinfo(API_VERSION, node, service, flags, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static struct endpoint *open_with(struct fi_info *info)
{
	struct endpoint *self = endpoint_open(&(struct options){ .info = info });

	if (info->dest_addr)
		assert_int_equal(fi_av_insert(self->av, info->dest_addr, 1, &self->peer, 0, NULL),
				 1);
	fi_freeinfo(info);
	return self;
}

/* A server learns its client's name from the first message, as fabtests' do. */
static void serve_one(struct endpoint *self)
{
	struct name name;

	POST(fi_trecv(self->ep, &name, sizeof(name), NULL, FI_ADDR_UNSPEC, 0, 0, &name));
	expect_done(self->rx, &name);
	endpoint_insert(self, &name);
	assert_int_equal(receive_and_check(self, BULK, 1).source, self->peer);
	send_and_wait(self, COPIED, 2);
}

static void be_served(struct endpoint *self)
{
	char *buf = post_receive_from(self, self->peer, COPIED, 2, 0);

	POST(fi_tinject(self->ep, &self->name, sizeof(self->name), self->peer, 0));
	send_and_wait(self, BULK, 1);
	expect_message(self, buf, COPIED, 2);
}

static void serve_at_port(struct process *parent)
{
	struct endpoint *self = open_with(look_up(NULL, PORT, FI_SOURCE));

	cue(parent);
	serve_one(self);
}

static void use_host_and_port(size_t i)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR_IN, FI_ADDR_STR };
	struct process *child;

	format = formats[i];
	child = child_on(AWAY, serve_at_port);
	/* The same port here is another endpoint. */
	open_with(look_up(HOME, PORT, FI_SOURCE));
	await_cue(child);
	be_served(open_with(look_up(AWAY, PORT, 0)));
	child_finish(child);
	close_endpoints();
}

static void host_and_port_work_with_the_jobs_key(void **state)
{
	setenv("FI_CLEAT_KEY", KEY, 1);
	in_rounds(3, use_host_and_port);
	format = FI_FORMAT_UNSPEC;
}

static void expect_refusal(struct endpoint *self)
{
	expect_error(self->tx, post_send(self, INLINE, 1, FI_COMPLETION), FI_EACCES);
}

static void wait_and_serve(struct process *parent)
{
	struct endpoint *self = network_has(PORTS) ? open_with(look_up(AWAY, PORT, FI_SOURCE))
						   : endpoint_open(NULL);
	char *buf = post_receive_from(self, FI_ADDR_UNSPEC, INLINE, 0, ANY_TAG);

	tell(parent, &self->name, sizeof(self->name));
	await_cue(parent);
	expect_nothing(self->rx);
	assert_ok(fi_cancel(&self->ep->fid, buf));
	expect_error(self->rx, buf, FI_ECANCELED);
	cue(parent);
	serve_one(self);
}

static void admit(struct process *server, struct endpoint *client)
{
	cue(server);
	await_cue(server);
	be_served(client);
	child_finish(server);
}

static void a_wrong_key_is_refused(void **state)
{
	struct process *child;
	struct endpoint *self;
	struct name name;

	setenv("FI_CLEAT_KEY", KEY, 1);
	child = child_on(AWAY, wait_and_serve);
	hear(child, &name, sizeof(name));
	setenv("FI_CLEAT_KEY", KEY "s", 1);
	expect_refusal(open_with(look_up(AWAY, PORT, 0)));
	/* The token does not make up for it. */
	self = endpoint_open(NULL);
	endpoint_insert(self, &name);
	expect_refusal(self);
	unsetenv("FI_CLEAT_KEY");
	expect_refusal(open_with(look_up(AWAY, PORT, 0)));
	setenv("FI_CLEAT_KEY", KEY, 1);
	admit(child, open_with(look_up(AWAY, PORT, 0)));
}

static struct name with_token_changed(struct name name, uint64_t change)
{
	struct address address;

	memcpy(&address, name.bytes, sizeof(address));
	address.token ^= change;
	memcpy(name.bytes, &address, sizeof(address));
	return name;
}

static void a_wrong_token_is_refused(void **state)
{
	struct process *child = child_on(AWAY, wait_and_serve);
	struct endpoint *self = endpoint_open(NULL);
	struct name name, wrong;

	hear(child, &name, sizeof(name));
	wrong = with_token_changed(name, 1);
	endpoint_insert(self, &wrong);
	expect_refusal(self);
	/* With no key in the job, host and port admit no one. */
	if (network_has(PORTS))
		expect_refusal(open_with(look_up(AWAY, PORT, 0)));
	self = endpoint_open(NULL);
	endpoint_insert(self, &name);
	admit(child, self);
}

static const struct options connected = { .type = FI_EP_MSG };

static struct fi_info *look_up_listener(uint64_t flags)
{
	struct fi_info *hints = default_hints(), *info;

	hints->ep_attr->type = FI_EP_MSG;
	assert_ok(fi_getinfo(API_VERSION, AWAY, PORT, flags, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static void accept_one(struct process *parent)
{
	struct listener listener =
		listener_open(endpoint_open(&connected), look_up_listener(FI_SOURCE));

	tell(parent, &listener.name, sizeof(listener.name));
	greet(listener_accept(&listener, &connected));
	listener_close(&listener);
}

static void a_listener_without_a_key_admits_only_its_token(void **state)
{
	struct process *child = child_on(AWAY, accept_one);
	struct endpoint *stranger = endpoint_open(&connected), *client = endpoint_open(&connected);
	struct fi_info *info = look_up_listener(0);
	struct name name;

	hear(child, &name, sizeof(name));
	assert_ok(fi_connect(stranger->ep, info->dest_addr, NULL, 0));
	fi_freeinfo(info);
	expect_failure(stranger, FI_EACCES, NULL);
	assert_ok(fi_connect(client->ep, name.bytes, NULL, 0));
	expect_notice(client->eq, FI_CONNECTED, NULL);
	greet(client);
	child_finish(child);
}

static void greet_by_string(struct process *other)
{
	struct fi_info *info = look_up(NULL, NULL, 0);

	greet(open_towards(other, &(struct options){ .info = info }));
	fi_freeinfo(info);
}

static void a_string_carries_the_whole_address(void **state)
{
	struct process *child;

	format = FI_ADDR_STR;
	child = child_on(AWAY, greet_by_string);
	greet_by_string(child);
	child_finish(child);
	format = FI_FORMAT_UNSPEC;
}

static size_t count_listeners(void)
{
	static const char *const tables[] = { "/proc/net/tcp", "/proc/net/tcp6" };
	size_t count = 0;
	char line[256];

	for (size_t i = 0; i < CLT_COUNT(tables); i++) {
		FILE *table = fopen(tables[i], "re");

		while (table && fgets(line, sizeof(line), table))
			count += strstr(line, ":0000 0A ") != NULL;
		if (table)
			fclose(table);
	}
	return count;
}

static void tell_name(struct process *parent)
{
	tell(parent, &endpoint_open(NULL)->name, sizeof(struct name));
}

static void a_local_program_opens_no_port(void **state)
{
	struct process *child = child_on(AWAY, tell_name);
	struct endpoint *self = endpoint_open(&(struct options){ .caps = FI_LOCAL_COMM });
	struct name name;

	hear(child, &name, sizeof(name));
	child_finish(child);
	assert_false(self->info->caps & FI_REMOTE_COMM);
	endpoint_insert(self, &name);
	expect_error(self->tx, post_send(self, INLINE, 1, FI_COMPLETION), FI_ECONNREFUSED);
	open_with(look_up("127.0.0.1", PORT, FI_SOURCE));
	setenv("FI_CLEAT_INNER", "off", 1);
	self = endpoint_open(&(struct options){ .caps = FI_REMOTE_COMM });
	assert_int_equal(fi_av_insertsvc(self->av, AWAY, PORT, &self->peer, 0, NULL), 0);
	assert_int_equal(count_listeners(), 0);
	unsetenv("FI_CLEAT_INNER");
	self = endpoint_open(NULL);
	assert_true(self->info->caps & FI_REMOTE_COMM);
	assert_int_equal(count_listeners(), 1);
	endpoint_close(self);
	assert_int_equal(count_listeners(), 0);
}

static void greet_parent(struct process *parent)
{
	greet(open_towards(parent, NULL));
}

static int try_endpoint(void)
{
	struct fi_info *info = look_up(NULL, NULL, 0);
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fid_ep *ep;
	int result;

	assert_ok(fi_fabric(info->fabric_attr, &fabric, NULL));
	assert_ok(fi_domain(fabric, info, &domain, NULL));
	result = fi_endpoint(domain, info, &ep, NULL);
	if (!result)
		assert_ok(fi_close(&ep->fid));
	assert_ok(fi_close(&domain->fid));
	assert_ok(fi_close(&fabric->fid));
	fi_freeinfo(info);
	return result;
}

static void the_provider_and_interface_can_be_named(void **state)
{
	struct process *child;

	setenv("FI_CLEAT_INNER", " TCP ", 1);
	setenv("FI_CLEAT_INTERFACE", "eth0", 1);
	child = child_on(AWAY, greet_parent);
	setenv("FI_CLEAT_INTERFACE", HOME, 1);
	greet_parent(child);
	child_finish(child);
	setenv("FI_CLEAT_INTERFACE", "eth9", 1);
	assert_int_equal(try_endpoint(), -FI_ENODEV);
	unsetenv("FI_CLEAT_INTERFACE");
	setenv("FI_CLEAT_INNER", "cleat", 1);
	assert_int_equal(try_endpoint(), -FI_ENODEV);
	setenv("FI_CLEAT_INNER", "pigeon", 1);
	assert_int_equal(try_endpoint(), -FI_ENODEV);
}

int name_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST_NEEDING(PORTS, host_and_port_work_with_the_jobs_key),
		TEST_NEEDING(PORTS, a_wrong_key_is_refused),
		TEST(a_wrong_token_is_refused),
		TEST_NEEDING(PORTS, a_listener_without_a_key_admits_only_its_token),
		TEST(a_string_carries_the_whole_address),
		TEST_NEEDING(SOCKETS, a_local_program_opens_no_port),
		TEST(the_provider_and_interface_can_be_named),
	};

	return cmocka_run_group_tests_name("names", tests, NULL, NULL);
}
