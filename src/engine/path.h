/*
 * Chooses between staging a long message and reading it directly, by their measured cost. Which is
 * faster depends on the caches that two cores share, on the page size, and on whether both cores
 * have traffic of their own. The loser is tried again now and then, ever more rarely.
 */
#ifndef ENGINE_PATH_H
#define ENGINE_PATH_H

#include "base/util.h"

enum path {
	PATH_STAGED,
	PATH_DIRECT
};

enum {
	PATH_SIZE_CLASSES = 3
};

/* Starts zeroed. */
struct path_record {
	enum path best;
	unsigned confidence; /* trials in a row that the loser has lost */
	uint64_t bytes_since_trial, trial_bytes_left;
	uint32_t count_since_trial;
	struct path_cost {
		uint64_t bytes, ns;  /* of the sample being taken */
		uint64_t ns_per_mib; /* 0 until measured */
	} cost[2];
};

struct path_records {
	struct path_record record[2][PATH_SIZE_CLASSES];
};

struct path_record *path_record_for(struct path_records *records, size_t len, bool both_ways);
enum path path_choose(struct path_record *record, size_t len);
void path_note(struct path_record *record, enum path path, size_t len, uint64_t ns);

#endif
