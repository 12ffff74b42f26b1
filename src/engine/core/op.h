/* An operation that the program has started and that has not completed. */
#ifndef ENGINE_CORE_OP_H
#define ENGINE_CORE_OP_H

#include "engine/engine.h"
#include "engine/msg/state.h"
#include "link/layout.h"

struct channel;
struct tuner;
struct deferred;

/* What an operation on a channel waits for. Each state is a first-in, first-out list there. */
enum op_state {
	/* Sends and RMA operations. */
	OP_QUEUED,       /* room on the link */
	OP_UNCONFIRMED,  /* the peer to accept the link */
	OP_UNDELIVERED,  /* the peer to consume its frames */
	OP_EAGER_ZCOPY,  /* the transport to return its buffer */
	OP_UNARRIVED,    /* its frames to reach the other host */
	OP_RTS_SENT,     /* CTS or FIN */
	OP_SENDING_DATA, /* room for its DATA */
	OP_ASKED,        /* RESULT, for a short read or an atomic that fetches */
	/* Receives that have matched an RTS, and long reads. */
	OP_ACCEPTED,  /* room for its CTS */
	OP_CTS_SENT,  /* DATA */
	OP_BULK_RECV, /* the transport to fill its buffer */
	OP_READING,   /* its turn to be read directly */
	OP_COPYING,   /* its turn to be copied from a shared region */
	OP_SHARED,    /* PLACED */
	OP_IMPORTING, /* its copy from the peer's device memory */
	OP_FINISHED,  /* room for its FIN */
	OP_UPLOADING, /* its copies to device memory; it is an eager message's receive */
	OP_STATES,
};

/* Flags beside those of engine.h. */
#define OP_ANY_SOURCE ((uint64_t)1 << 62)     /* a posted receive gets it only when it matches */
#define OP_UNKNOWN_SOURCE ((uint64_t)1 << 63) /* its result's source points at an address */

/* With one of these, it is a peer's long RMA operation, and its buffer is in a region. */
#define OP_AT_TARGET (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* What differs among operations. Through this, a lower folder calls the one that made them. */
struct op_ops {
	/* Frees it and reports its result. It is on no list. */
	void (*complete)(struct engine *engine, struct op *op);
	/* At the head of OP_QUEUED: takes it from there, or gives false if it cannot start yet. */
	bool (*start)(struct channel *channel, struct op *op);
	/* Optional. What a rendezvous sends in place of CTS and FIN. False if it has to wait. */
	bool (*put_cts)(struct channel *channel, struct op *op, size_t bulk_len);
	bool (*put_fin)(struct channel *channel, struct op *op);
	/* Optional. Around each use of its buffer. False means that nothing more may move. */
	bool (*enter)(struct op *op);
	void (*leave)(struct op *op);
};

/* A region as it was once seen in a peer's MR table. */
struct mr_ref {
	const struct mr_slot *mr_slot;
	uint64_t serial;
};

/* Whether the region is still open, and has been since its slot was read. */
static inline bool mr_ref_holds(struct mr_ref mr_ref)
{
	return atomic_load(&mr_ref.mr_slot->serial) == mr_ref.serial;
}

/* Where an RMA operation goes. */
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
	bool no_spare_core; /* when it started: see rndv.h */
	bool is_mapped;     /* its source is in a shared region that we have mapped */
	bool wants_export;  /* its CTS says so: see rndv/device.h */
	uint32_t until;     /* the sequence number after its last frame */
	uint64_t ticket;
	uint64_t share; /* the ticket of a SHARE that is still open, or 0 */
	size_t front, end;
	uint64_t bulk_key; /* see rndv/net.h */
	struct tuner *read_directly;
	struct place place;
	struct buffer remote; /* its count is 0 if it cannot be read directly */
};

struct op {
	struct completion result; /* a send keeps its tag and data here */
	uint64_t flags;
	const struct op_ops *ops; /* a posted receive gets them only when it matches */
	union {
		struct op *whole;          /* of a part */
		struct deferred *deferred; /* of a queued RMA operation */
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

/* A multi-receive buffer has the flag, but only its parts have device buffers. */
static inline bool op_is_on_device(const struct op *op)
{
	return op->flags & FI_HMEM && !op->buffer.count;
}

static inline bool op_enter(struct op *op)
{
	return !op->ops->enter || op->ops->enter(op);
}

static inline void op_leave(struct op *op)
{
	if (op->ops->leave)
		op->ops->leave(op);
}

#endif
