/*
 * Runs a string of bytes as maps, unmaps, moves, discards, gets, puts and evictions, and checks
 * each region against a model that gives every new page a new number. Any mismatch aborts.
 */
#ifndef TESTS_CACHE_MODEL_H
#define TESTS_CACHE_MODEL_H

#include <stddef.h>
#include <stdint.h>

enum {
	MODEL_MOST_THREADS = 4
};

/* Each thread takes an equal share of the bytes. Gives the number of hits. */
uint64_t model_run(const uint8_t *bytes, size_t len, unsigned threads);

#endif
