#include "engine/choice.h"

enum { SAMPLES_BEFORE_TRIAL = 32, MOST_CONFIDENCE = 4 };

bool choice_pick(struct choice *choice, size_t sample_size, size_t len)
{
	size_t wait = (size_t)SAMPLES_BEFORE_TRIAL << choice->confidence;

	if (choice->count_since_trial >= wait && choice->bytes_since_trial >= wait * sample_size) {
		choice->bytes_since_trial = 0;
		choice->count_since_trial = 0;
		choice->trial_bytes_left = sample_size;
		choice->confidence += choice->confidence < MOST_CONFIDENCE;
	}
	if (choice->trial_bytes_left) {
		choice->trial_bytes_left -= clt_min(len, choice->trial_bytes_left);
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

void choice_note(struct choice *choice, size_t sample_size, bool way, size_t len, uint64_t ns)
{
	struct cost *cost = &choice->cost[way];
	uint64_t best, other;

	cost->bytes += len;
	cost->ns += ns;
	if (cost->bytes < sample_size)
		return;
	*cost = (struct cost){ .ns_per_mib = blend(cost->ns_per_mib,
						   cost->ns * 1024 / (cost->bytes / 1024)) };
	best = choice->cost[choice->best].ns_per_mib;
	other = choice->cost[!choice->best].ns_per_mib;
	if (other && other + other / 8 < best) {
		choice->best = !choice->best;
		choice->confidence = 0;
	}
}
