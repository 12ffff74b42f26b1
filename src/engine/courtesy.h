/*
 * Giving the core away while an operation waits for a peer. Some programs spin on a send without
 * ever yielding, as Open MPI's blocking send does. With more ranks than cores, each such wait then
 * takes a whole time slice from the very peer that is waited for.
 *
 * How long a yield takes shows whether anyone else wanted the core. Where no one does, yields
 * become so rare that they cost nothing.
 */
#ifndef ENGINE_COURTESY_H
#define ENGINE_COURTESY_H

#include "base/util.h"

/* Zeroed, it has the core to itself. */
struct courtesy {
	uint64_t activity;
	uint32_t idle_rounds, crowding;
};

/* For each round with such an operation. activity differs from the last if anything has moved. */
void courtesy_note_round(struct courtesy *courtesy, uint64_t activity);

#endif
