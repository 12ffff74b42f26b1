/* The engines that report to one object, and that reading it therefore drives. */
#ifndef PROVIDER_ROSTER_H
#define PROVIDER_ROSTER_H

#include "engine/engine.h"

/* Zeroed, it is empty. The lock comes before every engine's, and keeps the members open. */
struct roster {
	struct engine **engines;
	size_t count;
	struct clt_lock lock;
};

/* Adding a member again, or removing a stranger, does nothing. */
int roster_add(struct roster *roster, struct engine *engine);
void roster_remove(struct roster *roster, struct engine *engine);
void roster_destroy(struct roster *roster);

/* A thread that finds the lock taken leaves the work to its holder. */
CLT_INLINE void roster_progress(struct roster *roster)
{
	if (clt_unlikely(!clt_lock_try(&roster->lock)))
		return;
	for (size_t i = 0; i < roster->count; i++)
		engine_progress(roster->engines[i]);
	clt_unlock(&roster->lock);
}

#endif
