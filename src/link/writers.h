/*
 * Neighbours that store into our shared regions themselves. None may do so after a close has given
 * the memory back to the program.
 *
 * A writer first marks its side of the link, and then checks that it still may write. A closer
 * first takes that right away, and then waits until each mark has gone or its writer has died. A
 * long copy is not waited for while its thread is stopped, since that will check again: see
 * restart.h.
 */
#ifndef LINK_WRITERS_H
#define LINK_WRITERS_H

#include "link/iface.h"

/* Stands for every key. A region with this one is reached only by frames. */
#define ANY_KEY UINT64_MAX

/* Around a short update of the peer's region with that key. */
CLT_INLINE void writer_begin(struct link *link, uint64_t key)
{
	atomic_store(&link->rx.own->writing, key + 1);
}

CLT_INLINE void writer_end(struct link *link)
{
	atomic_store_explicit(&link->rx.own->writing, 0, memory_order_release);
}

/* Copies into that region. False if its slot no longer has the serial, or the peer closed. */
bool writer_copy(struct link *link, char *to, const struct iovec *from, size_t count, uint64_t key,
		 const struct mr_slot *mr_slot, uint64_t serial);

/* Copies into the buffer of the peer's receive. False if the peer has closed. */
bool writer_place(struct link *link, char *to, const char *from, size_t len);

/* Whether that peer, or any neighbour, is updating the region with that key. */
bool writer_is_in(const struct link *link, uint64_t key);
bool writers_are_in(struct iface *iface, uint64_t key);

/* One turn of a wait for writers, counted from 0. */
void writers_pause(unsigned turn);

/* For a link that we have just closed. Returns when its peer will store nothing more. */
void writer_await(const struct link *link);

#endif
