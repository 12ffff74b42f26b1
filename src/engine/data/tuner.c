#include "engine/data/tuner.h"

enum {
	SAMPLES_BEFORE_TRIAL = 8,
	MOST_CONFIDENCE = 5
};

/* Two samples, since the first finds the caches set for the other way. */
static void start_trial(struct choice *choice, size_t sample_size)
{
	choice->bytes_since_trial = 0;
	choice->count_since_trial = 0;
	choice->trial_bytes_left = 2 * sample_size;
	choice->confidence += choice->confidence < MOST_CONFIDENCE;
}

bool choice_pick(struct choice *choice, size_t sample_size, size_t len)
{
	size_t wait = (size_t)SAMPLES_BEFORE_TRIAL << choice->confidence;

	if (choice->count_since_trial >= wait && choice->bytes_since_trial >= wait * sample_size)
		start_trial(choice, sample_size);
	if (choice->trial_bytes_left) {
		choice->trial_bytes_left -=
			clt_min(clt_min(len, sample_size), choice->trial_bytes_left);
		return !choice->best;
	}
	choice->bytes_since_trial += len;
	choice->count_since_trial++;
	return choice->best;
}

/* Noise only ever adds time, so a fall is believed sooner than a rise. */
static uint64_t blend(uint64_t known, uint64_t sample)
{
	if (!known || sample < known - known / 4)
		return sample;
	return known - known / 4 + clt_min(sample, 2 * known) / 4;
}

static bool loser_looks_better(const struct choice *choice)
{
	uint64_t loser = choice->cost[!choice->best].ns_per_mib;

	return loser && loser + loser / 16 < choice->cost[choice->best].ns_per_mib;
}

/* The loser's cost is from other times, so it wins only by a new trial. */
void choice_note(struct choice *choice, size_t sample_size, bool way, size_t len, uint64_t ns)
{
	struct cost *cost = &choice->cost[way];
	bool is_trial = way != choice->best;
	uint64_t sample;

	cost->bytes += len;
	cost->ns += ns;
	if (cost->bytes < sample_size)
		return;
	sample = cost->ns * 1024 / (cost->bytes / 1024);
	/* Caches can take several passes to suit a way, so a trial lasts while it is improving. */
	if (is_trial && sample < cost->ns_per_mib - cost->ns_per_mib / 8)
		choice->trial_bytes_left += sample_size;
	*cost = (struct cost){ .ns_per_mib = is_trial ? sample : blend(cost->ns_per_mib, sample) };
	if (!loser_looks_better(choice))
		return;
	if (is_trial) {
		choice->best = way;
		choice->confidence = 0;
		choice->trial_bytes_left = 0;
	} else {
		/* Forgotten, so that a trial which yields no sample is not repeated at once. */
		choice->cost[!way].ns_per_mib = 0;
		start_trial(choice, sample_size);
	}
}
