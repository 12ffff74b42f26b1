/*
 * What an engine remembers of peers whose links have ended, so that no stream has a silent gap.
 *
 * A peer has closed, has died, or has a broken link and may still be alive. If messages may have
 * been lost, an operation must carry the error, and sends fail until the program has read it. After
 * a close or a death that is all, since whoever takes the name next starts a stream of its own.
 * After a broken link the pair stays failed, at both ends, until the program also removes the peer
 * from its address vector.
 */
#ifndef ENGINE_PEER_DEPARTURE_H
#define ENGINE_PEER_DEPARTURE_H

#include "engine/core/state.h"

/* Whether a link that ended with that positive errno value may have left both ends alive. */
bool departure_is_break(int error);

/* For a channel that has ended, or is about to, with that error. Only the first call counts. */
void departure_note(struct channel *channel, int error);

/* An operation has failed because of the source. direction is FI_SEND, FI_RECV, or 0 for a call. */
void departure_told(struct engine *engine, uint64_t source, uint64_t direction);

/* For a link that has just opened. Gives the error to end it with, or 0. */
int departure_meet(struct channel *channel);

/* The positive error that a send to the source must fail with, or 0. */
int departure_blocks_send(struct engine *engine, uint64_t source);

/* How the last link between the source and any member of the engine's srx ended, or 0. */
int departure_fate(struct engine *engine, uint64_t source);

/* Where no other operation has carried the error of a broken link, receives from anyone do. */
void departures_tell_wildcards(struct engine *engine);

/* The error for a peek that has found nothing, or 0. The source is 0 for anyone. */
int departure_fails_peek(struct engine *engine, uint64_t source);

void departures_destroy(struct engine *engine);

#endif
