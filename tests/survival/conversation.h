/* A seeded round of every kind of traffic between two processes, with checked data. */
#ifndef TESTS_SURVIVAL_CONVERSATION_H
#define TESTS_SURVIVAL_CONVERSATION_H

#include <stdatomic.h>

#include "support/endpoint.h"

/* While this is set, a call that fails is made again. It must fail by an error code. */
extern atomic_bool errors_are_expected;

/* Repeats a call until it gives 0. */
#define INSIST(call)                                                                               \
	do {                                                                                       \
		struct patience patience_ = { 0 };                                                 \
		ssize_t result_;                                                                   \
                                                                                                   \
		while ((result_ = (call)) == -FI_EAGAIN || (result_ < 0 && errors_are_expected))   \
			keep_waiting(&patience_, #call);                                           \
		assert_ok(result_);                                                                \
	} while (0)

/*
 * Both ends call it with the same seed and size, and one of them leads. Every buffer is new, and
 * released at the end. With a seed of 0 to 3, the steps take each way of travelling in turn.
 */
void converse(struct endpoint *self, uint64_t seed, size_t steps, bool leads);

#endif
