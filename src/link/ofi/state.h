/*
 * The transport between hosts, over an endpoint of another libfabric provider.
 *
 * A remote link has a private link_shm, and the transport plays its far side: it packs the
 * frames that the engine writes into packets, unpacks arriving ones into the other ring, and
 * carries credit both ways. So the engine runs the same protocols over both kinds of link.
 *
 * While traffic flows, the engine's own calls drive the inner provider. Otherwise a thread does,
 * so that a quiet network costs local traffic nothing and no frame waits for the program.
 *
 * The ofi lock covers all that is here. That lock
 * comes after the engine's and before the service lock.
 *
 * Whoever holds it may work for any link, so the transport treats a link as a peer process would:
 * it touches the link_shm and the atomic fields, and rings the bell.
 */
#ifndef LINK_OFI_STATE_H
#define LINK_OFI_STATE_H

#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>

#include "base/lock.h"
#include "base/pool.h"
#include "base/thread.h"
#include "link/iface.h"
#include "link/ofi/inner.h"
#include "link/ofi/packet.h"
#include "link/ofi/secret.h"

enum {
	INNER_IOV_LIMIT = 4,
	FREE_RECEIVES = 8,
	DEATHS_KEPT = 256,
	FAILED_RECEIVES_KEPT = 32,
	NEAR = 0, /* the engine's side of a link_shm */
	FAR = 1,
};

enum inner_op_kind {
	INNER_RECV,
	INNER_SEND,
	INNER_BULK_RECV,
	INNER_BULK_SEND,
	INNER_REST_SEND,
	INNER_DISCARD,
};

/* One operation of the inner provider. */
struct inner_op {
	struct fi_context2 context;
	enum inner_op_kind kind;
	bool done, failed, withdrawn, recalled, abandoned;
	bool is_filling; /* a receive that a packet has begun to arrive in */
	bool borrows;    /* it uses a program's buffer */
	struct peer *peer;
	TAILQ_ENTRY(inner_op) node;
	size_t count, len;
	uint64_t key, owner; /* of a bulk transfer */
	uint32_t until;  /* the sequence number after its last frame, or after the one that asks for
			    it */
	bool is_awaited; /* it may hold the last frame of a zero-copy message */
	void *sink;      /* takes the bytes of a bulk receive that has no other place for them */
	struct iovec iov[INNER_IOV_LIMIT];
	void *desc[INNER_IOV_LIMIT];
	struct cleat_region *region[INNER_IOV_LIMIT];
};

TAILQ_HEAD(inner_op_list, inner_op);

struct packet {
	struct inner_op op;
	struct fid_mr *mr;
	bool is_copy; /* of a short one, and no larger */
	_Alignas(CLT_CACHE_LINE) struct packet_head head;
	char body[];
};

/* An entry of the inner address vector. */
struct inner_route {
	uint64_t key;
	fi_addr_t addr;
	size_t users;
};

/* The transport's place in one of a link's rings. */
struct ring_cursor {
	uint32_t sequence, level, level_start;
};

/* The rest of the latest packet: see rest.c. */
struct rest {
	size_t len; /* 0 unless it is awaited */
	uint64_t key;
	unsigned kind, flags; /* of its frames, and of its packet */
	unsigned pumps_left;  /* until it gets a sink */
	struct inner_op *op;  /* NULL until it has a place */
	LIST_ENTRY(peer) node;
};

enum peer_state {
	PEER_CALLING, /* no WELCOME has come yet */
	PEER_OPEN,
	PEER_REFUSED, /* it is only to be told so */
	PEER_ENDED,   /* it stays until the inner provider and the engine have let go */
};

/* The other end of a link. Times are by ofi->now. */
struct peer {
	struct ofi *ofi;
	struct iface *iface; /* NULL once that has closed */
	struct link *link;   /* likewise */
	struct link_shm *shm;
	struct inner_route *route;
	uint64_t route_key;
	struct address name;
	enum peer_state state;
	int error;         /* a positive errno value that ends it */
	const char *cause; /* a constant text, or NULL */
	bool is_caller, is_queued, end_told, is_leaving, was_refused, wait_is_logged;
	bool reports_gap; /* our handshake said that messages before this link were lost */
	bool follows_gap; /* its handshake said so, and therefore none of its frames is taken */
	bool is_doubted;  /* its connection has gone, and it has not been heard since */
	bool is_damaged;  /* something was lost with that, so the link ends in any case */
	uint64_t doubted_at;
	uint64_t ended_at;
	bool is_disconnected; /* it has ended, and so has the inner provider's connection */
	size_t borrowed;      /* inner ops that use a program's buffer */
	struct secret secret;
	struct handshake handshake;
	uint32_t timeout_ms; /* its own, which our beats must meet */
	uint64_t active_at;  /* when frames last went either way */
	LIST_ENTRY(peer) node;
	TAILQ_ENTRY(peer) queue_node;

