#include "link/iface.h"

#include <sched.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "inspect/usage.h"
#include "link/shm/shm.h"

enum {
	RINGS_BEFORE_HOT = 4, /* with no sleep between them */
	GRACE_NS = 1000,
	PORT_NUMBER_TRIES = 16,
};

static int open_transports(struct port *port, const struct port_config *config)
{
	int error;

	port->config = *config;
	error = remote_open(port);
	if (!error)
		error = local_open(port);
	if (port->remote && error)
		remote_close(port);
	else if (port->remote)
		remote_listen(port);
	return error;
}

int port_open(struct port *port, const struct port_config *config)
{
	int error = clt_service_hold();

	if (error)
		return error;
	clt_witness_tell(CLT_DEED_OPENED);
	port->generation = clt_service_generation();
	error = open_transports(port, config);
	/* A local endpoint may have the number that the network chose. */
	for (int i = 0; i < PORT_NUMBER_TRIES && error == -EADDRINUSE && !config->name.id; i++)
		error = open_transports(port, config);
	if (error)
		clt_service_release();
	return error;
}

void port_close(struct port *port)
{
	struct link *link, *next;

	local_stop_listening(port->local);
	if (port->remote)
		remote_stop_listening(port);
	LIST_FOREACH_SAFE (link, &port->arrivals, node, next) {
		link->ops->close(link);
		free(link);
	}
	if (port->remote)
		remote_close(port);
	local_close(port->local);
	clt_service_release();
}

static void raise_own(struct port *port, uint64_t summary_bit)
{
	if (doorbell_raise(port->doorbell, summary_bit))
		local_wake_self(port->local);
}

void port_ring(struct link *link)
{
	if (doorbell_ring(link->port->doorbell, link->bell))
		local_wake_self(link->port->local);
}

void port_rouse(struct port *port)
{
	if (atomic_load_explicit(&port->doorbell->summary, memory_order_relaxed) == BELL_ARMED)
		raise_own(port, BELL_MAIL);
}

struct link *port_new_link(struct port *port)
{
	struct link *link = clt_alloc(port->config.link_size);

	if (link) {
		link->port = port;
		link->bell = port->next_bell++ % BELL_COUNT;
	}
	return link;
}

void port_deliver(struct link *link)
{
	LIST_INSERT_HEAD(&link->port->arrivals, link, node);
	raise_own(link->port, BELL_MAIL);
}

void port_tick(struct port *port, bool has_several_peers)
{
	unsigned hot_count = atomic_load_explicit(&port->hot_count, memory_order_relaxed);
	uint64_t summary = atomic_load(&port->doorbell->summary);

	/*
	 * The ringer may have been killed before it woke us, or have been short of buffers. If its
	 * bell has been answered since, the doorbell is disarmed, and no other ringer will try.
	 */
	if (summary != BELL_ARMED &&
	    (atomic_exchange(&port->was_armed, false) || summary & BELL_ARMED))
		local_wake_self(port->local);
	/* The link to an only peer may stay hot. */
	if (port->wants_ticks || port->awaits_tick || hot_count > !has_several_peers) {
		port->awaits_tick = false;
		port->ticked = true;
		raise_own(port, BELL_MAIL);
	}
}

void port_want_ticks(struct port *port, bool wanted)
{
	clt_service_lock();
	port->wants_ticks = wanted;
	if (wanted)
		local_start_ticking(port->local);
	clt_service_unlock();
}

void port_await_tick(struct port *port)
{
	clt_service_lock();
	port->awaits_tick = true;
	local_start_ticking(port->local);
	clt_service_unlock();
}

bool port_is_settled(struct port *port)
{
	bool settled;

	clt_service_lock();
	settled = local_settle(port->local) && LIST_EMPTY(&port->arrivals);
	clt_service_unlock();
	return settled;
}

static void add_link(struct link *link)
{
	LIST_INSERT_HEAD(&link->port->by_bell[link->bell], link, node);
	link->port->remote_links += link->remote;
}

int port_connect(struct port *port, const struct address *peer, bool only_here, struct link **link)
{
	bool is_here = peer->host == address_this_host();
	int error = is_here ? local_connect(port->local, peer, link) : -EHOSTUNREACH;

	if (!only_here && (!is_here || error == -ECONNREFUSED) && remote_reaches(port, peer))
		error = remote_connect(port, peer, link);
	else if (!is_here)
		clt_warn("the peer is on another host, and one of the two is local only");
	if (!error)
		add_link(*link);
	return error;
}

static void set_wants(struct link *link, unsigned wants)
{
	if (atomic_load_explicit(&link->rx.own->wants, memory_order_relaxed) != wants)
		atomic_store(&link->rx.own->wants, wants);
}

static void drop_from_hot(struct link *link)
{
	struct port *port = link->port;
	unsigned last = port->hot_count - 1, at = 0;

	while (port->hot[at] != link)
		at++;
	port->hot[at] = port->hot[last];
	atomic_store_explicit(&port->hot_count, last, memory_order_relaxed);
	link->hot = false;
	link->rings = 0;
}

void port_close_link(struct link *link)
{
	if (link->hot)
		drop_from_hot(link);
	LIST_REMOVE(link, node);
	link->port->ring_bytes -= link->ring_bytes;
	link->port->remote_links -= link->remote;
	staging_leave(link, !link_end(link));
	link->ops->close(link);
}

