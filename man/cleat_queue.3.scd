cleat_queue(3) "Cleat"

# NAME

cleat_queue_open, cleat_queue_close, cleat_queue_watch, cleat_queue_unwatch,
cleat_queue_read, cleat_queue_pending, cleat_queue_sync, cleat_queue_fd - be
told when a range loses its pages

# SYNOPSIS

```
#include <cleat/notifier.h>

int cleat_queue_open(unsigned flags, struct cleat_queue **queue);
int cleat_queue_close(struct cleat_queue *queue);
int cleat_queue_watch(struct cleat_queue *queue, const void *addr,
    size_t len, uint64_t cookie);
int cleat_queue_unwatch(struct cleat_queue *queue, uint64_t cookie);
int cleat_queue_read(struct cleat_queue *queue, uint64_t *cookie);
bool cleat_queue_pending(const struct cleat_queue *queue);
int cleat_queue_sync(struct cleat_queue *queue);
int cleat_queue_fd(const struct cleat_queue *queue);
```

Build with *pkg-config --cflags --libs cleat*.

# DESCRIPTION

Each consumer opens a queue of its own, and sees only its own cookies. With
CLEAT_QUEUE_PARTIAL it accepts ranges that only one source can watch. With
CLEAT_QUEUE_PRIVATE it accepts only private anonymous memory, since pages that
are taken out of a file give no cookie.

*cleat_queue_watch*() watches the pages that a range touches. When any of them is
unmapped, replaced or discarded, the watch fires once, and its cookie can be read
by the time that call has returned. A cookie may also come without a change.
After *cleat_queue_unwatch*() it is not read, even if it had fired.

*cleat_queue_read*() gives the oldest cookie. *cleat_queue_pending*() tells with
one load whether there may be one. *cleat_queue_fd*() gives a descriptor that
polls readable while there is; do not read or close it.

*cleat_queue_sync*() waits for changes that other threads are still making by
inline system calls. Call it first if an empty queue is to prove that an address
still has its pages.

Every call is thread-safe.

# RETURN VALUE

0, the descriptor, or a negative errno value.

*-EAGAIN*
	No cookie waits; or for a sync, changes kept coming.

*-EEXIST*, *-ENOENT*
	The cookie is in use, or is not.

*-EFAULT*, *-EBUSY*, *-ENOSPC*, *-ENOTSUP*
	As for *cleat_events_watch*(3).

*-EINVAL*, *-ENOMEM*, *-EMFILE*
	A null pointer, a bad range or flag; no memory; or no descriptor, or 1,000 queues
	and caches already.

*-ESTALE*
	This is a forked child, which can only close the queue.

# SEE ALSO

*cleat_events*(3), *cleat_cache*(3)
