/* What the two ends of a local link send each other, with their descriptors. */
#ifndef LINK_SHM_HELLO_H
#define LINK_SHM_HELLO_H

#include "link/address.h"

enum {
	HELLO_MAGIC = 0x54414c43,
	SEGMENT_FD = 0,
	LINK_SHM_FD = 1
};

/* The first three fields keep their places in every version. */
struct shm_hello {
	uint32_t magic, version;
	int32_t refusal; /* a positive errno value, in an answer */
	uint32_t slot_size, link_shm_size, segment_size;
	uint64_t bell, key;
	struct address name;
};

#endif
