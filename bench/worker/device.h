/* CUDA device memory for the messages of a worker that has BENCH_CALLS=device. */
#ifndef BENCH_WORKER_DEVICE_H
#define BENCH_WORKER_DEVICE_H

#include "worker/worker.h"

/* It is one allocation: a half to send from, and a half to receive in. */
#define DEVICE_MEMORY_SIZE (2 * LONGEST_ON_DEVICE)

/* Ranks take the GPUs in turn. Without any, the worker exits as unavailable. */
void device_start(unsigned rank);
int device_number(void);
char *device_memory(void);

/* Each message of the window has a place of its own. */
struct buffers device_buffers(const struct point *point);

/* Message i has the stamp plus i. The check exits on wrong data. */
void device_write(const struct buffers *buffers, size_t size, uint64_t stamp);
void device_check(const struct buffers *buffers, size_t size, uint64_t stamp);

#endif
