/* Reads and writes: call forms, events, order, and targets that do not help. */
#include <errno.h>
#include <sys/mman.h>
#include <sys/syscall.h>

#include "base/sys.h"
#include "provider/one_sided.h"
#include "support/syscalls.h"

static void check_sizes(void)
{
	static const size_t sizes[] = {
		0, 1, 8, 24, 25, 48, 49, 4096, 4097, 16385, LARGE, 5 << 20
	};
	struct endpoint *a, *b;

	open_pair(&one_sided, &a, &b);
	for (size_t i = 0; i < CLT_COUNT(sizes); i++) {
		size_t len = sizes[i];
		char *target = target_new(len + 3), *in = blank_new(len);

		region_open(b, target, len + 3, ANY_ACCESS, i);
		assert_ok(write_and_wait(a, payload_new(len, i), len, 3, i));
		expect_blank(target, 3);
		expect_payload(target + 3, len, i);
		expect_blank(target + 3 + len, GUARD);
		assert_ok(read_and_wait(a, in, len, 3, i));
		expect_payload(in, len, i);
		expect_blank(in + len, GUARD);
	}
	expect_nothing(b->rx);
}

static void every_size_is_written_and_read(void **state)
{
	for_each_path(check_sizes);
}

static void expect_remote_data(struct endpoint *to, size_t len, uint64_t data)
{
	struct event event = expect_done(to->rx, NULL);

	assert_int_equal(event.entry.flags, FI_RMA | FI_REMOTE_WRITE | FI_REMOTE_CQ_DATA);
	assert_int_equal(event.entry.data, data);
	assert_int_equal(event.entry.len, len);
	assert_int_equal(event.source, to->peer);
}

static void check_forms_at(struct endpoint *a, struct endpoint *b, char *target, size_t len)
{
	char *buf = payload_new(len, 1);
	const struct iovec iov[] = {
		{ buf, 5 }, { NULL, 0 }, { buf + 5, len - 6 }, { buf + len - 1, 1 }
	};
	const struct fi_rma_iov range = { 0, len, KEY };
	const struct fi_msg_rma msg = { iov, NULL, IOV_LIMIT, a->peer, &range, 1, buf, 42 };

	POST(fi_writev(a->ep, iov, NULL, IOV_LIMIT, a->peer, 0, KEY, buf));
	expect_done(a->tx, buf);
	expect_payload(target, len, 1);
	payload_fill(buf, len, 2);
	POST(fi_writemsg(a->ep, &msg, FI_REMOTE_CQ_DATA | FI_DELIVERY_COMPLETE));
	expect_remote_data(b, len, 42);
	expect_payload(target, len, 2);
	expect_done(a->tx, buf);
	payload_fill(buf, len, 3);
	POST(fi_writedata(a->ep, buf, len, NULL, UINT64_MAX, a->peer, 0, KEY, buf));
	expect_remote_data(b, len, UINT64_MAX);
	expect_done(a->tx, buf);

	blank_fill(buf, len);
	POST(fi_readv(a->ep, iov, NULL, IOV_LIMIT, a->peer, 0, KEY, buf));
	expect_done(a->tx, buf);
	expect_payload(buf, len, 3);
	blank_fill(buf, len);
	POST(fi_readmsg(a->ep, &msg, FI_COMPLETION));
	expect_done(a->tx, buf);
	expect_payload(buf, len, 3);
}

static void check_forms(void)
{
	char *target = target_new(LARGE), *buf = payload_new(INJECT_LIMIT + 1, 4);
	struct endpoint *a, *b;

	open_pair(&one_sided, &a, &b);
	region_open(b, target, LARGE, ANY_ACCESS, KEY);
	for (size_t path = 0; path < PATHS; path++)
		check_forms_at(a, b, target, path_lengths[path]);

	assert_int_equal(fi_inject_write(a->ep, buf, INJECT_LIMIT + 1, a->peer, 0, KEY),
			 -FI_EMSGSIZE);
	POST(fi_inject_write(a->ep, buf, INJECT_LIMIT, a->peer, 0, KEY));
	payload_fill(buf, TINY, 5);
	POST(fi_inject_writedata(a->ep, buf, TINY, 9, a->peer, INJECT_LIMIT, KEY));
	blank_fill(buf, INJECT_LIMIT);
	a->paused = true;
	expect_remote_data(b, TINY, 9);
	expect_payload(target, INJECT_LIMIT, 4);
	expect_payload(target + INJECT_LIMIT, TINY, 5);
	expect_nothing(a->tx);
}

