/*
 * An engine posts its regions on a board in its segment, so that neighbours can check and place an
 * access without its help. The board is only a shortcut: a key that is not there, because it is
 * wrong or found no room, goes to the engine in a frame.
 *
 * A notice is written while its serial is 0, and never shows the same serial twice.
 */
#ifndef ENGINE_RMA_MR_TABLE_H
#define ENGINE_RMA_MR_TABLE_H

#include "engine/core/state.h"

static inline bool region_admits(const struct region *region, const struct engine *engine)
{
	return !region->authorization || region->authorization == engine->port.config.key;
}

/* These two need the regions' lock for writing. */
void board_post(struct engine *engine, const struct region *region, uint64_t serial);
void board_take_down(struct engine *engine, uint64_t key);

/* Whether the region is still open, and has been since the notice was read. */
static inline bool sighting_holds(struct sighting sighting)
{
	return atomic_load(&sighting.notice->serial) == sighting.serial;
}

CLT_INLINE bool window_shows(const struct window *window, uint64_t key)
{
	return window->key == key && window->sighting.notice && sighting_holds(window->sighting);
}

const struct window *board_search(struct channel *channel, uint64_t key);

/* The peer's region with that key, or NULL. The next search on the channel replaces it. */
CLT_INLINE const struct window *board_find(struct channel *channel, uint64_t key)
{
	return window_shows(&channel->window, key) ? &channel->window : board_search(channel, key);
}

#endif
