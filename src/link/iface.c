#include "link/iface.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/socket.h"

enum {
	RINGS_BEFORE_HOT = 4, /* with no sleep between them */
	GRACE_NS = 1000,
	PORT_NUMBER_TRIES = 16,
};

/* No later ringer will try, and an iface with no local peer has no regular tick. */
static void wake_self(struct iface *iface)
{
	int error = clt_waker_wake(iface->waker.fd, iface->socket_name);

	if (error == -EAGAIN || clt_is_shortage(error))
		clt_watch_retry(&iface->waker);
}

static void wake_again(struct clt_watch *waker)
{
	wake_self(CLT_CONTAINER(waker, struct iface, waker));
}

int iface_bind_waker(struct iface *iface)
{
	int error = clt_watch_start(&iface->waker, clt_waker_open(iface->socket_name), NULL);

	iface->waker.ready = wake_again; /* only for ticks: its input is the sleepers' */
	return error;
}

/* The first goes last, since the others ring the doorbell that it has made. */
static void close_transports(struct iface *iface, size_t first)
{
	for (size_t i = IFACE_MOST_TRANSPORTS; i-- > first;)
		if (iface->config.transports[i])
			iface->config.transports[i]->close(iface);
}

static int open_transports(struct iface *iface, const struct iface_config *config)
{
	iface->config = *config;
	for (size_t i = IFACE_MOST_TRANSPORTS; i--;) {
		int result = config->transports[i] ? config->transports[i]->open(iface) : 0;

		if (result < 0) {
			close_transports(iface, i + 1);
			return result;
		}
		if (result)
			iface->config.transports[i] = NULL;
	}
	IFACE_CALL(iface, listen);
	return 0;
}

int iface_open(struct iface *iface, const struct iface_config *config)
{
	int error = clt_service_hold();

	if (error)
		return error;
	iface->generation = clt_service_generation();
	error = open_transports(iface, config);
	/* A local endpoint may have the number that the network chose. */
	for (int i = 0; i < PORT_NUMBER_TRIES && error == -EADDRINUSE && !config->name.id; i++)
		error = open_transports(iface, config);
	if (error)
		clt_service_release();
	return error;
}

int iface_open_network(struct iface *iface, const struct transport *transport,
		       const struct net_config *config)
{
	const struct transport **place = &iface->config.transports[IFACE_MOST_TRANSPORTS - 1];
	int result;

	clt_assert(!*place);
	iface->config.remote = *config;
	result = transport->open(iface);
	if (result)
		return result < 0 ? result : 0;
	/* The service thread reads the list. */
	clt_service_lock();
	*place = transport;
	clt_service_unlock();
	transport->listen(iface);
	return 0;
}

void iface_close(struct iface *iface)
{
	struct link *link, *next;

	clt_assert(!iface->hot_count && !iface->remote_links && !iface->ring_bytes);
	clt_assert(LIST_EMPTY(&iface->staging.holders));
	IFACE_CALL(iface, stop_listening);
	LIST_FOREACH_SAFE (link, &iface->arrivals, node, next) {
		link->ops->close(link);
		free(link);
	}
	close_transports(iface, 0);
	clt_service_release();
}

static void raise_own(struct iface *iface, uint64_t summary_bit)
{
	if (doorbell_raise(iface->doorbell, summary_bit))
		wake_self(iface);
}

void iface_ring(struct link *link)
{
	if (doorbell_ring(link->iface->doorbell, link->bell))
		wake_self(link->iface);
}

void iface_rouse(struct iface *iface)
{
	if (atomic_load_explicit(&iface->doorbell->summary, memory_order_relaxed) == BELL_ARMED)
		raise_own(iface, BELL_IFACE);
}

struct link *iface_new_link(struct iface *iface)
{
	struct link *link = clt_alloc(iface->config.link_size);

	clt_assert(clt_service_is_locked());
	if (link) {
		link->iface = iface;
		link->bell = iface->next_bell++ % BELL_COUNT;
	}
	return link;
}

void iface_add_arrival(struct link *link)
{
	clt_assert(clt_service_is_locked());
	LIST_INSERT_HEAD(&link->iface->arrivals, link, node);
	raise_own(link->iface, BELL_IFACE);
}

void iface_tick(struct iface *iface, bool has_several_peers)
{
	unsigned hot_count = atomic_load_explicit(&iface->hot_count, memory_order_relaxed);
	uint64_t summary = atomic_load(&iface->doorbell->summary);

	clt_assert(clt_service_is_locked());
	/*
	 * The ringer may have been killed before it woke us, or have been short of buffers. If its
	 * bell has been answered since, the doorbell is disarmed, and no other ringer will try.
	 */
	if (summary != BELL_ARMED &&
	    (atomic_exchange(&iface->was_armed, false) || summary & BELL_ARMED))
		wake_self(iface);
	/* The link to an only peer may stay hot. */
	if (iface->wants_ticks || iface->awaits_tick || hot_count > !has_several_peers) {
		iface->awaits_tick = false;
		iface->ticked = true;
		raise_own(iface, BELL_IFACE);
	}
}

