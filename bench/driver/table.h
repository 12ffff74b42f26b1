/* The printed table, and the same figures as JSON. */
#ifndef BENCH_DRIVER_TABLE_H
#define BENCH_DRIVER_TABLE_H

#include <jansson.h>

#include "driver/suites.h"

struct row {
	const struct suite *suite;
	struct point point;
	size_t count;
	const struct contender *contenders[MAX_CONTENDERS];
	double medians[MAX_CONTENDERS]; /* less is better; NAN for a contender with no figure */
};

struct tally {
	unsigned met, missed;
	json_t *tables; /* as docs/benchmarks.md describes */
};

/* Names the variant and the columns. */
void table_head(const struct row *row, struct tally *tally);
void table_row(const struct row *row, struct tally *tally);

#endif