static void every_form_of_call_works(void **state)
{
	for_each_path(check_forms);
}

static void a_malformed_call_is_refused(void **state)
{
	struct endpoint *a, *b;
	const struct iovec iov[IOV_LIMIT + 1] = { { &a, 8 } };
	const struct fi_rma_iov ranges[] = { { 0, 8, KEY }, { 0, 4, KEY } };
	struct fi_msg_rma msg = { iov, NULL, 1, 0, ranges, 1, NULL, 0 };

	open_pair(&one_sided, &a, &b);
	assert_int_equal(fi_writemsg(a->ep, &msg, FI_PEEK), -FI_EBADFLAGS);
	assert_int_equal(fi_readv(a->ep, iov, NULL, IOV_LIMIT + 1, 0, 0, KEY, NULL), -FI_EINVAL);
	assert_int_equal(fi_write(a->ep, iov, 8, NULL, 99, 0, KEY, NULL), -FI_EINVAL);
	msg.rma_iov_count = a->info->tx_attr->rma_iov_limit + 1;
	assert_int_equal(fi_readmsg(a->ep, &msg, 0), -FI_EINVAL);
	msg.rma_iov_count = 1;
	msg.rma_iov++;
	assert_int_equal(fi_writemsg(a->ep, &msg, 0), -FI_EINVAL);
}

static void a_write_completes_only_once_it_has_landed(void **state)
{
	char *target = blank_new(LARGE);
	struct endpoint *a, *b;

	open_pair(&one_sided, &a, &b);
	region_open(b, target, LARGE, ANY_ACCESS, KEY);
	for (size_t path = 0; path < PATHS; path++) {
		char *buf = payload_new(path_lengths[path], path);

		b->paused = true;
		post_write(a, buf, path_lengths[path], 0, KEY);
		expect_nothing(a->tx);
		b->paused = false;
		expect_done(a->tx, buf);
		expect_payload(target, path_lengths[path], path);
	}
}

static void await_count(struct fid_cntr *cntr, uint64_t count)
{
	struct patience patience = { 0 };

	while (fi_cntr_read(cntr) < count)
		keep_waiting(&patience, "a count");
	assert_int_equal(fi_cntr_read(cntr), count);
}

/* Two writes, a base atomic, a read and a fetch in every size, and a failure of each direction. */
static void check_counts(uint64_t here, uint64_t there, uint64_t each)
{
	struct endpoint *a = endpoint_open(&(struct options){
		.caps = ONE_SIDED, .counted = here, .bind_flags = FI_SELECTIVE_COMPLETION });
	struct endpoint *b = endpoint_open(
		&(struct options){ .caps = ONE_SIDED | FI_RMA_EVENT, .counted = there });
	char *buf = payload_new(LARGE, 1), *in = blank_new(LARGE);
	uint64_t old;

	endpoint_insert(a, &b->name);
	region_open(b, target_new(LARGE), LARGE, ANY_ACCESS, KEY);
	for (size_t path = 0; path < PATHS; path++) {
		post_write(a, buf, path_lengths[path], 0, KEY);
		POST(fi_inject_write(a->ep, buf, TINY, a->peer, 0, KEY));
		POST(fi_inject_atomic(a->ep, buf, 1, a->peer, 0, KEY, FI_UINT64, FI_SUM));
		post_read(a, in, path_lengths[path], 0, KEY);
		POST(fi_fetch_atomic(a->ep, buf, 1, NULL, &old, NULL, a->peer, 0, KEY, FI_UINT64,
				     FI_SUM, NULL));
	}
	post_write(a, buf, TINY, 0, OTHER_KEY);
	post_read(a, buf, TINY, 0, OTHER_KEY);
	expect_error(a->tx, buf, FI_EKEYREJECTED);
	expect_error(a->tx, buf, FI_EKEYREJECTED);
	await_count(a->cntr, each * PATHS);
	await_count(b->cntr, each * PATHS);
	expect_nothing(a->tx);
	assert_int_equal(fi_cntr_read(a->cntr) + fi_cntr_read(b->cntr), 2 * each * PATHS);
	assert_int_equal(fi_cntr_readerr(a->cntr), 1);
	assert_int_equal(fi_cntr_readerr(b->cntr), 0);
	close_endpoints();
}

