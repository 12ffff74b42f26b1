/*
 * Numbered traffic both ways while seeded faults strike. A worker that reads an error starts a new
 * stream, as the manual says to. Whatever is then missing must have given an error at each end that
 * is alive, and after every fault the traffic must go on.
 */
#include <netinet/in.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/table.h"
#include "remote/suite.h"

enum {
	WINDOW = 8,
	LONGEST = 2100000, /* a bulk transfer on every network */
	STREAMS = 1024,
	MESSAGES_AFTER_A_FAULT = 40,
	TIMEOUT_MS = 1000,
	MOST_DESCRIPTORS = 256,
};

/* A message's tag, which is also its payload's seed. */
union label {
	struct {
		uint64_t number : 28, stream : 22, life : 14;
	};
	uint64_t bits;
};

struct stream {
	atomic_uint completed;
	atomic_uint peer_life, peer_errors; /* at its start; the errors that it had acted on */
};

/* Shared between the workers and the test. */
struct worker {
	atomic_uint life, stream, errors, errors_acted_on, received;
	atomic_uint must_end; /* its streams before this one have had a gap */
	atomic_bool resets;
	struct stream streams[STREAMS];
};

struct slot {
	char *buf;
	bool is_busy;
	int error;
	union label label;
	size_t len;
};

static struct worker *workers;
static const char *hosts[2];
static uint64_t seed;
static bool is_directed;

/* The rest belongs to one worker. */
static struct worker *own, *other;
static struct endpoint *self;
static struct slot sends[WINDOW], receives[WINDOW];
static union label last; /* with the number that comes next */
static unsigned errors_at_last;

static uint64_t draw(uint64_t below)
{
	return clt_mix(++seed) % below;
}

static size_t length_of(union label label)
{
	static const size_t lengths[] = { INLINE, INLINE, INLINE,    100,    COPIED,
					  20000,  LENT,   WITH_REST, LONGEST };

	return lengths[clt_mix(label.bits) % CLT_COUNT(lengths)];
}

static const char *port_of(const struct worker *worker)
{
	return worker == workers ? "7491" : "7492";
}

static void start_stream(void)
{
	struct stream *stream = &own->streams[(own->stream + 1) % STREAMS];

	if (self->peer != FI_ADDR_NOTAVAIL)
		assert_ok(fi_av_remove(self->av, &self->peer, 1, 0));
	assert_int_equal(fi_av_insertsvc(self->av, hosts[other - workers], port_of(other),
					 &self->peer, 0, NULL),
			 1);
	stream->completed = 0;
	stream->peer_life = other->life;
	stream->peer_errors = other->errors_acted_on;
	own->errors_acted_on = own->errors;
	own->stream++;
}

static void check_ended_streams(union label next)
{
	for (unsigned i = last.stream; i < next.stream; i++) {
		const struct stream *stream = &other->streams[i % STREAMS];

		if (stream->peer_life == own->life &&
		    stream->completed > (i == last.stream ? last.number : 0) &&
		    own->errors <= stream->peer_errors)
			fail_msg("stream %u completed %u messages, and its receiver went from %u "
				 "of stream %u to stream %u with no error",
				 i, stream->completed, (unsigned)last.number, (unsigned)last.stream,
				 (unsigned)next.stream);
	}
}

static void check_order(union label label)
{
	bool is_first = !last.bits,
	     is_same = label.life == last.life && label.stream == last.stream;
	unsigned expected = is_same ? last.number : 0;

	assert_true(label.life > last.life || label.stream >= last.stream);
	assert_true(label.number >= expected);
	if (label.life == last.life)
		check_ended_streams(label);
	/* A sender need not hear of a death if the dead process had taken all that it sent. */
	if (label.number > expected && !is_first) {
		assert_true(own->errors > errors_at_last);
		other->must_end = label.stream + 1;
	} else if (label.number > expected && is_directed) {
		other->must_end = label.stream + 1;
	}
	last = label;
	last.number++;
}

