/* What this process holds. */
#ifndef TESTS_SUPPORT_FOOTPRINT_H
#define TESTS_SUPPORT_FOOTPRINT_H

#include <stddef.h>

struct footprint {
	size_t descriptors, mappings; /* of memfds */
};

struct footprint footprint_now(void);
void await_footprint(struct footprint most);

/* Private and shared pages, without those of program files. */
long resident_kib(void);

#endif
