/*
 * The measuring loops. Each adapter includes this file and defines the three functions declared
 * first, so that the loops call its library with nothing in between.
 */
#ifndef BENCH_WORKER_LOOPS_H
#define BENCH_WORKER_LOOPS_H

#include "base/util.h"
#include "common/measure.h"
#include "worker/device.h"
#include "worker/payload.h"
#include "worker/worker.h"

enum {
	TAG_DATA,
	TAG_CONTROL,
	TAG_FIRST_FREE
};

/* `alone` says that transport_wait comes next, with nothing else to wait for: they may block. */
CLT_INLINE void transport_send(struct transport *transport, const void *buffer, size_t len, int tag,
			       bool alone);
CLT_INLINE void transport_recv(struct transport *transport, void *buffer, size_t len, int tag,
			       bool alone);
/* Returns when every send and receive has completed. */
CLT_INLINE void transport_wait(struct transport *transport);

#define MAX_BATCHES 32
#define CROWDED_BATCH 32

/* One point being measured. */
struct run {
	struct transport *transport;
	struct buffers buffers;
	size_t size;
	bool checked;
	bool alone;              /* the other rank is stopped */
	bool crowded;            /* there are more ranks than CPUs */
	uint64_t sent, received; /* stamps: each counts checked messages */
};

typedef void loop_fn(struct run *run, uint64_t iterations);

CLT_INLINE void send_now(struct transport *transport, const void *buffer, size_t len, int tag)
{
	transport_send(transport, buffer, len, tag, true);
	transport_wait(transport);
}

CLT_INLINE void recv_now(struct transport *transport, void *buffer, size_t len, int tag)
{
	transport_recv(transport, buffer, len, tag, true);
	transport_wait(transport);
}

static inline void send_word(struct transport *transport, uint64_t word)
{
	send_now(transport, &word, sizeof(word), TAG_CONTROL);
}

static inline uint64_t recv_word(struct transport *transport)
{
	uint64_t word = 0;

	recv_now(transport, &word, sizeof(word), TAG_CONTROL);
	return word;
}

CLT_INLINE void post_sends(struct run *run, unsigned count, bool alone)
{
	char *buffer = run->buffers.out;

	for (unsigned i = 0; i < count; i++, buffer += run->buffers.stride) {
		if (run->checked)
			payload_write(buffer, run->size, ++run->sent);
		transport_send(run->transport, buffer, run->size, TAG_DATA, alone);
	}
}

CLT_INLINE void post_recvs(struct run *run, unsigned count, bool alone)
{
	char *buffer = run->buffers.in;

	for (unsigned i = 0; i < count; i++, buffer += run->buffers.stride)
		transport_recv(run->transport, buffer, run->size, TAG_DATA, alone);
}

CLT_INLINE void finish_recvs(struct run *run, unsigned count)
{
	transport_wait(run->transport);
	for (unsigned i = 0; run->checked && i < count; i++)
		payload_check(run->buffers.in + i * run->buffers.stride, run->size,
			      ++run->received);
}

CLT_INLINE void send_window(struct run *run, unsigned count, bool alone)
{
	post_sends(run, count, alone);
	transport_wait(run->transport);
}

CLT_INLINE void recv_window(struct run *run, unsigned count, bool alone)
{
	post_recvs(run, count, alone);
	finish_recvs(run, count);
}

static inline void ping(struct run *run, uint64_t iterations)
{
	while (iterations--) {
		send_window(run, 1, true);
		recv_window(run, 1, true);
	}
}

static inline void pong(struct run *run, uint64_t iterations)
{
	while (iterations--) {
		recv_window(run, 1, true);
		send_window(run, 1, true);
	}
}

static inline void stream_out(struct run *run, uint64_t iterations)
{
	while (iterations--) {
		send_window(run, run->buffers.window, false);
		recv_word(run->transport);
	}
}

static inline void stream_in(struct run *run, uint64_t iterations)
{
	while (iterations--) {
		recv_window(run, run->buffers.window, false);
		send_word(run->transport, 0);
	}
}

static inline void exchange(struct run *run, uint64_t iterations)
{
	while (iterations--) {
		post_recvs(run, run->buffers.window, false);
		post_sends(run, run->buffers.window, false);
		finish_recvs(run, run->buffers.window);
	}
}

