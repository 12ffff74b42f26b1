/* What rendezvous keeps in a channel. */
#ifndef ENGINE_RNDV_STATE_H
#define ENGINE_RNDV_STATE_H

#include "engine/data/tuner.h"

struct channel_rndv {
	bool heard;         /* DATA has come since the last look */
	bool absent;        /* none has come since we last had to read directly */
	bool crossed;       /* an RTS of ours was out during the last rendezvous to us */
	bool has_fresh_map; /* the last message from a shared region had fresh data */
	unsigned fragments;
	unsigned device_sends;  /* posted since the last round of progress */
	uint32_t bulk_received; /* of the link's count, those that have been acted on */
	uint64_t last_read;     /* a word of the last direct read */
	uint64_t heard_at, staging_since, copying_since;
	size_t read_size;
	struct tuner copy_from_map[2][3]; /* for old data and fresh, by size */
	struct tuner read_directly[2][3]; /* with a spare core and without, by size */
};

#endif
