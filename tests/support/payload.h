/* Checked data. Every byte depends on a seed and on its place in the message. */
#ifndef TESTS_SUPPORT_PAYLOAD_H
#define TESTS_SUPPORT_PAYLOAD_H

#include <stddef.h>
#include <stdint.h>

/* Blank bytes that follow every buffer made here. */
enum {
	GUARD = 64
};

void payload_fill(void *buf, size_t len, uint64_t seed);
void expect_payload(const void *buf, size_t len, uint64_t seed);
void blank_fill(void *buf, size_t len);
void expect_blank(const void *buf, size_t len);

/* These buffers last until free_buffers() in the same thread. */
char *payload_new(size_t len, uint64_t seed);
char *blank_new(size_t len);
void free_buffers(void);

#endif
