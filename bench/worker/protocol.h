/*
 * How the driver and a worker talk. A worker is started as PROGRAM SOCKET CPU CPU [ARGUMENT] and
 * becomes two ranks, or as many as MPI's launcher makes. Each rank connects to the driver's
 * abstract socket when it is ready, then answers every point, and sleeps in between. All but rank 0
 * answer with zeroes.
 */
#ifndef BENCH_WORKER_PROTOCOL_H
#define BENCH_WORKER_PROTOCOL_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/types.h>

/* The exit status of a worker whose library lacks the transport that was asked for. */
#define WORKER_UNAVAILABLE 77

#define LONGEST_MULTI_RECEIVED ((size_t)65536)
#define LONGEST_ON_DEVICE ((size_t)64 << 20)

#define MAX_RANKS 512

/* The figure is nanoseconds for each message, except where a line says otherwise. */
enum pattern {
	PATTERN_LATENCY,
	PATTERN_STREAM,
	PATTERN_UNEXPECTED, /* a receive finds one of `size` waiting messages */
	PATTERN_POSTED,     /* a message finds one of `size` waiting receives */
	PATTERN_WRITE,      /* these three are for each one-sided operation */
	PATTERN_READ,
	PATTERN_FETCH_ADD,
	PATTERN_RESIDENT, /* bytes that the transport keeps resident after streaming */
	PATTERN_BLOCKED,  /* per cent of a core that a process uses while it waits */
	PATTERN_INIT,     /* these two happen once in a process, so every round starts new ones */
	PATTERN_FIRST_MESSAGE,
	PATTERN_STRIDED_8, /* latency, with `size` bytes of data in a datatype */
	PATTERN_STRIDED_24,
	PATTERN_STRIDED_32,
	PATTERN_STRIDED_5600,
	PATTERN_INDEXED,
	PATTERN_STRUCT,
	PATTERN_SUBARRAYS, /* from here for each call, with `size` bytes for or from each rank */
	PATTERN_BARRIER,
	PATTERN_BCAST,
	PATTERN_REDUCE,
	PATTERN_ALLREDUCE,
	PATTERN_ALLREDUCE_IN_PLACE,
	PATTERN_REDUCE_SCATTER_BLOCK,
	PATTERN_REDUCE_SCATTER,
	PATTERN_GATHER,
	PATTERN_GATHERV,
	PATTERN_SCATTER,
	PATTERN_SCATTERV,
	PATTERN_ALLGATHER,
	PATTERN_ALLGATHERV,
	PATTERN_ALLTOALL,
	PATTERN_ALLTOALLV,
	PATTERN_SELF,
	PATTERN_FAN_IN,         /* for each message that rank 0 takes from any source */
	PATTERN_FAN_IN_BY_TURN, /* the same, from each source in turn */
	PATTERN_FAN_IN_MEMORY,  /* the most bytes that rank 0 has had resident, after both */
	PATTERN_ALL_PAIRS,      /* for a round in which every rank sends to every other */
	PATTERN_NOTHING,        /* only the placement is wanted */
	PATTERN_COUNT
};

enum order {
	ORDER_FORWARD,
	ORDER_REVERSED,
	ORDER_RANDOM,
	ORDER_COUNT
};

struct point {
	enum pattern pattern;
	enum order order;
	bool checked; /* every payload is written before it is sent and checked on arrival */
	bool unaligned;
	bool both_ways;
	bool singly; /* each one-sided operation completes before the next starts */
	size_t size;
	uint64_t budget_ns;
	pid_t driver; /* it has a page open as `page`, for timing a line's trip; 0 for no timing */
	int page;
};

/* A figure of 0 says that the point does not exist, as for a datatype shorter than its blocks. */
struct answer {
	double figure;
	double trip_ns[2]; /* of a cache line from one CPU to the other, just before and after */
};

#endif
