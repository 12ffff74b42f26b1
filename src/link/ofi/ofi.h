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

enum {
	REMOTE_NAME_SIZE = 64
};

struct remote_config {
	bool wanted;
	bool has_key; /* the port's key holds a secret of the user's */
	char provider[REMOTE_NAME_SIZE], interface[REMOTE_NAME_SIZE]; /* empty to choose one */
	/* A peer is lost if it, or its host, is silent for this long. 0 stands for never. */
	uint32_t timeout_ms, host_timeout_ms;
	const void *group; /* ports of one group share an inner endpoint where they can */
};

struct remote_stats {
	uint64_t packets, frames; /* received */
	uint64_t cache_hits, cache_misses;
};

/*
 * Sets the port's remote and the inner part of its name, and for a name that is a socket address,
 * what was left open in it. Succeeds without a remote if no network is to be had.
 */
int remote_open(struct port *port);

/* Once the port has its whole name, and can take links. */
void remote_listen(struct port *port);
void remote_stop_listening(struct port *port);

/*
 * After the port's links have been closed. Waits until their frames have arrived, but leaves those
 * for a peer that is silent to the keeper.
 */
void remote_close(struct port *port);

/* False for an endpoint that only the local transport could reach. */
bool remote_reaches(const struct port *port, const struct address *peer);
int remote_connect(struct port *port, const struct address *peer, struct link **link);

/* Takes in what has arrived. Sets how many calls the port may leave out. */
void remote_poll(struct port *port);

/* Sends what has been gathered. */
void remote_flush(struct port *port);

/* The engine is about to sleep, and polls no more. */
void remote_rest(struct port *port);

/* It needs no lock. */
void remote_read_stats(struct port *port, struct remote_stats *stats);
void remote_flush_cache(struct port *port);

/* For a link that is about to close. Returns once no buffer of the program's is in use. */
void remote_let_go(struct link *link, bool aborts);

/* For a link with SIDE_SUSPECT. Clears that and gives true, unless the peer may indeed be gone. */
bool remote_vouch(struct link *link);

/* As link_describe. */
void remote_describe(const struct link *link, char text[LINK_TEXT_SIZE]);

/* The writer has run out of room, so the peer's credit must not wait. */
void remote_ask_for_credit(struct link *link);

/*
 * Bulk transfers go from one program's buffer to the other's. The receiver prepares a landing and
 * tells the sender its key, which no one else can guess. Landings add to link->landed in order.
 * These two give false if the inner provider cannot take the buffer. owner is 0, or a number by
 * which the buffer can be recalled.
 */
#define REMOTE_BULK_LIMIT (64 * CLT_MIB)
#define REMOTE_KEY_BIT 2 /* set in every key */
bool remote_expect(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t *key);
bool remote_deliver(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		    uint64_t key);

/* For a landing that the sender has declined. It still adds to link->landed. */
void remote_withdraw(struct link *link, uint64_t key);

/*
 * Returns once the port's links have no more use for that owner's buffers. Bytes that are on their
 * way are waited for, and later ones land elsewhere. It needs no engine's lock.
 */
void remote_recall(struct port *port, uint64_t owner);

#endif
