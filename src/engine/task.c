#include "engine/task.h"

#include "engine/core/completion.h"
#include "engine/peer/connect.h"
#include "engine/route.h"

ssize_t engine_task_receive(struct engine *engine, const struct request *request)
{
	ssize_t error = engine_receive(engine, request);
	const struct route *route = route_slot(engine, request->addr);

	clt_lock(&engine->lock);
	if (!error && (route_is_for(engine, route, request->addr) ||
		       !route_resolve(engine, request->addr, false)))
		channel_fail_task_receives(engine, route->source);
	clt_unlock(&engine->lock);
	return error;
}

void engine_task_report(struct engine *engine, const struct completion *result, uint64_t flags)
{
	clt_lock(&engine->lock);
	report(engine, result, flags);
	engine->busy_frames++; /* so that the program's polls do not look vain */
	clt_unlock(&engine->lock);
}

void engine_task_await_finishes(struct engine *engine)
{
	clt_lock(&engine->lock);
	clt_unlock(&engine->lock);
}

void engine_wake(struct engine *engine)
{
	iface_rouse(&engine->iface);
}

void engine_wake_at_tick(struct engine *engine)
{
	iface_await_tick(&engine->iface);
}

/* What fails here is made up for by the peer's tick. */
void engine_wake_peer(struct engine *engine, fi_addr_t addr)
{
	struct channel *channel;

	clt_lock(&engine->lock);
	if (!route_find_channel(engine, addr, &channel))
		put_reply(&channel->link, FRAME_WAKE, 0, 0, 0);
	clt_unlock(&engine->lock);
}
