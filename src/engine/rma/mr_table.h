/*
 * An engine lists its regions in a table in its segment, so that neighbours can check and place an
 * RMA operation without its help. The table is only a shortcut: a key that is not there, because it
 * is wrong or found no room, goes to the engine in a frame.
 *
 * A slot is written while its serial is 0, and never shows the same serial twice.
 */
#ifndef ENGINE_RMA_MR_TABLE_H
#define ENGINE_RMA_MR_TABLE_H

#include "engine/core/state.h"

static inline bool region_admits(const struct region *region, const struct engine *engine)
{
	return !region->authorization || region->authorization == engine->iface.config.key;
}

/* These two need the regions' lock for writing. */
void mr_table_add(struct engine *engine, const struct region *region, uint64_t serial);
void mr_table_remove(struct engine *engine, uint64_t key);

CLT_INLINE bool cached_mr_holds(const struct cached_mr *cached_mr, uint64_t key)
{
	return cached_mr->key == key && cached_mr->mr_ref.mr_slot &&
	       mr_ref_holds(cached_mr->mr_ref);
}

const struct cached_mr *mr_table_search(struct channel *channel, uint64_t key);

/* The peer's region with that key, or NULL. The next search on the channel replaces it. */
CLT_INLINE const struct cached_mr *mr_table_find(struct channel *channel, uint64_t key)
{
	return cached_mr_holds(&channel->rma.cached_mr, key) ? &channel->rma.cached_mr
							     : mr_table_search(channel, key);
}

#endif
