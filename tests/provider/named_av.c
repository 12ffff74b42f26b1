/* Address vectors that processes share, and senders that a vector lacks. */
#include "provider/suite.h"

#include <stdio.h>
#include <unistd.h>

static char av_name[32];

static struct options named(uint64_t flags)
{
	return (struct options){ .caps = FI_SHARED_AV, .av = { .name = av_name, .flags = flags } };
}

static int try_opening(struct endpoint *host, uint64_t flags)
{
	struct fi_av_attr attr = named(flags).av;
	struct fid_av *av;
	int error = fi_av_open(host->domain, &attr, &av, NULL);

	return error ? error : fi_close(&av->fid);
}

static void create_and_send(struct process *parent)
{
	struct options options = named(0);
	struct endpoint *self = endpoint_open(&options);

	assert_int_equal(endpoint_insert(self, &self->name), 0);
	cue(parent);
	await_cue(parent);
	self->peer = 1;
	send_and_wait(self, TINY, 1);
	await_cue(parent);
	assert_int_equal(fi_inject(self->ep, "", 1, self->peer), -FI_EINVAL);
	cue(parent);
	await_cue(parent);
}

static void processes_see_one_vector_for_as_long_as_any_has_it_open(void **state)
{
	struct process *child = child_start(create_and_send);
	struct options writing = named(0), reading = named(FI_READ);
	struct endpoint *host = endpoint_open(NULL), *self, *reader;
	struct name found = { .len = sizeof(found.bytes) };

	await_cue(child);
	self = endpoint_open(&writing);
	assert_int_equal(endpoint_insert(self, &self->name), 1);
	cue(child);
	assert_int_equal(receive_and_check(self, TINY, 1).source, 0);
	assert_ok(fi_av_remove(self->av, &self->peer, 1, 0));
	cue(child);
	await_cue(child);
	child_kill(child);

	reader = endpoint_open(&reading);
	assert_int_equal(endpoint_insert(self, &host->name), 1);
	assert_ok(fi_av_lookup(reader->av, 1, found.bytes, &found.len));
	assert_memory_equal(found.bytes, host->name.bytes, host->name.len);
	assert_int_equal(fi_av_insert(reader->av, host->name.bytes, 1, NULL, 0, NULL), -FI_EACCES);
	assert_int_equal(fi_av_remove(reader->av, &self->peer, 1, 0), -FI_EACCES);
	endpoint_close(self);
	assert_ok(try_opening(host, FI_READ));
	endpoint_close(reader);
	assert_int_equal(try_opening(host, FI_READ), -FI_ENOENT);
}

enum {
	WRITERS = 3,
	EACH = 500
};

static void insert_many(struct process *parent)
{
	struct options options = named(0);
	struct endpoint *self = endpoint_open(&options);
	fi_addr_t addrs[EACH];

	cue(parent);
	await_cue(parent);
	for (size_t i = 0; i < EACH; i++)
		addrs[i] = endpoint_insert(self, &self->name);
	tell(parent, addrs, sizeof(addrs));
	await_cue(parent);
}

static void processes_that_open_and_insert_at_once_get_distinct_entries(void **state)
{
	struct process *children[WRITERS];
	bool taken[WRITERS * EACH] = { false };
	fi_addr_t addrs[EACH];

	for (size_t i = 0; i < WRITERS; i++)
		children[i] = child_start(insert_many);
	for (size_t i = 0; i < WRITERS; i++)
		await_cue(children[i]);
	for (size_t i = 0; i < WRITERS; i++)
		cue(children[i]);
	for (size_t i = 0; i < WRITERS; i++) {
		hear(children[i], addrs, sizeof(addrs));
		for (size_t j = 0; j < EACH; j++) {
			assert_in_range(addrs[j], 0, CLT_COUNT(taken) - 1);
			assert_false(taken[addrs[j]]);
			taken[addrs[j]] = true;
		}
	}
}

static void a_stranger_is_named_in_an_error_entry(void **state)
{
	struct endpoint *server =
		endpoint_open(&(struct options){ .caps = FI_SOURCE_ERR, .counted = FI_RECV });

	for (size_t i = 0; i < 2 * PATHS; i++) {
		struct endpoint *client = endpoint_open(NULL);
		size_t len = path_lengths[i / 2];
		char *in = i % 2 ? post_receive(server, len, i) : NULL;
		struct event event;

		endpoint_insert(client, &server->name);
		post_send(client, len, i, 0);
		expect_nothing(server->tx);
		in = in ? in : post_receive(server, len, i);
		event = expect_error(server->rx, in, FI_EADDRNOTAVAIL);
		assert_int_equal(event.entry.len, len);
		assert_int_equal(event.entry.tag, i);
		expect_payload(in, len, i);
		assert_int_equal(event.entry.err_data_size, client->name.len);
		assert_int_equal(
			fi_av_insert(server->av, event.entry.err_data, 1, &server->peer, 0, NULL),
			1);
		transfer(server, client, TINY, 0);
		post_send(client, TINY, 0, 0);
		assert_int_equal(receive_and_check(server, TINY, 0).source, server->peer);
		assert_int_equal(fi_cntr_read(server->cntr), 2 * (i + 1));
	}

	/* An entry that is never read is freed with its queue. */
	assert_ok(fi_av_remove(server->av, &server->peer, 1, 0));
	endpoint_insert(server, &server->name);
	post_send(server, TINY, 0, 0);
	assert_ok(fi_av_remove(server->av, &server->peer, 1, 0));
	post_receive(server, TINY, 0);
	assert_ok(fi_cntr_wait(server->cntr, 4 * PATHS + 1, PATIENCE_MS));
}

int named_av_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(processes_see_one_vector_for_as_long_as_any_has_it_open),
		TEST(processes_that_open_and_insert_at_once_get_distinct_entries),
		TEST(a_stranger_is_named_in_an_error_entry),
	};

	snprintf(av_name, sizeof(av_name), "test vector %d", getpid());
	return cmocka_run_group_tests_name("shared vectors", tests, NULL, NULL);
}