void iface_want_ticks(struct iface *iface, bool wanted)
{
	clt_service_lock();
	iface->wants_ticks = wanted;
	if (wanted)
		IFACE_CALL(iface, start_ticking);
	clt_service_unlock();
}

void iface_await_tick(struct iface *iface)
{
	clt_service_lock();
	iface->awaits_tick = true;
	IFACE_CALL(iface, start_ticking);
	clt_service_unlock();
}

bool iface_has_no_callers(struct iface *iface)
{
	bool all_accepted = true;

	clt_service_lock();
	IFACE_FOREACH (each, iface, accept_all)
		all_accepted &= (*each)->accept_all(iface);
	all_accepted &= LIST_EMPTY(&iface->arrivals);
	clt_service_unlock();
	return all_accepted;
}

static void add_link(struct link *link)
{
	LIST_INSERT_HEAD(&link->iface->by_bell[link->bell], link, node);
	link->iface->remote_links += link_is_remote(link);
}

int iface_connect(struct iface *iface, const struct address *peer, bool only_here,
		  struct link **link)
{
	bool is_reached = false;
	int error = -EHOSTUNREACH;

	IFACE_FOREACH (each, iface, connect) {
		if ((is_reached && error != -ECONNREFUSED) || (only_here && !(*each)->is_local) ||
		    !(*each)->reaches(iface, peer))
			continue;
		is_reached = true;
		error = (*each)->connect(iface, peer, link);
	}
	if (!is_reached)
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
	struct iface *iface = link->iface;
	unsigned last = iface->hot_count - 1, at = 0;

	clt_assert(link->hot && iface->hot_count);
	while (iface->hot[at] != link)
		at++;
	iface->hot[at] = iface->hot[last];
	atomic_store_explicit(&iface->hot_count, last, memory_order_relaxed);
	link->hot = false;
	link->rings = 0;
}

void iface_close_link(struct link *link)
{
	clt_assert(link->iface->ring_bytes >= link->ring_bytes);
	if (link->hot)
		drop_from_hot(link);
	LIST_REMOVE(link, node);
	link->iface->ring_bytes -= link->ring_bytes;
	link->iface->swap_blocks -= link->swap.made;
	link->iface->remote_links -= link_is_remote(link);
	staging_leave(link, !link_end(link));
	link->ops->close(link);
}

static void wait_until_stores_are_seen(void)
{
	uint64_t until = clt_now_ns() + GRACE_NS;

	while (clt_now_ns() < until)
		clt_relax();
}

/* Makes hot links quiet: all, or those that have had no frame since the last tick. */
static void make_quiet(struct iface *iface, bool all)
{
	struct link *chosen[IFACE_MOST_HOT];
	unsigned count = 0;

	for (unsigned i = 0; i < iface->hot_count; i++) {
		struct link *link = iface->hot[i];

		if (all || link->consumed_at_tick == link->rx.consumed) {
			atomic_fetch_or(&link->rx.own->wants, WANT_FRAME_BELL);
			chosen[count++] = link;
		}
		link->consumed_at_tick = link->rx.consumed;
	}
	if (count)
		wait_until_stores_are_seen();
	while (count--) {
		drop_from_hot(chosen[count]);
		if (link_missed_bell(chosen[count]))
			iface_ring(chosen[count]);
	}
}

static void note_ring(struct link *link)
{
	struct iface *iface = link->iface;
	unsigned count = iface->hot_count;
	struct arrival arrival;

	if (link->rings_epoch != iface->epoch) {
		link->rings_epoch = iface->epoch;
		link->rings = 0;
	}
	if (!link->hot && count < IFACE_MOST_HOT && atomic_load(&link->open) &&
	    link_peek(link, &arrival) && ++link->rings >= RINGS_BEFORE_HOT) {
		link->hot = true;
		iface->hot[count] = link;
		atomic_store_explicit(&iface->hot_count, count + 1, memory_order_relaxed);
	}
	set_wants(link, link->hot ? 0 : WANT_FRAME_BELL);
}

static void take_arrivals_and_tick(struct iface *iface, void (*adopt)(struct link *link))
{
	struct link_list oldest_first = LIST_HEAD_INITIALIZER(oldest_first);
	struct link *link, *next;
	bool ticked;

	clt_service_lock();
	LIST_FOREACH_SAFE (link, &iface->arrivals, node, next)
		LIST_INSERT_HEAD(&oldest_first, link, node);
	LIST_INIT(&iface->arrivals);
	ticked = iface->ticked;
	iface->ticked = false;
	clt_service_unlock();

	LIST_FOREACH_SAFE (link, &oldest_first, node, next) {
		add_link(link);
		adopt(link);
		iface_ring(link);
	}
	iface->ticks += ticked;
	if (ticked)
		make_quiet(iface, false);
}

