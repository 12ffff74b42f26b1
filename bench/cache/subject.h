/*
 * The cache under measurement. Each is linked into a program of its own, so that its hooks slow no
 * other. Its backend only counts, so that the figures are the cache's own cost. Failures exit.
 */
#ifndef BENCH_CACHE_SUBJECT_H
#define BENCH_CACHE_SUBJECT_H

#include <stddef.h>

const char *subject_name(void);

/* With default settings. */
void subject_open(void);

/* One get and one put. */
void subject_use(void *addr, size_t len);

/* The same, for a caller who vouches for the buffer's lifetime. */
void subject_use_vouched(void *addr, size_t len);

/* The backend's registration. */
void count_registration(void);

#endif
