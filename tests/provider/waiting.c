/* Blocking calls. Most run without the service's tick, which would hide a lost wake-up. */
#include "provider/suite.h"

#include <poll.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys.h"
#include "base/table.h"
#include "support/access.h"

enum {
	ASLEEP_US = 3000, /* by when a blocking call has most likely stopped spinning */
	KEY = 7
};

static struct options chosen;
static struct endpoint *shared;

static void sleep_for_one(struct fid_cq *cq, const void *context)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS), 1);
	assert_ptr_equal(entry.op_context, context);
}

static void sleep_to_send(struct endpoint *self, size_t len, uint64_t tag, uint64_t flags)
{
	sleep_for_one(self->tx, post_send(self, len, tag, flags));
}

static void sleep_to_receive(struct endpoint *self, size_t len, uint64_t tag)
{
	char *in = post_receive(self, len, tag);

	sleep_for_one(self->rx, in);
	expect_payload(in, len, tag);
}

static void echo_late(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &chosen);

	for (size_t path = 0; path < PATHS; path++) {
		usleep(ASLEEP_US);
		sleep_to_receive(self, path_lengths[path], path);
		usleep(ASLEEP_US);
		sleep_to_send(self, path_lengths[path], path, FI_DELIVERY_COMPLETE);
	}
}

static void exchange_asleep(void)
{
	struct process *child;
	struct endpoint *self;

	stop_ticks();
	child = child_start(echo_late);
	self = open_towards(child, &chosen);
	for (size_t path = 0; path < PATHS; path++) {
		sleep_to_send(self, path_lengths[path], path, FI_MATCH_COMPLETE);
		sleep_to_receive(self, path_lengths[path], path);
	}
	child_finish(child);
}

static void both_ends_sleep_through_every_kind_of_message(void **state)
{
	chosen = (struct options){ .wait_obj = FI_WAIT_UNSPEC };
	for_each_copy_mode(exchange_asleep);
	chosen.wait_obj = FI_WAIT_YIELD;
	exchange_asleep();
}

static uint64_t thread_time_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_THREAD_CPUTIME_ID, &time);
	return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

static void a_wait_sleeps_until_its_time_is_up(void **state)
{
	const uint64_t wait_ns = 40000000;
	struct fi_cq_tagged_entry entry;
	uint64_t start, used;
	struct endpoint *a, *b;

	open_pair(&(struct options){ .wait_obj = FI_WAIT_FD, .counted = FI_RECV }, &a, &b);
	for (uint64_t tag = 0; tag < 10; tag++)
		transfer(a, b, TINY, tag);
	assert_int_equal(fi_cq_sread(b->rx, &entry, 1, NULL, 0), -FI_EAGAIN);
	start = clt_now_ns();
	used = thread_time_ns();
	assert_int_equal(fi_cq_sread(b->rx, &entry, 1, NULL, 40), -FI_EAGAIN);
	assert_int_equal(fi_cntr_wait(b->cntr, 11, 40), -FI_ETIMEDOUT);
	assert_true(clt_now_ns() - start >= 2 * wait_ns);
	assert_true(thread_time_ns() - used < wait_ns / 2);
}

static void a_queue_without_a_wait_object_refuses_to_block(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	struct fi_cq_tagged_entry entry;
	int fd;

	assert_int_equal(fi_cq_sread(self->rx, &entry, 1, NULL, -1), -FI_EINVAL);
	assert_int_equal(fi_cq_signal(self->rx), -FI_EINVAL);
	assert_int_equal(fi_control(&self->rx->fid, FI_GETWAIT, &fd), -FI_EINVAL);
	assert_int_equal(fi_trywait(self->fabric, &(struct fid *){ &self->rx->fid }, 1),
			 -FI_EINVAL);
}

static void send_late(struct process *parent)
{
	struct endpoint *self = open_towards(parent, NULL);

	for (uint64_t tag = 0; tag < 4; tag++) {
		usleep(ASLEEP_US);
		send_and_wait(self, TINY, tag);
	}
	await_cue(parent);
	send_and_wait(self, TINY, 4);
}

