#include "link/swap.h"

#include "ipc/memfd.h"
#include "link/iface.h"

enum {
	MOST_FOR_IFACE = 128, /* more would not stay in a core's share of the caches */
	MOST_FOR_SHORT = 16,  /* a short payload leaves most of its block unused */
};

/* Each end makes its half. */
static bool make_block(struct link *link, size_t len)
{
	struct swap *swap = &link->swap;
	unsigned index = link->side * (SWAP_BLOCKS / 2) + swap->made;

	if (swap->made >= swap->earned || !link->hot || link_is_remote(link) ||
	    link->iface->swap_blocks >= (len > MOST_PREPARED ? MOST_FOR_IFACE : MOST_FOR_SHORT) ||
	    clt_memfd_populate(link->shm->swap[index], BLOCK_SIZE))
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
