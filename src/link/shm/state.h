/* What the files of the local transport share. The service lock covers it. */
#ifndef LINK_SHM_STATE_H
#define LINK_SHM_STATE_H

#include "link/shm/shm.h"

enum {
	SOCKET_NAME_SIZE = 48
};

/* The other end of a link. */
struct local_peer {
	struct local *local;
	struct link *link;
	struct clt_watch socket;          /* only during the handshake */
	struct clt_watch connection_file; /* until our greeting has taken it */
	bool is_unmapped;  /* the link only carries an error, and its connection is a blank */
	int refusal;       /* the shortage for which the peer has refused us */
	bool accepted;     /* and so ours to free, until the link is delivered */
	unsigned failures; /* of the handshake, other than by shortage */
	pid_t pid;
	uint32_t announcements; /* of its pulse, at the last tick */
	/* These are constant once the link is open. */
	struct segment *segment;
	unsigned bell;
	char name[SOCKET_NAME_SIZE];
	LIST_ENTRY(local_peer) node;
};

struct local {
	struct port *port;
	struct segment *segment;
	struct clt_watch listener, waker, segment_file;
	struct clt_life life;
	LIST_HEAD(, local_peer) peers;
	unsigned turn, last_turn;          /* which of them the tick looks at closely */
	unsigned calls;                    /* handshakes that we began and that are not over */
	uint64_t call_again_ns;            /* a call has met a shortage */
	struct clt_shortage call_shortage; /* since a call last went through */
	char name[SOCKET_NAME_SIZE];
};

void local_name(char name[SOCKET_NAME_SIZE], const struct address *address);

/* Makes the peer and its link, or gives NULL. */
struct local_peer *local_peer_create(struct local *local);

/* Ends the handshake, if there is one. */
void local_peer_hang_up(struct local_peer *peer);

/* Frees the peer but not its link. */
void local_peer_destroy(struct local_peer *peer);

/* Frees both, for a link that the port never saw. */
void local_peer_abandon(struct local_peer *peer);

/* Resets the connections of all waiting callers, and listens again once it can. */
void local_turn_callers_away(struct local *local);

/* Accepts every waiting connection. Returns false if a shortage holds one up. */
bool local_accept(struct local *local);

#endif