static void a_threshold_holds_a_read_back_until_an_error_or_the_time_out(void **state)
{
	struct process *child = child_start(send_late);
	struct endpoint *self =
		open_towards(child, &(struct options){ .wait_obj = FI_WAIT_UNSPEC,
						       .wait_cond = FI_CQ_COND_THRESHOLD,
						       .counted = FI_RECV });
	struct fi_cq_tagged_entry entries[3];
	fi_addr_t sources[3];

	for (uint64_t tag = 0; tag < 4; tag++)
		post_receive(self, TINY, tag);
	post_receive(self, TINY - 1, 4);
	assert_int_equal(fi_cq_sreadfrom(self->rx, entries, 3, sources, (void *)3, PATIENCE_MS), 3);
	assert_int_equal(entries[2].tag, 2);
	assert_int_equal(sources[2], self->peer);
	assert_ok(fi_cntr_wait(self->cntr, 4, PATIENCE_MS));
	assert_int_equal(fi_cq_sread(self->rx, entries, 3, (void *)3, 2), 1);
	cue(child);
	assert_int_equal(fi_cq_sread(self->rx, entries, 3, (void *)3, -1), -FI_EAVAIL);
	child_finish(child);
}

/* A read that slept would end only at its time-out, since no further entry comes. */
static void an_error_behind_other_entries_ends_a_wait_for_a_threshold(void **state)
{
	struct fi_cq_tagged_entry entries[3];
	struct endpoint *a, *b;
	uint64_t start;
	char *cut;

	open_pair(
		&(struct options){ .wait_obj = FI_WAIT_UNSPEC, .wait_cond = FI_CQ_COND_THRESHOLD },
		&a, &b);
	send_and_wait(a, TINY, 1);
	send_and_wait(a, TINY, 2);
	await_arrival(a, b);
	post_receive(b, TINY, 1);
	cut = post_receive(b, TINY - 1, 2);
	start = clt_now_ns();
	assert_int_equal(fi_cq_sread(b->rx, entries, 3, (void *)3, PATIENCE_MS), 1);
	assert_true(clt_now_ns() - start < PATIENCE_MS * 1000000ULL);
	expect_error(b->rx, cut, FI_ETRUNC);
}

static atomic_uint finished;

