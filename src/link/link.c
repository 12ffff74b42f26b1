#include "link/link.h"

#include <errno.h>

#include "base/sys.h"
#include "ipc/memfd.h"
#include "link/iface.h"

enum {
	STEADY_LEVEL = 2, /* for a link that is used often but never fills */
	LAPS_BEFORE_GROWING = 4,
	IDLE_NS = 100000000,
	RING_BUDGET = 1536 * CLT_KIB, /* for all of an iface's rings; replies may exceed it */
};

static void set_limit(struct link_writer *tx)
{
	tx->limit = tx->level_start + ring_request_slots(tx->level);
}

void link_init(struct link *link, struct link_shm *shm, unsigned side)
{
	link->shm = shm;
	link->side = side;
	link->tx.ring = link_shm_ring(shm, side, 0);
	link->tx.mask = RING_SLOTS(0) - 1;
	link->tx.peer = &shm->side[!side];
	link->rx.ring = link_shm_ring(shm, !side, 0);
	link->rx.mask = RING_SLOTS(0) - 1;
	link->rx.own = &shm->side[side];
	link->rx.spare = shm->from[!side].spare;
	set_limit(&link->tx);
}

void link_refresh(struct link *link)
{
	struct link_writer *tx = &link->tx;

	tx->credit = link_peek_credit(link);
	/* Frames left in earlier rings take no room in this one. */
	if (sequence_reached(tx->credit.consumed, tx->level_start))
		tx->level_start = tx->credit.consumed;
	if (clt_unlikely(atomic_load(&link->deferred)))
		tx->limit = tx->sequence;
	else
		set_limit(tx);
}

static void move_to_ring(struct link *link, unsigned level)
{
	struct link_writer *tx = &link->tx;

	clt_assert(level < RING_LEVELS && level != tx->level);
	link_publish(link, FRAME_GROW, level == tx->level + 1 ? 0 : level + 1, 0, 0);
	tx->ring = link_shm_ring(link->shm, link->side, level);
	tx->mask = RING_SLOTS(level) - 1;
	tx->level = level;
	tx->level_start = tx->sequence;
	set_limit(tx);
}

static bool reader_is_still_in(const struct link *link, unsigned level)
{
	return level == link->left_level &&
	       link_is_unread(link, link->left_at, link->tx.credit.consumed);
}

static bool grow(struct link *link)
{
	unsigned level = link->tx.level + 1;
	struct frame *ring;

	level += reader_is_still_in(link, level);
	if (level >= RING_LEVELS)
		return false;
	ring = link_shm_ring(link->shm, link->side, level);
	if (clt_memfd_populate(ring, ring_size(level)))
		return false;
	if (level == link->left_level)
		memset(ring, 0, ring_size(level));
	move_to_ring(link, level);
	link->ring_bytes += ring_size(level);
	link->iface->ring_bytes += ring_size(level);
	return true;
}

/* Every frame has been consumed. Old ones are wiped, as their stamps could come round again. */
static void shrink(struct link *link)
{
	struct frame *rings = link->shm->from[link->side].rings;

	if (clt_memfd_discard(rings, sizeof(link->shm->from[0].rings)) ||
	    clt_memfd_populate(link_slot(link), sizeof(struct frame)))
		return;
	memset(link_shm_ring(link->shm, link->side, 0), 0, ring_size(0));
	link->left_level = link->tx.level;
	move_to_ring(link, 0);
	link->left_at = link->tx.sequence;
	link->iface->ring_bytes -= link->ring_bytes;
	link->ring_bytes = 0;
}

/* A link is idle if nothing was written to it between two of these looks. */
static void shrink_idle_links(struct iface *iface, const struct link *busy)
{
	uint64_t now = clt_now_ns();
	struct link *link;

	if (now < iface->next_shrink_ns)
		return;
	iface->next_shrink_ns = now + IDLE_NS;
	for (size_t bell = 0; bell < BELL_COUNT; bell++) {
		LIST_FOREACH (link, &iface->by_bell[bell], node) {
			if (link != busy && !link_is_remote(link) && link->tx.level > 1 &&
			    link->tx.sequence == link->sequence_at_look &&
			    !link_still_unread(link, link->tx.sequence))
				shrink(link);
			link->sequence_at_look = link->tx.sequence;
		}
	}
}

