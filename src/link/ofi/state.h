/*
 * What the files of the remote transport share. The remote's lock covers all of it. That lock
 * comes after the engine's and before the service lock.
 *
 * Whoever holds it may work for any link, so the transport treats a link as a peer process would:
 * it touches the connection and the atomic fields, and rings the bell.
 */
#ifndef LINK_OFI_STATE_H
#define LINK_OFI_STATE_H

#include <pthread.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "base/lock.h"
#include "base/pool.h"
#include "link/iface.h"
#include "link/ofi/inner.h"
#include "link/ofi/packet.h"
#include "link/ofi/secret.h"

enum {
	ERRAND_IOV_LIMIT = 4,
	FREE_RECEIVES = 8,
	NEAR = 0, /* the engine's side of a connection */
	FAR = 1,
};

enum errand_kind {
	ERRAND_RECEIVE,
	ERRAND_SEND,
	ERRAND_LANDING,
	ERRAND_DELIVERY,
	ERRAND_DISCARD,
};

/* One operation of the inner provider. */
struct errand {
	struct fi_context2 context;
	enum errand_kind kind;
	bool done, failed, withdrawn, recalled, abandoned;
	bool is_filling; /* a receive that a packet has begun to arrive in */
	bool borrows;    /* it uses a program's buffer */
	struct peer *peer;
	TAILQ_ENTRY(errand) node;
	size_t count, len;
	uint64_t key, owner; /* of a bulk transfer */
	void *sink;          /* takes the bytes of a landing that was recalled */
	struct iovec iov[ERRAND_IOV_LIMIT];
	void *desc[ERRAND_IOV_LIMIT];
	struct cleat_region *region[ERRAND_IOV_LIMIT];
};

TAILQ_HEAD(errand_list, errand);

struct packet {
	struct errand errand;
	struct fid_mr *mr;
	bool is_copy;    /* of a short one, and no larger */
	bool is_awaited; /* it may hold the last frame of a message that was lent */
	uint32_t until;  /* the sequence number after its last frame */
	_Alignas(CLT_CACHE_LINE) struct packet_head head;
	char body[];
};

/* An entry of the inner address vector. */
struct inner_route {
	uint64_t key;
	fi_addr_t addr;
	size_t users;
};

/* The transport's place in one of a connection's rings. */
struct ring_cursor {
	uint32_t sequence, stage, stage_start;
};

enum peer_state {
	PEER_CALLING, /* no WELCOME has come yet */
	PEER_OPEN,
	PEER_REFUSED, /* it is only to be told so */
	PEER_ENDED,   /* it stays until the inner provider and the engine have let go */
};

/* The other end of a link. Times are the remote's clock. */
struct peer {
	struct remote *remote;
	struct port *port; /* NULL once that has closed */
	struct link *link; /* likewise */
	struct connection *connection;
	struct inner_route *route;
	uint64_t route_key;
	struct address name;
	enum peer_state state;
	int error;         /* a positive errno value that ends it */
	const char *cause; /* a constant text, or NULL */
	bool is_queued, end_told, is_leaving, was_refused;
	bool is_doubted; /* its connection has gone, and it has not been heard since */
	bool is_damaged; /* something was lost with that, so the link ends in any case */
	uint64_t doubted_at;
	bool is_disconnected; /* it has ended, and so has the inner provider's connection */
	size_t borrowed;      /* errands that use a program's buffer */
	struct secret secret;
	struct greeting greeting;
	uint32_t timeout_ms; /* its own, which our beats must meet */
	uint64_t active_at;  /* when frames last went either way */
	LIST_ENTRY(peer) node;
	TAILQ_ENTRY(peer) queue_node;

	struct {
		uint64_t number;
		uint32_t sequence;
		struct ring_cursor ring;
		enum packet_kind due; /* a greeting to send, or PACKET_FRAMES */
		unsigned asks;
		uint32_t asked_until, arrived;
		bool arrival_awaited, after_tail;
		size_t weight; /* of what has gone since credit was last asked for */
		union credit told;
		bool closing, closed, blocked;
		uint64_t sent_at, blocked_at, beat_at, closing_at;
		struct errand_list packed; /* the inner provider could not take them yet */
		struct errand_list posted, deliveries;
		unsigned packets_posted, deliveries_posted;
		uint32_t delivered;
	} out;