/* Quiet links are seldom in the caches or the TLB. Asked for together, they cost two waits. */
static void fetch_links(const struct link_list by_bell[64], uint64_t rung)
{
	const struct link *link;

	for (uint64_t bits = rung; bits; bits &= bits - 1)
		if ((link = LIST_FIRST(&by_bell[__builtin_ctzll(bits)])))
			for (size_t at = 0; at <= sizeof(*link); at += CLT_CACHE_LINE)
				__builtin_prefetch((const void *)((uintptr_t)link + at), 1);
	for (uint64_t bits = rung; bits; bits &= bits - 1) {
		link = LIST_FIRST(&by_bell[__builtin_ctzll(bits)]);
		if (link && atomic_load(&link->open) && link->neighbour) {
			link_read_ahead(link, 0);
			__builtin_prefetch(&link->rx.own->wants);
			__builtin_prefetch(&link->rx.own->credit, 1);
			__builtin_prefetch(&link->tx.peer->wants);
			__builtin_prefetch(&link->neighbour->liveness);
		}
	}
}

void iface_answer(struct iface *iface, void (*adopt)(struct link *link),
		  void (*attend)(struct link *link))
{
	struct doorbell *doorbell = iface->doorbell;
	/* This disarms the doorbell too. If it was armed, its first ringer woke the sleepers. */
	uint64_t summary = atomic_exchange(&doorbell->summary, 0);
	struct link *link, *next;

	if (summary & BELL_IFACE) {
		take_arrivals_and_tick(iface, adopt);
		summary = BELL_IFACE - 1;
	}
	for (unsigned word = 0; word < BELL_WORDS; word++) {
		uint64_t bits = summary >> word & 1 ? atomic_exchange(&doorbell->word[word], 0) : 0;

		if (bits & (bits - 1))
			fetch_links(&iface->by_bell[word * 64], bits);
		for (; bits; bits &= bits - 1) {
			LIST_FOREACH_SAFE (link, &iface->by_bell[word * 64 + __builtin_ctzll(bits)],
					   node, next) {
				note_ring(link);
				attend(link);
			}
		}
	}
}

void iface_await_credit(struct link *link, union credit seen)
{
	atomic_store(&link->credit_at_sleep, seen.bits);
	if (!(atomic_fetch_or(&link->rx.own->wants, WANT_CREDIT_BELL) & WANT_CREDIT_BELL))
		wait_until_stores_are_seen();
	if (link_missed_bell(link))
		iface_ring(link);
}

bool iface_arm(struct iface *iface)
{
	uint64_t summary = 0;

	iface->epoch++;
	make_quiet(iface, true);
	if (iface_rang(iface))
		return false;
	clt_waker_clear(iface->waker.fd);
	if (iface->remote_links)
		IFACE_CALL(iface, rest);
	if (atomic_compare_exchange_strong(&iface->doorbell->summary, &summary, BELL_ARMED) ||
	    summary == BELL_ARMED) {
		atomic_store(&iface->was_armed, true);
		return true;
	}
	/* Other threads may be asleep on the descriptor that was just cleared. */
	wake_self(iface);
	return false;
}

void iface_show_core(struct iface *iface)
{
	atomic_int *shown = &iface->staging.segment->core;
	int core = sched_getcpu() + 1;

	if (atomic_load_explicit(shown, memory_order_relaxed) != core)
		atomic_store_explicit(shown, core, memory_order_relaxed);
}

bool iface_shares_core(const struct iface *iface)
{
	int core = atomic_load(&iface->staging.segment->core);
	const struct link *link;

	for (size_t bell = 0; bell < BELL_COUNT; bell++)
		LIST_FOREACH (link, &iface->by_bell[bell], node)
			if (atomic_load(&link->open) && link->neighbour &&
			    link->peer.id != iface->config.name.id &&
			    atomic_load(&link->neighbour->core) == core)
				return true;
	return false;
}

int iface_wait_fd(const struct iface *iface)
{
	return iface->waker.fd;
}

void iface_recall(struct iface *iface, uint64_t owner)
{
	IFACE_CALL(iface, recall, owner);
}

void iface_read_stats(struct iface *iface, struct net_stats *stats)
{
	*stats = (struct net_stats){ 0 };
	IFACE_CALL(iface, read_stats, stats);
}

void iface_flush_cache(struct iface *iface)
{
	IFACE_CALL(iface, flush_cache);
}

const char *iface_standby_name(char name[SOCKET_NAME_SIZE], uint64_t progress_thread)
{
	snprintf(name, SOCKET_NAME_SIZE, "thread-%016" PRIx64, progress_thread);
	return name;
}
