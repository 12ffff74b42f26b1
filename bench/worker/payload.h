/* Writing and checking payloads at the speed of a program's vectorised loops. */
#ifndef BENCH_WORKER_PAYLOAD_H
#define BENCH_WORKER_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

/* Every word depends on its place and on the stamp, so stale or misplaced bytes show. */
void payload_write(void *buffer, size_t len, uint64_t stamp);

/* Exits if the buffer is not what payload_write makes. */
void payload_check(const void *buffer, size_t len, uint64_t stamp);

#endif
