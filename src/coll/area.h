/*
 * A team's shared memory. Each member has a part that it alone writes:
 *
 *   struct member_head
 *   for each peer, how many of its messages this member has taken (struct acks)
 *   a ring of slots for messages to everyone
 *   for each peer, a ring of slots
 *   staging, for the messages that do not fit in a slot
 *   in a team of two, blocks for those messages too, which belong to whoever read them last
 *
 * Any change here needs a new AREA_VERSION.
 */
#ifndef COLL_AREA_H
#define COLL_AREA_H

#include <sched.h>

#include "base/util.h"
#include "ipc/service.h"

enum {
	AREA_VERSION = 5,
	SLOT_SIZE = 2 * CLT_CACHE_LINE, /* processors fetch lines in pairs */
	SLOT_BYTES = SLOT_SIZE - 16,
	ELSEWHERE = SLOT_BYTES + 1,
	MOST_SLOTS = 128,
	FEWEST_SLOTS = 8,
	STAGING_SIZE = 512 * 1024,
	PAIR_BLOCK_SIZE = 64 * 1024,
	PAIR_BLOCKS = 8, /* of both members */
};

/* The rings that a member reads of each peer's. */
enum lane {
	LANE_PAIR,
	LANE_EVERYONE,
	LANES
};

/* An ID means the same process only within one namespace. Zeroed, it is unknown. */
struct process {
	uint64_t namespace_device, namespace_inode;
	int32_t id;
};

struct member_head {
	uint32_t version;
	bool is_host_crowded, is_whole_host; /* member 0's says these */
	atomic_int core;                     /* that it was last seen on */
	struct clt_liveness_word liveness;
	struct process process;
	_Alignas(SLOT_SIZE) cpu_set_t cores;
	_Alignas(SLOT_SIZE) _Atomic uint64_t finished; /* calls */
	_Atomic uint64_t awaiting; /* the latest call in which it lacked only the others' starts */
	/* Every member writes member 0's: see sleep.c. */
	_Alignas(SLOT_SIZE) _Atomic uint64_t sleepers[SLOT_SIZE / sizeof(uint64_t)];
};

struct acks {
	_Atomic uint32_t taken[LANES];
	_Atomic uint32_t has_declined; /* an RTS; the ack that follows publishes this */
};

enum message_kind {
	MESSAGE_LAST,
	MESSAGE_HAS_MORE, /* the same piece goes on in the next message */
	MESSAGE_RTS,      /* a struct rts, in place of a whole piece */
};

/* Where a piece is in its sender's own memory. */
struct rts {
	uint64_t address, len;
};

/* No reader is more than a ring behind, so the low bits of a number are enough. */
union slot_head {
	struct {
		uint16_t number; /* counts the ring's messages, from 1 */
		uint8_t len;     /* of the bytes in the slot, or ELSEWHERE */
		uint8_t kind;
		uint32_t taken; /* of the opposite ring, which saves a look at the acks */
	};
	uint64_t word;
};

/* Where a message is that does not fit in its slot. */
struct place {
	uint32_t len;
	uint16_t index; /* of a block, or of a line of staging */
	uint16_t is_block;
};

struct slot {
	_Atomic uint64_t head; /* it publishes the rest */
	struct place place;
	char bytes[SLOT_BYTES];
};

_Static_assert(sizeof(struct slot) == SLOT_SIZE, "a slot is a pair of lines");
_Static_assert(STAGING_SIZE / CLT_CACHE_LINE <= UINT16_MAX, "a slot can name every line");

/* Offsets within a member's part. */
struct area_layout {
	size_t acks, slots, staging, blocks, part_size;
	unsigned pair_slots;
};

#endif
