#include "link/validate.h"

#include "base/assert.h"

static unsigned count_blocks(const struct block_list *list)
{
	const struct block *block;
	unsigned count = 0;

	STAILQ_FOREACH (block, list, node) {
		count++;
		clt_assert(count <= BLOCK_COUNT);
	}
	return count;
}

void link_validate(const struct link *link)
{
	const struct link_writer *tx = &link->tx;
	const struct link_reader *rx = &link->rx;

	clt_assert(tx->level < RING_LEVELS && tx->mask == RING_SLOTS(tx->level) - 1);
	clt_assert(rx->level < RING_LEVELS && rx->mask == RING_SLOTS(rx->level) - 1);
	clt_assert(tx->ring == link_shm_ring(link->shm, link->side, tx->level));
	clt_assert(rx->ring == link_shm_ring(link->shm, !link->side, rx->level));
	clt_assert(tx->level ? link->ring_bytes >= ring_size(tx->level) : !link->ring_bytes);
	/* A deferred link has no room at all. */
	clt_assert(tx->limit == tx->level_start + ring_request_slots(tx->level) || !tx->limit);
	/* Only on a remote link is the credit that we gave out of the peer's reach. */
	clt_assert(
		!link_is_remote(link) ||
		sequence_reached(rx->consumed, (union credit){ .bits = rx->own->credit }.consumed));
	clt_assert(tx->staging.at <= tx->staging.end);
	clt_assert(tx->staging.held == count_blocks(&tx->staging.blocks));
}

/* Each block is free, held by one link, or retired. */
static void staging_validate(const struct staging *staging, unsigned held_by_links)
{
	const struct link *link;
	unsigned held = 0;

	LIST_FOREACH (link, &staging->holders, tx.staging.holder) {
		clt_assert(link->tx.staging.held);
		held += link->tx.staging.held;
	}
	clt_assert(held == held_by_links);
	clt_assert(staging->free_count == count_blocks(&staging->free));
	clt_assert(staging->free_count + held + staging->retired == BLOCK_COUNT);
}

void iface_validate(const struct iface *iface)
{
	unsigned hot = 0, remote = 0, held = 0;
	const struct link *link;
	size_t ring_bytes = 0;

	if (!CLT_CHECKS)
		return;
	for (unsigned bell = 0; bell < BELL_COUNT; bell++) {
		LIST_FOREACH (link, &iface->by_bell[bell], node) {
			clt_assert(link->iface == iface && link->bell == bell);
			link_validate(link);
			hot += link->hot;
			remote += link_is_remote(link);
			held += link->tx.staging.held;
			ring_bytes += link->ring_bytes;
		}
	}
	clt_assert(iface->hot_count == hot && iface->remote_links == remote);
	clt_assert(iface->ring_bytes == ring_bytes);
	while (hot--)
		clt_assert(iface->hot[hot]->hot);
	staging_validate(&iface->staging, held);
}
