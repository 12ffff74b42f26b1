/*
 * A link carries frames, in order, both ways between two engines.
 *
 * Each direction is a ring with one writer and one reader. A frame is published by the store of
 * its head, so the reader polls the very line that it needs. Cursors are private; the writer reads
 * the reader's credit only when it runs out. A full ring can be left for one four times as large,
 * and one slot is always kept free to say so. Requests may fill only part of a ring, and replies
 * may always grow it, so a reply never waits behind data. When the iface's budget for rings is
 * spent, idle links go back to their first.
 *
 * The engine's lock covers everything here but the atomic fields.
 */
#ifndef LINK_LINK_H
#define LINK_LINK_H

#include <string.h>
#include <sys/uio.h>

#include "link/address.h"
#include "link/layout.h"
#include "link/staging.h"
#include "link/swap.h"
#include "link/transport.h"

struct link;
struct iface;

enum {
	FAR_AHEAD_SLOTS = 16,
	NEAR_AHEAD_SLOTS = 2,
	AHEAD_BYTES = 512,
	READ_AHEAD_SLOTS = 6, /* in the midst of a burst */
	MOST_EXPECTED = 512,  /* polling more would rob the writer as it goes */
	MOST_PREPARED = 2559, /* longer payloads may be written past the caches */
};

/* On a remote link, a frame's last word may hold this bit and its payload's address. */
#define LINK_BY_ADDRESS ((uint64_t)1 << 63)

/* What a remote peer is to answer at once. Otherwise answers wait for traffic the other way. */
enum {
	LINK_ASK_CREDIT = 1,
	LINK_ASK_ARRIVAL = 2,
	LINK_INJECTED = 4 /* no question: the program is done with the send, open link or not */
};

struct link_writer {
	struct frame *ring;
	uint32_t mask, sequence;
	uint32_t limit;              /* requests may be written while sequence is before it */
	uint32_t burst;              /* frames written since one was last read */
	uint32_t level, level_start; /* the ring, and the first frame in it that is unread */
	union credit credit;         /* the latest read */
	const struct link_side *peer;
	struct staging_cursor staging;
	/* For a remote link, and set before a frame is published. */
	uint8_t asks;
	bool more; /* another frame follows at once */
};

struct link_reader {
	const struct frame *ring;
	uint8_t level, pressure;
	uint16_t refusals;
	uint32_t mask, consumed;
	struct link_side *own;
	const char *spare, *segment; /* where the peer stages payloads */
	uintptr_t expected_at;       /* a guess at the next answer's */
	uint32_t expected_len;
};

struct link {
	struct link_writer tx;
	struct link_reader rx;

	/*
	 * The transport sets these from any thread, then rings the link's bell. Frames can be
	 * written at once, but read only after open, which also publishes rx.segment, peer,
	 * neighbour and is_readable.
	 */
	atomic_bool open;
	atomic_bool is_logged;     /* the transport has printed why it gave up */
	atomic_bool deferred;      /* the peer has yet to be called, so the link takes no frame */
	atomic_int lost;           /* a positive errno value */
	const char *_Atomic cause; /* of the loss: a constant text, or NULL */
	_Atomic uint64_t credit_at_sleep;

	/* Of a remote link's frames, those that have left, and those that the peer's host has. */
	_Atomic uint32_t returned, arrived;
	_Atomic uint32_t bulk_received; /* bulk transfers */

	uint8_t caps;
	bool is_readable;                /* ops->read may work */
	size_t eager_size;               /* longer messages wait at the sender for their receive */
	const struct segment *neighbour; /* the peer's own, if it is on this host */
	pid_t pid;                       /* of a neighbour; 0 outside our PID namespace */
	struct address peer;
	const struct link_ops *ops;
	void *transport;
	struct link_shm *shm;
	unsigned side;
	struct swap swap;

	/* The iface's. */
	struct iface *iface;
	unsigned bell;
	bool hot;
	uint32_t rings, rings_epoch, consumed_at_tick;
	size_t ring_bytes;
	uint32_t sequence_at_look;
	/* The ring that it last shrank from, and its sequence number just after. */
	uint32_t left_level, left_at;
	LIST_ENTRY(link) node; /* among the arrivals, then among the links with this bell */
};

static inline size_t ring_size(unsigned level)
{
	return RING_SLOTS(level) * sizeof(struct frame);
}

