#include "link/link.h"

#include <errno.h>
#include <stdio.h>

#include "base/sys.h"
#include "ipc/memfd.h"
#include "link/shm/shm.h"

enum {
	STEADY_STAGE = 2, /* for a link that is used often but never fills */
	LAPS_BEFORE_GROWING = 4,
	IDLE_NS = 100000000,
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
	if (clt_unlikely(atomic_load(&link->deferred)))
		tx->limit = tx->sequence;
	else
		set_limit(tx);
}

static size_t ring_size(unsigned stage)
{
	return RING_SLOTS(stage) * sizeof(struct frame);
}

static void move_to_ring(struct link *link, unsigned stage)
{
	struct link_writer *tx = &link->tx;

	link_publish(link, FRAME_GROW, stage == tx->stage + 1 ? 0 : stage + 1, 0, 0);
	tx->ring = connection_ring(link->connection, link->side, stage);
	tx->mask = RING_SLOTS(stage) - 1;
	tx->stage = stage;
	tx->stage_start = tx->sequence;
	set_limit(tx);
}

static bool reader_is_still_in(const struct link *link, unsigned stage)
{
	return stage == link->left_stage &&
	       link_is_unread(link, link->left_at, link->tx.credit.consumed);
}

static bool grow(struct link *link)
{
	unsigned stage = link->tx.stage + 1;
	struct frame *ring;

	stage += reader_is_still_in(link, stage);
	if (stage >= RING_STAGES)
		return false;
	ring = connection_ring(link->connection, link->side, stage);
	if (clt_memfd_populate(ring, ring_size(stage)))
		return false;
	if (stage == link->left_stage)
		memset(ring, 0, ring_size(stage));
	move_to_ring(link, stage);
	link->ring_bytes += ring_size(stage);
	link->port->ring_bytes += ring_size(stage);
	return true;
}

/* Every frame has been consumed. Old ones are wiped, as their stamps could come round again. */
static void shrink(struct link *link)
{
	struct frame *rings = link->connection->from[link->side].rings;

	if (clt_memfd_discard(rings, sizeof(link->connection->from[0].rings)) ||
	    clt_memfd_populate(link_slot(link), sizeof(struct frame)))
		return;
	memset(connection_ring(link->connection, link->side, 0), 0, ring_size(0));
	link->left_stage = link->tx.stage;
	move_to_ring(link, 0);
	link->left_at = link->tx.sequence;
	link->port->ring_bytes -= link->ring_bytes;
	link->ring_bytes = 0;
}

/* A link is idle if nothing was written to it between two of these looks. */
static void shrink_idle_links(struct port *port, const struct link *busy)
{
	uint64_t now = clt_now_ns();
	struct link *link;

	if (now < port->next_shrink_ns)
		return;
	port->next_shrink_ns = now + IDLE_NS;
	for (size_t bell = 0; bell < BELL_COUNT; bell++) {
		LIST_FOREACH (link, &port->by_bell[bell], node) {
			if (link != busy && !link->remote && link->tx.stage > 1 &&
			    link->tx.sequence == link->sequence_at_look &&
			    !link_still_unread(link, link->tx.sequence))
				shrink(link);
			link->sequence_at_look = link->tx.sequence;
		}
	}
}

/* The last part of the budget is kept for the smallest step, so that more links can take it. */
static bool is_affordable(const struct port *port, unsigned stage, bool is_full)
{
	size_t budget = !is_full ? RING_BUDGET / 2 : stage > 1 ? RING_BUDGET / 4 * 3 : RING_BUDGET;

	return port->ring_bytes + ring_size(stage) <= budget;
}

static bool should_grow(struct link *link, uint32_t frames)
{
	const struct link_writer *tx = &link->tx;
	bool is_full = !link_has_slots(link, frames);
	bool is_steady = tx->stage < STEADY_STAGE &&
			 tx->sequence - link->left_at > LAPS_BEFORE_GROWING * RING_SLOTS(tx->stage);

	if (tx->stage >= LAST_REQUEST_STAGE || !(is_full || is_steady) ||
	    reader_is_still_in(link, tx->stage + 1) || atomic_load(&link->deferred))
		return false;
	if (!is_affordable(link->port, tx->stage + 1, is_full))
		shrink_idle_links(link->port, link);
	return is_affordable(link->port, tx->stage + 1, is_full);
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

/* A peer that has gone makes no more room, and reads nothing that a reply might overwrite. */
bool link_reserve_reply(struct link *link)
{
	return link_has_slots(link, 1) || link_find_slots(link, 1) ||
	       slots_in_use(&link->tx) < link->tx.mask || grow(link) || link_end(link);
}

bool link_follow(struct link *link, unsigned flags)
{
	struct link_reader *rx = &link->rx;
	unsigned stage = flags ? flags - 1 : rx->stage + 1U;

	if (stage >= RING_STAGES || (flags && link->remote))
		return false;
	rx->stage = stage;
	rx->ring = connection_ring(link->connection, !link->side, rx->stage);
	rx->mask = RING_SLOTS(rx->stage) - 1;
	return true;
}

int link_end(const struct link *link)
{
	int lost = atomic_load(&link->lost), closed;

	if (!atomic_load(&link->open))
		return lost;
	if (link->neighbour && clt_pulse_stopped(&link->neighbour->pulse))
		lost = ECONNRESET;
	/* A peer's pulse also stops when it closes, but after it has said so. */
	closed = atomic_load(&link->tx.peer->closed) & ~SIDE_SUSPECT;
	return !closed ? lost : closed == SIDE_CLOSED ? ESHUTDOWN : closed;
}

bool link_is_in_doubt(struct link *link)
{
	return link->remote && link_peer_closed(link) && !remote_vouch(link);
}

void link_describe(const struct link *link, char text[LINK_TEXT_SIZE])
{
	if (link->remote)
		remote_describe(link, text);
	else
		snprintf(text, LINK_TEXT_SIZE, "process %d on this host", local_pid(link));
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

	/* A caller that gives up has not mapped our doorbell. */
	return (atomic_load(&link->tx.peer->closed) & ~SIDE_SUSPECT) > SIDE_CLOSED ||
	       (wants & WANT_FRAME_BELL && next.stamp == frame_stamp(given.consumed)) ||
	       (wants & WANT_CREDIT_BELL &&
		link_peek_credit(link).bits != atomic_load(&link->credit_at_sleep));
}
