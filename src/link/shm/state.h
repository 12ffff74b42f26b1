/*
 * The transport between processes on one host. A link is a memfd that both ends map. A socket
 * carries it across, with each end's segment, and is then closed: a link holds no descriptor.
 *
 * The service lock covers all that is here.
 */
#ifndef LINK_SHM_STATE_H
#define LINK_SHM_STATE_H

#include "link/iface.h"

/* The other end of a link. */
struct shm_peer {
	struct shm *shm;
	struct link *link;
	struct clt_watch socket;        /* only during the handshake */
	struct clt_watch link_shm_file; /* until our HELLO has taken it */
	bool is_unmapped;       /* the link only carries an error, and its link_shm is a blank */
	int refusal;            /* the shortage for which the peer has refused us */
	bool accepted;          /* and so ours to free, until the iface has the link */
	unsigned failures;      /* of the handshake, other than by shortage */
	uint32_t announcements; /* of its liveness word, at the last tick */
	/* These are constant once the link is open. */
	struct segment *segment;
	unsigned bell;
	char name[SOCKET_NAME_SIZE];
	LIST_ENTRY(shm_peer) node;
};

struct shm {
	struct iface *iface;
	struct segment *segment;
	struct clt_watch listener, segment_file;
	struct clt_liveness liveness;
	LIST_HEAD(, shm_peer) peers;
	unsigned turn, last_turn;          /* which of them the tick looks at closely */
	unsigned calls;                    /* handshakes that we began and that are not over */
	uint64_t call_again_ns;            /* a call has met a shortage */
	struct clt_shortage call_shortage; /* since a call last went through */
};

void shm_name(char name[SOCKET_NAME_SIZE], const struct address *address);

/* Makes the peer and its link, or gives NULL. */
struct shm_peer *shm_peer_create(struct shm *shm);

/* Ends the handshake, if there is one. */
void shm_peer_hang_up(struct shm_peer *peer);

/* Frees the peer but not its link. */
void shm_peer_destroy(struct shm_peer *peer);

/* Frees both, for a link that the iface never saw. */
void shm_peer_abandon(struct shm_peer *peer);

/* Resets the connections of all waiting callers, and listens again once it can. */
void shm_turn_callers_away(struct shm *shm);

/* Accepts every waiting connection. Returns false if a shortage holds one up. */
bool shm_accept(struct shm *shm);

/* Operations of shm_transport. */
int shm_connect(struct iface *iface, const struct address *peer, struct link **link);
void shm_start_ticking(struct iface *iface);
bool shm_accept_all(struct iface *iface);

#endif
