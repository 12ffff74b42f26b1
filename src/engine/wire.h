/*
 * The engine's frames.
 *
 * A short message is sent at once, as MESSAGE, or as FIRST and then MORE with nothing between.
 * A long one is an OFFER, which waits for its receive. The receiver then reads the sender's memory,
 * or sends PULL to have DATA staged, or both, and ends with DONE. PULLs are served in order.
 */
#ifndef ENGINE_WIRE_H
#define ENGINE_WIRE_H

#include "link/layout.h"

enum frame_kind {
	FRAME_MESSAGE = FRAME_GROW + 1,
	FRAME_FIRST,
	FRAME_MORE,
	FRAME_OFFER, /* its payload is the sender's iovecs */
	FRAME_PULL,
	FRAME_DATA,
	FRAME_DONE,
};

enum {
	FRAME_TAGGED = 1,
	FRAME_HAS_DATA = 2
};

/* The header words of MESSAGE, FIRST and OFFER: each has one more than the last. */
enum {
	WORD_TAG,
	WORD_DATA,
	WORD_LEN,
	WORD_OFFER_TICKET
};
enum {
	MESSAGE_WORDS = 2,
	FIRST_WORDS,
	OFFER_WORDS
};

/* Those of DATA, PULL and DONE. */
enum {
	WORD_TICKET,
	WORD_PULL_LEN
};
enum {
	MORE_WORDS,
	DATA_WORDS,
	REPLY_WORDS
};

/* How full the receiver's store of unexpected messages is. It travels with the link's credit. */
enum pressure {
	PRESSURE_NONE,
	PRESSURE_OFFER, /* send headers only, where the buffer can wait */
	PRESSURE_STOP,  /* take no new sends from the program */
};

#endif