static inline uint32_t ring_request_slots(unsigned level)
{
	return RING_SLOTS(clt_min(level, LAST_REQUEST_LEVEL)) / 4 * 3;
}

static inline bool link_is_remote(const struct link *link)
{
	return !(link->caps & LINK_SHARES_MEMORY);
}

static inline void link_ask_for_credit(struct link *link)
{
	if (link->ops->ask_for_credit)
		link->ops->ask_for_credit(link);
}

void link_init(struct link *link, struct link_shm *shm, unsigned side);

/* Reads the peer's credit, without or with acting on it. */
static inline union credit link_peek_credit(const struct link *link)
{
	/* Acquire: the peer has finished with what it consumed. */
	return (union credit){ .bits = atomic_load_explicit(&link->tx.peer->credit,
							    memory_order_acquire) };
}

void link_refresh(struct link *link);

static inline bool sequence_reached(uint32_t sequence, uint32_t mark)
{
	return (int32_t)(sequence - mark) >= 0;
}

/* Holds however long ago the mark was set, unlike a comparison of two sequence numbers. */
static inline bool link_is_unread(const struct link *link, uint32_t until, uint32_t consumed)
{
	return until - consumed - 1 < link->tx.sequence - consumed;
}

static inline bool link_still_unread(struct link *link, uint32_t until)
{
	link_refresh(link);
	return link_is_unread(link, until, link->tx.credit.consumed);
}

static inline bool link_has_slots(const struct link *link, uint32_t frames)
{
	return sequence_reached(link->tx.limit, link->tx.sequence + frames);
}

CLT_NOINLINE bool link_find_slots(struct link *link, uint32_t frames);

/*
 * If this succeeds, that many request frames can be written. Their staged payloads add up to at
 * most staged bytes, and if there are several, all but the last are as long and divide a block.
 */
static inline bool link_reserve(struct link *link, uint32_t frames, size_t staged)
{
	return (link_has_slots(link, frames) || link_find_slots(link, frames)) &&
	       (staging_fits(&link->tx.staging, staged) || staging_reserve(link, staged));
}

/* Room for one reply with no staged payload. */
bool link_reserve_reply(struct link *link);

/* The frame to fill in, after a reservation. It is write-only: the peer may be polling it. */
static inline struct frame *link_slot(const struct link *link)
{
	return &link->tx.ring[link->tx.sequence & link->tx.mask];
}

/* Room for a payload that does not fit in its frame. */
struct staged {
	char *bytes;
	uint32_t offset;
};

CLT_INLINE struct staged link_stage(struct link *link, size_t len)
{
	struct staging_cursor *cursor = &link->tx.staging;
	uint32_t offset;

	if (!staging_fits(cursor, len))
		staging_advance(link);
	clt_assert(staging_fits(cursor, len));
	offset = cursor->at;
	cursor->at += clt_align_up(len, CLT_CACHE_LINE);
	return (struct staged){ cursor->base + offset, offset };
}

/* An answer that is too long to be polled for goes back in the lines that have just been read. */
CLT_INLINE struct staged link_stage_short(struct link *link, size_t len)
{
	struct staged staged;

	if (len > MOST_EXPECTED && !link->tx.burst && swap_stage(link, len, &staged))
		return staged;
	return link_stage(link, len);
}

/*
 * Best after the payload has been written. Stores leave a core in order, so before it they would
 * all wait for the line that the reader polls, which the reader would then take back.
 */
CLT_INLINE void link_point_at(struct link *link, struct staged staged)
{
	link_slot(link)->word[FRAME_WORDS - 1] = staged.offset;
}

/* Where that frame's payload goes, in it or staged. */
CLT_INLINE void *link_payload(struct link *link, unsigned words, size_t len)
{
	struct staged staged;

	if (len <= frame_room(words))
		return &link_slot(link)->word[words];
	clt_assert(words < FRAME_WORDS);
	staged = link_stage(link, len);
	link_point_at(link, staged);
	return staged.bytes;
}

/* Instead, on a remote link: the bytes stay as they are until link->returned covers the frame. */
static inline void link_put_zcopy(struct link *link, unsigned words, const void *bytes, size_t len)
{
	clt_assert(link->caps & LINK_ZCOPY);
	if (len <= frame_room(words))
		memcpy(&link_slot(link)->word[words], bytes, len);
	else
		link_slot(link)->word[FRAME_WORDS - 1] = (uintptr_t)bytes | LINK_BY_ADDRESS;
}

