/* What is measured. A scenario runs in a fresh process, after subject_open. */
#ifndef BENCH_CACHE_SCENARIOS_H
#define BENCH_CACHE_SCENARIOS_H

#include <stdbool.h>
#include <stddef.h>

enum scenario_kind {
	BESIDE_UCX,
	BESIDE_NO_CACHE, /* and UCX */
	ALONE,           /* a size, which needs only one run */
};

struct scenario {
	const char *name, *description;
	enum scenario_kind kind;
	double (*run)(size_t argument);
	size_t argument;
};

/* Ends with a null name. */
extern const struct scenario scenarios[];

#endif
