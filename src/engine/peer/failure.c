#include "engine/peer/failure.h"

#include <inttypes.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "engine/msg/match_queues.h"

struct sought {
	LIST_ENTRY(sought) node;
	uint64_t source;
	struct address address; /* only its id, if it came with its error */
	int error;              /* positive, once the source is known to be gone */
	bool awaited;
};

static struct sought *find_or_add(struct engine *engine, uint64_t source)
{
	struct search *search = &engine->search;
	struct sought *sought = clt_table_get(&search->by_source, source);

	if (sought)
		return sought;
	sought = clt_alloc(sizeof(*sought));
	if (!sought || clt_table_set(&search->by_source, source, sought)) {
		free(sought);
		return NULL;
	}
	if (LIST_EMPTY(&search->list))
		port_want_ticks(&engine->port, true);
	sought->source = source;
	LIST_INSERT_HEAD(&search->list, sought, node);
	return sought;
}

static void drop(struct engine *engine, struct sought *sought)
{
	routes_forget(engine, sought->source);
	clt_table_remove(&engine->search.by_source, sought->source);
	LIST_REMOVE(sought, node);
	free(sought);
	if (LIST_EMPTY(&engine->search.list))
		port_want_ticks(&engine->port, false);
}

static bool has_closed_for_good(struct engine *engine, uint64_t source, uint64_t id)
{
	return id > ADDRESS_MAX_PORT && departure_fate(engine, source) == ESHUTDOWN;
}

int seek_source(struct engine *engine, const struct address *address)
{
	uint64_t source = address_source(address);
	struct sought *sought;

	if (has_closed_for_good(engine, source, address->id))
		return 0;
	sought = find_or_add(LIST_FIRST(&engine->home->members), source);
	if (!sought)
		return -FI_ENOMEM;
	sought->address = *address;
	sought->address.context = 0; /* the one that exists from the start */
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

	if (!inbox_fail_receives_from(engine, source, error))
		return;
	LIST_FOREACH (member, &engine->home->members, member_node)
		departure_told(member, source, member == engine ? FI_RECV : 0);
}

/* Whether the link only asked for a source on another host, which may have closed in good order. */
static bool went_unanswered(const struct channel *channel, int error)
{
	const struct link *link = &channel->link;

	return link->remote && error == ECONNREFUSED && !link->tx.sequence &&
	       channel->id > ADDRESS_MAX_PORT && !departure_fate(channel->engine, channel->source);
}

void seek_after_end(struct channel *channel, int error)
{
	struct engine *engine = channel->engine;
	struct sought *sought;

	if (error == ESHUTDOWN || may_yet_come(engine, channel->source, channel->id, error) ||
	    went_unanswered(channel, error))
		return;
	sought = find_or_add(engine, channel->source);
	if (sought) {
		sought->address.id = channel->id;
		sought->error = error;
	} else {
		fail_receives(engine, channel->source, error);
	}
}

/* From here on, that link's end speaks for the source. */
static void drop_linked(struct engine *engine)
{
	const struct channel *channel;
	const struct engine *member;
	struct sought *sought;

	LIST_FOREACH (member, &engine->home->members, member_node)
		LIST_FOREACH (channel, &member->channels, node)
			if ((sought = clt_table_get(&engine->search.by_source, channel->source)))
				drop(engine, sought);
}

static void mark_awaited(struct engine *engine)
{
	const struct clt_table *by_source = &engine->search.by_source;
	size_t unmarked = by_source->count;

	for (size_t tagged = 0; tagged < 2; tagged++) {
		const struct match_entry *entry =
			TAILQ_FIRST(&engine->home->inbox.posted[tagged].entries);

		for (; entry && unmarked; entry = TAILQ_NEXT(entry, order)) {
			struct sought *sought = clt_table_get(by_source, entry->key.source);

			if (sought && !sought->awaited) {
				sought->awaited = true;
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

static void call(struct engine *engine, struct sought *sought)
{
	const struct address *address = &sought->address;
	struct channel *channel;
	int error = departure_fate(engine, sought->source);

	if (departure_is_break(error) || has_closed_for_good(engine, sought->source, address->id)) {
		sought->error = error;
		return;
	}
	error = -channel_connect(engine, address, &channel);
	if (!error) {
		drop(engine, sought);
	} else if (means_gone(error) && !may_yet_come(engine, sought->source, address->id, error)) {
		clt_warn("receives wait for endpoint %" PRIu64 ", which cannot be reached: %s",
			 address->id, strerror(error));
		sought->error = error;
	}
}

static void call_awaited(struct engine *engine)
{
	struct sought *sought, *next;

	drop_linked(engine);
	mark_awaited(engine);
	LIST_FOREACH_SAFE (sought, &engine->search.list, node, next) {
		bool awaited = sought->awaited;

		sought->awaited = false;
		if (!awaited)
			drop(engine, sought);
		else if (!sought->error)
			call(engine, sought);
	}
}

/* A peer's last messages may be on a link that has yet to be accepted, or to be drained. */
static void fail_receives_from_the_gone(struct engine *engine)
{
	struct sought *sought, *next;
	struct engine *member;

	LIST_FOREACH (member, &engine->home->members, member_node)
		if (!port_is_settled(&member->port))
			return;
	drop_linked(engine);
	LIST_FOREACH_SAFE (sought, &engine->search.list, node, next) {
		if (!sought->error)
			continue;
		if (!has_closed_for_good(engine, sought->source, sought->address.id))
			fail_receives(engine, sought->source, sought->error);
		drop(engine, sought);
	}
}

void seek_run(struct engine *engine)
{
	struct search *search = &engine->search;
	const struct sought *sought;

	if (search->ticks_seen != engine->port.ticks) {
		search->ticks_seen = engine->port.ticks;
		call_awaited(engine);
	}
	LIST_FOREACH (sought, &search->list, node)
		if (sought->error)
			break;
	if (sought)
		fail_receives_from_the_gone(engine);
}

void seek_stop(struct engine *engine)
{
	struct search *search = &engine->search;
	struct sought *sought, *next;

	/* The next receives have another engine seek what this one knew of. */
	for (size_t i = 0; i < ROUTE_COUNT; i++)
		engine->home->routes[i].version = 0;
	LIST_FOREACH_SAFE (sought, &search->list, node, next)
		free(sought);
	clt_table_clear(&search->by_source);
}