static void take_receives(void)
{
	static unsigned oldest;
	struct slot *slot;

	for (; !(slot = &receives[oldest % WINDOW])->is_busy; oldest++) {
		if (slot->label.bits && !slot->error) {
			assert_int_equal(slot->len, length_of(slot->label));
			expect_payload(slot->buf, slot->len, slot->label.bits);
			check_order(slot->label);
			errors_at_last = own->errors_acted_on ? own->errors_acted_on - 1 : 0;
			own->received++;
		}
		*slot = (struct slot){ .buf = slot->buf, .is_busy = true };
		assert_ok(fi_trecv(self->ep, slot->buf, LONGEST, NULL,
				   is_directed ? self->peer : FI_ADDR_UNSPEC, 0, ANY_TAG, slot));
	}
}

static void note_completed(union label label)
{
	struct stream *stream = &own->streams[label.stream % STREAMS];

	stream->completed = clt_max(stream->completed, label.number + 1U);
}

static void read_queue(struct fid_cq *cq)
{
	struct event event;

	while (poll_event(cq, &event)) {
		struct slot *slot = event.entry.op_context;

		own->errors += event.entry.err != 0;
		/* An error with no context is an inject's, on a link that never opened. */
		assert_true(slot ? slot->is_busy : event.entry.err);
		if (!slot)
			continue;
		slot->is_busy = false;
		slot->error = event.entry.err;
		if (cq == self->rx) {
			slot->label.bits = event.entry.tag;
			slot->len = event.entry.len;
		} else if (!slot->error) {
			note_completed(slot->label);
		}
	}
}

/* Returns whether the message was accepted. */
static bool send_next(struct slot *slot, union label label)
{
	size_t len = length_of(label);
	bool injects = len <= COPIED && label.number % 2;
	ssize_t result;

	payload_fill(slot->buf, len, label.bits);
	result = injects ? fi_tinject(self->ep, slot->buf, len, self->peer, label.bits)
			 : fi_tsend(self->ep, slot->buf, len, NULL, self->peer, label.bits, slot);
	own->errors += result && result != -FI_EAGAIN;
	slot->label = label;
	slot->is_busy = !result && !injects;
	if (!result && injects)
		note_completed(label);
	return !result;
}

static void send_some(void)
{
	static unsigned number;
	bool is_idle = true;

	for (size_t i = 0; i < WINDOW; i++) {
		union label label = { { number, own->stream, own->life } };

		if (!sends[i].is_busy && own->errors == own->errors_acted_on && !draw(WINDOW))
			number += send_next(&sends[i], label);
		is_idle &= !sends[i].is_busy;
	}
	if (is_idle && own->errors != own->errors_acted_on) {
		usleep(draw(20000));
		start_stream();
		number = 0;
	}
}

/*
 * Connecting to no address sends a reset, and drops what the kernel holds either way. The raw calls
 * stand for the network, which ThreadSanitizer must not take for a thread that shares the socket.
 */
static void reset_connections(void)
{
	for (int fd = 0; fd < MOST_DESCRIPTORS; fd++) {
		struct sockaddr_in peer = { 0 };
		socklen_t len = sizeof(peer);

		if (getpeername(fd, (struct sockaddr *)&peer, &len) || peer.sin_family != AF_INET)
			continue;
		syscall(SYS_connect, fd, &(struct sockaddr){ .sa_family = AF_UNSPEC },
			sizeof(struct sockaddr));
		syscall(SYS_shutdown, fd, SHUT_RDWR); /* as a reset from the network would */
	}
}

static void work(struct process *parent)
{
	struct fi_info *hints = default_hints(), *info;

	assert_ok(fi_getinfo(API_VERSION, hosts[own - workers], port_of(own), FI_SOURCE, hints,
			     &info));
	self = endpoint_open(&(struct options){ .info = info });
	for (size_t i = 0; i < WINDOW; i++) {
		sends[i].buf = blank_new(LONGEST);
		receives[i].buf = blank_new(LONGEST);
	}
	start_stream();
	for (;; usleep(draw(500))) {
		take_receives();
		send_some();
		if (atomic_exchange(&own->resets, false))
			reset_connections();
		read_queue(self->tx);
		read_queue(self->rx);
	}
}

static struct process *start_worker(size_t index)
{
	own = &workers[index];
	other = &workers[!index];
	own->life++;
	own->errors = own->errors_acted_on = 0;
	return child_on(hosts[index], work);
}

