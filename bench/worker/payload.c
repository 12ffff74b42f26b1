#include "worker/payload.h"

#include "common/measure.h"

#ifdef __x86_64__
#define WIDEST_VECTORS __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define WIDEST_VECTORS
#endif

#define WORD_STEP 0x9e3779b97f4a7c15
#define STAMP_STEP 0x0305070b0d111317

typedef uint64_t loose_word __attribute__((aligned(1), may_alias));

WIDEST_VECTORS static void write_words(void *buffer, size_t len, uint64_t value)
{
	loose_word *words = buffer;
	unsigned char *bytes = buffer;

#pragma GCC unroll 4
	for (size_t i = 0; i < len / 8; i++, value += WORD_STEP)
		words[i] = value;
	for (size_t i = len - len % 8; i < len; i++, value >>= 8)
		bytes[i] = (unsigned char)value;
}

WIDEST_VECTORS static uint64_t wrong_bits(const void *buffer, size_t len, uint64_t value)
{
	const loose_word *words = buffer;
	const unsigned char *bytes = buffer;
	uint64_t wrong = 0;

#pragma GCC unroll 4
	for (size_t i = 0; i < len / 8; i++, value += WORD_STEP)
		wrong |= words[i] ^ value;
	for (size_t i = len - len % 8; i < len; i++, value >>= 8)
		wrong |= bytes[i] ^ (unsigned char)value;
	return wrong;
}

void payload_write(void *buffer, size_t len, uint64_t stamp)
{
	write_words(buffer, len, stamp * STAMP_STEP);
}

void payload_check(const void *buffer, size_t len, uint64_t stamp)
{
	if (wrong_bits(buffer, len, stamp * STAMP_STEP))
		bench_fail("a message of %zu bytes arrived with wrong data", len);
}
