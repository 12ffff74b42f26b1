/* What the provider costs its process: system calls, allocations, memory and descriptors. */
#include <errno.h>
#include <malloc.h>
#include <stdio.h>

#include "provider/suite.h"
#include "support/footprint.h"
#include "support/syscalls.h"

enum {
	WINDOW = 64,
	WARM_ROUNDS = 300
};

static _Thread_local size_t allocations;

#if !SANITIZED
void *__libc_malloc(size_t size);
void *__libc_calloc(size_t count, size_t size);
void *__libc_realloc(void *old, size_t size);
void *__libc_memalign(size_t alignment, size_t size);

/* NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): glibc's are reserved. */
void *malloc(size_t size)
{
	allocations++;
	return __libc_malloc(size);
}

void *calloc(size_t count, size_t size)
{
	allocations++;
	return __libc_calloc(count, size);
}

void *realloc(void *old, size_t size)
{
	allocations++;
	return __libc_realloc(old, size);
}

void *aligned_alloc(size_t alignment, size_t size)
{
	allocations++;
	return __libc_memalign(alignment, size);
}

int posix_memalign(void **result, size_t alignment, size_t size)
{
	*result = aligned_alloc(alignment, size);
	return *result ? 0 : ENOMEM;
}
/* NOLINTEND(readability-inconsistent-declaration-parameter-name) */
#endif

struct traffic {
	struct endpoint *sides[2];
	char *out, *in;
};

/* Half of the window finds its receive posted, and half waits for it. */
static void send_window(const struct traffic *traffic, size_t from, size_t len)
{
	struct endpoint *a = traffic->sides[from], *b = traffic->sides[!from];

	for (uint64_t tag = 0; tag < WINDOW; tag += 2) {
		POST(try_receive(b, b->peer, traffic->in, len, tag, 0, 0));
		POST(fi_tinject(a->ep, traffic->out, len, a->peer, tag + 1));
		POST(try_send(a, traffic->out, len, tag, 0));
	}
	expect_many_done(b->rx, WINDOW / 2);
	for (uint64_t tag = 1; tag < WINDOW; tag += 2)
		POST(try_receive(b, FI_ADDR_UNSPEC, traffic->in, len, tag, 0, 0));
	expect_many_done(b->rx, WINDOW / 2);
	expect_many_done(a->tx, WINDOW / 2);
}

static void send_small_messages(void *traffic)
{
	static const size_t lengths[] = { 0, 8, 200, INJECT_LIMIT };

	for (size_t round = 0; round < WARM_ROUNDS; round++)
		send_window(traffic, round % 2, lengths[round / 2 % CLT_COUNT(lengths)]);
}

static struct traffic warm_up(enum fi_threading threading)
{
	struct traffic traffic = { .out = payload_new(INJECT_LIMIT, 1),
				   .in = blank_new(INJECT_LIMIT) };

	open_pair(&(struct options){ .threading = threading }, &traffic.sides[0],
		  &traffic.sides[1]);
	transfer(traffic.sides[0], traffic.sides[1], TINY, 0);
	send_small_messages(&traffic);
	return traffic;
}

static void send_without_syscalls(struct process *parent)
{
	enum fi_threading threading;
	struct traffic traffic;

	hear(parent, &threading, sizeof(threading));
	traffic = warm_up(threading);
	run_without_syscalls(send_small_messages, &traffic);
}

static void small_messages_make_no_system_call(void **state)
{
	static const enum fi_threading levels[] = { FI_THREAD_DOMAIN, FI_THREAD_SAFE };

	/* An emulated machine's clock is a system call. */
	if (SANITIZED || getenv("CLEAT_TEST_IN_GUEST"))
		skip();
	for (size_t i = 0; i < CLT_COUNT(levels); i++) {
		struct process *child = child_start(send_without_syscalls);

		tell(child, &levels[i], sizeof(levels[i]));
		child_finish(child);
	}
}