static void check_counters(void)
{
	check_counts(FI_WRITE, FI_REMOTE_WRITE, 3);
	check_counts(FI_READ, FI_REMOTE_READ, 2);
}

static void every_access_counts_once_at_each_end(void **state)
{
	for_each_path(check_counters);
}

static void check_region_counter(void)
{
	char *target = target_new(LARGE), *buf = payload_new(LARGE, 1);
	struct endpoint *a, *b;
	struct fid_cntr *cntr;
	struct fid_mr *mr;
	uint64_t old;

	open_pair(&(struct options){ .caps = ONE_SIDED | FI_RMA_EVENT }, &a, &b);
	mr = region_open(b, target, LARGE, ANY_ACCESS, KEY);
	region_open(b, target, LARGE, ANY_ACCESS, OTHER_KEY);
	assert_ok(write_and_wait(a, buf, TINY, 0, KEY));
	assert_ok(fi_cntr_open(b->domain, &(struct fi_cntr_attr){ 0 }, &cntr, NULL));
	assert_int_equal(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_READ), -FI_EBADFLAGS);
	assert_ok(fi_mr_bind(mr, &cntr->fid, FI_REMOTE_WRITE));
	assert_ok(write_and_wait(a, buf, TINY, 0, OTHER_KEY));
	assert_ok(read_and_wait(a, buf, LARGE, 0, KEY));
	assert_ok(fetch_and_wait(a, FI_ATOMIC_READ, 0, &old, 0, KEY));
	assert_ok(fetch_and_wait(a, FI_SUM, 1, &old, 0, KEY));
	/* Reading the counter is the target's only progress from here on. */
	b->paused = true;
	for (size_t path = 0; path < PATHS; path++) {
		post_write(a, payload_new(path_lengths[path], path), path_lengths[path], 0, KEY);
		await_count(cntr, path + 2);
		expect_payload(target, path_lengths[path], path);
	}
	assert_int_equal(fi_close(&cntr->fid), -FI_EBUSY);
	region_close(b, mr);
	assert_ok(fi_close(&cntr->fid));
}

static void a_regions_counter_counts_what_changes_it(void **state)
{
	for_each_memory(check_region_counter);
}

static void check_order(void)
{
	const uint64_t orders = FI_ORDER_RAW | FI_ORDER_WAR | FI_ORDER_WAW | FI_ORDER_SAW;
	char *target = target_new(LARGE), *in[PATHS][PATHS], *note;
	struct endpoint *a, *b;

	open_pair(&(struct options){ .caps = ONE_SIDED, .msg_order = orders }, &a, &b);
	assert_int_equal(a->info->tx_attr->msg_order & orders, orders);
	region_open(b, target, LARGE, ANY_ACCESS, KEY);
	for (size_t i = 0; i < PATHS; i++) {
		for (size_t j = 0; j < PATHS; j++) {
			in[i][j] = blank_new(LARGE);
			post_write(a, payload_new(path_lengths[i], 0), path_lengths[i], 0, KEY);
			post_write(a, payload_new(path_lengths[j], i + 1), path_lengths[j], 0, KEY);
			post_read(a, in[i][j], path_lengths[j], 0, KEY);
		}
	}
	post_write(a, payload_new(LARGE, 9), LARGE, 0, KEY);
	note = post_receive(b, TINY, 1);
	post_send(a, TINY, 1, 0);
	expect_message(b, note, TINY, 1);
	expect_payload(target, LARGE, 9);
	expect_many_done(a->tx, 3 * PATHS * PATHS + 2);
	for (size_t i = 0; i < PATHS; i++)
		for (size_t j = 0; j < PATHS; j++)
			expect_payload(in[i][j], path_lengths[j], i + 1);
}

