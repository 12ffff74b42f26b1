#include "engine/core/peer_map.h"

#include <stdlib.h>

#include "base/sys.h"

struct views {
	uint64_t cookie; /* of the ledger */
	struct clt_loan ledger;
	LIST_HEAD(, view) list;
};

static void ring(void *link)
{
	port_ring(link);
}

static void borrow(struct channel *channel, struct clt_loan *loan, uint64_t cookie)
{
	loan->settled = ring;
	loan->context = &channel->link;
	clt_loan_start(loan, cookie);
}

static void drop(struct channel *channel, struct view *view)
{
	if (channel->view == view)
		channel->view = NULL;
	LIST_REMOVE(view, node);
	clt_loan_end(&view->loan);
	free(view);
}

void views_close(struct channel *channel)
{
	struct views *views = channel->views;
	struct view *view, *next;

	if (!views)
		return;
	LIST_FOREACH_SAFE (view, &views->list, node, next)
		drop(channel, view);
	clt_loan_end(&views->ledger);
	free(views);
	channel->views = NULL;
}

static uint64_t ledger_cookie(const struct channel *channel)
{
	return atomic_load(&channel->link.neighbour->pulse.ledger);
}

void views_sweep(struct channel *channel)
{
	struct view *view, *next;

	if (channel->views->cookie != ledger_cookie(channel)) {
		views_close(channel);
		return;
	}
	LIST_FOREACH_SAFE (view, &channel->views->list, node, next)
		if (atomic_load(&view->entry->serial) != view->serial)
			drop(channel, view);
}

/* The loan's state, for the ledger that the peer has now. */
static int borrow_ledger(struct channel *channel)
{
	uint64_t cookie = ledger_cookie(channel);
	struct views *views = channel->views;
	int state;

	if (!views || views->cookie != cookie) {
		views_close(channel);
		views = channel->views = cookie ? clt_alloc(sizeof(*views)) : NULL;
		if (!views)
			return -ENOENT;
		views->cookie = cookie;
		borrow(channel, &views->ledger, cookie);
	}
	state = atomic_load(&views->ledger.state);
	return !state && views->ledger.len != sizeof(struct clt_ledger) ? -EPROTO : state;
}

/* An entry that changes while it is read leaves a view whose serial is never seen again. */
static struct view *view_of(struct channel *channel, const struct clt_ledger *ledger,
			    const struct clt_ledger_entry *entry)
{
	uint64_t serial = atomic_load(&entry->serial);
	struct view *view;

	LIST_FOREACH (view, &channel->views->list, node)
		if (view->serial == serial)
			return view;
	view = serial ? clt_alloc(sizeof(*view)) : NULL;
	if (!view)
		return NULL;
	*view = (struct view){ .start = atomic_load(&entry->start),
			       .len = atomic_load(&entry->len),
			       .ledger = ledger,
			       .entry = entry,
			       .serial = serial };
	borrow(channel, &view->loan, atomic_load(&entry->cookie));
	LIST_INSERT_HEAD(&channel->views->list, view, node);
	return view;
}

char *view_search(struct channel *channel, struct iovec range)
{
	const struct clt_ledger_entry *entry;
	const struct clt_ledger *ledger;
	int state = borrow_ledger(channel);
	struct view *view;

	if (state)
		return state == -EINPROGRESS ? VIEW_PENDING : NULL;
	ledger = (const struct clt_ledger *)channel->views->ledger.base;
	entry = clt_ledger_find(ledger, (uintptr_t)range.iov_base, range.iov_len);
	view = entry ? view_of(channel, ledger, entry) : NULL;
	state = view ? atomic_load(&view->loan.state) : -ENOENT;
	if (state || view->loan.len < view->len)
		return state == -EINPROGRESS ? VIEW_PENDING : NULL;
	channel->view = view;
	return view_address(view, range);
}

bool view_read(struct channel *channel, const struct buffer *to, const struct buffer *from)
{
	const char *place = view_now(channel, from);

	if (!place)
		return false;
	for (size_t i = 0; i < to->count; place += to->iov[i++].iov_len)
		if (to->iov[i].iov_len)
			memcpy(to->iov[i].iov_base, place, to->iov[i].iov_len);
	/* A peer that has closed may have reused its buffer. */
	atomic_thread_fence(memory_order_acquire);
	if (link_peer_closed(&channel->link))
		return false;
	channel->engine->stats.mapped_bytes += to->len;
	return true;
}
