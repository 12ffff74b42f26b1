/* Numbers that only the holders of a secret can work out, and that do not give it away. */
#ifndef LINK_OFI_SECRET_H
#define LINK_OFI_SECRET_H

#include "base/util.h"

struct secret {
	uint64_t token, key;
};

/* SipHash-2-4 of that many words. */
uint64_t secret_digest(struct secret secret, const void *words, size_t count);

static inline uint64_t secret_derive(struct secret secret, uint64_t first, uint64_t second)
{
	return secret_digest(secret, (const uint64_t[]){ first, second }, 2);
}

#endif
