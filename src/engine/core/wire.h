/*
 * The engine's frames.
 *
 * A short message is sent at once, as MESSAGE, or as FIRST and then MORE with nothing between. A
 * long one is an RTS, which waits for its receive. The receiver then reads the sender's memory, or
 * sends CTS to have DATA staged, or both, and ends with FIN. Each CTS is served in order. A
 * short message whose sender awaits its match is an RTS that brings the bytes, and gets only FIN.
 *
 * A short WRITE, or an ATOMIC that fetches nothing, has no answer: it has succeeded once the credit
 * covers it, unless a REFUSAL names it. The credit counts refusals, so that none is missed. A short
 * READ, or an ATOMIC that fetches, is answered by RESULT, perhaps in pieces.
 *
 * A write of up to the eager size is the same, in WRITE_PARTs with nothing between them. A longer
 * one is a WRITE_RTS, received like any RTS. A long read is a READ_CTS, served like a CTS but under
 * the reader's ticket. TOUCHED tells of an RMA operation that its initiator has finished.
 */
#ifndef ENGINE_CORE_WIRE_H
#define ENGINE_CORE_WIRE_H

#include "link/layout.h"

enum frame_kind {
	FRAME_MESSAGE = FRAME_GROW + 1,
	FRAME_FIRST,
	FRAME_MORE,
	FRAME_RTS, /* its payload is the sender's iovecs, or with FRAME_HAS_BYTES the message */
	FRAME_CTS,
	FRAME_DATA,
	FRAME_FIN,
	FRAME_SHARE, /* see rndv/shared.h */
	FRAME_PLACED,
	FRAME_RESULT,
	FRAME_REFUSAL,
	FRAME_BULK_CTS, /* rndv/net.h has these two */
	FRAME_DECLINE,
	/* These start an RMA operation. */
	FRAME_WRITE,
	FRAME_WRITE_PART,
	FRAME_WRITE_RTS,
	FRAME_READ,
	FRAME_READ_CTS,
	FRAME_ATOMIC, /* its payload is the operands, and then the comparands */
	FRAME_TOUCHED,
	FRAME_QUERY, /* order.h has these two */
	FRAME_ANSWER,
	FRAME_WAKE,   /* only rings the doorbell */
	FRAME_EXPORT, /* see rndv/device.h */
};

enum {
	FRAME_TAGGED = 1,
	FRAME_HAS_DATA = 2,
	FRAME_READS = 4,
	FRAME_WRITES = 8,
	FRAME_IS_ATOMIC = 16,
	FRAME_ABOUT_MATCHES = 32, /* a QUERY that is answered once no message is left unmatched */
	FRAME_HAS_BYTES = 64,
	FRAME_AWAITS_DELIVERY = 128, /* a message whose credit completes its send */
	FRAME_WANTS_EXPORT = 128,    /* a CTS. A READ_CTS on a host says so in its data. */
};

/* The header words of MESSAGE, FIRST and RTS: each has one more than the last. */
enum {
	WORD_TAG,
	WORD_DATA,
	WORD_LEN,
	WORD_RTS_TICKET
};
enum {
	MESSAGE_WORDS = 2,
	FIRST_WORDS,
	RTS_WORDS
};

/* Those of DATA and RESULT, and of CTS, FIN, REFUSAL, QUERY and ANSWER. */
enum {
	WORD_TICKET,
	WORD_CTS_LEN,
	WORD_ERROR = WORD_CTS_LEN,
	WORD_FETCHING = WORD_CTS_LEN,
	WORD_BULK_KEY /* of BULK_CTS */
};
enum {
	MORE_WORDS,
	DATA_WORDS,
	REPLY_WORDS,
	BULK_CTS_WORDS
};

/* Those of SHARE. PLACED has the first two: the share's own ticket, and how much was placed. */
enum {
	WORD_SHARE_LEN = WORD_TICKET + 1,
	WORD_SHARE_ADDR,
	WORD_SHARE_TICKET,
	SHARE_WORDS
};

/* Those of an RMA operation. WRITE has no shape, and a ticket of 0 if no operation waits for it. */
enum {
	WORD_KEY = WORD_TICKET + 1,
	WORD_OFFSET,
	WORD_RMA_DATA,
	WORD_SHAPE
};
enum {
	WRITE_WORDS = WORD_SHAPE,
	RMA_WORDS
};

union shape {
	struct {
		uint64_t len : 48, op : 8, type : 8;
	};
	uint64_t bits;
};

/* Keeps a reader's tickets apart from those of the peer's own RTS frames. */
#define READER_TICKET ((uint64_t)1 << 63)

enum {
	RESULT_PIECE = 32 /* fits in its frame, and holds whole elements of every type */
};

/* How full the receiver's store of unexpected messages is. It travels with the link's credit. */
enum pressure {
	PRESSURE_NONE,
	PRESSURE_RNDV, /* send headers only, where the buffer can wait */
	PRESSURE_STOP, /* start no more sends: see backlog.h */
};

#endif