static void await_traffic(struct process *const children[2])
{
	for (size_t i = 0; i < 2; i++) {
		unsigned goal = workers[i].received + MESSAGES_AFTER_A_FAULT;
		struct patience patience = { .turns = UINT16_MAX };
		char byte;

		while (workers[i].received < goal || workers[i].stream < workers[i].must_end) {
			for (size_t j = 0; j < 2; j++)
				if (!recv(children[j]->socket, &byte, 1, MSG_DONTWAIT))
					fail_msg("worker %zu has failed", j);
			keep_waiting(&patience, "the traffic to go on");
			usleep(1000);
		}
	}
}

/* Frames for a wrong hardware address vanish, and neither kernel is told. */
static void set_dropping(size_t index, bool drops)
{
	char command[128];

	snprintf(command, sizeof(command), "ip neighbour %s %s dev eth0 %s",
		 drops ? "replace" : "flush", hosts[!index],
		 drops ? "lladdr 02:00:00:00:00:01 nud permanent" : "nud all");
	assert_ok(run_on(hosts[index], command));
}

enum fault {
	PAUSE,
	KILL,
	RESET,
	DROP,
	FAULTS
};

static void strike(struct process *children[2], enum fault fault, bool is_long)
{
	unsigned us = 1000 * (is_long ? TIMEOUT_MS * 5 / 4 + draw(TIMEOUT_MS / 2) : draw(100));
	size_t index = draw(2);

	if (fault == PAUSE) {
		child_stop(children[index]);
		usleep(us);
		child_resume(children[index]);
	} else if (fault == KILL) {
		child_kill(children[index]);
		usleep(draw(2) ? us : 0);
		children[index] = start_worker(index);
	} else if (fault == RESET) {
		workers[index].resets = true;
		while (workers[index].resets && us--)
			usleep(1);
	} else {
		set_dropping(index, true);
		usleep(us);
		set_dropping(index, false);
	}
}

static void run_faults(const char *second_host, const char *timeout, unsigned count)
{
	unsigned kinds = strcmp(second_host, HOME) ? FAULTS : RESET, streams = 0;
	struct process *children[2];

	workers = mmap(NULL, 2 * sizeof(*workers), PROT_READ | PROT_WRITE,
		       MAP_SHARED | MAP_ANONYMOUS, -1, 0);
	hosts[0] = HOME;
	hosts[1] = second_host;
	setenv("FI_CLEAT_KEY", "faults", 1);
	setenv(timeout, "1", 1);
	for (size_t i = 0; i < 2; i++)
		children[i] = start_worker(i);
	await_traffic(children);
	for (unsigned i = 0; i < count; i++) {
		strike(children, i < kinds ? i : draw(kinds), i % 5 == 3);
		await_traffic(children);
	}
	for (size_t i = 0; i < 2; i++) {
		streams += workers[i].stream;
		child_kill(children[i]);
	}
	print_message("%u faults: %u messages checked, in %u streams\n", count,
		      workers[0].received + workers[1].received, streams);
	unsetenv(timeout);
	munmap(workers, 2 * sizeof(*workers));
}

/* CLEAT_TEST_FAULTS and CLEAT_TEST_SEED choose a longer or another run. */
static void run_each_way(const char *second_host)
{
	const char *count = getenv("CLEAT_TEST_FAULTS"), *first = getenv("CLEAT_TEST_SEED");

	seed = first ? strtoull(first, NULL, 10) << 32 : 0;
	for (unsigned way = 0; way < (count ? 4 : 2); way++) {
		is_directed = way % 2;
		run_faults(second_host, way % 3 ? "FI_CLEAT_TIMEOUT" : "FI_CLEAT_HOST_TIMEOUT",
			   count ? strtoul(count, NULL, 10) / 4 : 4);
	}
}

static void faults_between_hosts_leave_no_silent_gap(void **state)
{
	run_each_way(AWAY);
}

static void faults_on_one_host_leave_no_silent_gap(void **state)
{
	run_each_way(HOME);
}

int fault_tests(void)
{
	const struct CMUnitTest tests[] = {
		/* Soft-RoCE never fails a queue pair whose other end has gone, so rxm keeps it. */
		TEST_NEEDING(PORTS | OVER_TCP, faults_between_hosts_leave_no_silent_gap),
		TEST_NEEDING(PORTS, faults_on_one_host_leave_no_silent_gap),
	};

	return cmocka_run_group_tests_name("faults", tests, NULL, NULL);
}
