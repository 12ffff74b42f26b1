/*
 * Members that share cores. A switch between two takes over a microsecond, and the kernel takes
 * them in a fixed round. So a member that waits gives its core away at once, unless it can tell
 * that it is the one which the core should run next. Nothing here is more than a hint.
 */
#ifndef COLL_CROWD_H
#define COLL_CROWD_H

#include "coll/coll.h"

struct crowd {
	bool is_whole_host; /* so that no other rank can want the core */
	bool awaits_starts; /* every member lacks only what the others send as they start the call
			     */
	unsigned *mates, mate_count; /* the other members that were last seen on this core */
	unsigned last_root, root_before_ours; /* of broadcasts and scatters */
};

void crowd_find_mates(struct coll_team *team);
void crowd_note_call(struct coll_team *team);

/* After that many vain polls in the present call. */
bool crowd_keeps_core(struct coll_team *team, unsigned polls);

#endif
