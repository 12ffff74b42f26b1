#include "engine/core/peer_map.h"

#include <stdlib.h>

#include "base/sys.h"

struct peer_maps {
	uint64_t cookie; /* of the export table */
	struct clt_import export_table;
	LIST_HEAD(, peer_map) list;
};

static void ring(void *link)
{
	iface_ring(link);
}

static void start_import(struct channel *channel, struct clt_import *import, uint64_t cookie)
{
	import->finished = ring;
	import->context = &channel->link;
	clt_import_start(import, cookie);
}

static void drop(struct channel *channel, struct peer_map *peer_map)
{
	if (channel->peer_map == peer_map)
		channel->peer_map = NULL;
	LIST_REMOVE(peer_map, node);
	clt_import_end(&peer_map->import);
	free(peer_map);
}

void peer_maps_close(struct channel *channel)
{
	struct peer_maps *peer_maps = channel->peer_maps;
	struct peer_map *peer_map, *next;

	if (!peer_maps)
		return;
	LIST_FOREACH_SAFE (peer_map, &peer_maps->list, node, next)
		drop(channel, peer_map);
	clt_import_end(&peer_maps->export_table);
	free(peer_maps);
	channel->peer_maps = NULL;
}

static uint64_t export_table_cookie(const struct channel *channel)
{
	return atomic_load(&channel->link.neighbour->liveness.export_table);
}

void peer_maps_sweep(struct channel *channel)
{
	struct peer_map *peer_map, *next;

	if (channel->peer_maps->cookie != export_table_cookie(channel)) {
		peer_maps_close(channel);
		return;
	}
	LIST_FOREACH_SAFE (peer_map, &channel->peer_maps->list, node, next)
		if (atomic_load(&peer_map->entry->serial) != peer_map->serial)
			drop(channel, peer_map);
}

/* The import's state, for the export table that the peer has now. */
static int import_export_table(struct channel *channel)
{
	uint64_t cookie = export_table_cookie(channel);
	struct peer_maps *peer_maps = channel->peer_maps;
	int state;

	if (!peer_maps || peer_maps->cookie != cookie) {
		peer_maps_close(channel);
		peer_maps = channel->peer_maps = cookie ? clt_alloc(sizeof(*peer_maps)) : NULL;
		if (!peer_maps)
			return -ENOENT;
		peer_maps->cookie = cookie;
		start_import(channel, &peer_maps->export_table, cookie);
	}
	state = atomic_load(&peer_maps->export_table.state);
	return !state && peer_maps->export_table.len != sizeof(struct clt_export_table) ? -EPROTO
											: state;
}

/* An entry that changes while it is read leaves a peer_map whose serial is never seen again. */
static struct peer_map *map_of(struct channel *channel, const struct clt_export_table *export_table,
			       const struct clt_export_entry *entry)
{
	uint64_t serial = atomic_load(&entry->serial);
	struct peer_map *peer_map;

	LIST_FOREACH (peer_map, &channel->peer_maps->list, node)
		if (peer_map->serial == serial)
			return peer_map;
	peer_map = serial ? clt_alloc(sizeof(*peer_map)) : NULL;
	if (!peer_map)
		return NULL;
	*peer_map = (struct peer_map){ .start = atomic_load(&entry->start),
				       .len = atomic_load(&entry->len),
				       .export_table = export_table,
				       .entry = entry,
				       .serial = serial };
	start_import(channel, &peer_map->import, atomic_load(&entry->cookie));
	LIST_INSERT_HEAD(&channel->peer_maps->list, peer_map, node);
	return peer_map;
}

char *peer_map_search(struct channel *channel, struct iovec range)
{
	const struct clt_export_entry *entry;
	const struct clt_export_table *export_table;
	int state = import_export_table(channel);
	struct peer_map *peer_map;

	if (state)
		return state == -EINPROGRESS ? PEER_MAP_PENDING : NULL;
	export_table = (const struct clt_export_table *)channel->peer_maps->export_table.base;
	entry = clt_export_table_find(export_table, (uintptr_t)range.iov_base, range.iov_len);
	peer_map = entry ? map_of(channel, export_table, entry) : NULL;
	state = peer_map ? atomic_load(&peer_map->import.state) : -ENOENT;
	if (state || peer_map->import.len < peer_map->len)
		return state == -EINPROGRESS ? PEER_MAP_PENDING : NULL;
	channel->peer_map = peer_map;
	return peer_map_address(peer_map, range);
}

bool peer_map_read(struct channel *channel, const struct buffer *to, const struct buffer *from)
{
	const char *place = peer_map_now(channel, from);

	if (!place)
		return false;
	for (size_t i = 0; i < to->count; place += to->iov[i++].iov_len)
		if (to->iov[i].iov_len)
			memcpy(to->iov[i].iov_base, place, to->iov[i].iov_len);
	/* A peer that has closed may have reused its buffer. */
	atomic_thread_fence(memory_order_acquire);
	if (link_peer_closed(&channel->link))
		return false;
	channel->engine->stats.mapped_bytes += to->len;
	return true;
}
