/*
 * The transport between hosts, over an endpoint of another libfabric provider.
 *
 * A remote link has a private connection, and the transport plays its far side: it packs the
 * frames that the engine writes into packets, unpacks arriving ones into the other ring, and
 * carries credit both ways. So the engine runs the same protocols over both kinds of link.
 *
 * While traffic flows, the engine's own calls drive the inner provider. Otherwise a thread does,
 * so that a quiet network costs local traffic nothing and no frame waits for the program.
 *
 * Call these under the engine's lock.
 */
#ifndef LINK_OFI_OFI_H
#define LINK_OFI_OFI_H

#include "link/link.h"
#include "link/net_config.h"

/*
 * Sets the port's remote and the inner part of its name, and for a name that is a socket address,
 * what was left open in it. Succeeds without a remote if no network is to be had.
 */
int ofi_open(struct iface *iface);

/* Once the port has its whole name, and can take links. */
void ofi_listen(struct iface *iface);
void ofi_stop_listening(struct iface *iface);

/*
 * After the port's links have been closed. Waits until their frames have arrived, but leaves those
 * for a peer that is silent to the keeper.
 */
void ofi_close(struct iface *iface);

/* False for an endpoint that only the local transport could reach. */
bool ofi_reaches(const struct iface *iface, const struct address *peer);
int ofi_connect(struct iface *iface, const struct address *peer, struct link **link);

/* Takes in what has arrived. Sets how many calls the port may leave out. */
void ofi_poll(struct iface *iface);

/* Sends what has been gathered. */
void ofi_flush(struct iface *iface);

/* The engine is about to sleep, and polls no more. */
void ofi_rest(struct iface *iface);

/* It needs no lock. */
void ofi_read_stats(struct iface *iface, struct net_stats *stats);
void ofi_flush_cache(struct iface *iface);

/* For a link that is about to close. Returns once no buffer of the program's is in use. */
void ofi_let_go(struct link *link, bool aborts);

/* For a link with SIDE_SUSPECT. Clears that and gives true, unless the peer may indeed be gone. */
bool ofi_check_alive(struct link *link);

/* As link_describe. */
void ofi_describe(const struct link *link, char text[LINK_TEXT_SIZE]);

/* The writer has run out of room, so the peer's credit must not wait. */
void ofi_ask_for_credit(struct link *link);

/*
 * Bulk transfers go from one program's buffer to the other's. The receiver prepares a landing and
 * tells the sender its key, which no one else can guess. Landings add to link->landed in order.
 * These two give false if the inner provider cannot take the buffer. owner is 0, or a number by
 * which the buffer can be recalled.
 */
bool ofi_bulk_recv(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t *key);
bool ofi_bulk_send(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t key);

/* For a landing that the sender has declined. It still adds to link->landed. */
void ofi_withdraw(struct link *link, uint64_t key);

/*
 * Returns once the port's links have no more use for that owner's buffers. Bytes that are on their
 * way are waited for, and later ones land elsewhere. It needs no engine's lock.
 */
void ofi_recall(struct iface *iface, uint64_t owner);

#endif
