/*
 * Ending directed receives whose sender is gone.
 *
 * Only a link tells of a death. So a source that receives may be waiting for, and that has no link,
 * is sought: at each tick the engine tries to connect to it. The posting path pays nothing, since
 * a route is cached only while its source has a link or is being sought.
 *
 * A source that is named by a port may not have started yet, or may come back after closing. Its
 * absence counts as death only after a link to it was lost. Receives for a source that has closed
 * in good order wait too, since the program may cancel them. An endpoint that closes links to its
 * neighbours to say so. It cannot tell every host, so there an absence alone counts for nothing.
 *
 * Where engines share an inbox, one of them seeks, and a link of any of them will do.
 */
#ifndef ENGINE_PEER_FAILURE_H
#define ENGINE_PEER_FAILURE_H

#include <bsd/sys/queue.h>

#include "link/address.h"

struct channel;
struct engine;

/* Zeroed, it is empty. */
struct peer_failure {
	LIST_HEAD(, awaited_peer) list;
	struct clt_table by_source;
	uint32_t ticks_seen;
};

/* Returns 0 or -FI_ENOMEM. */
int peer_failure_await(struct engine *engine, const struct address *address);

/* For a channel whose link has been closed, for the reason in that positive errno value. */
void peer_failure_note_end(struct channel *channel, int error);

/* After the port's bells have been answered, while something is sought. */
CLT_NOINLINE void peer_failure_run(struct engine *engine);

/* For an engine that is closing, under its lock. */
void peer_failure_stop(struct engine *engine);

#endif