/* The last part of the budget is kept for the smallest step, so that more links can take it. */
static bool is_affordable(const struct iface *iface, unsigned level, bool is_full)
{
	size_t budget = !is_full ? RING_BUDGET / 2 : level > 1 ? RING_BUDGET / 4 * 3 : RING_BUDGET;

	return iface->ring_bytes + ring_size(level) <= budget;
}

static bool should_grow(struct link *link, uint32_t frames)
{
	const struct link_writer *tx = &link->tx;
	bool is_full = !link_has_slots(link, frames);
	bool is_steady = tx->level < STEADY_LEVEL &&
			 tx->sequence - link->left_at > LAPS_BEFORE_GROWING * RING_SLOTS(tx->level);

	if (tx->level >= LAST_REQUEST_LEVEL || !(is_full || is_steady) ||
	    reader_is_still_in(link, tx->level + 1) || atomic_load(&link->deferred))
		return false;
	if (!is_affordable(link->iface, tx->level + 1, is_full))
		shrink_idle_links(link->iface, link);
	return is_affordable(link->iface, tx->level + 1, is_full);
}

bool link_find_slots(struct link *link, uint32_t frames)
{
	link_refresh(link);
	while (should_grow(link, frames) && grow(link))
		continue;
	if (!link_has_slots(link, frames))
		link_ask_for_credit(link);
	return link_has_slots(link, frames);
}

/* A peer that has gone makes no more room, and reads nothing that a reply might overwrite. */
bool link_reserve_reply(struct link *link)
{
	return link_has_slots(link, 1) || link_find_slots(link, 1) ||
	       link->tx.sequence - link->tx.level_start < link->tx.mask || grow(link) ||
	       link_end(link);
}

bool link_follow(struct link *link, unsigned flags)
{
	struct link_reader *rx = &link->rx;
	unsigned level = flags ? flags - 1 : rx->level + 1U;

	if (level >= RING_LEVELS || (flags && link_is_remote(link)))
		return false;
	rx->level = level;
	rx->ring = link_shm_ring(link->shm, !link->side, rx->level);
	rx->mask = RING_SLOTS(rx->level) - 1;
	return true;
}

int link_end(const struct link *link)
{
	int lost = atomic_load(&link->lost), closed;

	if (!atomic_load(&link->open))
		return lost;
	if (link->neighbour && clt_liveness_has_ended(&link->neighbour->liveness))
		lost = ECONNRESET;
	/* A peer that closes also ends its liveness word, but sets closed first. */
	closed = atomic_load(&link->tx.peer->closed) & ~SIDE_SUSPECT;
	return !closed ? lost : closed == SIDE_CLOSED ? ESHUTDOWN : closed;
}

bool link_is_in_doubt(struct link *link)
{
	return link_peer_closed(link) && link->ops->check_alive && !link->ops->check_alive(link);
}

/* Goes by the published credit, since the cursor belongs to the engine's thread. */
bool link_missed_bell(const struct link *link)
{
	unsigned wants = atomic_load(&link->rx.own->wants);
	union credit given = { .bits = atomic_load(&link->rx.own->credit) };
	unsigned level = given.level % RING_LEVELS;
	const struct frame *ring = link_shm_ring(link->shm, !link->side, level);
	struct frame_head next =
		frame_head_unpack(atomic_load(&ring[given.consumed % RING_SLOTS(level)].head));

	/* A caller that gives up has not mapped our doorbell. */
	return (atomic_load(&link->tx.peer->closed) & ~SIDE_SUSPECT) > SIDE_CLOSED ||
	       (wants & WANT_FRAME_BELL && next.stamp == frame_stamp(given.consumed)) ||
	       (wants & WANT_CREDIT_BELL &&
		link_peek_credit(link).bits != atomic_load(&link->credit_at_sleep));
}
