/*
 * Blocks that change hands: whoever has read a payload from one writes the next into it.
 *
 * A block of the pool crosses between two cores twice for each payload, since its writer must take
 * every line back from the reader. The lines of a block that has just been read are in the cache
 * already. So where payloads go both ways, these blocks halve the traffic between the cores.
 *
 * They are the link's own, and are made only as payloads come in, so a link that carries them one
 * way has none. They never stand in for a reservation: a writer that owns none uses the pool.
 */
#ifndef LINK_SWAP_H
#define LINK_SWAP_H

#include "link/layout.h"

struct link;
struct staged;

struct swap {
	uint64_t owned; /* a bit for each block that this end may write */
	uint8_t made;
	uint8_t repaid; /* of those, by giving up a block of the pool */
	uint8_t earned; /* payloads that the peer has had to stage in its pool */
};

_Static_assert(SWAP_BLOCKS <= 64, "one word has a bit for each");

/* Takes one of the blocks that are owned. The lowest goes first, so that few are in use. */
static inline unsigned swap_take(uint64_t *owned)
{
	unsigned index = (unsigned)__builtin_ctzll(*owned);

	*owned &= *owned - 1;
	return index;
}

static inline void swap_give(uint64_t *owned, uint64_t index)
{
	*owned |= (uint64_t)1 << index;
}

/* Like link_stage. False if this end has no block. */
bool swap_stage(struct link *link, size_t len, struct staged *staged);

/* After a frame longer than MOST_EXPECTED has been handled. The offset is its last word. */
void swap_note_read(struct link *link, uint64_t offset);

#endif
