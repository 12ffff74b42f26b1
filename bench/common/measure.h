/* What every benchmark needs: a clock, pinning and medians. */
#ifndef BENCH_COMMON_MEASURE_H
#define BENCH_COMMON_MEASURE_H

#include <stddef.h>
#include <stdint.h>
#include <time.h>

static inline uint64_t bench_now_ns(void)
{
	struct timespec now;

	clock_gettime(CLOCK_MONOTONIC, &now);
	return (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

/* Makes the compiler assume that the memory was read and written, so that timed work stays. */
static inline void bench_keep(const void *memory)
{
	__asm__ volatile("" : : "r"(memory) : "memory");
}

/*
 * The number of the index-th CPU among those that the process was given at its start, or -1 if
 * there are too few. Second hardware threads of a core come after all first ones.
 */
int bench_cpu(unsigned index);

/* Binds the calling thread to a CPU, or exits. */
void bench_pin(int cpu);

/* Sorts the values, of which there is at least one. */
double bench_median(double *values, size_t count);

/* Prints the program's name and the message, and exits with status 1. */
_Noreturn void bench_fail(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* malloc, or exits. */
void *bench_alloc(size_t size);

#endif
