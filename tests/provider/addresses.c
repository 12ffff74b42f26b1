/* Names, address vectors and source addresses. */
#include <stdio.h>
#include <unistd.h>

#include "provider/suite.h"
#include "support/output.h"

static void expect_entry(struct endpoint *owner, fi_addr_t addr, const struct name *name)
{
	struct name found = { .len = sizeof(found.bytes) };

	assert_ok(fi_av_lookup(owner->av, addr, found.bytes, &found.len));
	assert_int_equal(found.len, name->len);
	assert_memory_equal(found.bytes, name->bytes, name->len);
}

static void names_are_distinct_and_of_one_short_length(void **state)
{
	struct endpoint *a = endpoint_open(NULL), *b = endpoint_open(NULL);
	char *part = blank_new(8);
	size_t len = 0;

	assert_in_range(a->name.len, 9, 64);
	assert_int_equal(a->name.len, b->name.len);
	assert_memory_not_equal(a->name.bytes, b->name.bytes, a->name.len);

	assert_int_equal(fi_getname(&a->ep->fid, NULL, &len), -FI_ETOOSMALL);
	assert_int_equal(len, a->name.len);
	len = 8;
	assert_int_equal(fi_getname(&a->ep->fid, part, &len), -FI_ETOOSMALL);
	assert_int_equal(len, a->name.len);
	expect_blank(part + 8, GUARD);
}

static void check_packed_insertion(enum fi_av_type type)
{
	enum {
		COUNT = 3
	};
	struct endpoint *a = endpoint_open(&(struct options){ .av_type = type }), *peers[COUNT];
	char *packed = blank_new(COUNT * a->name.len + 1) + 1;
	fi_addr_t addrs[COUNT];

	for (size_t i = 0; i < COUNT; i++) {
		peers[i] = endpoint_open(NULL);
		memcpy(packed + i * a->name.len, peers[i]->name.bytes, a->name.len);
	}
	assert_int_equal(fi_av_insert(a->av, packed, COUNT, addrs, 0, NULL), COUNT);
	for (size_t i = 0; i < COUNT; i++) {
		expect_entry(a, addrs[i], &peers[i]->name);
		a->peer = addrs[i];
		transfer(a, peers[i], TINY, i);
	}
}

static void maps_and_tables_take_packed_names(void **state)
{
	check_packed_insertion(FI_AV_MAP);
	check_packed_insertion(FI_AV_TABLE);
}

static void a_table_counts_from_zero_and_grows(void **state)
{
	enum {
		COUNT = 40
	};
	struct endpoint *a = endpoint_open(NULL), *peers[COUNT];

	for (size_t i = 0; i < COUNT; i++) {
		peers[i] = endpoint_open(NULL);
		assert_int_equal(fi_av_insert(a->av, peers[i]->name.bytes, 1, NULL, 0, NULL), 1);
	}
	for (size_t i = 0; i < COUNT; i++)
		expect_entry(a, i, &peers[i]->name);
}

static void a_removed_address_is_refused_and_its_index_reused(void **state)
{
	struct endpoint *a, *b, *c = endpoint_open(NULL);
	struct name name = { .len = sizeof(name.bytes) };
	fi_addr_t removed;
	char *in;

	open_pair(NULL, &a, &b);
	removed = a->peer;
	transfer(a, b, TINY, 1);
	transfer(b, a, TINY, 1);
	assert_ok(fi_av_remove(a->av, &removed, 1, 0));
	assert_true(fi_av_remove(a->av, &removed, 1, 0) < 0);
	assert_true(fi_av_lookup(a->av, removed, name.bytes, &name.len) < 0);
	assert_int_equal(fi_inject(a->ep, "", 1, removed), -FI_EINVAL);

	/* Nothing that was remembered about the index may lead to b. */
	assert_int_equal(endpoint_insert(a, &c->name), removed);
	transfer(a, c, TINY, 2);
	in = post_receive_from(a, removed, TINY, 3, 0);
	send_and_wait(b, TINY, 3);
	await_arrival(b, a);
	assert_int_equal(receive_and_check(a, TINY, 3).source, FI_ADDR_NOTAVAIL);
	expect_blank(in, TINY);

	endpoint_insert(a, &b->name);
	transfer(a, b, LARGE, 4);
	send_and_wait(b, TINY, 5);
	assert_int_equal(receive_and_check(a, TINY, 5).source, a->peer);
}

static void the_lowest_free_index_is_taken_first(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	fi_addr_t removed[] = { 3, 1, 4 };

	for (fi_addr_t index = 0; index < 6; index++)
		assert_int_equal(endpoint_insert(self, &self->name), index);
	assert_ok(fi_av_remove(self->av, removed, CLT_COUNT(removed), 0));
	assert_int_equal(endpoint_insert(self, &self->name), 1);
	assert_int_equal(endpoint_insert(self, &self->name), 3);
	assert_int_equal(endpoint_insert(self, &self->name), 4);
	assert_int_equal(endpoint_insert(self, &self->name), 6);
}

/* The first release's packets would go unanswered, which looks like a pause. */
static void an_address_of_another_version_is_refused_by_name(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	struct name name = self->name;
	fi_addr_t addr;

	name.bytes[0] = 1;
	output_capture();
	assert_int_equal(fi_av_insert(self->av, name.bytes, 1, &addr, 0, NULL), 0);
	expect_one_line("address", "another version of Cleat");
}