	struct {
		uint64_t number;
		uint32_t sequence;
		struct ring_cursor ring;
		unsigned asks;
		uint32_t asked_until;
		bool closed;
		uint64_t heard_at, host_heard_at;
		uint32_t delivered,
			landed;           /* bulk transfers that have left it, and that have come */
		unsigned gap_ticks;       /* in which it was heard while something was missing */
		struct errand_list early; /* packets that have overtaken another, in order */
		size_t early_count;
		struct errand_list unread; /* packets that frames in the ring point into */
		struct errand_list landings;
	} in;

	struct {
		unsigned length;
		uint64_t polls, last_ns, sent_ns;
	} burst;

	struct {
		int fd;
		uint64_t next_at;
	} probe;
};

struct keeper {
	bool starts_asleep; /* constant */
	pthread_t thread;
	bool running, stopping;
	bool watching; /* the inner provider's descriptor */
	int epoll_fd, kick_fd;
	int nap_ms;      /* how long it is asleep for, or -1 */
	unsigned alerts; /* short naps left */
	uint64_t polls_seen;
};

struct remote {
	struct clt_lock lock;
	struct inner inner;
	uint64_t polls;           /* by engines, while there is traffic */
	unsigned idle_polls;      /* since there was some */
	bool resting;             /* an engine has gone to sleep, and none has polled awake */
	size_t outstanding;       /* errands other than receives */
	size_t owned;             /* those that can be recalled */
	TAILQ_HEAD(, peer) queue; /* peers with something to send */
	struct clt_table by_number, routes;

	size_t packet_size, spare_count, receive_count;
	struct errand_list spare, abandoned;
	struct errand_list receives, filling; /* the first are counted, and taken to be free */
	bool doubts_receives;                 /* the next pump is to find out whether any is */
	struct clt_pool bulk_errands;
	bool expects_strays; /* a landing was given up although its sender may be alive */
	bool is_discarding;
	struct errand discard;

	/* A clock in milliseconds that stands still while the process is stopped. */
	uint64_t now, clock_ns, ticked_at;
	uint32_t timeout_ms, host_timeout_ms;
	uint32_t patience_ms; /* the shorter of them, or 0 if neither is set */
	int listener;         /* the socket of an inner provider over tcp, or -1 */
	uint64_t short_since; /* a connection has had no descriptor since then; otherwise 0 */
	/* The numbers of links that were lost, each by itself and by its pair of endpoints. */
	struct clt_table lost;
	bool unsettled; /* some peer may be at its end */
	size_t refusals;
	LIST_HEAD(, peer) peers;
	LIST_HEAD(, port) ports;
	struct secret secret; /* for nonces and keys */
	uint64_t draws;
	struct keeper keeper;

	/* Under the service lock. */
	const void *group;
	size_t users;
	unsigned generation;
	bool is_leaving;       /* the process is exiting */
	atomic_bool is_orphan; /* it has no user, but has peers to finish with */
	LIST_ENTRY(remote) node;
};

/* Under the service lock. */
extern LIST_HEAD(remote_list, remote) remotes;
extern atomic_uint remotes_in_burial; /* off the list, but not yet closed */

static inline bool remote_is_own(const struct remote *remote)
{
	return remote->generation == clt_service_generation();
}

static inline struct packet *packet_of(struct errand *errand)
{
	return CLT_CONTAINER(errand, struct packet, errand);
}

/* It completes with FI_ECANCELED, unless its bytes have begun to arrive. */
static inline void receive_cancel(struct remote *remote, struct errand *receive)
{
	fi_cancel(&remote->inner.ep->fid, &receive->context);
}

static inline uint64_t remote_draw(struct remote *remote)
{
	return secret_derive(remote->secret, ++remote->draws, 0);
}

static inline struct frame *cursor_slot(const struct peer *peer, unsigned writer,
					const struct ring_cursor *cursor)
{
	return &connection_ring(peer->connection, writer,
				cursor->stage)[cursor->sequence & (RING_SLOTS(cursor->stage) - 1)];
}

/* Steps past a frame of that kind. */
static inline void cursor_step(struct ring_cursor *cursor, unsigned kind)
{
	cursor->sequence++;
	if (kind == FRAME_GROW) {
		cursor->stage++;
		cursor->stage_start = cursor->sequence;
	}
}

/* What the engine has consumed, and what the peer has. */
static inline union credit side_credit(const struct peer *peer, unsigned side)
{
	return (union credit){ .bits = atomic_load_explicit(&peer->connection->side[side].credit,
							    memory_order_acquire) };
}

