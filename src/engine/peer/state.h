/* What an engine keeps about peers that have gone, or may have. */
#ifndef ENGINE_PEER_STATE_H
#define ENGINE_PEER_STATE_H

#include <bsd/sys/tree.h>

#include "link/link.h"

/* It is part of the channel, which it keeps allocated, so that no shortage can hide a loss. */
struct departure {
	RB_ENTRY(departure) node;
	uint64_t source;
	uint64_t entry; /* the address vector's for the peer at the time, or 0 */
	int error;      /* positive, and for operations to carry */
	int fate;       /* how the last link that had opened ended, or 0 */
	bool is_noted, is_kept, is_break, is_logged;
	bool must_tell; /* messages may be lost, and the program has not read of it */
	/* By queue, tx and then rx: it has read the error once the head reaches a mark but 0. */
	size_t told_at[2];
	char peer[LINK_TEXT_SIZE];
};

/* Zeroed, it is empty. */
struct departures {
	RB_HEAD(departure_tree, departure) tree;
	size_t count, sweep_at;
	bool any_untold; /* no operation may have carried the error of some broken link */
};

/* Zeroed, it is empty. */
struct peer_failure {
	LIST_HEAD(, awaited_peer) list;
	struct clt_table by_source;
	uint32_t ticks_seen;
};

#endif