/* The clock runs from when both ranks are ready until both have finished. */
static inline uint64_t lead_batch(struct run *run, loop_fn *loop, uint64_t iterations)
{
	uint64_t start;

	if (!run->alone) {
		send_word(run->transport, iterations);
		recv_word(run->transport);
	}
	start = bench_now_ns();
	/* The first ranks of a crowd would do much of an iteration before the last was ready. */
	if (run->crowded)
		send_word(run->transport, 0);
	loop(run, iterations);
	if (!run->alone)
		recv_word(run->transport);
	return bench_now_ns() - start;
}

/* Starting and ending a batch takes a crowd as long as a few iterations, so it needs many. */
static inline bool is_too_short(struct run *run, loop_fn *loop, uint64_t iterations,
				uint64_t budget_ns)
{
	return lead_batch(run, loop, iterations) <
	       budget_ns / (run->crowded && iterations < CROWDED_BATCH ? 2 : 16);
}

/*
 * Warms up while doubling the batch to about a tenth of the budget, then spends the rest on batches
 * of that length. Gives the median time of an iteration.
 */
static inline double lead(struct run *run, loop_fn *loop, uint64_t budget_ns)
{
	uint64_t iterations = 1, deadline;
	double times[MAX_BATCHES];
	size_t count = 0;

	/* The first batch may be slow for being the first, so its length says nothing. */
	if (lead_batch(run, loop, 1) < budget_ns || run->size < CLT_MIB)
		while (is_too_short(run, loop, iterations, budget_ns))
			iterations *= 2;
	deadline = bench_now_ns() + budget_ns * 3 / 4;
	do
		times[count++] = (double)lead_batch(run, loop, iterations) / (double)iterations;
	while (count < MAX_BATCHES && bench_now_ns() < deadline);
	send_word(run->transport, 0);
	return bench_median(times, count);
}

static inline void follow(struct run *run, loop_fn *loop)
{
	for (uint64_t iterations; (iterations = recv_word(run->transport));) {
		send_word(run->transport, 0);
		if (run->crowded)
			recv_word(run->transport);
		loop(run, iterations);
		send_word(run->transport, 0);
	}
}

/* Rank 0 gets the time of an iteration. */
static inline double lead_or_follow(const struct rank *rank, struct run *run, loop_fn *loop,
				    uint64_t budget_ns)
{
	if (rank->index == 0)
		return lead(run, loop, budget_ns);
	follow(run, loop);
	return 0;
}

/*
 * Writing or checking device memory takes longer than a message does. So the timed rounds' bytes
 * are checked at their end, and one more round with new bytes as soon as it has completed.
 */
static inline double time_on_device(const struct rank *rank, struct run *run, loop_fn *loop,
				    uint64_t budget_ns)
{
	static uint64_t round;
	double time = 0;

	for (int is_timed = true; is_timed >= 0; is_timed--, round++) {
		device_write(&run->buffers, run->size, (2 * round + rank->index) * WINDOW);
		if (is_timed)
			time = lead_or_follow(rank, run, loop, budget_ns);
		else
			loop(run, 1);
		if (loop != stream_out)
			device_check(&run->buffers, run->size, (2 * round + !rank->index) * WINDOW);
	}
	return time;
}

/* Nanoseconds for each message. Messages that cross count once for latency, twice in a stream. */
static inline double measure_messages(const struct rank *rank, const struct point *point)
{
	static loop_fn *const one_way[2][2] = { { stream_out, stream_in }, { ping, pong } };
	bool latency = point->pattern == PATTERN_LATENCY, on_device = calls_use("device");
	loop_fn *loop = point->both_ways ? exchange : one_way[latency][rank->index];
	struct run run = { .transport = rank->transport,
			   .buffers = on_device ? device_buffers(point)
						: buffers_create(point, rank->index),
			   .size = point->size,
			   .checked = point->checked && !on_device };
	unsigned messages = run.buffers.window * (latency == point->both_ways ? 1 : 2);
	double time;

	if (on_device)
		return time_on_device(rank, &run, loop, point->budget_ns) / messages;
	time = lead_or_follow(rank, &run, loop, point->budget_ns);
	if (!run.checked && loop != stream_out)
		payload_check(run.buffers.in, run.size, !rank->index);
	buffers_destroy(&run.buffers);
	return time / messages;
}

static inline double measure_resident(const struct rank *rank, const struct point *point)
{
	measure_messages(rank, point);
	return resident_bytes() - rank->resident_base;
}

#define MESSAGE_PATTERNS [PATTERN_LATENCY] = measure_messages, [PATTERN_STREAM] = measure_messages

#endif
