/*
 * A port holds an endpoint's links and says which need attention.
 *
 * A hot link is polled directly. A quiet one costs nothing: its peer rings the doorbell after each
 * frame, and wakes us if the doorbell is armed. Going quiet races with a peer that has just written
 * a frame and still saw the link as hot. A fence after every frame would close the race but halve
 * the message rate, and membarrier interrupts every process that uses it. Instead the port waits
 * longer than a store takes to land and then looks again, and the ticks of the service thread
 * ring any bell that was missed all the same, or whose ringer was killed first.
 */
#ifndef LINK_IFACE_H
#define LINK_IFACE_H

#include "link/ofi/ofi.h"

enum {
	PORT_MOST_HOT = 16
};

LIST_HEAD(link_list, link);

struct port_config {
	struct address name;
	bool port_id, has_token;
	uint64_t key;
	struct remote_config remote;
	size_t link_size; /* links are allocated this large and zeroed, for the owner to extend */
};

/* The engine's lock covers a port, but for the fields marked otherwise. */
struct port {
	struct doorbell *doorbell;
	atomic_uint hot_count; /* the tick reads it */
	uint32_t remote_links;
	uint32_t remote_skips;    /* rounds that need not poll the network */
	bool gathering, gathered; /* frames for other hosts wait for the end of the round */
	struct link *hot[PORT_MOST_HOT];
	uint32_t epoch; /* counts sleeps */
	uint32_t ticks; /* counts those that were reported */
	size_t ring_bytes;
	uint64_t next_shrink_ns;
	struct port_config config;             /* constant */
	struct local *local;                   /* constant */
	struct remote *remote;                 /* constant; NULL if other hosts cannot be reached */
	LIST_ENTRY(port) remote_node;          /* under the remote's lock */
	struct remote_stats remote_counts;     /* likewise */
	unsigned generation;                   /* constant */
	atomic_bool was_armed;                 /* since a tick last found it otherwise */
	struct link_list arrivals;             /* under the service lock */
	unsigned next_bell;                    /* likewise */
	bool ticked, wants_ticks, awaits_tick; /* likewise */
	struct staging staging;
	struct link_list by_bell[BELL_COUNT];
};

/* The port starts zeroed. */
int port_open(struct port *port, const struct port_config *config);

/* After its links have been closed. */
void port_close(struct port *port);

/* True in a forked child, which must leave the port alone. */
static inline bool port_is_inherited(const struct port *port)
{
	return port->generation != clt_service_generation();
}

/*
 * The link takes frames at once, and they arrive with no further call. May give -EAGAIN. With
 * only_here, the network is not tried.
 */
int port_connect(struct port *port, const struct address *peer, bool only_here, struct link **link);

/* The owner frees the link afterwards. */
void port_close_link(struct link *link);

/* Around a round of progress, for a port with remote links. */
static inline void port_begin_round(struct port *port)
{
	if (!port->remote_skips--)
		remote_poll(port);
	port->gathering = true;
}

static inline void port_end_round(struct port *port)
{
	port->gathering = false;
	if (port->gathered)
		remote_flush(port);
}

static inline bool port_rang(const struct port *port)
{
	return atomic_load_explicit(&port->doorbell->summary, memory_order_relaxed) & ~BELL_ARMED;
}

/* Reports new links, then each link that may need attention. attend may close its link. */
CLT_NOINLINE void port_answer(struct port *port, void (*adopt)(struct link *link),
			      void (*attend)(struct link *link));

/* While they are wanted, the port rings at every tick. */
void port_want_ticks(struct port *port, bool wanted);

/* Has it ring at the next one. */
void port_await_tick(struct port *port);

/* Whether every link that a peer has made so far has been reported. If not, a bell will come. */
bool port_is_settled(struct port *port);

/* Has a link attended to again. Any thread may call it. */
void port_ring(struct link *link);

/* Asks for a bell when the credit differs from the one seen, until the link is next attended. */
void port_await_credit(struct link *link, union credit seen);

/* Returns false if there is work. Otherwise the descriptor turns readable at the next bell. */
bool port_arm(struct port *port);
int port_wait_fd(const struct port *port);

/* Wakes whoever sleeps on the port, since what they wait for has changed. */
void port_rouse(struct port *port);

/* Tells neighbours which core the caller is on. It needs no lock. */
void port_show_core(struct port *port);

/* Whether a neighbour last showed the same. */
bool port_shares_core(const struct port *port);

/* For transports, under the service lock. */
struct link *port_new_link(struct port *port);
void port_deliver(struct link *link);
void port_tick(struct port *port, bool has_several_peers);

#endif
