#include "link/ofi/secret.h"

#include <string.h>

static uint64_t rotate(uint64_t value, unsigned bits)
{
	return value << bits | value >> (64 - bits);
}

static void stir(uint64_t v[4], unsigned rounds)
{
	while (rounds--) {
		v[0] += v[1];
		v[2] += v[3];
		v[1] = rotate(v[1], 13) ^ v[0];
		v[3] = rotate(v[3], 16) ^ v[2];
		v[0] = rotate(v[0], 32) + v[3];
		v[2] += v[1];
		v[1] = rotate(v[1], 17) ^ v[2];
		v[3] = rotate(v[3], 21) ^ v[0];
		v[2] = rotate(v[2], 32);
	}
}

static void absorb(uint64_t v[4], uint64_t word)
{
	v[3] ^= word;
	stir(v, 2);
	v[0] ^= word;
}

uint64_t secret_digest(struct secret secret, const void *words, size_t count)
{
	uint64_t v[4] = { secret.token ^ 0x736f6d6570736575, secret.key ^ 0x646f72616e646f6d,
			  secret.token ^ 0x6c7967656e657261, secret.key ^ 0x7465646279746573 };

	for (size_t i = 0; i < count; i++) {
		uint64_t word;

		memcpy(&word, (const char *)words + i * sizeof(word), sizeof(word));
		absorb(v, word);
	}
	absorb(v, (uint64_t)(count * sizeof(uint64_t)) << 56);
	v[2] ^= 0xff;
	stir(v, 4);
	return v[0] ^ v[1] ^ v[2] ^ v[3];
}
