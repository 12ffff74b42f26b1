/*
 * Chooses the faster of two ways to move bytes, by their measured cost. Which that is depends on
 * the caches that two cores share, on the page size and on the cores' other work, and changes when
 * a process migrates. The loser is tried again now and then, ever more rarely.
 */
#ifndef ENGINE_DATA_TUNER_H
#define ENGINE_DATA_TUNER_H

#include "base/util.h"

/* Starts zeroed, with way 0 as the best. Every call on one choice gives the same sample size. */
struct tuner {
	bool best;
	uint8_t confidence; /* trials since the best last changed */
	uint32_t count_since_trial;
	uint64_t bytes_since_trial, trial_bytes_left;
	struct cost {
		uint64_t bytes, ns;  /* of the sample being taken */
		uint64_t ns_per_mib; /* 0 until measured */
	} cost[2];
};

bool tuner_pick(struct tuner *tuner, size_t sample_size, size_t len);
void tuner_note(struct tuner *tuner, size_t sample_size, bool way, size_t len, uint64_t ns);

#endif