/* These two ask for the right to write lines that the reader still has. */
CLT_INLINE void claim_slot(const struct link_writer *tx, uint32_t ahead)
{
	__builtin_prefetch(&tx->ring[(tx->sequence + ahead) & tx->mask], 1);
}

CLT_INLINE void claim_staging(const struct staging_cursor *cursor, size_t len)
{
	if (staging_fits(cursor, len))
		for (size_t at = 0; at < len; at += CLT_CACHE_LINE)
			__builtin_prefetch(cursor->base + cursor->at + at, 1);
}

/* Twice, because a reader that keeps up takes far lines back by its processor's own prefetching. */
CLT_INLINE void link_write_ahead(const struct link *link, size_t staged)
{
	claim_slot(&link->tx, FAR_AHEAD_SLOTS);
	claim_slot(&link->tx, NEAR_AHEAD_SLOTS);
	if (staged && staged <= MOST_PREPARED)
		claim_staging(&link->tx.staging, clt_max(2 * staged, AHEAD_BYTES));
}

CLT_INLINE void link_publish(struct link *link, unsigned kind, unsigned flags, unsigned words,
			     size_t len)
{
	struct frame_head head = { frame_stamp(link->tx.sequence), kind, flags, words, len };

	clt_assert(words <= FRAME_WORDS && len <= UINT16_MAX);
	/* Release: the words and the payload come with the stamp. */
	atomic_store_explicit(&link_slot(link)->head, frame_head_pack(head), memory_order_release);
	link->tx.sequence++;
	/* Not for a lone frame: the reader would have to fetch the empty slot back. */
	if (link->tx.burst++)
		link_write_ahead(link, len > frame_room(words) ? len : 0);
	/* No fence before this load: iface.h says why none is needed. */
	if (clt_unlikely(atomic_load_explicit(&link->tx.peer->wants, memory_order_relaxed) &
			 WANT_FRAME_BELL))
		link->ops->notify(link);
}

/* A frame being read. The head is a private copy. Read each word once: the peer may change it. */
struct arrival {
	struct frame_head head;
	const uint64_t *word;
};

CLT_INLINE bool link_peek_past(const struct link *link, uint32_t skipped, struct arrival *arrival)
{
	uint32_t sequence = link->rx.consumed + skipped;
	const struct frame *slot = &link->rx.ring[sequence & link->rx.mask];

	arrival->head = frame_head_unpack(atomic_load_explicit(&slot->head, memory_order_acquire));
	arrival->word = slot->word;
	return arrival->head.stamp == frame_stamp(sequence);
}

CLT_INLINE bool link_peek(const struct link *link, struct arrival *arrival)
{
	return link_peek_past(link, 0, arrival);
}

static inline uint64_t arrival_word(const struct arrival *arrival, unsigned index)
{
	return __atomic_load_n(&arrival->word[index], __ATOMIC_RELAXED);
}

static inline bool link_is_swap_offset(const struct link *link, uint64_t offset)
{
	return offset - SWAP_OFFSET < SWAP_BLOCKS && !link_is_remote(link);
}

/* NULL if the frame has not that many words, or points outside the shared memory. */
CLT_INLINE const void *link_arrival_payload(const struct link *link, const struct arrival *arrival,
					    unsigned words)
{
	size_t len = arrival->head.len;
	uint64_t offset;

	if (clt_unlikely(arrival->head.words != words))
		return NULL;
	if (len <= frame_room(words))
		return &arrival->word[words];
	offset = arrival_word(arrival, FRAME_WORDS - 1);
	if (offset < SPARE_SIZE)
		return offset + len <= SPARE_SIZE ? link->rx.spare + offset : NULL;
	if (clt_likely(offset <= sizeof(struct segment) - len))
		return link->rx.segment + offset;
	if (link_is_swap_offset(link, offset))
		return len <= BLOCK_SIZE ? link->shm->swap[offset - SWAP_OFFSET] : NULL;
	return link_is_remote(link) ? (const void *)(offset & ~LINK_BY_ADDRESS) : NULL;
}

/* Follows a FRAME_GROW with those flags, before it is consumed. False if there is no such ring. */
bool link_follow(struct link *link, unsigned flags);

