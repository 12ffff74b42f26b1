/* An operation that the program has started and that has not completed. */
#ifndef ENGINE_CORE_OP_H
#define ENGINE_CORE_OP_H

#include "engine/data/buffer.h"
#include "engine/msg/match.h"

struct channel;
struct tuner;
struct deferred;
struct mr_slot;

/* What an operation on a channel waits for. Each state is a first-in, first-out list there. */
enum op_state {
	/* Sends and accesses. */
	OP_QUEUED,       /* room on the link */
	OP_UNCONFIRMED,  /* the peer to accept the link */
	OP_UNDELIVERED,  /* the peer to consume its frames */
	OP_EAGER_ZCOPY,  /* the transport to return its buffer */
	OP_UNARRIVED,    /* its frames to reach the other host */
	OP_RTS_SENT,     /* PULL or DONE */
	OP_SENDING_DATA, /* room for its DATA */
	OP_ASKED,        /* RESULT, for a short read or an atomic that fetches */
	/* Receives that have matched an offer, and long reads. */
	OP_ACCEPTED,  /* room for its PULL */
	OP_CTS_SENT,  /* DATA */
	OP_BULK_RECV, /* the transport to fill its buffer */
	OP_READING,   /* its turn to be read directly */
	OP_COPYING,   /* its turn to be copied from a shared region */
	OP_SHARED,    /* PLACED */
	OP_FINISHED,  /* room for its DONE */
	OP_STATES,
};

/* Flags beside libfabric's, in the bits that it keeps for providers. */
#define OP_UNKNOWN_SOURCE ((uint64_t)1 << 63) /* its result's source points at an address */
#define OP_OWNS_BUFFER ((uint64_t)1 << 60)
#define OP_IS_PART ((uint64_t)1 << 61)   /* of a multi-receive buffer */
#define OP_AT_TARGET ((uint64_t)1 << 62) /* a peer's long access, whose buffer is in a region */

/* In a bit that libfabric has no use for. A posted receive gets it only when it matches. */
#define OP_ANY_SOURCE ((uint64_t)1 << 23)

/* A region as it was once seen on a peer's board. */
struct mr_ref {
	const struct mr_slot *mr_slot;
	uint64_t serial;
};

/* Where an access goes. */
struct place {
	uint64_t key, offset;
	union {
		uint64_t serial;      /* at the target, the region's */
		struct mr_ref mr_ref; /* for a long read that can be done directly */
	};
	bool counted; /* the target may want to hear of this long read */
};

/* The bytes from front up to end have yet to move. DATA raises front; direct reads lower end. */
struct rndv {
	TAILQ_ENTRY(op) node;
	struct channel *channel;
	enum op_state state : 8;
	bool no_spare_core; /* when it started: see transfer.h */
	uint32_t until;     /* the sequence number after its last frame */
	uint64_t ticket;
	uint64_t share; /* the ticket of a SHARE that is still open, or 0 */
	size_t front, end;
	uint64_t bulk_key; /* see span.h */
	struct tuner *read_directly;
	struct place place;
	struct buffer remote; /* its count is 0 if it cannot be read directly */
};

struct op {
	struct completion result; /* a send keeps its tag and data here */
	uint64_t flags;
	union {
		struct op *whole;          /* of a part */
		struct deferred *deferred; /* of a queued access */
		struct {
			size_t min_room;
			size_t users; /* its parts, and one for being posted */
		} multi;
	};
	struct buffer buffer;
	union {
		/* While it is a posted receive. Aligned, so that a search touches one line. */
		_Alignas(CLT_CACHE_LINE) struct match_entry entry;
		struct rndv rndv; /* afterwards */
	};
};

TAILQ_HEAD(op_list, op);

static inline void op_note_source(struct op *op, uint64_t source)
{
	op->flags |= source ? 0 : OP_ANY_SOURCE;
}

#endif