static void the_orders_that_were_asked_for_hold_at_every_size(void **state)
{
	for_each_path(check_order);
}

/* The results outgrow the staging space of both ends, which must not make either wait. */
static void floods_of_reads_cross(void **state)
{
	enum {
		COUNT = 600
	};
	char *target = payload_new(SMALL, 1), *in = blank_new(2 * COUNT * SMALL);
	struct endpoint *ends[2];

	setenv("FI_CLEAT_COPY", "staged", 1);
	open_pair(&one_sided, &ends[0], &ends[1]);
	transfer(ends[0], ends[1], TINY, 0);
	for (size_t i = 0; i < 2; i++)
		region_open(ends[i], target, SMALL, ANY_ACCESS, KEY);
	for (size_t i = 0; i < 2 * COUNT; i++)
		post_read(ends[i % 2], in + i * SMALL, SMALL, 0, KEY);
	/* One end serves all that it can while the other takes no result. */
	ends[0]->paused = true;
	expect_nothing(ends[1]->tx);
	ends[0]->paused = false;
	for (size_t i = 0; i < 2; i++)
		expect_many_done(ends[i]->tx, COUNT);
	for (size_t i = 0; i < 2 * COUNT; i++)
		expect_payload(in + i * SMALL, SMALL, 1);
}

enum {
	MANY_READS = 1500 /* more than a ring holds */
};

