/*
 * When the driver stands in for the program, and when it stands back.
 *
 * Standing in, it sleeps on the doorbell, and every frame costs its sender a system call. That is
 * wasted while the program polls. So the driver stays only while it has credit, which it earns by
 * serving peers and spends on wake-ups that the program has forestalled.
 *
 * Standing back, it leaves links hot and only looks in now and then. Peers then call it by a socket
 * of its own: when their frames lie unread, and with any access if none has come lately. Each kind
 * of call is asked for once between two looks, which bounds the cost to a program that polls.
 */
#ifndef ENGINE_WAIT_STANDBY_H
#define ENGINE_WAIT_STANDBY_H

#include "link/link.h"

struct engine;

/* Only the driver's thread uses it. */
struct standby {
	bool is_on_standby;
	unsigned credit;
	uint64_t next_look_ns;
	uint64_t served, polled_until_ns; /* until then, accesses are left to the program's polls */
};

/* After a frame about an access. */
CLT_INLINE void standby_note_rma(struct link *link)
{
	if (clt_unlikely(link_wants_wake_up(link, WAKE_FOR_RMA)))
		link->ops->wake_progress_thread(link, WAKE_FOR_RMA);
}

/* When operations have waited for some microseconds with no frame either way. */
void standby_note_stall(struct engine *engine);

#endif
