/*
 * Making an area takes as long as thousands of short calls save. So a communicator first has to
 * show that it is used, and each area that a process has made doubles what the next must show. A
 * loop that makes and frees communicators then soon stops making areas.
 */
#include "ompi/coll/area.h"

#include "base/log.h"

enum {
	AREA_LIMIT = 64, /* at a time, in one process */
	MOST_DOUBLINGS = 8,
	BYTES_PER_CALL = 2048, /* of a reduction, which save as much as a short call does */
	/*
	 * A vote waits for all ranks. Programs rely on a short broadcast or gather not doing so,
	 * although MPI does not promise it, so the vote keeps that long for a call that does.
	 */
	ROOTED_DELAY = 1024,
	CALLS_PER_PROGRESS = 64,
	YIELDS_PER_PROGRESS = 16,
};

unsigned area_calls_before = 32;

static atomic_uint areas_made, areas_held;

static bool all_agree(const struct module *module, bool answer)
{
	struct coll_call vote = messages_vote(&answer);

	return !messages_run(&module->host, &vote, MPI_SUCCESS) && answer;
}

/* Member 0 gives a cookie of 0 if it has no area. */
static int create_or_attach(const struct circle *host, struct coll_team **team)
{
	int status =
		host->me ? 0 : coll_create(host->size, ompi_process_info.num_local_peers + 1, team);
	uint64_t cookie = *team ? coll_cookie(*team) : 0;
	struct coll_side side = { .base = (char *)&cookie, .len = sizeof(cookie) };
	unsigned turns = 0;

	if (messages_run(
		    host,
		    &(struct coll_call){ .kind = COLL_BROADCAST, .send = side, .receive = side },
		    MPI_SUCCESS))
		return -FI_EIO;
	if (!host->me || !cookie)
		return host->me ? -FI_ENOENT : status;
	status = coll_attach(cookie, host->size, host->me, team);
	if (status)
		return status;
	/* The service threads do the work, and may need this core for it. */
	while ((status = coll_await_area(*team)) == -FI_EAGAIN) {
		pml_wait_turn(&turns);
		sched_yield();
	}
	return status;
}

static struct coll_team *form_team(struct module *module)
{
	struct coll_team *team = NULL;
	int error = create_or_attach(&module->host, &team);

	areas_made++;
	if (error)
		clt_info("collectives go without shared memory: %s", strerror(-error));
	if (!all_agree(module, !error)) {
		coll_close(team);
		return NULL;
	}
	coll_enable(team, pml.settings.tunables.copy);
	clt_debug("%u ranks share an area for collectives", module->host.size);
	return team;
}

bool area_note_call(struct module *module, size_t len, bool waits_for_all)
{
	uint64_t due = clt_max(module->next_vote, area_calls_before);
	bool has_room;

	module->work += 1 + len / BYTES_PER_CALL;
	if (module->work <= due + (waits_for_all || !due ? 0 : ROOTED_DELAY) ||
	    module->host.size == 1 || module->host.size > COLL_MEMBER_LIMIT)
		return false;
	module->next_vote = 2 * module->work;
	has_room = areas_held++ < AREA_LIMIT;
	if (all_agree(module, has_room && module->work > (uint64_t)area_calls_before << clt_min(
								 areas_made, MOST_DOUBLINGS)))
		module->team = form_team(module);
	areas_held -= !module->team;
	return module->team;
}

void area_release(struct module *module)
{
	if (module->team)
		areas_held--;
	coll_close(module->team);
}

static void idle(bool gives_way)
{
	static CLT_THREAD_LOCAL unsigned turns;

	if (!gives_way) {
		pml_wait_turn(&turns);
	} else if (++turns % YIELDS_PER_PROGRESS && !windows_exist()) {
		if (!engine_poll(pml.engine))
			sched_yield();
	} else {
		opal_progress();
		if (!opal_progress_yield_when_idle)
			sched_yield();
	}
}

static CLT_NOINLINE int fail(int error)
{
	if (error == -FI_ECONNRESET)
		clt_gave_up("a collective call fails, since one of its ranks has died or left");
	else if (error == -EPROTO)
		clt_gave_up("a collective call fails, since its ranks disagree on its arguments");
	return pml_error_class(-error);
}

int area_run(struct module *module, const struct coll_call *call)
{
	int error = coll_run(module->team, call, idle, windows_exist());

	/* A rank that always comes last never waits, and its peers may need its progress. */
	if (clt_unlikely(++module->work % CALLS_PER_PROGRESS == 0))
		opal_progress();
	return clt_likely(!error) ? MPI_SUCCESS : fail(error);
}
