#include "engine/peer/failure.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "engine/msg/match_queues.h"
#include "engine/peer/connect.h"
#include "engine/peer/departure.h"

struct awaited_peer {
	LIST_ENTRY(awaited_peer) node;
	uint64_t source;
	struct address address; /* only its id, if it came with its error */
	int error;              /* positive, once the source is known to be gone */
	bool has_receive;
	uint32_t grace_ticks;      /* left before the error counts */
	char peer[LINK_TEXT_SIZE]; /* empty, unless there was a grace period */
};

static struct awaited_peer *find_or_add(struct engine *engine, uint64_t source)
{
	struct peer_failure *self = &engine->failure;
	struct awaited_peer *awaited = clt_table_get(&self->by_source, source);

	if (awaited)
		return awaited;
	awaited = clt_alloc(sizeof(*awaited));
	if (!awaited || clt_table_set(&self->by_source, source, awaited)) {
		free(awaited);
		return NULL;
	}
	if (LIST_EMPTY(&self->list))
		iface_want_ticks(&engine->iface, true);
	awaited->source = source;
	LIST_INSERT_HEAD(&self->list, awaited, node);
	return awaited;
}

static void drop(struct engine *engine, struct awaited_peer *awaited)
{
	routes_forget(engine, awaited->source);
	clt_table_remove(&engine->failure.by_source, awaited->source);
	LIST_REMOVE(awaited, node);
	free(awaited);
	if (LIST_EMPTY(&engine->failure.list))
		iface_want_ticks(&engine->iface, false);
}

static bool has_closed_for_good(struct engine *engine, uint64_t source, uint64_t id)
{
	return id > ADDRESS_MAX_PORT && departure_fate(engine, source) == ESHUTDOWN;
}

int peer_failure_await(struct engine *engine, const struct address *address)
{
	uint64_t source = address_source(address);
	struct awaited_peer *awaited;

	if (has_closed_for_good(engine, source, address->id))
		return 0;
	awaited = find_or_add(LIST_FIRST(&engine->srx->members), source);
	if (!awaited)
		return -FI_ENOMEM;
	awaited->address = *address;
	awaited->address.context = 0; /* the one that exists from the start */
	return 0;
}

static bool may_yet_come(struct engine *engine, uint64_t source, uint64_t id, int error)
{
	int fate = departure_fate(engine, source);

	return error == ECONNREFUSED && id <= ADDRESS_MAX_PORT && (!fate || fate == ESHUTDOWN);
}

static void fail_receives(struct engine *engine, uint64_t source, int error)
{
	struct engine *member;

	if (!posted_fail_from(engine, source, error))
		return;
	LIST_FOREACH (member, &engine->srx->members, member_node)
		departure_told(member, source, member == engine ? FI_RECV : 0);
}

/* A call that carried nothing was refused by another host. That is a death or an orderly close. */
static bool went_unanswered(const struct channel *channel, int error)
{
	const struct link *link = &channel->link;

	return link_is_remote(link) && error == ECONNREFUSED && !link->tx.sequence &&
	       channel->id > ADDRESS_MAX_PORT && !departure_fate(channel->engine, channel->source);
}

/* 0 if the user wants no time-out. */
static uint32_t grace_ticks(const struct engine *engine)
{
	const struct net_config *net = &engine->iface.config.remote;
	uint32_t ms = net->host_timeout_ms ? net->host_timeout_ms : net->timeout_ms;

	return ms ? ms / CLT_SERVICE_TICK_MS + 1 : 0;
}

void peer_failure_note_end(struct channel *channel, int error)
{
	struct engine *engine = channel->engine;
	bool may_have_closed = went_unanswered(channel, error);
	uint32_t grace = may_have_closed ? grace_ticks(engine) : 0;
	struct awaited_peer *awaited;

	if (error == ESHUTDOWN || may_yet_come(engine, channel->source, channel->id, error) ||
	    (may_have_closed && !grace))
		return;
	awaited = find_or_add(engine, channel->source);
	if (!awaited) {
		fail_receives(engine, channel->source, error);
		return;
	}
	awaited->address.id = channel->id;
	awaited->error = error;
	awaited->grace_ticks = grace;
	snprintf(awaited->peer, sizeof(awaited->peer), "%s", grace ? channel->departure.peer : "");
}

