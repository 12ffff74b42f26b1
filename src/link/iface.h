/*
 * An iface holds an endpoint's links and says which need attention.
 *
 * A hot link is polled directly. A quiet one costs nothing: its peer rings the doorbell after each
 * frame, and wakes us if the doorbell is armed. Going quiet races with a peer that has just written
 * a frame and still saw the link as hot. A fence after every frame would close the race but halve
 * the message rate, and membarrier interrupts every process that uses it. Instead the iface waits
 * longer than a store takes to be seen and then looks again, and the ticks of the service thread
 * ring any bell that was missed all the same, or whose ringer was killed first.
 */
#ifndef LINK_IFACE_H
#define LINK_IFACE_H

#include "link/link.h"
#include "link/net_config.h"

enum {
	IFACE_MOST_HOT = 32,
	IFACE_MOST_TRANSPORTS = 2,
	SOCKET_NAME_SIZE = 48
};

LIST_HEAD(link_list, link);

struct iface_config {
	/* The preferred first. They open last first, so the first completes the name. */
	const struct transport *transports[IFACE_MOST_TRANSPORTS];
	struct address name;
	bool port_id, has_token;
	uint64_t key;
	struct net_config remote;
	size_t eager_size, remote_eager_size;
	size_t link_size; /* links are allocated this large and zeroed, for the owner to extend */
};

/* The engine's lock covers an iface, but for the fields marked otherwise. */
struct iface {
	struct doorbell *doorbell;
	atomic_uint hot_count; /* the tick reads it */
	uint32_t remote_links;
	uint32_t net_skips;       /* rounds that need not poll the network */
	bool gathering, gathered; /* frames for other hosts wait for the end of the round */
	struct link *hot[IFACE_MOST_HOT];
	uint32_t epoch; /* counts sleeps */
	uint32_t ticks; /* counts those that were reported */
	size_t ring_bytes;
	unsigned swap_blocks; /* that its links have made */
	uint64_t next_shrink_ns;
	struct iface_config config;         /* constant */
	struct clt_watch waker;             /* sleepers wait on it; the local transport binds it */
	char socket_name[SOCKET_NAME_SIZE]; /* constant */
	void *local_state, *net_state;      /* constant; the transports' own */
	LIST_ENTRY(iface) net_node;         /* under the network transport's lock */
	struct net_stats net_counts;        /* likewise */
	unsigned generation;                /* constant */
	atomic_bool was_armed;              /* since a tick last found it otherwise */
	struct link_list arrivals;          /* under the service lock */
	unsigned next_bell;                 /* likewise */
	bool ticked, wants_ticks, awaits_tick; /* likewise */
	struct staging staging;
	struct link_list by_bell[BELL_COUNT];
};

/* The iface's copy of the list has NULL in place of a transport that is not open. */
#define IFACE_FOREACH(each, iface, op)                                                             \
	for (const struct transport *const *(each) = (iface)->config.transports;                   \
	     (each) < (iface)->config.transports + IFACE_MOST_TRANSPORTS; (each)++)                \
		if (*(each) && (*(each))->op)
#define IFACE_CALL(iface, op, ...)                                                                 \
	IFACE_FOREACH (each, iface, op)                                                            \
	(*each)->op(iface, ##__VA_ARGS__)

/* The iface starts zeroed. */
int iface_open(struct iface *iface, const struct iface_config *config);

/* Opens the last transport, which had no part when the iface opened. */
int iface_open_network(struct iface *iface, const struct transport *transport,
		       const struct net_config *config);

/* After its links have been closed. */
void iface_close(struct iface *iface);

/* True in a forked child, which must leave the iface alone. */
static inline bool iface_is_inherited(const struct iface *iface)
{
	return iface->generation != clt_service_generation();
}

/*
 * The link takes frames at once, and they arrive with no further call. May give -EAGAIN. With
 * only_here, the network is not tried.
 */
int iface_connect(struct iface *iface, const struct address *peer, bool only_here,
		  struct link **link);

/* The owner frees the link afterwards. */
void iface_close_link(struct link *link);

/* Around a round of progress, for an iface with remote links. */
static inline void iface_begin_round(struct iface *iface)
{
	if (!iface->net_skips--)
		IFACE_CALL(iface, poll);
	iface->gathering = true;
}

static inline void iface_end_round(struct iface *iface)
{
	iface->gathering = false;
	if (iface->gathered)
		IFACE_CALL(iface, flush);
}

static inline bool iface_rang(const struct iface *iface)
{
	return atomic_load_explicit(&iface->doorbell->summary, memory_order_relaxed) & ~BELL_ARMED;
}

/* Reports new links, then each link that may need attention. attend may close its link. */
CLT_NOINLINE void iface_answer(struct iface *iface, void (*adopt)(struct link *link),
			       void (*attend)(struct link *link));

/* While they are wanted, the iface rings at every tick. */
void iface_want_ticks(struct iface *iface, bool wanted);

/* Has it ring at the next one. */
void iface_await_tick(struct iface *iface);

/* Whether every link that a peer has made so far has been reported. If not, a bell will come. */
bool iface_has_no_callers(struct iface *iface);

/* Has a link attended to again. Any thread may call it. */
void iface_ring(struct link *link);

/* Asks for a bell when the credit differs from the one seen, until the link is next attended. */
void iface_await_credit(struct link *link, union credit seen);

/* Returns false if there is work. Otherwise the descriptor turns readable at the next bell. */
bool iface_arm(struct iface *iface);
int iface_wait_fd(const struct iface *iface);

/* Wakes whoever sleeps on the iface, since what they wait for has changed. */
void iface_rouse(struct iface *iface);

/* Tells neighbours which core the caller is on. It needs no lock. */
void iface_show_core(struct iface *iface);

/* Whether a neighbour last showed the same. */
bool iface_shares_core(const struct iface *iface);

/*
 * Returns once no link has more use for the buffers of that owner's bulk transfers. Bytes that are
 * on their way are waited for, and later ones go elsewhere. It needs no engine's lock.
 */
void iface_recall(struct iface *iface, uint64_t owner);

/* The first needs no lock. */
void iface_read_stats(struct iface *iface, struct net_stats *stats);
void iface_flush_cache(struct iface *iface);

/* The name of the socket by which peers wake the progress thread with that number. */
const char *iface_standby_name(char name[SOCKET_NAME_SIZE], uint64_t progress_thread);

/* For transports, under the service lock. */
int iface_bind_waker(struct iface *iface);
struct link *iface_new_link(struct iface *iface);
void iface_add_arrival(struct link *link);
void iface_tick(struct iface *iface, bool has_several_peers);

#endif