/* One frame each way in turn. */
static inline bool link_is_in_dialogue(const struct link_writer *tx)
{
	return tx->burst == 1;
}

/* Fetches the lines for an answer like the frame that has come, while the program takes that in. */
CLT_INLINE void link_prepare_answer(const struct link_writer *tx, size_t len)
{
	claim_slot(tx, 0);
	claim_staging(&tx->staging, len > frame_room(0) && len <= MOST_PREPARED ? len : 0);
}

/* Asks for all the lines of a staged payload at once. A copy has only a few under way. */
CLT_INLINE void link_fetch_payload(const struct link *link, const struct arrival *arrival)
{
	const char *payload = arrival->head.words < FRAME_WORDS
				      ? link_arrival_payload(link, arrival, arrival->head.words)
				      : NULL;

	for (size_t at = 0; payload && at < arrival->head.len; at += CLT_CACHE_LINE)
		__builtin_prefetch(payload + at);
}

/* The peer's next answer is likely to be as long as this one, and to be staged right after it. */
CLT_INLINE void link_expect_another(struct link *link, const struct arrival *arrival)
{
	uint64_t offset = arrival_word(arrival, FRAME_WORDS - 1);
	const char *base = offset < SPARE_SIZE ? link->rx.spare : link->rx.segment;
	size_t len = arrival->head.len;

	link->rx.expected_len =
		len > frame_room(arrival->head.words) && len <= MOST_EXPECTED ? len : 0;
	link->rx.expected_at = (uintptr_t)base + offset + clt_align_up(len, CLT_CACHE_LINE);
}

/* Polls those lines too, so that they cross together with their frame and not after it. */
CLT_INLINE void link_poll_expected(const struct link *link)
{
	for (uint32_t at = 0; at < link->rx.expected_len; at += CLT_CACHE_LINE)
		__builtin_prefetch((const void *)(link->rx.expected_at + at));
}

/*
 * Polling flat out can take a line back from a peer that is about to write it. On Zen 3 that
 * happens to the frame's own. On Zen 5 it takes a payload of several lines, and a pause otherwise
 * adds a fifth to the latency.
 */
CLT_INLINE void link_pause_polling(const struct link *link)
{
#ifdef __x86_64__
	if (link->rx.expected_len <= LINE_PAIR && !__builtin_cpu_is("amdfam19h"))
		return;
#endif
	clt_relax();
}

static inline void link_read_ahead(const struct link *link, uint32_t slots)
{
	__builtin_prefetch(&link->rx.ring[(link->rx.consumed + slots) & link->rx.mask]);
}

static inline void link_consume(struct link *link)
{
	link->tx.burst = 0;
	link->rx.consumed++;
}

/* Tells the peer what has been consumed, and the pressure. */
static inline void link_give_credit(struct link *link)
{
	union credit credit = { .consumed = link->rx.consumed,
				.level = link->rx.level,
				.pressure = link->rx.pressure,
				.refusals = link->rx.refusals };

	atomic_store_explicit(&link->rx.own->credit, credit.bits, memory_order_release);
	if (clt_unlikely(atomic_load_explicit(&link->tx.peer->wants, memory_order_relaxed) &
			 WANT_CREDIT_BELL))
		link->ops->notify(link);
}

/*
 * 0 while more frames may come. Otherwise all that were sent can now be read, and this is
 * ESHUTDOWN for a peer that closed, ECONNRESET for one that died, or another errno value. Any
 * thread may call it.
 */
int link_end(const struct link *link);

/* Or may have died. Publishing a frame reads the same line, so this costs a sender nothing. */
static inline bool link_peer_closed(const struct link *link)
{
	return atomic_load_explicit(&link->tx.peer->closed, memory_order_relaxed);
}

/* Whether new operations must wait to hear if the peer is alive. The bell then rings. */
bool link_is_in_doubt(struct link *link);

/* Whether a neighbour's progress thread asks for that kind of wake-up. */
static inline bool link_wants_wake_up(const struct link *link, unsigned kind)
{
	return atomic_load_explicit(&link->open, memory_order_acquire) && link->neighbour &&
	       atomic_load_explicit(&link->neighbour->standby_wants, memory_order_relaxed) & kind;
}

/* Whether something that the link wants a bell for has happened. Any thread may call it. */
bool link_missed_bell(const struct link *link);

#endif
