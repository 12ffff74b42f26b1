/*
 * The cost of a match while many messages or receives wait, each with a tag of its own. Rank 0
 * matches them in the order asked for, and its time includes posting the receive or carrying the
 * message, and reading the completion. When the budget runs out the clock stops, and the rest are
 * matched oldest first, which is quick even for a transport that searches a list.
 */
#ifndef BENCH_WORKER_MATCH_H
#define BENCH_WORKER_MATCH_H

#include <stdlib.h>

#include "worker/loops.h"

/* Returns when no more than `count` sends and receives are still in flight. */
CLT_INLINE void transport_wait_until(struct transport *transport, size_t count);

#define MATCH_CHUNK 256

struct queue {
	struct transport *transport;
	size_t depth, done;
	uint32_t *order; /* entries, in the order of matching */
	uint64_t *words; /* entry i's payload, which is i */
};

typedef void chunk_fn(struct queue *queue, size_t end);

static inline struct queue queue_create(const struct rank *rank, const struct point *point)
{
	struct queue queue = { .transport = rank->transport,
			       .depth = point->size,
			       .order = bench_alloc(point->size * sizeof(*queue.order)),
			       .words = bench_alloc(point->size * sizeof(*queue.words)) };
	unsigned short seed[3] = { 1, 2, 3 }; /* the same order on both ranks */

	for (size_t i = 0; i < queue.depth; i++) {
		size_t place = point->order == ORDER_RANDOM ? (size_t)nrand48(seed) % (i + 1) : i;

		if (place != i)
			queue.order[i] = queue.order[place];
		queue.order[place] = point->order == ORDER_REVERSED ? queue.depth - 1 - i : i;
		queue.words[i] = rank->index ? i : UINT64_MAX;
	}
	return queue;
}

static inline void queue_destroy(struct queue *queue)
{
	for (size_t i = 0; i < queue->depth; i++)
		if (queue->words[i] != i)
			bench_fail("receive %zu of %zu got the wrong message", i, queue->depth);
	free(queue->order);
	free(queue->words);
}

static inline int compare_entries(const void *left, const void *right)
{
	return (int)*(const uint32_t *)left - (int)*(const uint32_t *)right;
}

static inline void put_oldest_first(struct queue *queue)
{
	qsort(queue->order + queue->done, queue->depth - queue->done, sizeof(*queue->order),
	      compare_entries);
}

CLT_INLINE void send_entry(struct queue *queue, size_t entry)
{
	transport_send(queue->transport, &queue->words[entry], sizeof(*queue->words),
		       TAG_FIRST_FREE + (int)entry, false);
}

CLT_INLINE void recv_entry(struct queue *queue, size_t entry)
{
	transport_recv(queue->transport, &queue->words[entry], sizeof(*queue->words),
		       TAG_FIRST_FREE + (int)entry, false);
}

/* Gives the mean time of the matches that fitted in the budget. */
static inline double match_in_chunks(struct queue *queue, chunk_fn *match, uint64_t budget_ns)
{
	uint64_t start = bench_now_ns(), spent;

	do {
		size_t end = clt_min(queue->done + MATCH_CHUNK, queue->depth);

		match(queue, end);
		queue->done = end;
		spent = bench_now_ns() - start;
	} while (queue->done < queue->depth && spent < budget_ns);
	return (double)spent / (double)queue->done;
}

static inline void receive_chunk(struct queue *queue, size_t end)
{
	for (size_t i = queue->done; i < end; i++)
		recv_entry(queue, queue->order[i]);
	transport_wait(queue->transport);
}

static inline double measure_unexpected(const struct rank *rank, const struct point *point)
{
	struct queue queue = queue_create(rank, point);
	double time = 0;

	if (rank->index == 0) {
		recv_word(queue.transport); /* sent last, so all the others are waiting */
		time = match_in_chunks(&queue, receive_chunk, point->budget_ns);
		put_oldest_first(&queue);
		if (queue.done < queue.depth)
			match_in_chunks(&queue, receive_chunk, UINT64_MAX);
		send_word(queue.transport, 0);
	} else {
		for (size_t i = 0; i < queue.depth; i++)
			send_entry(&queue, i);
		send_word(queue.transport, 0);
		recv_word(queue.transport);
	}
	queue_destroy(&queue);
	return time;
}

/* The word names where the sender is to stop; 0 asks for all the rest, oldest first. */
static inline void ask_for(struct queue *queue, uint64_t word, size_t still_posted)
{
	transport_send(queue->transport, &word, sizeof(word), TAG_CONTROL, false);
	transport_wait_until(queue->transport, still_posted);
}

static inline void ask_for_chunk(struct queue *queue, size_t end)
{
	ask_for(queue, end, queue->depth - end);
}

static inline void send_chunk(struct queue *queue, size_t end)
{
	for (; queue->done < end; queue->done++)
		send_entry(queue, queue->order[queue->done]);
	transport_wait(queue->transport);
}

static inline double measure_posted(const struct rank *rank, const struct point *point)
{
	struct queue queue = queue_create(rank, point);
	double time = 0;

	if (rank->index == 0) {
		recv_word(queue.transport);
		for (size_t i = 0; i < queue.depth; i++)
			recv_entry(&queue, i);
		time = match_in_chunks(&queue, ask_for_chunk, point->budget_ns);
		ask_for(&queue, 0, 0);
		send_word(queue.transport, 0);
	} else {
		send_word(queue.transport, 0);
		for (size_t end; (end = recv_word(queue.transport));)
			send_chunk(&queue, end);
		put_oldest_first(&queue);
		send_chunk(&queue, queue.depth);
		recv_word(queue.transport);
	}
	queue_destroy(&queue);
	return time;
}

#define MATCH_PATTERNS [PATTERN_UNEXPECTED] = measure_unexpected, [PATTERN_POSTED] = measure_posted

#endif
