#include "support/payload.h"

#include <bsd/sys/queue.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"
#include "support/test.h"

enum {
	BLANK = 0xee,
	WORD = sizeof(uint64_t)
};

struct buffer {
	SLIST_ENTRY(buffer) link;
	_Alignas(16) char bytes[];
};

static _Thread_local SLIST_HEAD(, buffer) buffers;

static uint64_t word_at(uint64_t seed, size_t offset)
{
	uint64_t word = (seed + 1) * 0x9e3779b97f4a7c15 + offset * 0x2545f4914f6cdd1d;

	return word ^ word >> 29;
}

void payload_fill(void *buf, size_t len, uint64_t seed)
{
	size_t whole = clt_align_down(len, WORD);
	uint64_t word;

	for (size_t at = 0; at < whole; at += WORD) {
		word = word_at(seed, at);
		memcpy((char *)buf + at, &word, WORD);
	}
	word = word_at(seed, whole);
	memcpy((char *)buf + whole, &word, len - whole);
}

void expect_payload(const void *buf, size_t len, uint64_t seed)
{
	for (size_t at = 0; at < len; at += WORD) {
		uint64_t expected = word_at(seed, at), found = expected;

		if (len - at >= WORD)
			memcpy(&found, (const char *)buf + at, WORD);
		else
			memcpy(&found, (const char *)buf + at, len - at);
		if (found != expected)
			fail_msg("payload %#jx of %zu bytes has %#jx at offset %zu, not %#jx",
				 (uintmax_t)seed, len, (uintmax_t)found, at, (uintmax_t)expected);
	}
}

void blank_fill(void *buf, size_t len)
{
	memset(buf, BLANK, len);
}

void expect_blank(const void *buf, size_t len)
{
	const unsigned char *bytes = buf;

	if (len && (bytes[0] != BLANK || memcmp(bytes, bytes + 1, len - 1) != 0))
		fail_msg("something wrote to %zu bytes that it had to leave alone", len);
}

char *blank_new(size_t len)
{
	struct buffer *buffer = malloc(sizeof(*buffer) + len + GUARD);

	assert_non_null(buffer);
	blank_fill(buffer->bytes, len + GUARD);
	SLIST_INSERT_HEAD(&buffers, buffer, link);
	return buffer->bytes;
}

char *payload_new(size_t len, uint64_t seed)
{
	char *buf = blank_new(len);

	payload_fill(buf, len, seed);
	return buf;
}

void free_buffers(void)
{
	struct buffer *buffer;

	while ((buffer = SLIST_FIRST(&buffers))) {
		SLIST_REMOVE_HEAD(&buffers, link);
		free(buffer);
	}
}
