#include "link/link.h"

#include <errno.h>

#include "ipc/memfd.h"
#include "link/port.h"

enum {
	STEADY_STAGE = 2, /* for a link that is used often but never fills */
	LAPS_BEFORE_GROWING = 4,
	RING_BUDGET = 1536 * CLT_KIB, /* for all of a port's rings; replies may exceed it */
};

static uint32_t request_slots(unsigned stage)
{
	return RING_SLOTS(clt_min(stage, LAST_REQUEST_STAGE)) / 4 * 3;
}

/* Frames left in earlier rings take no room in this one. */
static uint32_t slots_in_use(const struct link_writer *tx)
{
	uint32_t unread = tx->sequence - tx->credit.consumed;

	return clt_min(unread, tx->sequence - tx->stage_start);
}

static void set_limit(struct link_writer *tx)
{
	tx->limit = tx->sequence - slots_in_use(tx) + request_slots(tx->stage);
}

void link_init(struct link *link, struct connection *connection, unsigned side)
{
	link->connection = connection;
	link->side = side;
	link->tx.ring = connection_ring(connection, side, 0);
	link->tx.mask = RING_SLOTS(0) - 1;
	link->tx.peer = &connection->side[!side];
	link->rx.ring = connection_ring(connection, !side, 0);
	link->rx.mask = RING_SLOTS(0) - 1;
	link->rx.own = &connection->side[side];
	link->rx.spare = connection->from[!side].spare;
	set_limit(&link->tx);
}

void link_refresh(struct link *link)
{
	struct link_writer *tx = &link->tx;

	tx->credit = link_peek_credit(link);
	/* Keeps the distance from wrapping once the ring's start no longer matters. */
	if (sequence_reached(tx->credit.consumed, tx->stage_start))
		tx->stage_start = tx->credit.consumed;
	set_limit(tx);
}

static bool grow(struct link *link)
{
	struct link_writer *tx = &link->tx;
	unsigned stage = tx->stage + 1;
	size_t bytes = RING_SLOTS(stage) * sizeof(struct frame);
	struct frame *ring;

	if (stage == RING_STAGES)
		return false;
	ring = connection_ring(link->connection, link->side, stage);
	if (clt_memfd_populate(ring, bytes))
		return false;
	link_publish(link, FRAME_GROW, 0, 0, 0);
	tx->ring = ring;
	tx->mask = RING_SLOTS(stage) - 1;
	tx->stage = stage;
	tx->stage_start = tx->sequence;
	set_limit(tx);
	link->ring_bytes += bytes;
	link->port->ring_bytes += bytes;
	return true;
}

static bool should_grow(const struct link *link, uint32_t frames)
{
	const struct link_writer *tx = &link->tx;

	if (tx->stage >= LAST_REQUEST_STAGE ||
	    link->port->ring_bytes + RING_SLOTS(tx->stage + 1) * sizeof(struct frame) > RING_BUDGET)
		return false;
	return !link_has_slots(link, frames) ||
	       (tx->stage < STEADY_STAGE &&
		tx->sequence > LAPS_BEFORE_GROWING * RING_SLOTS(tx->stage));
}

bool link_find_slots(struct link *link, uint32_t frames)
{
	link_refresh(link);
	while (should_grow(link, frames) && grow(link))
		continue;
	if (link->remote && !link_has_slots(link, frames))
		remote_ask_for_credit(link);
	return link_has_slots(link, frames);
}

bool link_reserve_reply(struct link *link)
{
	return link_has_slots(link, 1) || link_find_slots(link, 1) ||
	       slots_in_use(&link->tx) < link->tx.mask || grow(link);
}

bool link_follow(struct link *link)
{
	struct link_reader *rx = &link->rx;

	if (rx->stage + 1 == RING_STAGES)
		return false;
	rx->stage++;
	rx->ring = connection_ring(link->connection, !link->side, rx->stage);
	rx->mask = RING_SLOTS(rx->stage) - 1;
	return true;
}

int link_end(const struct link *link)
{
	int lost = atomic_load(&link->lost);

	/* A peer's pulse also stops when it closes, but after it has said so. */
	if (atomic_load(&link->open) && atomic_load(&link->tx.peer->closed))
		return ESHUTDOWN;
	return lost;
}

/* Goes by the published credit, since the cursor belongs to the engine's thread. */
bool link_missed_bell(const struct link *link)
{
	unsigned wants = atomic_load(&link->rx.own->wants);
	union credit given = { .bits = atomic_load(&link->rx.own->credit) };
	unsigned stage = given.stage % RING_STAGES;
	const struct frame *ring = connection_ring(link->connection, !link->side, stage);
	struct frame_head next =
		frame_head_unpack(atomic_load(&ring[given.consumed % RING_SLOTS(stage)].head));

	return (wants & WANT_FRAME_BELL && next.stamp == frame_stamp(given.consumed)) ||
	       (wants & WANT_CREDIT_BELL &&
		link_peek_credit(link).bits != atomic_load(&link->credit_at_sleep));
}
