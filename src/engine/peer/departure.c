#include "engine/peer/departure.h"

#include "base/log.h"
#include "base/sys.h"
#include "engine/msg/match_queues.h"

enum {
	FIRST_SWEEP = 256
};

static int compare(const struct departure *a, const struct departure *b)
{
	return (a->source > b->source) - (a->source < b->source);
}

RB_GENERATE_INTERNAL(departure_tree, departure, node, compare, __attribute__((unused)) static)

bool departure_is_break(int error)
{
	return error && error != ESHUTDOWN && error != ECONNRESET && error != ECONNREFUSED &&
	       error != EACCES;
}

static struct channel *channel_with(struct departure *departure)
{
	return CLT_CONTAINER(departure, struct channel, departure);
}

/* A connection has one peer for life. */
static uint64_t entry_of(const struct engine *engine, uint64_t source)
{
	struct av_ops *av_ops = engine->binding.av_ops;

	return av_ops->entry ? av_ops->entry(av_ops, source) : 1;
}

static bool has_reached(const struct completions *queue, size_t mark)
{
	return mark && atomic_load(&queue->head) >= mark;
}

static bool is_untold(const struct departure *departure)
{
	return departure->must_tell && !departure->told_at[0] && !departure->told_at[1];
}

/* A peer that breaks the protocol must not be able to fail the receives of others. */
static bool concerns_wildcards(const struct departure *departure)
{
	return departure->is_break && departure->error != EPROTO && departure->error != FI_EIO;
}

static void drop(struct engine *engine, struct departure *departure)
{
	RB_REMOVE(departure_tree, &engine->departures.tree, departure);
	engine->departures.count--;
	departure->is_kept = false;
	channel_release(channel_with(departure));
}

/* Brings it up to date with what the program has done. Gives NULL if that has dropped it. */
static struct departure *review(struct engine *engine, struct departure *departure)
{
	if (has_reached(engine->binding.tx, departure->told_at[0]) ||
	    has_reached(engine->binding.rx, departure->told_at[1]))
		departure->must_tell = false;
	if (!departure->is_break || departure->must_tell ||
	    (departure->entry && departure->entry == entry_of(engine, departure->source)))
		return departure;
	drop(engine, departure);
	return NULL;
}

static struct departure *find(struct engine *engine, uint64_t source)
{
	struct departure *departure = RB_FIND(departure_tree, &engine->departures.tree,
					      &(struct departure){ .source = source });

	return departure ? review(engine, departure) : NULL;
}

/* A server must not grow with every client that it ever had. */
static void sweep(struct engine *engine)
{
	struct departures *departures = &engine->departures;
	struct departure *departure, *next;

	if (departures->count < clt_max(departures->sweep_at, FIRST_SWEEP))
		return;
	RB_FOREACH_SAFE (departure, departure_tree, &departures->tree, next)
		if (review(engine, departure) && !concerns_wildcards(departure) &&
		    !entry_of(engine, departure->source))
			drop(engine, departure);
	departures->sweep_at = 2 * departures->count;
}

static void log_once(struct departure *departure)
{
	const struct channel *channel = channel_with(departure);
	const char *cause = channel->cause ? channel->cause : atomic_load(&channel->link.cause);

	if (!cause && departure->fate == ECONNRESET && !departure->is_break)
		cause = "it has ended without closing its endpoint";
	else if (!cause && departure->error == ECONNABORTED)
		cause = "the other end has given it up";
	if (!departure->is_logged && !atomic_load(&channel->link.is_logged))
		clt_gave_up("lost the link with %s: %s", departure->peer,
			    cause ? cause : strerror(departure->error));
	departure->is_logged = true;
}

/* The other end must fail too, and may be listening on any of the pair's links. */
static void break_pair(struct engine *engine, struct departure *departure)
{
	struct channel *other;

	departure->is_break = departure->must_tell = engine->departures.any_untold = true;
	log_once(departure);
	LIST_FOREACH (other, &engine->channels, node)
		if (other->source == departure->source && !other->departure.is_noted)
			channel_abort(other, departure->error, NULL);
}

/* A call of ours that has neither opened nor taken a frame began no stream. */
static bool may_have_carried(const struct link *link)
{
	return atomic_load(&link->open) || link->tx.sequence || link->side;
}

static bool says_more(const struct departure *latest, const struct departure *known)
{
	if (known && (known->is_break || known->must_tell))
		return latest->is_break && !known->is_break;
	return latest->is_break || latest->must_tell || latest->fate;
}

