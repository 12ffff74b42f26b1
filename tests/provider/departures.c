/* What a program hears when a peer on its host closes, dies or is replaced. */
#include <stdio.h>
#include <unistd.h>

#include "ipc/service.h"
#include "provider/one_sided.h"
#include "support/output.h"

enum {
	TICKS_TO_NOTICE = 3,
	PORT = 7481
};

static void let_ticks_pass(void)
{
	for (int i = 0; i < 2 * TICKS_TO_NOTICE; i++) {
		progress();
		usleep(CLT_SERVICE_TICK_MS * 1000 / 2);
	}
}

static void receive_one_and_idle(struct process *parent)
{
	struct endpoint *self = open_towards(parent, &(struct options){ .caps = ONE_SIDED });

	region_open(self, blank_new(TINY), TINY, ANY_ACCESS, KEY);
	receive_and_check(self, TINY, 0);
	cue(parent);
	pause();
}

/* These give an operation's error, and read the queue only when it has an entry. */
static int inject(struct endpoint *self)
{
	return (int)-fi_tinject(self->ep, "", 1, self->peer, 1);
}

static int inject_write(struct endpoint *self)
{
	return (int)-fi_inject_write(self->ep, "", 1, self->peer, 0, KEY);
}

static int send_and_read(struct endpoint *self)
{
	struct event event;

	assert_ok(try_send(self, payload_new(TINY, 1), TINY, 1, FI_COMPLETION));
	assert_true(poll_event(self->tx, &event));
	return event.entry.err;
}

/* The first ring takes 12 frames, and a full one would make the call look at the peer. */
static void a_program_that_only_sends_hears_of_a_death(void **state)
{
	static int (*const calls[])(struct endpoint * self) = { inject, inject_write,
								send_and_read };

	for (size_t i = 0; i < CLT_COUNT(calls); i++) {
		struct process *victim = child_start(receive_one_and_idle);
		struct endpoint *self =
			open_towards(victim, &(struct options){ .caps = ONE_SIDED });
		char name[32];
		int error = 0;

		snprintf(name, sizeof(name), "process %d ", victim->pid);
		send_and_wait(self, TINY, 0);
		await_cue(victim);
		child_kill(victim);
		output_capture();
		for (int tries = 0; tries < 8 && !error; tries++) {
			usleep((CLT_SERVICE_TICK_MS * 1000) << tries);
			error = calls[i](self);
		}
		assert_true(error == FI_ECONNRESET || error == FI_ECONNREFUSED);
		assert_int_equal(calls[i](self), FI_ECONNREFUSED);
		expect_one_line(name, "ended without closing");
	}
}

static void reads_that_always_find_an_entry_still_make_progress(void **state)
{
	struct endpoint *a, *b, *other = endpoint_open(NULL);
	char *out;

	open_pair(NULL, &a, &b);
	transfer(a, b, TINY, 0);
	endpoint_insert(other, &a->name);
	transfer(other, a, TINY, 0);
	a->paused = true;
	out = post_send(other, TINY, 1, FI_COMPLETION | FI_DELIVERY_COMPLETE);
	for (int i = 0; i < 100; i++) {
		assert_ok(send_and_read(a));
		progress();
	}
	expect_done(other->tx, out);
}

static struct endpoint *open_at_port(void)
{
	struct fi_info *hints = default_hints(), *info;
	struct endpoint *self;
	char service[16];

	snprintf(service, sizeof(service), "%d", PORT);
	assert_ok(fi_getinfo(API_VERSION, "127.0.0.1", service, FI_SOURCE, hints, &info));
	self = endpoint_open(&(struct options){ .info = info });
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return self;
}

static void serve_one_and_idle(struct process *parent)
{
	struct endpoint *self = open_at_port();

	tell(parent, &self->name, sizeof(self->name));
	receive_and_check(self, TINY, 0);
	cue(parent);
	pause();
}

/* Also where the successor has called first, so that a link to it is ready. */
static void a_successor_gets_nothing_until_the_loss_has_been_read(void **state)
{
	for (int calls_first = 0; calls_first < 2; calls_first++) {
		struct process *first = child_start(serve_one_and_idle);
		struct endpoint *self = endpoint_open(NULL), *second;
		char *failed[2];
		struct name name;

		hear(first, &name, sizeof(name));
		endpoint_insert(self, &name);
		send_and_wait(self, TINY, 0);
		await_cue(first);
		send_and_wait(self, TINY, 1);
		child_kill(first);
		second = open_at_port();
		endpoint_insert(second, &self->name);
		if (calls_first)
			transfer(second, self, TINY, 9);
		let_ticks_pass();
		for (size_t i = 0; i < CLT_COUNT(failed); i++)
			failed[i] = post_send(self, TINY, 2 + i, FI_COMPLETION);
		for (size_t i = 0; i < CLT_COUNT(failed); i++)
			expect_error(self->tx, failed[i], FI_ECONNRESET);
		send_and_wait(self, TINY, 4);
		expect_message(second, post_receive_from(second, FI_ADDR_UNSPEC, TINY, 0, ANY_TAG),
			       TINY, 4);
		endpoint_close(second);
	}
}

static void expect_cancellable(struct endpoint *self, char *in)
{
	assert_ok(fi_cancel(&self->ep->fid, in));
	expect_error(self->rx, in, FI_ECANCELED);
}

static void a_receive_for_a_peer_that_closed_can_be_cancelled(void **state)
{
	for (int have_spoken = 0; have_spoken < 2; have_spoken++) {
		struct endpoint *a, *b;
		char *before, *after;

		open_pair(NULL, &a, &b);
		if (have_spoken)
			transfer(b, a, TINY, 0);
		output_capture();
		before = post_receive_from(a, a->peer, TINY, 1, 0);
		endpoint_close(b);
		let_ticks_pass();
		after = post_receive_from(a, a->peer, TINY, 2, 0);
		let_ticks_pass();
		expect_cancellable(a, before);
		expect_cancellable(a, after);
		assert_string_equal(output_release(), "");
	}
}

int departure_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(a_program_that_only_sends_hears_of_a_death),
		TEST(reads_that_always_find_an_entry_still_make_progress),
		TEST(a_successor_gets_nothing_until_the_loss_has_been_read),
		TEST_UNLINKED(a_receive_for_a_peer_that_closed_can_be_cancelled),
	};

	return cmocka_run_group_tests_name("departures", tests, NULL, NULL);
}