static void sleep_or_signal(size_t index)
{
	struct fi_cq_tagged_entry entry;

	if (index) {
		assert_int_equal(fi_cq_sread(shared->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
		finished++;
	}
	/* A thread that starts late needs a signal of its own. */
	while (!index && finished < 3) {
		usleep(ASLEEP_US);
		assert_ok(fi_cq_signal(shared->rx));
	}
}

static void a_signal_ends_every_read_or_else_the_next(void **state)
{
	struct fi_cq_tagged_entry entry;
	uint64_t start;

	shared = endpoint_open(
		&(struct options){ .wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE });
	assert_ok(fi_cq_signal(shared->rx));
	assert_int_equal(fi_cq_sread(shared->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
	start = clt_now_ns();
	assert_int_equal(fi_cq_sread(shared->rx, &entry, 1, NULL, 3), -FI_EAGAIN);
	assert_true(clt_now_ns() - start >= 3000000);
	finished = 0;
	run_threads(4, sleep_or_signal);
}

static void ignore(int number)
{
}

static _Atomic pthread_t second_reader;

/* The first reader is soon the one that sleeps on the descriptor, and stays so to the end. */
static void interrupt_the_second_reader(size_t index)
{
	struct fi_cq_tagged_entry entry;

	if (index == 0) {
		assert_int_equal(fi_cq_sread(shared->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
	} else if (index == 1) {
		uint64_t start = clt_now_ns();

		usleep(ASLEEP_US);
		second_reader = pthread_self();
		assert_int_equal(fi_cq_sread(shared->rx, &entry, 1, NULL, PATIENCE_MS), -FI_EAGAIN);
		assert_true(clt_now_ns() - start < PATIENCE_MS * 1000000ULL);
		finished = 1;
		while (finished == 1) /* stays for a last signal */
			usleep(1);
	} else {
		for (; !finished; usleep(ASLEEP_US))
			if (second_reader)
				pthread_kill(second_reader, SIGALRM);
		finished = 2;
		assert_ok(fi_cq_signal(shared->rx));
	}
}

static void sleep_under_signals(struct process *parent)
{
	struct endpoint *self =
		endpoint_open(&(struct options){ .wait_obj = FI_WAIT_UNSPEC, .counted = FI_RECV });
	struct fi_cq_tagged_entry entry;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = ignore }, NULL);
	ualarm(ASLEEP_US, ASLEEP_US);
	assert_int_equal(fi_cq_sread(self->rx, &entry, 1, NULL, -1), -FI_EAGAIN);
	assert_int_equal(fi_cntr_wait(self->cntr, 1, 10), -FI_ETIMEDOUT);
	ualarm(0, 0);

	shared = endpoint_open(
		&(struct options){ .wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE });
	finished = 0;
	run_threads(3, interrupt_the_second_reader);
}

static void a_signal_handler_ends_a_read_but_not_a_count(void **state)
{
	child_finish(child_start(sleep_under_signals));
}

enum {
	SLEEPERS = 3,
	TURNS = 100
};

static void await_steps(size_t count)
{
	while (finished < count)
		usleep(1);
}

static void sleep_twice(size_t index, size_t turn)
{
	struct fi_cq_tagged_entry entry;

	assert_int_equal(fi_cq_sread(shared->tx, &entry, 1, NULL, PATIENCE_MS), 1);
	finished++;
	assert_ok(fi_cntr_wait(shared->cntr, turn * SLEEPERS + index + 1, PATIENCE_MS));
	finished++;
}

/* No bell rings for what the endpoint's own calls complete. Each step is for one sleeper. */
static void wake_each_twice(size_t turn)
{
	for (size_t step = 0; step < 2 * SLEEPERS; step++) {
		usleep(clt_mix(turn + step) % 60);
		if (step < SLEEPERS)
			POST(fi_tsend(shared->ep, "", 1, NULL, shared->peer, 0, NULL));
		else
			assert_ok(fi_cntr_add(shared->cntr, 1));
		await_steps(turn * 2 * SLEEPERS + step + 1);
	}
}

static void sleep_or_complete(size_t index)
{
	for (size_t turn = 0; turn < TURNS; turn++) {
		if (index < SLEEPERS)
			sleep_twice(index, turn);
		else
			wake_each_twice(turn);
	}
}

static void other_threads_wake_sleepers_who_each_wait_for_something_else(void **state)
{
	struct endpoint *peer = endpoint_open(NULL);

	stop_ticks();
	setenv("FI_CLEAT_SPIN_US", "0", 1);
	shared = endpoint_open(&(struct options){
		.wait_obj = FI_WAIT_UNSPEC, .threading = FI_THREAD_SAFE, .counted = FI_RECV });
	endpoint_insert(shared, &peer->name);
	transfer(shared, peer, TINY, 1);
	finished = 0;
	run_threads(SLEEPERS + 1, sleep_or_complete);
}

static void linger(struct process *parent)
{
	send_and_wait(open_towards(parent, NULL), TINY, 0);
	await_cue(parent);
	usleep(ASLEEP_US);
	raise(SIGKILL);
	_exit(0); /* the first process of a PID namespace cannot kill itself */
}

static void the_death_of_a_peer_wakes_a_sleeper(void **state)
{
	struct process *child = child_start(linger);
	struct endpoint *self =
		open_towards(child, &(struct options){ .wait_obj = FI_WAIT_UNSPEC });
	struct fi_cq_tagged_entry entry;
	char *in;

	receive_and_check(self, TINY, 0);
	in = post_receive_from(self, self->peer, TINY, 1, 0);
	cue(child);
	assert_int_equal(fi_cq_sread(self->rx, &entry, 1, NULL, PATIENCE_MS), -FI_EAVAIL);
	expect_error(self->rx, in, FI_ECONNRESET);
}

static int fail_wake_ups(const char *call)
{
	return strncmp(call, "sendto", strlen("sendto")) ? 0 : ENOBUFS;
}

/* As when the ringer is killed first, and the sleeper's last look finds the bell. */
static void a_sleeper_is_woken_after_a_bell_that_came_without_its_wake_up(void **state)
{
	struct pollfd ready = { .events = POLLIN };
	struct fi_cq_tagged_entry entry;
	struct endpoint *a, *b;

	open_pair(&(struct options){ .wait_obj = FI_WAIT_FD }, &a, &b);
	transfer(a, b, TINY, 0);
	assert_ok(fi_control(&b->rx->fid, FI_GETWAIT, &ready.fd));
	post_receive(b, TINY, 2);
	POST(fi_trywait(b->fabric, &(struct fid *){ &b->rx->fid }, 1));
	clt_fault_hook = fail_wake_ups;
	post_send(a, TINY, 1, 0);
	clt_fault_hook = NULL;
	assert_int_equal(fi_cq_read(b->rx, &entry, 1), -FI_EAGAIN);
	post_send(a, TINY, 2, 0);
	assert_int_equal(poll(&ready, 1, PATIENCE_MS), 1);
}

/* One end of the random test. Both ends draw the same rounds, and their own delays. */
struct dancer {
	struct endpoint *self;
	uint64_t random, sleeps;
	int fds[2];
	char *buffer;
};

static uint64_t draw(struct dancer *dancer, uint64_t below)
{
	return clt_mix(++dancer->random) % below;
}

/* Mostly about as long as the other end takes to fall asleep. */
static void dawdle(struct dancer *dancer)
{
	uint64_t until = clt_now_ns() + draw(dancer, draw(dancer, 16) ? 4000 : 60000);

	while (clt_now_ns() < until)
		continue;
}

static void take_completion(struct dancer *dancer, bool sent)
{
	struct fid_cq *cq = sent ? dancer->self->tx : dancer->self->rx;
	struct pollfd ready = { .fd = dancer->fds[sent], .events = POLLIN };
	uint64_t way = draw(dancer, 8);
	struct fi_cq_tagged_entry entry;
	ssize_t count;

	while ((count = fi_cq_read(cq, &entry, 1)) == -FI_EAGAIN) {
		if (way < 3) {
			dancer->sleeps++;
			count = fi_cq_sread(cq, &entry, 1, NULL, PATIENCE_MS);
			break;
		}
		if (way == 3) {
			/* Polling for a while makes the link hot, so that it must be quietened. */
			way = draw(dancer, 64) ? way : 4;
		} else if (!fi_trywait(dancer->self->fabric, &(struct fid *){ &cq->fid }, 1)) {
			dancer->sleeps++;
			assert_int_equal(poll(&ready, 1, PATIENCE_MS), 1);
		}
	}
	assert_int_equal(count, 1);
}

static void lead_round(struct dancer *dancer, uint64_t round, size_t len, size_t count)
{
	static const uint64_t levels[] = { 0, 0, FI_DELIVERY_COMPLETE, FI_MATCH_COMPLETE };
	struct endpoint *self = dancer->self;

	if (!draw(dancer, 8)) {
		if (draw(dancer, 2))
			post_read(self, dancer->buffer, len, 0, KEY);
		else
			post_write(self, dancer->buffer, len, 0, KEY);
		take_completion(dancer, true);
	}
	payload_fill(dancer->buffer, len, round);
	for (size_t i = 0; i < count; i++) {
		dawdle(dancer);
		POST(try_send(self, dancer->buffer, len, round,
			      levels[draw(dancer, CLT_COUNT(levels))]));
	}
	for (size_t i = 0; i < count; i++)
		take_completion(dancer, true);
}

static void follow_round(struct dancer *dancer, uint64_t round, size_t len, size_t count)
{
	for (size_t i = 0; i < count; i++) {
		POST(try_receive(dancer->self, FI_ADDR_UNSPEC, dancer->buffer, len, round, 0, 0));
		dawdle(dancer);
		take_completion(dancer, false);
		expect_payload(dancer->buffer, len, round);
	}
}

static void dance(struct process *other, bool starts)
{
	const char *setting = getenv("TEST_WAKE_UPS");
	uint64_t wanted = setting ? strtoull(setting, NULL, 10) : SANITIZED ? 1000 : 4000;
	struct dancer dancer = { .random = (uint64_t)starts << 40, .buffer = blank_new(LARGE) };
	struct endpoint *self =
		open_towards(other, &(struct options){ .wait_obj = FI_WAIT_FD, .caps = FI_RMA });
	uint64_t theirs = 0;

	dancer.self = self;
	region_open(self, blank_new(LARGE), LARGE, ANY_ACCESS, KEY);
	assert_ok(fi_control(&self->rx->fid, FI_GETWAIT, &dancer.fds[0]));
	assert_ok(fi_control(&self->tx->fid, FI_GETWAIT, &dancer.fds[1]));
	for (uint64_t round = 0;; round++) {
		uint64_t shape = clt_mix(round);

		if (round % 256 == 0) {
			tell(other, &dancer.sleeps, sizeof(dancer.sleeps));
			hear(other, &theirs, sizeof(theirs));
			if (dancer.sleeps + theirs >= wanted)
				return;
		}
		(round % 2 == starts ? lead_round : follow_round)(
			&dancer, round, shape % 16 ? TINY : path_lengths[shape / 16 % PATHS],
			shape / 64 % 8 ? 1 : 6);
	}
}

static void dance_second(struct process *parent)
{
	dance(parent, false);
}

static void random_sleeps_and_wake_ups_never_hang(void **state)
{
	struct process *child;

	stop_ticks();
	setenv("FI_CLEAT_SPIN_US", "0", 1);
	child = child_start(dance_second);
	dance(child, true);
	child_finish(child);
}

static _Thread_local unsigned yields;

/* Stands in for libc's, in the provider too. */
__attribute__((visibility("default"))) int sched_yield(void)
{
	yields++;
	return (int)syscall(SYS_sched_yield);
}

static void a_program_that_only_polls_gives_its_core_away(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	struct patience patience = { 0 };
	struct fi_cq_tagged_entry entry;

	/* Under a sanitizer, no poll is quick enough to count as idle. */
	if (SANITIZED)
		skip();
	for (bool yielded = false; !yielded; keep_waiting(&patience, "a yield")) {
		yields = 0;
		for (int i = 0; i < 100000; i++)
			fi_cq_read(self->rx, &entry, 1);
		yielded = yields;
	}
}

static void a_program_that_works_between_polls_keeps_its_core(void **state)
{
	struct endpoint *self = endpoint_open(NULL);
	struct fi_cq_tagged_entry entry;

	yields = 0;
	for (int i = 0; i < 10000; i++) {
		for (uint64_t until = clt_now_ns() + 2000; clt_now_ns() < until;)
			continue;
		assert_int_equal(fi_cq_read(self->rx, &entry, 1), -FI_EAGAIN);
	}
	assert_int_equal(yields, 0);
}

int waiting_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(both_ends_sleep_through_every_kind_of_message),
		TEST(a_wait_sleeps_until_its_time_is_up),
		TEST(a_queue_without_a_wait_object_refuses_to_block),
		TEST(a_threshold_holds_a_read_back_until_an_error_or_the_time_out),
		TEST(an_error_behind_other_entries_ends_a_wait_for_a_threshold),
		TEST(a_signal_ends_every_read_or_else_the_next),
		TEST(a_signal_handler_ends_a_read_but_not_a_count),
		TEST(other_threads_wake_sleepers_who_each_wait_for_something_else),
		TEST(the_death_of_a_peer_wakes_a_sleeper),
		TEST(a_sleeper_is_woken_after_a_bell_that_came_without_its_wake_up),
		TEST(a_program_that_only_polls_gives_its_core_away),
		TEST(a_program_that_works_between_polls_keeps_its_core),
		TEST(random_sleeps_and_wake_ups_never_hang),
	};

	return cmocka_run_group_tests_name("waiting", tests, NULL, NULL);
}
