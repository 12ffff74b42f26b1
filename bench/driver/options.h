/* The command line. */
#ifndef BENCH_DRIVER_OPTIONS_H
#define BENCH_DRIVER_OPTIONS_H

#include "driver/suites.h"

#define MAX_ROUNDS 101
#define MAX_SIZES 64

/* Sets hold a bit for each choice, or for false and true. */
struct options {
	unsigned suites, patterns, orders;
	unsigned checked; /* empty for each pattern's headline */
	unsigned unaligned, both_ways;
	const char *sizes, *contenders; /* NULL when not given */
	unsigned rounds;
	uint64_t budget_ns;
	int cpus[2];
	bool full, json;
	const char *plot; /* the file for it, or NULL */
};

/* Exits on a mistake, and after --help. */
struct options options_parse(int argc, char **argv);

bool options_want(const struct options *options, const struct contender *contender);

/* Gives how many sizes there are. */
size_t options_sizes(const struct options *options, const struct suite *suite,
		     size_t sizes[MAX_SIZES]);

#endif
