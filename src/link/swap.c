#include "link/swap.h"

#include "ipc/memfd.h"
#include "link/iface.h"

enum {
	MOST_FOR_IFACE = 128, /* more would not stay in a core's share of the caches */
	MOST_FOR_SHORT = 16,
	FRAMES_BEFORE_SHORT = 256,
};

/* A short payload leaves most of its block unused, and it takes many to repay the page faults. */
static bool is_worth_a_block(const struct link *link, size_t len)
{
	if (len > MOST_PREPARED)
		return link->iface->swap_blocks < MOST_FOR_IFACE;
	return link->iface->swap_blocks < MOST_FOR_SHORT && link->tx.sequence > FRAMES_BEFORE_SHORT;
}

/* Each end makes its half. */
static bool make_block(struct link *link, size_t len)
{
	struct swap *swap = &link->swap;
	unsigned index = link->side * (SWAP_BLOCKS / 2) + swap->made;

	if (swap->made >= swap->earned || !link->hot || link_is_remote(link) ||
	    !is_worth_a_block(link, len) || clt_memfd_populate(link->shm->swap[index], BLOCK_SIZE))
		return false;
	swap_give(&swap->owned, index);
	swap->made++;
	link->iface->swap_blocks++;
	return true;
}

bool swap_stage(struct link *link, size_t len, struct staged *staged)
{
	struct swap *swap = &link->swap;
	unsigned index;

	if (!swap->owned && !make_block(link, len))
		return false;
	index = swap_take(&swap->owned);
	*staged = (struct staged){ link->shm->swap[index], SWAP_OFFSET + index };
	return true;
}

void swap_note_read(struct link *link, uint64_t offset)
{
	struct swap *swap = &link->swap;

	if (link_is_swap_offset(link, offset))
		swap_give(&swap->owned, offset - SWAP_OFFSET);
	else if (swap->earned < SWAP_BLOCKS / 2)
		swap->earned++;
}
