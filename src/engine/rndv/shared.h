/*
 * A rendezvous out of a shared region, which is copied once, through a peer_map.
 *
 * If the receive is in a shared region too, both ends copy: the receiver reads the back half, and
 * sends SHARE to have the sender place the front half. If the sender has not begun by the time the
 * receiver has nothing else to read, the receiver revokes the request and goes on alone. A
 * receive never ends while its sender may yet write: link/writers.h has the close.
 */
#ifndef ENGINE_RNDV_SHARED_H
#define ENGINE_RNDV_SHARED_H

#include "engine/core/state.h"

#define SHARE_STATES (STATE_BIT(OP_COPYING) | STATE_BIT(OP_SHARED))

/* For a new rendezvous whose bytes are mapped here, before it goes to OP_COPYING. */
void share_begin(struct channel *channel, struct op *op);

/* Returns whether it has more to do. */
bool share_advance(struct channel *channel);

/* Frame handlers. */
int share_on_request(struct channel *channel, const struct arrival *arrival);
int share_on_placed(struct channel *channel, const struct arrival *arrival);

#endif
