/* A cache over a real io_uring, and a way to tell which pages a region has pinned. */
#ifndef TESTS_BACKENDS_RING_H
#define TESTS_BACKENDS_RING_H

#include <liburing.h>
#include <pthread.h>

#include <cleat/uring.h>

enum {
	RING_MOST_BYTES = 64 * 1024
};

struct ring {
	struct io_uring uring;
	struct cleat_cache_attr attr;
	struct cleat_cache *cache;
	pthread_mutex_t lock; /* guards the queues */
	int pattern_file;
};

/* Gives false where io_uring is not allowed. Any other failure exits. */
bool ring_open(struct ring *ring, unsigned slots);
void ring_close(struct ring *ring);

/* Asks the kernel, not the cache. Linux 6.1 refuses System V memory, and a mix of kinds. */
bool ring_can_pin(struct ring *ring, void *addr, size_t len);

/* One fixed read of a file. Gives the request's result. */
int ring_read(struct ring *ring, int slot, void *addr, size_t len);

/* Has the kernel fill a range through the region's pinned pages. Did the bytes arrive at addr? */
bool ring_reaches(struct ring *ring, const struct cleat_region *region, void *addr, size_t len);

/* The same, between a get and a put. */
bool ring_get_reaches(struct ring *ring, void *addr, size_t len);

struct cleat_cache_stats ring_stats(struct ring *ring);

#endif
