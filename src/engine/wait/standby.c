/*
 * When the progress thread drives an engine, and when it leaves that to the program.
 *
 * While it drives, it sleeps on the doorbell, and every frame costs its sender a system call. That
 * is wasted while the program polls. So the thread goes on only while it has credit, which it earns
 * by serving peers and spends on wake-ups that found the work already done.
 *
 * On standby it leaves links hot and checks now and then. Peers then wake it by a socket of its
 * own: when their frames lie unread, and for RMA if none has come lately. It asks for each kind of
 * wake-up once between two checks, which bounds the cost to a program that polls.
 */
#include "base/sys.h"
#include "engine/core/state.h"
#include "ipc/socket.h"

enum {
	MOST_CREDIT = 32, /* that many vain wake-ups cost less than one wait for a look */
	CREDIT_PER_SERVICE = 4,
	LATELY_NS = 8 * ENGINE_LOOK_NS,
};

static struct segment *segment_of(struct engine *engine)
{
	return engine->iface.staging.segment;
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

/* Peers read this line with every RMA operation, so it is written only when it changes. */
static void ask_for_calls(struct engine *engine, unsigned calls)
{
	atomic_uint *wanted = &segment_of(engine)->standby_wants;

	if (atomic_load(wanted) != calls)
		atomic_store(wanted, calls);
}

static int go_on_standby(struct engine *engine, uint64_t progress_thread, uint64_t now)
{
	struct standby *self = &engine->standby;
	uint64_t served = clt_peek(&engine->stats.served);

	if (self->is_on_standby && now < self->next_look_ns)
		return ENGINE_STANDBY;
	if (!self->is_on_standby)
		atomic_store(&segment_of(engine)->progress_thread, progress_thread);
	else if (served != self->served)
		self->polled_until_ns = now + LATELY_NS;
	self->is_on_standby = true;
	self->served = served;
	self->next_look_ns = now + ENGINE_LOOK_NS;
	ask_for_calls(engine, WAKE_FOR_STALL | (now < self->polled_until_ns ? 0 : WAKE_FOR_RMA));
	return ENGINE_STANDBY;
}

/* Makes progress and arms. Says whether a peer was waiting for that. */
static bool take_turn(struct engine *engine, int *result)
{
	uint64_t served = clt_peek(&engine->stats.served);
	bool was_called = engine->standby.is_on_standby &&
			  !(atomic_load(&segment_of(engine)->standby_wants) & WAKE_FOR_STALL);

	*result = engine_arm(engine);
	was_attended(engine);
	return was_called || served != clt_peek(&engine->stats.served);
}

int engine_take_over(struct engine *engine, uint64_t progress_thread)
{
	struct standby *self = &engine->standby;
	uint64_t now = clt_now_ns();
	bool attended, rang, was_woken;
	int result;

	if (self->is_on_standby && now < self->next_look_ns && !iface_rang(&engine->iface))
		return ENGINE_STANDBY;
	attended = was_attended(engine);
	rang = iface_rang(&engine->iface);
	/* Otherwise the turn is for the sake of another engine. */
	was_woken =
		self->is_on_standby || atomic_load(&engine->iface.doorbell->summary) != BELL_ARMED;
	if (attended && was_woken && !rang && !self->credit)
		return go_on_standby(engine, progress_thread, now);
	if (take_turn(engine, &result) && (rang || !attended)) {
		self->credit = self->is_on_standby
				       ? MOST_CREDIT
				       : clt_min(self->credit + CREDIT_PER_SERVICE, MOST_CREDIT);
	} else if (attended && was_woken) {
		if (!self->credit)
			return go_on_standby(engine, progress_thread, now);
		self->credit--;
	}
	self->is_on_standby = false;
	ask_for_calls(engine, 0);
	return result;
}

bool engine_is_on_standby(const struct engine *engine)
{
	return engine->standby.is_on_standby;
}

int engine_open_standby_socket(uint64_t progress_thread)
{
	char name[SOCKET_NAME_SIZE];

	return clt_waker_open(iface_standby_name(name, progress_thread));
}
