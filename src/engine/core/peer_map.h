/*
 * A neighbour's shared regions, mapped here once and found by the neighbour's own addresses. Each
 * use checks its ledger, so an address never leads to pages that have left it. A view holds its
 * pages, so they are not reused under an access that began before they left.
 */
#ifndef ENGINE_CORE_PEER_MAP_H
#define ENGINE_CORE_PEER_MAP_H

#include "engine/core/state.h"
#include "shared/export_table.h"
#include "shared/import.h"

struct view {
	uintptr_t start;
	size_t len;
	const struct clt_ledger *ledger;
	const struct clt_ledger_entry *entry;
	uint64_t serial;
	struct clt_loan loan;
	LIST_ENTRY(view) node;
};

/* Stands for an address while the region is being mapped. The link's bell rings when it is. */
#define VIEW_PENDING ((char *)1)

static inline bool peer_shares_memory(const struct channel *channel)
{
	const struct segment *segment = channel->link.neighbour;

	return segment && atomic_load_explicit(&segment->pulse.ledger, memory_order_relaxed);
}

/* The range in a view that has been mapped, or NULL. */
CLT_INLINE char *view_address(const struct view *view, struct iovec range)
{
	size_t at = (uintptr_t)range.iov_base - view->start;

	if (clt_likely(at < view->len && range.iov_len <= view->len - at &&
		       !atomic_load(&view->ledger->unsettled) &&
		       atomic_load(&view->entry->serial) == view->serial))
		return view->loan.base + at;
	return NULL;
}

CLT_NOINLINE char *view_search(struct channel *channel, struct iovec range);

/* Where a range of the peer's addresses is mapped here: or VIEW_PENDING, or NULL. */
CLT_INLINE char *view_find(struct channel *channel, struct iovec range)
{
	char *place = channel->view ? view_address(channel->view, range) : NULL;

	return clt_likely(place) ? place : view_search(channel, range);
}

/* The same for memory in one piece, and for a caller that will not wait. */
static inline char *view_now(struct channel *channel, const struct buffer *memory)
{
	char *place = memory->count == 1 && peer_shares_memory(channel)
			      ? view_find(channel, memory->iov[0])
			      : NULL;

	return place == VIEW_PENDING ? NULL : place;
}

/* Copies from the peer's memory, if that is in view. */
bool view_read(struct channel *channel, const struct buffer *to, const struct buffer *from);

/* Lets go of the regions that the peer no longer has, or of all. */
void views_sweep(struct channel *channel);
void views_close(struct channel *channel);

#endif
