/*
 * Descriptors that are kept open only to be closed when the process has no other, so that first
 * contacts still go through. The reserve exists while the service thread runs, whose ticks refill
 * it. Any thread may call these, with or without the service lock.
 */
#ifndef CLT_IPC_RESERVE_H
#define CLT_IPC_RESERVE_H

#include <errno.h>

#include "base/util.h"

/* How much of the reserve each use leaves. Whatever has begun can then always end. */
enum clt_reserve_floor {
	CLT_FLOOR_NONE = 0,    /* for a descriptor that is closed without waiting for anyone */
	CLT_FLOOR_ACCEPT = 2,  /* leaves room for those of a HELLO */
	CLT_FLOOR_CALL = 4,    /* leaves room to accept, since our callee may be calling us */
	CLT_FLOOR_LASTING = 6, /* leaves room to call */
	CLT_RESERVE_SIZE = 16,
};

/*
 * Closes one if the result is -EMFILE or -ENFILE and the floor allows it. True means that the call
 * which gave the result should be made again.
 */
bool clt_reserve_spend(long result, enum clt_reserve_floor floor);

/*
 * For code that makes its descriptors out of our sight, such as an inner provider. Closes up to
 * count of them, down to CLT_FLOOR_LASTING, and returns how many. They are taken back, if they are
 * still free, 100 ms after the last release.
 */
unsigned clt_reserve_release(unsigned count);

/* Takes back what it can at once. Returns how many the reserve then has. */
unsigned clt_reserve_refill(void);

/* Before keeping descriptors that came in a message, which may have gone below the floor. */
static inline int clt_reserve_check(void)
{
	return clt_reserve_refill() < CLT_FLOOR_LASTING ? -EMFILE : 0;
}

/* Closes a descriptor, and refills the reserve before the program can take the number. */
void clt_reserve_close(int fd);

/* For the service. The reserve writes to the eventfd when it begins to need ticks. */
void clt_reserve_start(int wake_fd);
void clt_reserve_stop(void);
bool clt_reserve_is_short(void);
void clt_reserve_before_fork(void);
void clt_reserve_after_fork(void);

#endif
