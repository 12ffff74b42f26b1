/* From an fi_addr_t to a channel. These may accept links, and so make progress. */
#ifndef ENGINE_ROUTE_H
#define ENGINE_ROUTE_H

#include "engine/core/channel.h"

/* Makes route_slot() right for addr. With connect, it then has a channel too. */
int route_resolve(struct engine *engine, fi_addr_t addr, bool connect);

/* The channel for a new operation, connected if need be. It may still be opening. */
int route_find_channel(struct engine *engine, fi_addr_t addr, struct channel **channel);

/* As engine_link_ahead. */
int route_link_ahead_to(struct engine *engine, fi_addr_t addr);

/* The same for each entry of a small address vector. */
CLT_NOINLINE void route_link_ahead(struct engine *engine);

#endif