	struct {
		uint64_t number;
		uint32_t sequence;
		struct ring_cursor ring;
		enum packet_kind due; /* a handshake to send, or PACKET_FRAMES */
		unsigned asks;
		uint32_t asked_until, arrived;
		bool arrival_awaited, after_tail, has_injects;
		size_t weight; /* of what has gone since credit was last asked for */
		union credit told;
		bool closing, closed, blocked;
		uint64_t sent_at, blocked_at, beat_at, closing_at;
		struct inner_op_list packed; /* the inner provider could not take them yet */
		struct inner_op_list posted, bulk_sends;
		unsigned packets_posted, bulk_sends_posted;
		uint32_t bulk_sent;
	} out;

	struct {
		uint64_t number;
		uint32_t sequence;
		struct ring_cursor ring;
		unsigned asks;
		uint32_t asked_until;
		bool closed;
		uint64_t heard_at, host_heard_at;
		uint32_t bulk_sent,
			bulk_received; /* bulk transfers that have left it, and that have come */
		unsigned gap_ticks;    /* in which it was heard while something was missing */
		struct inner_op_list early; /* packets that have overtaken another, in order */
		size_t early_count;
		struct inner_op_list unread; /* packets that frames in the ring point into */
		struct inner_op_list bulk_recvs;
		struct rest rest;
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

struct net_thread {
	bool starts_asleep; /* constant */
	struct clt_thread thread;
	bool running, stopping;
	bool watching; /* the inner provider's descriptor */
	int epoll_fd, kick_fd;
	int nap_ms;      /* how long it is asleep for, or -1 */
	unsigned alerts; /* short naps left */
	uint64_t polls_seen;
};

struct ofi {
	struct clt_lock lock;
	struct inner inner;
	uint64_t polls;           /* by engines, while there is traffic */
	unsigned idle_polls;      /* since there was some */
	bool resting;             /* an engine has gone to sleep, and none has polled awake */
	size_t outstanding;       /* inner ops other than receives */
	size_t owned;             /* those that can be recalled */
	TAILQ_HEAD(, peer) queue; /* peers with something to send */
	struct clt_table by_number, routes;

	size_t packet_size, spare_count, receive_count;
	struct inner_op_list spare, abandoned;
	struct inner_op_list receives, filling; /* the first are counted, and taken to be free */
	bool doubts_receives;                   /* the next pump is to find out whether any is */
	struct inner_op *cancelled;             /* the receive with which it does so */
	struct inner_op *failed[FAILED_RECEIVES_KEPT];
	size_t failures;
	struct clt_pool bulk_ops;
	bool expects_strays; /* a bulk receive was given up, but its sender may be alive */
	bool seeks_strays, is_discarding;
	LIST_HEAD(, peer) unplaced; /* those whose rest has no place yet */
	struct inner_op discard;

	/* A clock in milliseconds that stands still while the process is stopped. */
	uint64_t now, clock_ns, ticked_at;
	uint32_t timeout_ms, host_timeout_ms;
	uint32_t patience_ms; /* the shorter of them, or 0 if neither is set */
	int listener;         /* the socket of an inner provider over tcp, or -1 */
	uint64_t short_since; /* a connection has had no descriptor since then; otherwise 0 */
	/* What handshake_note_loss remembers of lost links. */
	struct clt_table lost;
	struct death {
		uint64_t number, pair_key;
	} deaths[DEATHS_KEPT];
	size_t death_count;
	bool has_logged_version;
	bool must_reap; /* some peer may be at its end */
	size_t refusals;
	LIST_HEAD(, peer) peers;
	LIST_HEAD(, iface) ifaces;
	struct secret secret; /* for nonces and keys */
	uint64_t draws;
	struct net_thread net_thread;

