/* One cache over a backend that only counts. For isolated tests. */
#ifndef TESTS_CACHE_COUNTED_H
#define TESTS_CACHE_COUNTED_H

#include <cleat/cache.h>

#include "events/space.h"

enum {
	READ_WRITE = CLEAT_READ | CLEAT_WRITE
};

extern struct counted {
	atomic_size_t attempts, registered, deregistered;
	/* Runs first in each registration, and may fail it. */
	int (*on_reg)(char *addr, size_t len);
	void (*on_dereg)(char *addr);
	bool in_background; /* the next cache may deregister on its own thread */
} backend;

extern struct cleat_cache *cache;

/* A region's handle is its base. */
void open_cache(struct cleat_cache_attr attr);

/* With default settings; skips the test where the kernel has no userfaultfd. */
void open_full_cache(void);

struct cleat_region *get(const void *addr, size_t len, unsigned access);

/* One get and put. Gives whether that registered nothing. */
bool hits_with(const void *addr, size_t len, unsigned access);
bool hits(const void *addr, size_t len);

/* Uses the range until it is hit without the lock. */
void warm(const void *addr, size_t len);

/* The same for one new byte, which the caller vouches for. */
void warm_vouched(const void *addr);

struct cleat_cache_stats stats(void);

/* Acts under the monitor's lock, in a get that has the bounds of a mapping and is to watch it. */
void do_under_lock(const void *unwatched, void (*action)(void));

#endif
