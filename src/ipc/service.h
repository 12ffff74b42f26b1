/*
 * The process's one service thread. It sleeps until a socket or a tick needs it, so that the data
 * path makes no system call. Callbacks run under the service lock, which comes after every other
 * lock, and which fork takes.
 */
#ifndef CLT_IPC_SERVICE_H
#define CLT_IPC_SERVICE_H

#include <bsd/sys/queue.h>
#include <linux/futex.h>
#include <stdatomic.h>

#include "base/assert.h"
#include "ipc/shortage.h"

enum {
	CLT_SERVICE_TICK_MS = 40
};

/* The thread runs between the first hold and the last release. Call these without the lock. */
int clt_service_hold(void);
void clt_service_release(void);

/* Differs in a forked child, where the parent's watches and liveness words are void. */
unsigned clt_service_generation(void);

void clt_service_lock(void);
void clt_service_unlock(void);

/* For assertions only: whether the calling thread has the lock. */
bool clt_service_is_locked(void);

/* A descriptor that the service owns, and that a forked child loses. */
struct clt_watch {
	int fd;
	/* Called when input arrives; it reads all that there is. May be NULL. */
	void (*ready)(struct clt_watch *watch);
	atomic_bool again;            /* set by ready, to be called at the next tick too */
	struct clt_shortage shortage; /* for ready's own use */
	LIST_ENTRY(clt_watch) node;
};

/* Under the lock. Takes fd, also when it fails; passes on a negative one as the error. */
int clt_watch_start(struct clt_watch *watch, int fd, void (*ready)(struct clt_watch *watch));

/* Under the lock. Gives ready to a watch that began without. If this fails, only ticks call it. */
int clt_watch_arm(struct clt_watch *watch, void (*ready)(struct clt_watch *watch));

/* Under the lock, from any thread. Has ready called at the next tick. */
void clt_watch_again(struct clt_watch *watch);

/* The same with or without the lock, at the price of a system call. */
void clt_watch_retry(struct clt_watch *watch);

/* Under the lock. Closes the descriptor and sets it to -1. Ticks go on. */
void clt_watch_close(struct clt_watch *watch);

/* Under the lock. Does nothing to a zeroed watch. At a tick, a callback stops only its own. */
void clt_watch_stop(struct clt_watch *watch);

/*
 * A word in shared memory that the kernel marks when this process dies or execs, before its
 * process ID can be reused. It is a robust futex that the service thread holds. So peers learn of
 * a death with one load, with no descriptor, in any namespace, and whatever children remain.
 */
struct clt_liveness_word {
	struct robust_list kernel_node;
	_Atomic uint32_t word;
	_Atomic uint32_t announcements; /* counts the changes to the export table */
	_Atomic uint64_t export_table;  /* its cookie (shared/export_table.h), or 0 */
};

struct clt_liveness {
	struct clt_liveness_word *word;
	TAILQ_ENTRY(clt_liveness) node;
};

/* Under the lock. The kernel follows a limited number: past it, -EMFILE. */
int clt_liveness_begin(struct clt_liveness *liveness, struct clt_liveness_word *word);
void clt_liveness_end(struct clt_liveness *liveness);

/* Writes the cookie into every liveness word, now and from now on. Takes the lock. */
void clt_liveness_announce(uint64_t export_table);

static inline bool clt_liveness_has_ended(const struct clt_liveness_word *word)
{
	return atomic_load(&word->word) & FUTEX_OWNER_DIED;
}

#endif