static void small_messages_allocate_nothing(void **state)
{
	struct traffic traffic;

	if (SANITIZED)
		skip();
	allocations = 0;
	traffic = warm_up(FI_THREAD_DOMAIN);
	assert_true(allocations > 0);
	allocations = 0;
	send_small_messages(&traffic);
	assert_int_equal(allocations, 0);
}

/* Receives are posted first, since messages that wait are the program's cost. */
static void trade_heavily(struct process *other)
{
	static const size_t lengths[] = { 8, 200, INJECT_LIMIT, MEDIUM, LARGE };
	char *out = payload_new(LARGE, 1), *in = blank_new(LARGE);
	struct endpoint *self;
	long before, growth;

	malloc_trim(0);
	before = resident_kib();
	self = open_towards(other, NULL);
	for (size_t round = 0; round < 4 * CLT_COUNT(lengths); round++) {
		size_t len = lengths[round % CLT_COUNT(lengths)];
		size_t count = len < MEDIUM ? 8 * WINDOW : WINDOW;

		for (size_t i = 0; i < count; i++)
			POST(try_receive(self, self->peer, in, len, i, 0, 0));
		cue(other);
		await_cue(other);
		for (size_t i = 0; i < count; i++)
			POST(try_send(self, out, len, i, 0));
		expect_many_done(self->rx, count);
		expect_many_done(self->tx, count);
	}
	expect_payload(in, LARGE, 1);
	growth = resident_kib() - before;
	print_message("an endpoint with one peer holds %ld KiB\n", growth);
	assert_in_range(growth, 1, 2047);
}

static void trade_heavily_with_a_child(struct process *parent)
{
	struct process *child = child_start(trade_heavily);

	trade_heavily(child);
	child_finish(child);
}

static void an_endpoint_with_one_peer_holds_under_2_mib(void **state)
{
	/* The guest's kernel hands out huge pages unasked, and one is the whole allowance. */
	if (SANITIZED || getenv("CLEAT_TEST_IN_GUEST"))
		skip();
	child_finish(child_start(trade_heavily_with_a_child));
}

static void many_peers_leave_nothing_behind(void **state)
{
	enum {
		PEERS = 100
	};
	struct footprint before;
	struct endpoint *hub, *peer;

	open_pair(NULL, &hub, &peer);
	transfer(hub, peer, TINY, 0);
	close_endpoints();
	before = footprint_now();

	hub = endpoint_open(NULL);
	for (size_t i = 0; i < PEERS; i++) {
		size_t len = path_lengths[i % PATHS];

		peer = endpoint_open(NULL);
		endpoint_insert(peer, &hub->name);
		endpoint_insert(hub, &peer->name);
		transfer(peer, hub, len, i);
		transfer(hub, peer, len, i);
		peer->paused = true;
	}
	assert_true(footprint_now().mappings >= before.mappings + PEERS);
	close_endpoints();
	await_footprint(before);
}

static void visit(struct endpoint *hub)
{
	struct endpoint *peer = endpoint_open(NULL);

	endpoint_insert(peer, &hub->name);
	transfer(peer, hub, MEDIUM, 1);
	endpoint_close(peer);
}

static void peers_that_come_and_go_leave_nothing_behind(void **state)
{
	struct endpoint *hub = endpoint_open(NULL);
	struct footprint before;

	visit(hub);
	before = footprint_now();
	for (size_t i = 0; i < 50; i++)
		visit(hub);
	await_footprint(before);
}

int footprint_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(small_messages_make_no_system_call),
		TEST(small_messages_allocate_nothing),
		TEST(an_endpoint_with_one_peer_holds_under_2_mib),
		TEST(many_peers_leave_nothing_behind),
		TEST(peers_that_come_and_go_leave_nothing_behind),
	};

	return cmocka_run_group_tests_name("footprint", tests, NULL, NULL);
}
