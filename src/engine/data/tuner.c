#include "engine/data/tuner.h"

enum {
	SAMPLES_BEFORE_TRIAL = 8,
	MOST_CONFIDENCE = 5
};

/* Two samples, since the first finds the caches set for the other way. */
static void start_trial(struct tuner *tuner, size_t sample_size)
{
	tuner->bytes_since_trial = 0;
	tuner->count_since_trial = 0;
	tuner->trial_bytes_left = 2 * sample_size;
	tuner->confidence += tuner->confidence < MOST_CONFIDENCE;
}

bool tuner_pick(struct tuner *tuner, size_t sample_size, size_t len)
{
	size_t wait = (size_t)SAMPLES_BEFORE_TRIAL << tuner->confidence;

	if (tuner->count_since_trial >= wait && tuner->bytes_since_trial >= wait * sample_size)
		start_trial(tuner, sample_size);
	if (tuner->trial_bytes_left) {
		tuner->trial_bytes_left -=
			clt_min(clt_min(len, sample_size), tuner->trial_bytes_left);
		return !tuner->best;
	}
	tuner->bytes_since_trial += len;
	tuner->count_since_trial++;
	return tuner->best;
}

/* Noise only ever adds time, so a fall is believed sooner than a rise. */
static uint64_t blend(uint64_t known, uint64_t sample)
{
	if (!known || sample < known - known / 4)
		return sample;
	return known - known / 4 + clt_min(sample, 2 * known) / 4;
}

static bool loser_looks_better(const struct tuner *tuner)
{
	uint64_t loser = tuner->cost[!tuner->best].ns_per_mib;

	return loser && loser + loser / 16 < tuner->cost[tuner->best].ns_per_mib;
}

/* The loser's cost is from other times, so it wins only by a new trial. */
void tuner_note(struct tuner *tuner, size_t sample_size, bool way, size_t len, uint64_t ns)
{
	struct cost *cost = &tuner->cost[way];
	bool is_trial = way != tuner->best;
	uint64_t sample;

	cost->bytes += len;
	cost->ns += ns;
	if (cost->bytes < sample_size)
		return;
	sample = cost->ns * 1024 / (cost->bytes / 1024);
	/* Caches can take several passes to suit a way, so a trial lasts while it is improving. */
	if (is_trial && sample < cost->ns_per_mib - cost->ns_per_mib / 8)
		tuner->trial_bytes_left += sample_size;
	*cost = (struct cost){ .ns_per_mib = is_trial ? sample : blend(cost->ns_per_mib, sample) };
	if (!loser_looks_better(tuner))
		return;
	if (is_trial) {
		tuner->best = way;
		tuner->confidence = 0;
		tuner->trial_bytes_left = 0;
	} else {
		/* Forgotten, so that a trial which yields no sample is not repeated at once. */
		tuner->cost[!way].ns_per_mib = 0;
		start_trial(tuner, sample_size);
	}
}