	/* Under the service lock. */
	const void *group;
	size_t users;
	unsigned generation;
	bool is_leaving; /* the process is exiting */
	LIST_ENTRY(ofi) node;
	SLIST_ENTRY(ofi) exit_node;
};

/* Under the service lock. */
extern LIST_HEAD(ofi_list, ofi) ofis;
extern atomic_uint ofis_closing; /* off the list, but not yet closed */

static inline struct ofi *ofi_of(const struct iface *iface)
{
	return iface->net_state;
}

static inline bool ofi_is_own(const struct ofi *ofi)
{
	return ofi->generation == clt_service_generation();
}

static inline uint64_t peer_silence_since(const struct peer *peer, uint64_t since)
{
	return peer->ofi->now - clt_max(peer->in.heard_at, since);
}

static inline bool takes_rests(const struct ofi *ofi)
{
	return ofi->inner.is_tcp && !ofi->inner.is_rxm;
}

static inline bool rest_is_unplaced(const struct peer *peer)
{
	return peer->in.rest.len && !peer->in.rest.op;
}

static inline struct packet *packet_of(struct inner_op *op)
{
	return CLT_CONTAINER(op, struct packet, op);
}

/* It completes with FI_ECANCELED, unless its bytes have begun to arrive. */
static inline void receive_cancel(struct ofi *ofi, struct inner_op *receive)
{
	fi_cancel(&ofi->inner.ep->fid, &receive->context);
}

static inline uint64_t ofi_draw(struct ofi *ofi)
{
	return secret_derive(ofi->secret, ++ofi->draws, 0);
}

static inline struct frame *cursor_slot(const struct peer *peer, unsigned writer,
					const struct ring_cursor *cursor)
{
	return &link_shm_ring(peer->shm, writer,
			      cursor->level)[cursor->sequence & (RING_SLOTS(cursor->level) - 1)];
}

/* Steps past a frame of that kind. */
static inline void cursor_step(struct ring_cursor *cursor, unsigned kind)
{
	cursor->sequence++;
	if (kind == FRAME_GROW) {
		cursor->level++;
		cursor->level_start = cursor->sequence;
	}
}

/* What the engine has consumed, and what the peer has. */
static inline union credit side_credit(const struct peer *peer, unsigned side)
{
	return (union credit){ .bits = atomic_load_explicit(&peer->shm->side[side].credit,
							    memory_order_acquire) };
}

/* memory.c */
struct packet *packet_get(struct ofi *ofi);
struct packet *packet_copy(const struct packet *packet);
/* Adds a program's buffer to the op. False if it cannot be registered. */
bool inner_op_borrow(struct inner_op *op, struct iovec buffer, unsigned access);
void inner_op_give_back(struct inner_op *op);
/* The same for an op that never completed: its registrations go, so the device cannot go on. */
void inner_op_revoke(struct inner_op *op);
void inner_op_free(struct ofi *ofi, struct inner_op *op);
void inner_ops_free(struct ofi *ofi, struct inner_op_list *list);
void packets_destroy(struct ofi *ofi);

/* peer.c */
int peer_create(struct ofi *ofi, const struct address *name, struct peer **created);
int peer_add_link(struct peer *peer, struct iface *iface);
/* Takes effect in peers_reap, once all that has arrived has been read. */
void peer_fail(struct peer *peer, int error, const char *cause);
/* Its connection has gone. New operations wait until it is known whether the peer has too. */
void peer_doubt(struct peer *peer);
/* The inner provider has lost a packet or a transfer. */
void peer_damage(struct peer *peer);
/* Any packet has come from it. */
void peer_hear(struct peer *peer);
/* Sets SIDE_SUSPECT, so that the next operation calls ofi_check_alive. */
void peer_suspect(const struct peer *peer);
void peer_describe(const struct peer *peer, char text[LINK_TEXT_SIZE]);
/* Whether it may yet take frames that it has not confirmed. */
bool peer_has_frames_under_way(const struct peer *peer);
/* Whether a completed send could be lost if this process ended now. */
bool peer_needs_this_process(const struct peer *peer);
void peers_reap(struct ofi *ofi);
/* The peer has sent its last packet. */
void peer_hear_last(struct peer *peer);
/* Gives up the inner ops that the inner provider will neither finish nor go on with. */
void peer_abandon_ops(struct peer *peer);
/*
 * For an ended peer on an RDMA network, where a long send waits for ever for a receiver that has
 * gone. cxi cannot be made to drop one, but it ends its receives by itself.
 */
void peer_end_ops(struct peer *peer);
void peer_destroy(struct peer *peer);
/* Rings the bell if the iface wants one of these. */
void peer_ring(const struct peer *peer, unsigned wants);

/* handshake.c */
int ofi_connect(struct iface *iface, const struct address *peer, struct link **link);
void handshake_answer(struct ofi *ofi, const struct packet *packet);
bool handshake_finish(struct peer *peer, const struct packet *packet);
void handshake_prepare_beat(struct peer *peer);
/* The HELLO may have gone into a connection that was breaking. */
void handshake_call_again(struct peer *peer);
/* Sees to it that the other end, if it is alive, fails too before it takes another link. */
void handshake_note_loss(struct peer *peer);

/* pack.c */
bool pack_has_frames(const struct peer *peer);
bool pack_has_pending(const struct peer *peer);
/* Fills a packet with all that is waiting and fits. Gives its rest, or NULL. */
struct inner_op *pack(struct peer *peer, struct packet *packet);

/* unpack.c */
void unpack(struct ofi *ofi, struct packet *packet);
void unpack_release(struct peer *peer);
/* The rest has arrived. Takes its inner op. */
void unpack_rest(struct peer *peer);

/* rest.c */
/* Gives the inner op that sends those bytes behind that packet, or NULL. */
struct inner_op *rest_prepare_send(struct peer *peer, uint32_t sequence, struct iovec bytes);
/* No later packet is unpacked until it has arrived. */
void rest_await(struct peer *peer, const struct packet_head *head);
void ofi_receive_in_place(struct link *link, void *place, size_t most);
/* Once in each pump. Returns whether any still waits for its engine. */
bool rests_age(struct ofi *ofi);
/* One that has a place ends as any bulk receive does. */
void rest_give_up(struct peer *peer);

/* bulk.c. The first four are operations of transport.h. */
bool ofi_bulk_recv(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t *key);
bool ofi_bulk_send(struct link *link, const struct iovec *iov, size_t count, uint64_t owner,
		   uint64_t key);
void ofi_withdraw(struct link *link, uint64_t key);
void ofi_recall(struct iface *iface, uint64_t owner);
/* Makes a tag that the inner provider takes. */
uint64_t bulk_key(const struct ofi *ofi, uint64_t random);
/* One with no buffer gets a sink. Frees the inner op if it fails. */
bool bulk_start_recv(struct inner_op *bulk_recv);
/* For a link that is closing. Returns whether a transfer still has a program's buffer. */
bool bulk_let_go(struct peer *peer);
/*
 * Drops a transfer for a lost link or a dead process, which would hold up its connection. Every
 * completion must have been read, since any packet may announce one.
 */
void bulk_discard_stray(struct ofi *ofi);
void bulk_received(struct inner_op *bulk_recv, size_t len, int error);

/* traffic.c */
void traffic_queue(struct peer *peer);
void traffic_unqueue(struct peer *peer);
void traffic_send(struct peer *peer);
/* Packs one more packet, to be sent when it can be. False if memory is short. */
bool traffic_pack(struct peer *peer);
void traffic_send_all(struct ofi *ofi);
/* Takes no posted receive to be free any longer, so that as many more are posted. */
void traffic_replace_receives(struct ofi *ofi);
/* Returns whether there may be more to do. */
bool traffic_pump(struct ofi *ofi);

/* link.c */
extern const struct link_ops ofi_link_ops;

/* watch.c */
enum {
	WATCH_TICK_MS = 50
};
/* Whether this process has been stopped, and the net thread has yet to catch up. */
bool watch_has_slept(const struct ofi *ofi);
void watch_advance_clock(struct ofi *ofi);
/* To be called at least once a tick while there are peers. */
void watch_peers(struct ofi *ofi);
void watch_stop_probing(struct peer *peer);

/* descriptors.c */
/* Finds the inner provider's connections a descriptor, or gives them up. */
void descriptors_provide(struct ofi *ofi);
bool descriptors_are_exhausted(const struct ofi *ofi);

/* net_thread.c */
enum {
	PAUSED_AFTER_MS = 1000 /* of silence, in a wait for a peer */
};
int net_thread_start(struct ofi *ofi, bool name_is_known);
void net_thread_stop(struct ofi *ofi);
/* Something waits that the program may never come back for. */
void net_thread_alert(struct ofi *ofi);
/* The program polls no more. */
void net_thread_hand_over(struct ofi *ofi);
/*
 * One turn of a wait for that peer, which began at that time. It does the thread's work, and lets
 * go of the lock for a moment, so the peer may be gone afterwards.
 */
void net_thread_wait_for(struct peer *peer, uint64_t since);

#endif
