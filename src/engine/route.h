/* From an fi_addr_t to a channel. These may accept links, and so make progress. */
#ifndef ENGINE_ROUTE_H
#define ENGINE_ROUTE_H

#include "engine/core/channel.h"

/* Makes route_slot() right for addr. With connect, it then has a channel too. */
int route_resolve(struct engine *engine, fi_addr_t addr, bool connect);

/* The channel for a new operation, connected if need be. It may still be opening. */
int route_find_channel(struct engine *engine, fi_addr_t addr, struct channel **channel);

/* In a small job, links to the neighbours in the address vector, so that no first message must. */
CLT_NOINLINE void route_link_ahead(struct engine *engine);

#endif
