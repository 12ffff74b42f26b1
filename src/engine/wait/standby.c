#include "engine/wait/standby.h"

#include "base/sys.h"
#include "engine/core/state.h"

enum {
	MOST_CREDIT = 32, /* that many vain wake-ups cost less than one wait for a look */
	CREDIT_PER_SERVICE = 4,
	LATELY_NS = 8 * ENGINE_LOOK_NS,
};

static struct segment *segment_of(struct engine *engine)
{
	return engine->port.staging.segment;
}

/* Returns whether there has been a round of progress since the last call. */
static bool was_attended(struct engine *engine)
{
	bool attended;

	clt_lock(&engine->lock);
	attended = !engine->unattended;
	engine->unattended = true;
	clt_unlock(&engine->lock);
	return attended;
}

/* Peers read this line with every access, so it is written only when it changes. */
static void ask_for_calls(struct engine *engine, unsigned calls)
{
	atomic_uint *wanted = &segment_of(engine)->driver_wants;

	if (atomic_load(wanted) != calls)
		atomic_store(wanted, calls);
}

static int stand_back(struct engine *engine, uint64_t driver, uint64_t now)
{
	struct stand_in *self = &engine->stand_in;
	uint64_t served = clt_peek(&engine->stats.served);

	if (self->is_back && now < self->next_look_ns)
		return ENGINE_STANDS_BACK;
	if (!self->is_back)
		atomic_store(&segment_of(engine)->driver, driver);
	else if (served != self->served)
		self->polled_until_ns = now + LATELY_NS;
	self->is_back = true;
	self->served = served;
	self->next_look_ns = now + ENGINE_LOOK_NS;
	ask_for_calls(engine, CALL_FOR_STALL | (now < self->polled_until_ns ? 0 : CALL_FOR_ACCESS));
	return ENGINE_STANDS_BACK;
}

/* Makes progress and arms. Says whether a peer was waiting for that. */
static bool take_turn(struct engine *engine, int *result)
{
	uint64_t served = clt_peek(&engine->stats.served);
	bool was_called = engine->stand_in.is_back &&
			  !(atomic_load(&segment_of(engine)->driver_wants) & CALL_FOR_STALL);

	*result = engine_arm(engine);
	was_attended(engine);
	return was_called || served != clt_peek(&engine->stats.served);
}

int engine_stand_in(struct engine *engine, uint64_t driver)
{
	struct stand_in *self = &engine->stand_in;
	uint64_t now = clt_now_ns();
	bool attended, rang, was_woken;
	int result;

	if (self->is_back && now < self->next_look_ns && !port_rang(&engine->port))
		return ENGINE_STANDS_BACK;
	attended = was_attended(engine);
	rang = port_rang(&engine->port);
	/* Otherwise the turn is for the sake of another engine. */
	was_woken = self->is_back || atomic_load(&engine->port.doorbell->summary) != BELL_ARMED;
	if (attended && was_woken && !rang && !self->credit)
		return stand_back(engine, driver, now);
	if (take_turn(engine, &result) && (rang || !attended)) {
		self->credit = self->is_back
				       ? MOST_CREDIT
				       : clt_min(self->credit + CREDIT_PER_SERVICE, MOST_CREDIT);
	} else if (attended && was_woken) {
		if (!self->credit)
			return stand_back(engine, driver, now);
		self->credit--;
	}
	self->is_back = false;
	ask_for_calls(engine, 0);
	return result;
}

bool engine_stands_back(const struct engine *engine)
{
	return engine->stand_in.is_back;
}

static void call_if_unread(struct link *link)
{
	if (link_wants_call(link, CALL_FOR_STALL) &&
	    link_peek_credit(link).consumed != link->tx.sequence)
		local_call_driver(link, CALL_FOR_STALL);
}

/* Two peers that called each other at once each send on a link of their own. */
static struct link *link_that_sends(struct link *link)
{
	const struct channel *channel = channel_of(link);

	return channel->engine->binding.one_way ? link
						: CLT_CONTAINER(channel->way_back, struct link, tx);
}

/* An offer keeps no channel busy, but a peer that was polling a moment ago is likely hot. */
void stand_in_note_stall(struct engine *engine)
{
	struct channel *channel;

	LIST_FOREACH (channel, &engine->busy, busy_node)
		call_if_unread(&channel->link);
	for (unsigned i = 0; i < engine->port.hot_count; i++)
		call_if_unread(link_that_sends(engine->port.hot[i]));
}