static void wait_for_stores_to_land(void)
{
	uint64_t until = clt_now_ns() + GRACE_NS;

	while (clt_now_ns() < until)
		clt_relax();
}

/* Makes hot links quiet: all, or those that have had no frame since the last tick. */
static void quieten(struct port *port, bool all)
{
	struct link *chosen[PORT_MOST_HOT];
	unsigned count = 0;

	for (unsigned i = 0; i < port->hot_count; i++) {
		struct link *link = port->hot[i];

		if (all || link->consumed_at_tick == link->rx.consumed) {
			atomic_fetch_or(&link->rx.own->wants, WANT_FRAME_BELL);
			chosen[count++] = link;
		}
		link->consumed_at_tick = link->rx.consumed;
	}
	if (count)
		wait_for_stores_to_land();
	while (count--) {
		drop_from_hot(chosen[count]);
		if (link_missed_bell(chosen[count]))
			port_ring(chosen[count]);
	}
}

static void note_ring(struct link *link)
{
	struct port *port = link->port;
	unsigned count = port->hot_count;
	struct arrival arrival;

	if (link->rings_epoch != port->epoch) {
		link->rings_epoch = port->epoch;
		link->rings = 0;
	}
	if (!link->hot && count < PORT_MOST_HOT && atomic_load(&link->open) &&
	    link_peek(link, &arrival) && ++link->rings >= RINGS_BEFORE_HOT) {
		link->hot = true;
		port->hot[count] = link;
		atomic_store_explicit(&port->hot_count, count + 1, memory_order_relaxed);
	}
	set_wants(link, link->hot ? 0 : WANT_FRAME_BELL);
}

static void read_mail(struct port *port, void (*adopt)(struct link *link))
{
	struct link_list oldest_first = LIST_HEAD_INITIALIZER(oldest_first);
	struct link *link, *next;
	bool ticked;

	clt_service_lock();
	LIST_FOREACH_SAFE (link, &port->arrivals, node, next)
		LIST_INSERT_HEAD(&oldest_first, link, node);
	LIST_INIT(&port->arrivals);
	ticked = port->ticked;
	port->ticked = false;
	clt_service_unlock();

	LIST_FOREACH_SAFE (link, &oldest_first, node, next) {
		add_link(link);
		adopt(link);
		port_ring(link);
	}
	port->ticks += ticked;
	if (ticked)
		quieten(port, false);
}

void port_answer(struct port *port, void (*adopt)(struct link *link),
		 void (*attend)(struct link *link))
{
	struct doorbell *doorbell = port->doorbell;
	/* This disarms the doorbell too. If it was armed, its first ringer woke the sleepers. */
	uint64_t summary = atomic_exchange(&doorbell->summary, 0);
	struct link *link, *next;

	if (summary & BELL_MAIL) {
		read_mail(port, adopt);
		summary = BELL_MAIL - 1;
	}
	for (unsigned word = 0; word < BELL_WORDS; word++) {
		uint64_t bits = summary >> word & 1 ? atomic_exchange(&doorbell->word[word], 0) : 0;

		for (; bits; bits &= bits - 1) {
			LIST_FOREACH_SAFE (link, &port->by_bell[word * 64 + __builtin_ctzll(bits)],
					   node, next) {
				note_ring(link);
				attend(link);
			}
		}
	}
}

void port_await_credit(struct link *link, union credit seen)
{
	atomic_store(&link->credit_at_sleep, seen.bits);
	if (!(atomic_fetch_or(&link->rx.own->wants, WANT_CREDIT_BELL) & WANT_CREDIT_BELL))
		wait_for_stores_to_land();
	if (link_missed_bell(link))
		port_ring(link);
}

bool port_arm(struct port *port)
{
	uint64_t summary = 0;

	port->epoch++;
	quieten(port, true);
	if (port_rang(port))
		return false;
	local_clear_wake(port->local);
	if (port->remote_links)
		remote_rest(port);
	if (atomic_compare_exchange_strong(&port->doorbell->summary, &summary, BELL_ARMED) ||
	    summary == BELL_ARMED) {
		atomic_store(&port->was_armed, true);
		return true;
	}
	/* Other threads may be asleep on the descriptor that was just cleared. */
	local_wake_self(port->local);
	return false;
}

void port_show_core(struct port *port)
{
	atomic_int *shown = &port->staging.segment->core;
	int core = sched_getcpu() + 1;

	if (atomic_load_explicit(shown, memory_order_relaxed) != core)
		atomic_store_explicit(shown, core, memory_order_relaxed);
}

bool port_shares_core(const struct port *port)
{
	int core = atomic_load(&port->staging.segment->core);
	const struct link *link;

	for (size_t bell = 0; bell < BELL_COUNT; bell++)
		LIST_FOREACH (link, &port->by_bell[bell], node)
			if (atomic_load(&link->open) && link->neighbour &&
			    link->peer.id != port->config.name.id &&
			    atomic_load(&link->neighbour->core) == core)
				return true;
	return false;
}

int port_wait_fd(const struct port *port)
{
	return local_wait_fd(port->local);
}
