#include "engine/path.h"

enum {
	SAMPLE_BYTES =
		2 * CLT_MIB, /* more than is ever in flight, so a sample sees the waits too */
	BYTES_BEFORE_TRIAL = 32 * SAMPLE_BYTES,
	COUNT_BEFORE_TRIAL = 32,
	MOST_CONFIDENCE = 6,
};

/* The classes part roughly where a buffer outgrows the second-level cache, and then the third. */
struct path_record *path_record_for(struct path_records *records, size_t len, bool both_ways)
{
	return &records->record[both_ways][(len > 512 * CLT_KIB) + (len > 8 * CLT_MIB)];
}

enum path path_choose(struct path_record *record, size_t len)
{
	if (record->bytes_since_trial >> record->confidence >= BYTES_BEFORE_TRIAL &&
	    record->count_since_trial >> record->confidence >= COUNT_BEFORE_TRIAL) {
		record->bytes_since_trial = 0;
		record->count_since_trial = 0;
		record->trial_bytes_left = SAMPLE_BYTES;
		record->confidence += record->confidence < MOST_CONFIDENCE;
	}
	if (record->trial_bytes_left) {
		record->trial_bytes_left -= clt_min(len, record->trial_bytes_left);
		return !record->best;
	}
	record->bytes_since_trial += len;
	record->count_since_trial++;
	return record->best;
}

/* Noise only ever adds time, so a fall is believed at once and a rise slowly. */
static uint64_t blend(uint64_t known, uint64_t sample)
{
	if (!known || sample < known)
		return sample;
	return known + clt_min(sample - known, known) / 8;
}

void path_note(struct path_record *record, enum path path, size_t len, uint64_t ns)
{
	struct path_cost *cost = &record->cost[path];
	uint64_t best, other;

	cost->bytes += len;
	cost->ns += ns;
	if (cost->bytes < SAMPLE_BYTES)
		return;
	*cost = (struct path_cost){ .ns_per_mib = blend(cost->ns_per_mib,
							cost->ns * 1024 / (cost->bytes / 1024)) };
	best = record->cost[record->best].ns_per_mib;
	other = record->cost[!record->best].ns_per_mib;
	if (other && other + other / 8 < best) {
		record->best = !record->best;
		record->confidence = 0;
	}
}
