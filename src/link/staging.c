#include "link/staging.h"

#include "ipc/memfd.h"
#include "link/iface.h"

/*
 * A stream cycles through this many blocks before it reuses one. By then the block has left the
 * reader's own cache, and writing it no longer has to take each line from another core. Both
 * ends' blocks are resident in each, and an endpoint with one peer must stay under 2 MiB. So
 * each block that a link makes for swap is one less that it may hold here.
 */
enum {
	MOST_HELD = 36
};

_Static_assert(MOST_HELD - SWAP_BLOCKS / 2 >= 16, "the longest eager message still fits");

void staging_init(struct staging *staging, struct segment *segment)
{
	staging->segment = segment;
	STAILQ_INIT(&staging->free);
	for (size_t i = 0; i < BLOCK_COUNT; i++)
		STAILQ_INSERT_TAIL(&staging->free, &staging->block[i], node);
	staging->free_count = BLOCK_COUNT;
}

static char *block_bytes(const struct staging *staging, const struct block *block)
{
	return staging->segment->blocks[block - staging->block];
}

static void move_cursor(struct link *link, char *base, size_t at, size_t size, uint32_t *until)
{
	struct staging_cursor *cursor = &link->tx.staging;

	if (cursor->until)
		*cursor->until = link->tx.sequence;
	cursor->base = base;
	cursor->at = at;
	cursor->end = at + size;
	cursor->until = until;
}

/* The oldest block goes to the front of the free list, to be written next. */
static void reclaim(struct link *link, uint32_t consumed)
{
	struct staging_cursor *cursor = &link->tx.staging;
	struct staging *staging = &link->iface->staging;
	struct block *block, *last = NULL;

	if (cursor->until)
		*cursor->until = link->tx.sequence;
	while (cursor->held &&
	       !link_is_unread(link, STAILQ_FIRST(&cursor->blocks)->until, consumed)) {
		block = STAILQ_FIRST(&cursor->blocks);
		STAILQ_REMOVE_HEAD(&cursor->blocks, node);
		if (last)
			STAILQ_INSERT_AFTER(&staging->free, last, block, node);
		else
			STAILQ_INSERT_HEAD(&staging->free, block, node);
		last = block;
		staging->free_count++;
		if (cursor->until == &block->until)
			move_cursor(link, NULL, 0, 0, NULL);
		if (!--cursor->held)
			LIST_REMOVE(link, tx.staging.holder);
	}
}

static void reclaim_from_all(struct staging *staging)
{
	struct link *link, *next;

	LIST_FOREACH_SAFE (link, &staging->holders, tx.staging.holder, next)
		reclaim(link, link_peek_credit(link).consumed);
}

static bool within_own_limit(const struct link *link, unsigned count)
{
	return link->tx.staging.held + link->swap.made + count <= MOST_HELD;
}

static bool may_take(const struct link *link, unsigned count)
{
	return within_own_limit(link, count) &&
	       link->tx.staging.held + 2 * count <= link->iface->staging.free_count + 1;
}

/* A dialogue claims each answer's lines ahead, so fresh blocks would only cost page faults. */
static bool needs_few_blocks(const struct link *link, size_t len)
{
	return len <= MOST_PREPARED && link->tx.burst <= 1 && link->tx.staging.held >= 2;
}

/* Its peer gets the same pages each time. Otherwise each peer would fault the whole pool in. */
static bool is_one_of_many(const struct link *link)
{
	const unsigned few = 4;

	return !link->tx.burst && !link_is_remote(link) &&
	       BLOCK_COUNT - link->iface->staging.free_count - link->tx.staging.held >= few;
}

static bool populate(struct staging *staging, unsigned count)
{
	for (struct block *block = STAILQ_FIRST(&staging->free); count--;
	     block = STAILQ_NEXT(block, node)) {
		if (!block->populated &&
		    clt_memfd_populate(block_bytes(staging, block), BLOCK_SIZE))
			return false;
		block->populated = true;
	}
	return true;
}

/* Gives the memory of as many free blocks back, and has them taken last. */
static void repay_swap(struct link *link)
{
	struct staging *staging = &link->iface->staging;
	struct block *block;

	reclaim(link, link_peek_credit(link).consumed);
	for (; link->swap.repaid < link->swap.made; link->swap.repaid++) {
		block = STAILQ_FIRST(&staging->free);
		if (!block || !block->populated)
			continue;
		clt_memfd_discard(block_bytes(staging, block), BLOCK_SIZE);
		block->populated = false;
		STAILQ_REMOVE_HEAD(&staging->free, node);
		STAILQ_INSERT_TAIL(&staging->free, block, node);
	}
}

static bool take_spare(struct link *link, size_t len)
{
	struct staging_cursor *cursor = &link->tx.staging;
	char *spare = link->shm->from[link->side].spare;

	if (cursor->held || len > SPARE_SIZE ||
	    link_is_unread(link, cursor->spare_until, link->tx.credit.consumed))
		return false;
	if (!cursor->spare_populated && clt_memfd_populate(spare, SPARE_SIZE))
		return false;
	cursor->spare_populated = true;
	move_cursor(link, spare, 0, SPARE_SIZE, &cursor->spare_until);
	return true;
}

bool staging_reserve(struct link *link, size_t len)
{
	struct staging *staging = &link->iface->staging;
	unsigned count = (len + BLOCK_SIZE - 1) / BLOCK_SIZE;

	if (link->swap.repaid < link->swap.made)
		repay_swap(link);
	if (!may_take(link, count) || needs_few_blocks(link, len) || is_one_of_many(link)) {
		link_refresh(link);
		reclaim(link, link->tx.credit.consumed);
		if (within_own_limit(link, count) && !may_take(link, count))
			reclaim_from_all(staging);
	}
	if (is_one_of_many(link) && take_spare(link, len))
		return true;
	if (may_take(link, count))
		return populate(staging, count);
	link_ask_for_credit(link);
	return take_spare(link, len);
}

void staging_advance(struct link *link)
{
	struct staging_cursor *cursor = &link->tx.staging;
	struct staging *staging = &link->iface->staging;
	struct block *block = STAILQ_FIRST(&staging->free);
	char *base = (char *)staging->segment;

	clt_assert(staging->free_count && block->populated);
	STAILQ_REMOVE_HEAD(&staging->free, node);
	staging->free_count--;
	if (!cursor->held++) {
		STAILQ_INIT(&cursor->blocks);
		LIST_INSERT_HEAD(&staging->holders, link, tx.staging.holder);
	}
	STAILQ_INSERT_TAIL(&cursor->blocks, block, node);
	move_cursor(link, base, (size_t)(block_bytes(staging, block) - base), BLOCK_SIZE,
		    &block->until);
}

void staging_leave(struct link *link, bool peer_reads_on)
{
	reclaim(link, peer_reads_on ? link_peek_credit(link).consumed : link->tx.sequence);
	link->iface->staging.retired += link->tx.staging.held;
	if (link->tx.staging.held)
		LIST_REMOVE(link, tx.staging.holder);
}
