/* All-to-all exchanges of checked messages among many processes, over any library. */
#ifndef BENCH_SCALE_EXCHANGE_H
#define BENCH_SCALE_EXCHANGE_H

#include <stddef.h>

enum {
	MOST_RANKS = 2048
};

/* Each library's adapter defines these. */
extern int rank, ranks;
void start_receive(void *buffer, size_t len, int from, int tag);
void start_send(const void *buffer, size_t len, int to, int tag);
void finish_all(void);
void barrier(void);

/* The sum and the greatest of every rank's value. */
struct total {
	double sum, most;
};

struct total combine(double value);

/* Rank 0 prints the columns of one row. Returns the most memory that a rank held, in MiB. */
double run_exchanges(const char *contender);

#endif
