/*
 * A neighbour's shared regions, mapped here once and found by the neighbour's own addresses. Each
 * use checks its export table, so an address never leads to pages that have left it. A peer_map
 * holds its pages, so they are not reused under an RMA operation that began before they left.
 */
#ifndef ENGINE_CORE_PEER_MAP_H
#define ENGINE_CORE_PEER_MAP_H

#include "engine/core/state.h"
#include "shared/export_table.h"
#include "shared/import.h"

struct peer_map {
	uintptr_t start;
	size_t len;
	const struct clt_export_table *export_table;
	const struct clt_export_entry *entry;
	uint64_t serial;
	struct clt_import import;
	LIST_ENTRY(peer_map) node;
};

/* Stands for an address while the region is being mapped. The link's bell rings when it is. */
#define PEER_MAP_PENDING ((char *)1)

static inline bool peer_shares_memory(const struct channel *channel)
{
	const struct segment *segment = channel->link.neighbour;

	return segment &&
	       atomic_load_explicit(&segment->liveness.export_table, memory_order_relaxed);
}

/* The range in a peer_map that has been mapped, or NULL. */
CLT_INLINE char *peer_map_address(const struct peer_map *peer_map, struct iovec range)
{
	size_t at = (uintptr_t)range.iov_base - peer_map->start;

	if (clt_likely(at < peer_map->len && range.iov_len <= peer_map->len - at &&
		       !atomic_load(&peer_map->export_table->alerts) &&
		       atomic_load(&peer_map->entry->serial) == peer_map->serial))
		return peer_map->import.base + at;
	return NULL;
}

CLT_NOINLINE char *peer_map_search(struct channel *channel, struct iovec range);

/* Where a range of the peer's addresses is mapped here: or PEER_MAP_PENDING, or NULL. */
CLT_INLINE char *peer_map_find(struct channel *channel, struct iovec range)
{
	char *place = channel->peer_map ? peer_map_address(channel->peer_map, range) : NULL;

	return clt_likely(place) ? place : peer_map_search(channel, range);
}

/* The same for memory in one piece, and for a caller that will not wait. */
static inline char *peer_map_now(struct channel *channel, const struct buffer *memory)
{
	char *place = memory->count == 1 && peer_shares_memory(channel)
			      ? peer_map_find(channel, memory->iov[0])
			      : NULL;

	return place == PEER_MAP_PENDING ? NULL : place;
}

/* Copies from the peer's memory, if that is mapped here. */
bool peer_map_read(struct channel *channel, const struct buffer *to, const struct buffer *from);

/* Lets go of the regions that the peer no longer has, or of all. */
void peer_maps_sweep(struct channel *channel);
void peer_maps_close(struct channel *channel);

#endif