/* The key outlives the memory, as under a dynamic MPI window. */
static void lend_and_compute(struct process *parent)
{
	char *target =
		mmap(NULL, LARGE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
	struct endpoint *self = open_towards(parent, &one_sided);

	payload_fill(target, LARGE, 1);
	region_open(self, target, LARGE, ANY_ACCESS, KEY);
	self->paused = true;
	cue(parent);
	await_cue(parent);
	assert_ok(munmap(target, LARGE));
	self->paused = false;
	receive_and_check(self, TINY, 1);
}

static void read_without_help(size_t first_len)
{
	struct process *child = child_start(lend_and_compute);
	struct endpoint *self = open_towards(child, &one_sided);
	char *in = blank_new(LARGE);

	await_cue(child);
	assert_ok(read_and_wait(self, in, first_len, 0, KEY));
	expect_payload(in, first_len, 1);
	child_stop(child);
	for (size_t i = 0; i < MANY_READS; i++) {
		size_t len = path_lengths[i < PATHS ? i : 0];

		blank_fill(in, len);
		assert_ok(read_and_wait(self, in, len, 0, KEY));
		expect_payload(in, len, 1);
	}
	child_resume(child);
	cue(child);
	send_and_wait(self, TINY, 1);
	child_finish(child);
}

static void reads_go_on_while_the_target_computes(void **state)
{
	require_direct_reads();
	read_without_help(TINY);
	read_without_help(LARGE);
}

static void a_read_sees_an_earlier_write_to_a_silent_target(void **state)
{
	char *in = blank_new(LARGE), *out = payload_new(TINY, 2);
	struct endpoint *a, *b;

	require_direct_reads();
	open_pair(&one_sided, &a, &b);
	region_open(b, payload_new(LARGE, 1), LARGE, ANY_ACCESS, KEY);
	b->paused = true;
	assert_ok(read_and_wait(a, in, TINY, 0, KEY));
	POST(fi_inject_write(a->ep, out, TINY, a->peer, 0, KEY));
	post_read(a, in, TINY, 0, KEY);
	post_read(a, in + TINY, MEDIUM, 0, KEY);
	expect_nothing(a->tx);
	b->paused = false;
	expect_many_done(a->tx, 2);
	expect_payload(in, TINY, 2);
	expect_payload(in + TINY, TINY, 2);
}

static struct endpoint *late_target;
static char *late_memory;

/* Its counter says that the read is over, so the target is free to use the memory again. */
static int serve_just_too_late(const char *call)
{
	if (strncmp(call, "process_vm_readv", strlen("process_vm_readv")) != 0)
		return 0;
	clt_fault_hook = NULL;
	fi_cq_read(late_target->rx, NULL, 0);
	assert_int_equal(fi_cntr_read(late_target->cntr), 1);
	payload_fill(late_memory, TINY, 2);
	return 0;
}

static void a_read_that_the_target_has_served_is_not_done_again(void **state)
{
	char *in = blank_new(TINY);
	struct endpoint *a;

	require_direct_reads();
	open_pair(&(struct options){ .caps = ONE_SIDED | FI_RMA_EVENT, .counted = FI_REMOTE_READ },
		  &a, &late_target);
	late_memory = payload_new(TINY, 1);
	region_open(late_target, late_memory, TINY, ANY_ACCESS, KEY);
	transfer(a, late_target, TINY, 1);
	late_target->paused = true;
	clt_fault_hook = serve_just_too_late;
	assert_ok(read_and_wait(a, in, TINY, 0, KEY));
	expect_payload(late_memory, TINY, 2);
	expect_payload(in, TINY, 1);
}

/* The writer reads none of the refusals, so they fill the largest ring. */
static void a_link_ends_though_its_replies_have_no_room(void **state)
{
	struct endpoint *a, *b;
	char *offered;

	open_pair(&one_sided, &a, &b);
	offered = post_send(b, LARGE, 1, 0);
	await_arrival(b, a);
	a->paused = true;
	while (!fi_inject_write(a->ep, "", 1, a->peer, 0, KEY))
		progress();
	endpoint_close(a);
	expect_error(b->tx, offered, FI_ESHUTDOWN);
}

static void check_sizes_with_reads_refused(struct process *parent)
{
	refuse_syscall(SYS_process_vm_readv, EPERM);
	setenv("FI_CLEAT_COPY", "direct", 1);
	check_sizes();
}

static void accesses_work_where_reads_are_refused(void **state)
{
	child_finish(child_start(check_sizes_with_reads_refused));
}

static void a_dead_target_fails_what_waits_for_it(void **state)
{
	struct process *child = child_start(lend_and_compute);
	struct endpoint *self = open_towards(child, &one_sided);
	char *buf = blank_new(LARGE);

	await_cue(child);
	for (size_t path = 0; path < PATHS; path++) {
		post_write(self, buf, path_lengths[path], 0, KEY);
		post_read(self, buf, path_lengths[path], 0, KEY);
	}
	expect_nothing(self->tx);
	child_kill(child);
	for (size_t i = 0; i < 2 * PATHS; i++)
		assert_int_not_equal(await_event(self->tx).entry.err, 0);
}

int rma_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(every_size_is_written_and_read),
		TEST(every_form_of_call_works),
		TEST(a_malformed_call_is_refused),
		TEST(a_write_completes_only_once_it_has_landed),
		TEST(every_access_counts_once_at_each_end),
		TEST(a_regions_counter_counts_what_changes_it),
		TEST(the_orders_that_were_asked_for_hold_at_every_size),
		TEST(floods_of_reads_cross),
		TEST(reads_go_on_while_the_target_computes),
		TEST(a_read_sees_an_earlier_write_to_a_silent_target),
		TEST(a_read_that_the_target_has_served_is_not_done_again),
		TEST(a_link_ends_though_its_replies_have_no_room),
		TEST(accesses_work_where_reads_are_refused),
		TEST(a_dead_target_fails_what_waits_for_it),
	};

	return cmocka_run_group_tests_name("rma", tests, NULL, NULL);
}
