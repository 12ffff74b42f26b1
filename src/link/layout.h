/*
 * What two processes share. Any change here or in engine/core/wire.h needs a new LAYOUT_VERSION.
 * Nothing here is a bool, since a peer could store any byte in it.
 */
#ifndef LINK_LAYOUT_H
#define LINK_LAYOUT_H

#include "ipc/service.h"

enum {
	LAYOUT_VERSION = 8,
	FRAME_WORDS = 7,
	/* The link's own kind. Later frames are in the next ring, or in ring flags - 1. */
	FRAME_GROW = 0,
	RING_LEVELS = 6,
	LAST_REQUEST_LEVEL = 3, /* only replies grow a ring past it */
	FIRST_RING_SLOTS = 16,
	BLOCK_SIZE = 16 * 1024, /* also the longest payload */
	BLOCK_COUNT = 128,
	SPARE_SIZE = 4096,
	SWAP_BLOCKS = 40,
	SWAP_OFFSET = 1 << 30, /* a payload at this offset or above is in that block of swap */
	MR_SLOTS = 2048,
	MR_SLOT_WORDS = 12,
	DEVICE_EXPORTS = 1024,
	BELL_WORDS = 7,
	BELL_COUNT = BELL_WORDS * 64,
	LINE_PAIR = 2 * CLT_CACHE_LINE, /* processors fetch lines in pairs */
};

struct frame_head {
	uint16_t stamp; /* frame_stamp() of its sequence number: the ready flag */
	uint8_t kind, flags;
	uint16_t words; /* of header; the payload follows them if it fits */
	uint16_t len;   /* of payload */
};

/* A payload that does not fit is staged, and the last word holds its offset. */
struct frame {
	_Atomic uint64_t head;
	uint64_t word[FRAME_WORDS];
};

_Static_assert(sizeof(struct frame) == CLT_CACHE_LINE, "a small message is one cache line");

/* By shifts, since building a word in memory would stall the load that reads it back. */
static inline uint64_t frame_head_pack(struct frame_head head)
{
	return head.stamp | (uint64_t)head.kind << 16 | (uint64_t)head.flags << 24 |
	       (uint64_t)head.words << 32 | (uint64_t)head.len << 48;
}

static inline struct frame_head frame_head_unpack(uint64_t bits)
{
	return (struct frame_head){ bits, bits >> 16, bits >> 24, bits >> 32, bits >> 48 };
}

/* Never 0, and different from that of any earlier frame left in the slot. */
static inline uint16_t frame_stamp(uint32_t sequence)
{
	return (uint16_t)(sequence | 0x8000);
}

static inline size_t frame_room(unsigned words)
{
	return (FRAME_WORDS - words) * sizeof(uint64_t);
}

/* What a reader tells its writer, in one store. */
union credit {
	struct {
		uint32_t consumed; /* frames */
		uint8_t level;
		uint8_t pressure;  /* the engine's flow control */
		uint16_t refusals; /* frames of that kind which the engine has written */
	};
	uint64_t bits;
};

enum {
	WANT_FRAME_BELL = 1,
	WANT_CREDIT_BELL = 2
};

/* The kinds of request that their sender can withdraw: see revoke.h. */
enum revoke_word {
	REVOKE_SHORT_READS,
	REVOKE_LONG_READS,
	REVOKE_SHARES,
	REVOKE_WORDS
};

/* What a side's closed may hold. Any value but 0 keeps the other end off its fast paths. */
enum {
	SIDE_CLOSED = 1,    /* in good order; otherwise it has the errno value of the cause */
	SIDE_SUSPECT = 128, /* added by the other end's own transport: this one may have died */
};

/* Written only by its own end, but for the revoke words and SIDE_SUSPECT. */
struct link_side {
	_Alignas(LINE_PAIR) _Atomic uint64_t credit;
	_Alignas(LINE_PAIR) atomic_uint wants;
	atomic_uchar closed;
	_Alignas(LINE_PAIR) _Atomic uint64_t revoke_word[REVOKE_WORDS];
	atomic_uint fetching; /* the other end's messages that are matched and not yet whole */
	/* The marks of writers.h: a thread's ID, and a key plus one. */
	atomic_int copier;
	_Atomic uint64_t writing;
};

#define RING_SLOTS(level) ((uint32_t)FIRST_RING_SLOTS << 2 * (level))
#define RING_START(level) ((RING_SLOTS(level) - RING_SLOTS(1)) / 3)

/* One memfd for each link. It is sparse: a link that is little used touches only the first page. */
struct link_shm {
	struct link_side side[2];
	struct frame first_ring[2][FIRST_RING_SLOTS];
	struct {
		_Alignas(4096) char spare[SPARE_SIZE]; /* staging beside the pool */
		struct frame rings[RING_START(RING_LEVELS)];
	} from[2];
	_Alignas(4096) char swap[SWAP_BLOCKS][BLOCK_SIZE]; /* see swap.h */
};

static inline struct frame *link_shm_ring(struct link_shm *shm, unsigned writer, unsigned level)
{
	return level ? &shm->from[writer].rings[RING_START(level)] : shm->first_ring[writer];
}

/* Bits of a doorbell's summary, above those that stand for its words. */
enum {
	BELL_IFACE = 1 << BELL_WORDS, /* for the iface itself: a new link, or a tick */
	BELL_ARMED = BELL_IFACE << 1
};

struct doorbell {
	_Atomic uint64_t summary;
	_Atomic uint64_t word[BELL_WORDS];
};

/* One of the endpoint's memory regions: see engine/rma/mr_table.h. */
struct mr_slot {
	_Alignas(LINE_PAIR) _Atomic uint64_t serial;
	_Atomic uint64_t key, word[MR_SLOT_WORDS];
};

/* When a peer is to wake a progress thread on standby: see engine/wait/standby.c. */
enum {
	WAKE_FOR_RMA = 1,
	WAKE_FOR_STALL = 2
};

/* One memfd for each endpoint. All its peers map it, and write doorbell and standby_wants. */
struct segment {
	struct doorbell doorbell;
	_Alignas(LINE_PAIR) struct clt_liveness_word liveness;
	atomic_uchar mr_table_in_use;
	atomic_uint standby_wants;           /* a peer that calls takes its bit out */
	_Atomic uint64_t progress_thread;    /* the number in the name of its socket */
	_Alignas(LINE_PAIR) atomic_int core; /* one more than where its owner last polled, or 0 */
	_Alignas(4096) char blocks[BLOCK_COUNT][BLOCK_SIZE];
	struct mr_slot mr_table[MR_SLOTS];
	_Atomic uint64_t device_exports[DEVICE_EXPORTS]; /* see engine/device/ipc.h */
};

_Static_assert(offsetof(struct segment, blocks) >= SPARE_SIZE, "low offsets mean the spare");
_Static_assert(sizeof(struct segment) <= SWAP_OFFSET, "high ones mean a block of swap");

/* Returns whether the owner is asleep and the caller must wake it. */
static inline bool doorbell_raise(struct doorbell *doorbell, uint64_t summary_bit)
{
	return atomic_fetch_or(&doorbell->summary, summary_bit) == BELL_ARMED;
}

static inline bool doorbell_ring(struct doorbell *doorbell, unsigned bell)
{
	atomic_fetch_or(&doorbell->word[bell / 64], (uint64_t)1 << bell % 64);
	return doorbell_raise(doorbell, (uint64_t)1 << bell / 64);
}

#endif