/* memory.c */
struct packet *packet_get(struct remote *remote);
struct packet *packet_copy(const struct packet *packet);
/* Adds a program's buffer to the errand. False if it cannot be registered. */
bool errand_borrow(struct errand *errand, struct iovec buffer, unsigned access);
void errand_give_back(struct errand *errand);
void errand_free(struct remote *remote, struct errand *errand);
void errands_free(struct remote *remote, struct errand_list *list);
void packets_destroy(struct remote *remote);

/* peer.c */
int peer_create(struct remote *remote, const struct address *name, struct peer **created);
int peer_add_link(struct peer *peer, struct port *port);
/* Takes effect in peers_settle, once all that has arrived has been read. */
void peer_fail(struct peer *peer, int error, const char *cause);
/* Its connection has gone. New operations wait until it is known whether the peer has too. */
void peer_doubt(struct peer *peer);
/* The inner provider has lost a packet or a transfer. */
void peer_damage(struct peer *peer);
/* Any packet has come from it. */
void peer_hear(struct peer *peer);
/* Sets SIDE_SUSPECT, so that the next operation calls remote_vouch. */
void peer_suspect(const struct peer *peer);
void peer_describe(const struct peer *peer, char text[LINK_TEXT_SIZE]);
void peers_settle(struct remote *remote);
/* The peer has sent its last packet. */
void peer_hear_last(struct peer *peer);
/* Gives up the errands that the inner provider will neither finish nor go on with. */
void peer_abandon_errands(struct peer *peer);
void peer_destroy(struct peer *peer);
/* Rings the bell if the port wants one of these. */
void peer_ring(const struct peer *peer, unsigned wants);

/* handshake.c */
void handshake_answer(struct remote *remote, const struct packet *packet);
bool handshake_finish(struct peer *peer, const struct packet *packet);
void handshake_prepare_beat(struct peer *peer);
/* The HELLO may have gone into a connection that was breaking. */
void handshake_call_again(struct peer *peer);
/* Sees to it that the other end, if it is alive, fails too before it takes another link. */
void handshake_note_loss(struct peer *peer);

/* pack.c */
bool pack_has_frames(const struct peer *peer);
bool pack_has_news(const struct peer *peer);
/* Fills a packet with all that is waiting and fits. */
void pack(struct peer *peer, struct packet *packet);

/* unpack.c */
void unpack(struct remote *remote, struct packet *packet);
void unpack_release(struct peer *peer);

/* bulk.c */
/* For a link that is closing. Returns whether a transfer still has a program's buffer. */
bool bulk_let_go(struct peer *peer);
/* Drops a transfer for a lost link or a dead process, which would hold up its connection. */
void bulk_discard_stray(struct remote *remote);
void bulk_landed(struct errand *landing, size_t len, int error);

/* traffic.c */
void traffic_queue(struct peer *peer);
void traffic_unqueue(struct peer *peer);
void traffic_send(struct peer *peer);
/* Packs one more packet, to be sent when it can be. False if memory is short. */
bool traffic_pack(struct peer *peer);
void traffic_send_all(struct remote *remote);
/* Returns whether there may be more to do. */
bool traffic_pump(struct remote *remote);

/* link.c */
extern const struct link_ops remote_link_ops;

/* watch.c */
enum {
	WATCH_TICK_MS = 50
};
/* Whether this process has been stopped, and the keeper has yet to catch up. */
bool watch_has_slept(const struct remote *remote);
void watch_advance_clock(struct remote *remote);
/* To be called at least once a tick while there are peers. */
void watch_peers(struct remote *remote);
void watch_stop_probing(struct peer *peer);

/* descriptors.c */
/* Finds the inner provider's connections a descriptor, or gives them up. */
void descriptors_provide(struct remote *remote);
bool descriptors_are_exhausted(const struct remote *remote);

/* remote.c */
/* Under the lock. True if it has no user or peer left: the caller then buries it, unlocked. */
bool remote_retire(struct remote *remote);
void remote_bury(struct remote *remote);

/* keeper.c */
int keeper_start(struct remote *remote, bool name_is_known);
void keeper_stop(struct remote *remote);
/* Something waits that the program may never come back for. */
void keeper_alert(struct remote *remote);
/* The program polls no more. */
void keeper_hand_over(struct remote *remote);
/* One turn of a wait that does the keeper's work itself. Lets go of the lock for a moment. */
void keeper_stand_in(struct remote *remote);

#endif
