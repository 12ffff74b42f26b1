/*
 * The loops for one-sided operations. Rank 0 writes, reads or adds to rank 1's memory, and rank 1
 * polls. With BENCH_TARGET=stopped, rank 1 is stopped by SIGSTOP after the first operation.
 */
#ifndef BENCH_WORKER_ACCESS_H
#define BENCH_WORKER_ACCESS_H

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include "worker/loops.h"

/* Both ranks call these. The first gives the memory that the other rank's operations go to. */
static char *transport_expose(const struct rank *rank, size_t len);
static void transport_conceal(const struct rank *rank);

/* Starts an operation at the start of that memory. An addition adds 1 and fetches into buffer. */
CLT_INLINE void transport_access(struct transport *transport, enum pattern pattern, void *buffer,
				 size_t len);

CLT_INLINE void access_windows(struct run *run, uint64_t iterations, enum pattern pattern)
{
	run->sent += iterations * run->buffers.window;
	while (iterations--) {
		for (unsigned i = 0; i < run->buffers.window; i++)
			transport_access(run->transport, pattern, run->buffers.out, run->size);
		transport_wait(run->transport);
	}
}

static inline void write_windows(struct run *run, uint64_t iterations)
{
	access_windows(run, iterations, PATTERN_WRITE);
}

static inline void read_windows(struct run *run, uint64_t iterations)
{
	access_windows(run, iterations, PATTERN_READ);
}

static inline void add_windows(struct run *run, uint64_t iterations)
{
	access_windows(run, iterations, PATTERN_FETCH_ADD);
}

static inline void do_nothing(struct run *run, uint64_t iterations)
{
}

static inline double initiate(const struct rank *rank, const struct point *point, struct run *run)
{
	loop_fn *loop = point->pattern == PATTERN_WRITE  ? write_windows
			: point->pattern == PATTERN_READ ? read_windows
							 : add_windows;
	double time;

	recv_word(run->transport);
	loop(run, 1);
	run->alone = getenv("BENCH_TARGET");
	if (run->alone && (kill(rank->child, SIGSTOP) || waitpid(rank->child, NULL, WUNTRACED) < 0))
		bench_fail("cannot stop the target");
	time = lead(run, loop, point->budget_ns);
	if (run->alone)
		kill(rank->child, SIGCONT);
	send_word(run->transport, run->sent);
	if (point->pattern == PATTERN_READ)
		payload_check(run->buffers.out, run->size, 1);
	return time / run->buffers.window;
}

static inline void be_target(const struct point *point, struct run *run, char *memory)
{
	uint64_t operations;

	/* A stopped process would outlive any other signal. */
	if (getenv("BENCH_TARGET"))
		prctl(PR_SET_PDEATHSIG, SIGKILL);
	payload_write(memory, run->size, 1);
	if (point->pattern == PATTERN_FETCH_ADD)
		*(uint64_t *)memory = 0;
	send_word(run->transport, 0);
	follow(run, do_nothing);
	operations = recv_word(run->transport);
	if (point->pattern == PATTERN_WRITE)
		payload_check(memory, run->size, 0);
	if (point->pattern == PATTERN_FETCH_ADD && *(uint64_t *)memory != operations)
		bench_fail("additions were lost");
}

static inline double measure_accesses(const struct rank *rank, const struct point *point)
{
	struct run run = { .transport = rank->transport,
			   .buffers = buffers_create(point, rank->index),
			   .size = point->size };
	char *memory = transport_expose(rank, clt_max(point->size, 1));
	double time = 0;

	if (rank->index == 0)
		time = initiate(rank, point, &run);
	else
		be_target(point, &run, memory);
	transport_conceal(rank);
	buffers_destroy(&run.buffers);
	return time;
}

#define ACCESS_PATTERNS                                                                            \
	[PATTERN_WRITE] = measure_accesses, [PATTERN_READ] = measure_accesses,                     \
	[PATTERN_FETCH_ADD] = measure_accesses

#endif
