/*
 * Space for payloads that do not fit in their frame: blocks of the endpoint's segment, shared by
 * its links. A link never holds more blocks than remain free, and has a spare page of its own, so
 * receivers that have stopped cannot hold up the others.
 */
#ifndef LINK_STAGING_H
#define LINK_STAGING_H

#include "link/layout.h"

struct link;

struct block {
	STAILQ_ENTRY(block) node;
	uint32_t until; /* free once the peer has consumed this many frames */
	bool populated;
};

STAILQ_HEAD(block_list, block);

struct staging {
	struct segment *segment;
	struct block_list free;
	unsigned free_count;
	unsigned retired; /* left unread by links that have closed */
	LIST_HEAD(, link) holders;
	struct block block[BLOCK_COUNT];
};

/* A link writes payloads one after another from at to end, both offsets from base. */
struct staging_cursor {
	char *base;
	uint32_t at, end;
	uint32_t *until; /* to be set when it leaves this block or the spare */
	uint32_t spare_until;
	bool spare_populated;
	unsigned held;
	struct block_list blocks; /* oldest first */
	LIST_ENTRY(link) holder;
};

void staging_init(struct staging *staging, struct segment *segment);

static inline bool staging_fits(const struct staging_cursor *cursor, size_t len)
{
	return len <= cursor->end - cursor->at;
}

/* For a transport that has copied out all that the link staged: the same warm bytes come next. */
static inline void staging_rewind(struct staging_cursor *cursor)
{
	cursor->at = cursor->end - (cursor->end < BLOCK_SIZE ? cursor->end : BLOCK_SIZE);
}

/* After this succeeds, and until another link uses the pool, len bytes can be staged. */
CLT_NOINLINE bool staging_reserve(struct link *link, size_t len);

/* Moves the cursor to a reserved block. */
CLT_NOINLINE void staging_advance(struct link *link);

/* For a link that is closing. Blocks that its peer might still read are never used again. */
void staging_leave(struct link *link, bool peer_reads_on);

#endif