void departure_note(struct channel *channel, int error)
{
	struct departure *departure = &channel->departure, *known;
	struct engine *engine = channel->engine;
	struct link *link = &channel->link;

	/* Such an engine tells its owner of every end. */
	if (departure->is_noted || engine->binding.report_departures)
		return;
	sweep(engine);
	known = find(engine, channel->source);
	*departure = (struct departure){
		.source = channel->source,
		.entry = entry_of(engine, channel->source),
		.error = error,
		.fate = atomic_load(&link->open) ? error : 0,
		.is_noted = true,
		.is_break = departure_is_break(error) && may_have_carried(link),
		/* A local handshake that gives up has said why. */
		.is_logged = !link_is_remote(link) && !atomic_load(&link->open) &&
			     clt_is_shortage(-error),
		/* An inject that was told to try again has yet to hear how that came out. */
		.must_tell = link_peek_credit(link).consumed != link->tx.sequence ||
			     channel->states & CHANNEL_IN_DOUBT,
	};
	/* A scalable endpoint outlives its other contexts. */
	if (departure->fate == ESHUTDOWN && link->peer.context)
		departure->fate = 0;
	routes_forget(engine, channel->source);
	link->ops->describe(link, departure->peer);
	if (!says_more(departure, known))
		return;
	if (known && !departure->fate && !departure->is_break) {
		departure->fate = known->fate;
		departure->is_logged = known->is_logged;
	}
	if (known)
		drop(engine, known);
	RB_INSERT(departure_tree, &engine->departures.tree, departure);
	engine->departures.count++;
	departure->is_kept = true;
	if (departure->is_break)
		break_pair(engine, departure);
}

void departure_told(struct engine *engine, uint64_t source, uint64_t direction)
{
	const struct completions *queue =
		direction == FI_RECV ? engine->binding.rx : engine->binding.tx;
	struct departure *departure = find(engine, source);
	size_t *mark;

	if (!departure)
		return;
	/* A close, and a call that no one answers, are the programs' own affairs. */
	if (departure->fate == ECONNRESET || departure->error == EACCES)
		log_once(departure);
	mark = &departure->told_at[direction == FI_RECV];
	if (!direction || !queue)
		departure->must_tell = false;
	else if (!*mark)
		*mark = atomic_load(&queue->tail);
}

int departure_meet(struct channel *channel)
{
	struct engine *engine = channel->engine;
	struct departure *departure = find(engine, channel->source);
	const struct link *old;
	bool is_same;

	if (!departure || channel->departure.is_noted)
		return 0;
	old = &channel_with(departure)->link;
	is_same = !atomic_load(&old->open) || old->peer.token == channel->link.peer.token;
	/* Over a network, a peer that is cut off can look like a dead one. */
	if (is_same && link_is_remote(&channel->link) && departure->error == ECONNRESET &&
	    departure->fate && (departure->entry || departure->must_tell)) {
		departure->error = ECONNABORTED;
		break_pair(engine, departure);
	}
	if (is_same && departure->is_break)
		return departure->error;
	departure->is_break = false;
	departure->fate = 0;
	if (!departure->must_tell)
		drop(engine, departure);
	return 0;
}

int departure_blocks_send(struct engine *engine, uint64_t source)
{
	struct departure *departure = find(engine, source);

	if (!departure)
		return 0;
	if (departure->is_break || departure->must_tell)
		return departure->error;
	/* A random name never comes back. A call to another host would take injects meanwhile. */
	return departure->fate && channel_with(departure)->id > ADDRESS_MAX_PORT &&
			       link_is_remote(&channel_with(departure)->link) &&
			       departure->entry == entry_of(engine, source)
		       ? ECONNREFUSED
		       : 0;
}

int departure_fate(struct engine *engine, uint64_t source)
{
	struct engine *member;
	int fate = 0;

	LIST_FOREACH (member, &engine->srx->members, member_node) {
		const struct departure *departure = find(member, source);

		if (departure && departure->is_break)
			return departure->error;
		if (departure && (!fate || fate == ESHUTDOWN) && departure->fate)
			fate = departure->fate;
	}
	return fate;
}

static struct departure *first_untold(struct engine *engine)
{
	struct departure *departure = NULL;

	if (engine->departures.any_untold)
		RB_FOREACH (departure, departure_tree, &engine->departures.tree)
			if (concerns_wildcards(departure) && is_untold(departure))
				break;
	engine->departures.any_untold = departure;
	return departure;
}

/* A receive that is posted later finds out at a tick, so that posting needs no test. */
void departures_tell_wildcards(struct engine *engine)
{
	struct departure *departure;

	while ((departure = first_untold(engine))) {
		if (!posted_fail_from(engine, departure->source, departure->error) &&
		    !posted_fail_from(engine, 0, departure->error)) {
			iface_await_tick(&engine->iface);
			return;
		}
		departure_told(engine, departure->source, FI_RECV);
	}
}

int departure_fails_peek(struct engine *engine, uint64_t source)
{
	struct engine *member;

	LIST_FOREACH (member, &engine->srx->members, member_node) {
		struct departure *departure = source ? find(member, source) : first_untold(member);

		if (departure && departure->is_break) {
			departure->must_tell = false;
			return departure->error;
		}
	}
	return 0;
}

void departures_destroy(struct engine *engine)
{
	while (!RB_EMPTY(&engine->departures.tree))
		drop(engine, RB_ROOT(&engine->departures.tree));
}
