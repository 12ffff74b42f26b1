/*
 * Ending directed receives whose sender is gone.
 *
 * Only a link tells of a death. So at each tick the engine tries to connect to every source that
 * has no link and that a receive waits for. The posting path pays nothing, since a route is cached
 * only while its source has a link or is awaited.
 *
 * Receives for a source that is known to have closed in good order keep waiting, since the program
 * may cancel them. An endpoint that closes says so to its neighbours. It cannot tell every host, so
 * a source that is found absent on another gets a grace period before its receives fail.
 *
 * A source that is named by a port may not have started yet, or may come back after closing. Its
 * absence counts as death only after a link to it was lost.
 *
 * Where engines share their match queues, one of them connects, and a link of any of them will do.
 */
#ifndef ENGINE_PEER_FAILURE_H
#define ENGINE_PEER_FAILURE_H

#include "engine/core/state.h"

/* Returns 0 or -FI_ENOMEM. */
int peer_failure_await(struct engine *engine, const struct address *address);

/* For a channel whose link has been closed, for the reason in that positive errno value. */
void peer_failure_note_end(struct channel *channel, int error);

/* After the iface's bells have been answered, while some source is awaited. */
CLT_NOINLINE void peer_failure_run(struct engine *engine);

/* For an engine that is closing, under its lock. */
void peer_failure_stop(struct engine *engine);

#endif