static void a_bad_name_fails_alone(void **state)
{
	struct endpoint *a = endpoint_open(NULL), *b = endpoint_open(NULL);
	char *packed = blank_new(2 * b->name.len);
	fi_addr_t addrs[2];
	int errors[2];

	memcpy(packed + b->name.len, b->name.bytes, b->name.len);
	assert_int_equal(fi_av_insert(a->av, packed, 2, addrs, FI_SYNC_ERR, errors), 1);
	assert_int_equal(addrs[0], FI_ADDR_NOTAVAIL);
	assert_int_not_equal(errors[0], 0);
	assert_ok(errors[1]);
	a->peer = addrs[1];
	transfer(a, b, TINY, 1);
}

static void a_short_lookup_gives_the_start_and_the_length(void **state)
{
	struct endpoint *a, *b;
	char *part = blank_new(10);
	size_t len = 10;

	open_pair(NULL, &a, &b);
	assert_ok(fi_av_lookup(a->av, a->peer, part, &len));
	assert_int_equal(len, b->name.len);
	assert_memory_equal(part, b->name.bytes, 10);
	expect_blank(part + 10, GUARD);
}

static void names_have_a_string_form(void **state)
{
	char first[256], second[256], *part = blank_new(6);
	size_t whole = sizeof(first), len = sizeof(second);
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	assert_ptr_equal(fi_av_straddr(a->av, a->name.bytes, first, &whole), first);
	assert_int_equal(whole, strlen(first) + 1);
	assert_non_null(strstr(first, "://"));
	assert_string_not_equal(fi_av_straddr(a->av, b->name.bytes, second, &len), first);

	len = 6;
	fi_av_straddr(a->av, a->name.bytes, part, &len);
	assert_int_equal(len, whole);
	first[5] = '\0';
	assert_string_equal(part, first);
	expect_blank(part + 6, GUARD);
}

/* Test programs that run at once have different process IDs. */
static struct fi_info *info_for_port(uint32_t format, uint64_t flags)
{
	struct fi_info *hints = default_hints(), *info;
	char port[8];

	snprintf(port, sizeof(port), "%d", 10000 + getpid() % 20000);
	hints->addr_format = format;
	assert_ok(fi_getinfo(API_VERSION, "127.0.0.1", port, flags, hints, &info));
	fi_freeinfo(hints);
	assert_true(format == FI_FORMAT_UNSPEC || info->addr_format == format);
	return info;
}

static struct endpoint *open_server(uint32_t format)
{
	struct fi_info *info = info_for_port(format, FI_SOURCE);
	struct endpoint *server = endpoint_open(&(struct options){ .info = info });

	assert_non_null(info->src_addr);
	fi_freeinfo(info);
	return server;
}

static struct endpoint *open_client(uint32_t format)
{
	struct fi_info *info = info_for_port(format, 0);
	struct endpoint *client = endpoint_open(&(struct options){ .info = info });

	assert_int_equal(fi_av_insert(client->av, info->dest_addr, 1, &client->peer, 0, NULL), 1);
	fi_freeinfo(info);
	return client;
}

static void a_client_finds_a_server_by_host_and_port(void **state)
{
	static const uint32_t formats[] = { FI_FORMAT_UNSPEC, FI_SOCKADDR_IN };

	for (size_t i = 0; i < CLT_COUNT(formats); i++) {
		struct endpoint *server = open_server(formats[i]),
				*client = open_client(formats[i]);

		transfer(client, server, LARGE, 1);
		endpoint_insert(server, &client->name);
		send_and_wait(server, SMALL, 2);
		assert_int_equal(receive_and_check(client, SMALL, 2).source, client->peer);
		close_endpoints();
	}
}

static void a_source_address_has_one_owner_at_a_time(void **state)
{
	struct endpoint *server = open_server(FI_FORMAT_UNSPEC);
	struct endpoint *client = open_client(FI_FORMAT_UNSPEC);
	struct fid_ep *second;

	assert_int_equal(fi_endpoint(server->domain, server->info, &second, NULL), -FI_EADDRINUSE);
	transfer(client, server, SMALL, 1);
	endpoint_close(server);
	server = open_server(FI_FORMAT_UNSPEC);
	transfer(client, server, SMALL, 2);
}

static void a_name_can_be_taken_again_as_a_source_address(void **state)
{
	struct fi_info *hints = default_hints(), *info;
	struct endpoint *a, *b;

	open_pair(NULL, &a, &b);
	hints->addr_format = b->info->addr_format;
	hints->src_addrlen = b->name.len;
	hints->src_addr = malloc(b->name.len);
	assert_non_null(hints->src_addr);
	memcpy(hints->src_addr, b->name.bytes, b->name.len);
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);

	endpoint_close(b);
	b = endpoint_open(&(struct options){ .info = info });
	fi_freeinfo(info);
	transfer(a, b, SMALL, 1);
}

static void a_bad_port_is_refused(void **state)
{
	struct fi_info *hints = default_hints(), *info;

	assert_int_equal(fi_getinfo(API_VERSION, "127.0.0.1", "65536", FI_SOURCE, hints, &info),
			 -FI_ENODATA);
	fi_freeinfo(hints);
}

int address_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(names_are_distinct_and_of_one_short_length),
		TEST(maps_and_tables_take_packed_names),
		TEST(a_table_counts_from_zero_and_grows),
		TEST(a_removed_address_is_refused_and_its_index_reused),
		TEST(the_lowest_free_index_is_taken_first),
		TEST(an_address_of_another_version_is_refused_by_name),
		TEST(a_bad_name_fails_alone),
		TEST(a_short_lookup_gives_the_start_and_the_length),
		TEST(names_have_a_string_form),
		TEST(a_client_finds_a_server_by_host_and_port),
		TEST(a_source_address_has_one_owner_at_a_time),
		TEST(a_name_can_be_taken_again_as_a_source_address),
		TEST(a_bad_port_is_refused),
	};

	return cmocka_run_group_tests_name("addresses", tests, NULL, NULL);
}
