#include "events/sources.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "events/grace.h"
#include "events/lifetime.h"
#include "events/monitor.h"

struct cleat_source {
	struct grace_link link;
	struct cleat_source_attr attr;
	atomic_bool running;
};

static struct grace_link sources;
static bool needed;

static struct cleat_source *source_after(const struct grace_link *link)
{
	return (struct cleat_source *)link->next;
}

void sources_reset(void)
{
	sources.next = NULL;
	needed = false;
}

static void start(struct cleat_source *source)
{
	int error = source->attr.start ? source->attr.start(source->attr.context) : 0;

	if (error)
		clt_info("an added source did not start: %s", strerror(-error));
	source->running = !error;
}

static void stop(struct cleat_source *source)
{
	if (!atomic_exchange(&source->running, false))
		return;
	grace_wait();
	if (source->attr.stop)
		source->attr.stop(source->attr.context);
}

void sources_start(void)
{
	clt_assert(control_is_held());
	needed = true;
	for (struct cleat_source *at = source_after(&sources); at; at = source_after(&at->link))
		start(at);
}

void sources_stop(void)
{
	clt_assert(control_is_held());
	needed = false;
	for (struct cleat_source *at = source_after(&sources); at; at = source_after(&at->link))
		stop(at);
}

void sources_replay(cleat_event_fn *report, void *context)
{
	clt_assert(control_is_held());
	for (struct cleat_source *at = source_after(&sources); at; at = source_after(&at->link))
		if (at->running && at->attr.replay)
			at->attr.replay(at->attr.context, report, context);
}

static bool locate(const void *addr, size_t len, struct cleat_memory *memory)
{
	bool found = false;
	unsigned ticket;

	if (!sources.next)
		return false;
	ticket = grace_enter();
	for (struct cleat_source *at = source_after(&sources); at && !found;
	     at = source_after(&at->link))
		found = at->running && at->attr.locate &&
			!at->attr.locate(at->attr.context, addr, len, memory);
	grace_leave(ticket);
	return found;
}

bool sources_claim(const void *addr, size_t len)
{
	struct cleat_memory memory;

	clt_assert(!monitor_is_held());
	return locate(addr, len, &memory);
}

int cleat_memory_locate(const void *addr, size_t len, struct cleat_memory *memory)
{
	struct cleat_memory found = { 0 };
	struct range pages;

	if (!memory || range_from_caller(addr, len, &pages))
		return -EINVAL;
	*memory = process_has_entered() && locate(addr, len, &found) ? found
								     : (struct cleat_memory){ 0 };
	return 0;
}

int cleat_source_add(const struct cleat_source_attr *attr, struct cleat_source **source)
{
	struct cleat_source *added;
	int error = attr && source && RESERVED_IS_ZERO(attr) ? control_lock() : -EINVAL;

	if (error)
		return error;
	added = clt_alloc(sizeof(*added));
	if (added) {
		added->attr = *attr;
		if (needed)
			start(added);
		grace_insert(&sources, &added->link);
		*source = added;
	}
	control_unlock();
	return added ? 0 : -ENOMEM;
}

int cleat_source_remove(struct cleat_source *source)
{
	int error = source ? control_lock() : -EINVAL;

	if (error)
		return error;
	if (grace_remove(&sources, &source->link)) {
		monitor_lock();
		monitor_change(RANGE_ALL, CHANGE_PAGES);
		monitor_unlock();
		stop(source);
	}
	control_unlock();
	free(source);
	return 0;
}
