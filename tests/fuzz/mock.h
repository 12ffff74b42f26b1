/* An inner provider with no network: the fuzzer is all that lies behind it. */
#ifndef TESTS_FUZZ_MOCK_H
#define TESTS_FUZZ_MOCK_H

#include <stdbool.h>
#include <stddef.h>

enum {
	MOCK_NAME_SIZE = 8
};

/* Sees the first piece of each untagged send, on any thread. Returns false to have it fail. */
extern bool (*mock_on_send)(const void *bytes, size_t len);

/* These complete the oldest untagged or tagged receive, and return false if there is none. */
bool mock_deliver(const void *bytes, size_t len);
bool mock_land(size_t shortfall);

#endif