/* From here on, that link's end speaks for the source. */
static void drop_linked(struct engine *engine)
{
	const struct channel *channel;
	const struct engine *member;
	struct awaited_peer *awaited;

	LIST_FOREACH (member, &engine->srx->members, member_node)
		LIST_FOREACH (channel, &member->channels, node)
			if ((awaited = clt_table_get(&engine->failure.by_source, channel->source)))
				drop(engine, awaited);
}

static void mark_awaited(struct engine *engine)
{
	const struct clt_table *by_source = &engine->failure.by_source;
	size_t unmarked = by_source->count;

	for (size_t tagged = 0; tagged < 2; tagged++) {
		const struct match_entry *entry =
			TAILQ_FIRST(&engine->srx->queues.posted[tagged].entries);

		for (; entry && unmarked; entry = TAILQ_NEXT(entry, order)) {
			struct awaited_peer *awaited = clt_table_get(by_source, entry->key.source);

			if (awaited && !awaited->has_receive) {
				awaited->has_receive = true;
				unmarked--;
			}
		}
	}
}

/* A lack of descriptors shows only once it has lasted. */
static bool means_gone(int error)
{
	return error == ECONNREFUSED || error == ECONNRESET || error == EACCES ||
	       error == EHOSTUNREACH || error == EMFILE || error == ENFILE;
}

static void call(struct engine *engine, struct awaited_peer *awaited)
{
	const struct address *address = &awaited->address;
	struct channel *channel;
	int error = departure_fate(engine, awaited->source);

	if (departure_is_break(error) ||
	    has_closed_for_good(engine, awaited->source, address->id)) {
		awaited->error = error;
		return;
	}
	error = -channel_open(engine, address, false, &channel);
	if (!error) {
		drop(engine, awaited);
	} else if (means_gone(error) &&
		   !may_yet_come(engine, awaited->source, address->id, error)) {
		clt_warn("receives wait for endpoint %" PRIu64 ", which cannot be reached: %s",
			 address->id, strerror(error));
		awaited->error = error;
	}
}

static void call_awaited(struct engine *engine)
{
	struct awaited_peer *awaited, *next;

	drop_linked(engine);
	mark_awaited(engine);
	LIST_FOREACH_SAFE (awaited, &engine->failure.list, node, next) {
		bool has_receive = awaited->has_receive;

		awaited->has_receive = false;
		if (!has_receive)
			drop(engine, awaited);
		else if (!awaited->error)
			call(engine, awaited);
		else if (awaited->grace_ticks && !--awaited->grace_ticks)
			clt_gave_up("gave up on receives from %s: it has died or closed",
				    awaited->peer);
	}
}

static bool is_gone(const struct awaited_peer *awaited)
{
	return awaited->error && !awaited->grace_ticks;
}

/* A peer's last messages may be on a link that has yet to be accepted, or to be drained. */
static void fail_receives_from_the_gone(struct engine *engine)
{
	struct awaited_peer *awaited, *next;
	struct engine *member;

	LIST_FOREACH (member, &engine->srx->members, member_node)
		if (!iface_has_no_callers(&member->iface))
			return;
	drop_linked(engine);
	LIST_FOREACH_SAFE (awaited, &engine->failure.list, node, next) {
		if (!is_gone(awaited))
			continue;
		if (!has_closed_for_good(engine, awaited->source, awaited->address.id))
			fail_receives(engine, awaited->source, awaited->error);
		drop(engine, awaited);
	}
}

void peer_failure_run(struct engine *engine)
{
	struct peer_failure *self = &engine->failure;
	const struct awaited_peer *awaited;

	if (self->ticks_seen != engine->iface.ticks) {
		self->ticks_seen = engine->iface.ticks;
		call_awaited(engine);
	}
	LIST_FOREACH (awaited, &self->list, node)
		if (is_gone(awaited))
			break;
	if (awaited)
		fail_receives_from_the_gone(engine);
}

void peer_failure_stop(struct engine *engine)
{
	struct peer_failure *self = &engine->failure;
	struct awaited_peer *awaited, *next;

	/* The next receives make another engine await the sources that this one did. */
	for (size_t i = 0; i < ROUTE_COUNT; i++)
		engine->srx->routes[i].version = 0;
	LIST_FOREACH_SAFE (awaited, &self->list, node, next)
		free(awaited);
	clt_table_clear(&self->by_source);
}
