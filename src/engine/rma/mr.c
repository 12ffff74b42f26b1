#include "engine/rma/mr.h"

#include "engine/device/stream.h"
#include "engine/rma/mr_table.h"
#include "link/writers.h"

/* Busy peers must not keep a region from closing. */
void regions_init(struct regions *regions, bool locked)
{
	*regions = (struct regions){ .locked = locked,
				     .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP };
}

void regions_destroy(struct regions *regions)
{
	clt_table_clear(&regions->by_key);
}

static void begin_change(struct regions *regions)
{
	if (regions->locked)
		pthread_rwlock_wrlock(&regions->lock);
}

static void post_everywhere(struct regions *regions, const struct region *region)
{
	struct engine *engine;

	LIST_FOREACH (engine, &regions->engines, regions_node)
		mr_table_add(engine, region, ++regions->last_serial);
}

static void take_down_everywhere(struct regions *regions, const struct region *region)
{
	struct engine *engine;

	LIST_FOREACH (engine, &regions->engines, regions_node)
		mr_table_remove(engine, region->key);
}

/* Bulk transfers with other hosts go on outside the lock. */
static void recall(struct engine *engine, const struct region *region)
{
	iface_recall(&engine->iface, region->serial);
}

int regions_add(struct regions *regions, struct region *region)
{
	int error = -FI_ENOKEY;

	begin_change(regions);
	if (!clt_table_get(&regions->by_key, region->key))
		error = clt_table_set(&regions->by_key, region->key, region);
	if (!error) {
		region->serial = ++regions->last_serial;
		post_everywhere(regions, region);
	}
	regions_leave(regions);
	return error;
}

static bool has_writers(struct regions *regions, uint64_t key)
{
	struct engine *engine;

	regions_enter(regions);
	LIST_FOREACH (engine, &regions->engines, regions_node)
		if (writers_are_in(&engine->iface, key))
			break;
	regions_leave(regions);
	return engine;
}

/* Writers are awaited outside the lock, so that other regions are served meanwhile. */
void regions_remove(struct regions *regions, struct region *region)
{
	struct engine *engine;

	begin_change(regions);
	clt_table_remove(&regions->by_key, region->key);
	take_down_everywhere(regions, region);
	LIST_FOREACH (engine, &regions->engines, regions_node)
		recall(engine, region);
	regions_leave(regions);
	if (region->hmem)
		streams_wait();
	for (unsigned turn = 0; region->key != ANY_KEY && has_writers(regions, region->key); turn++)
		writers_pause(turn);
}

void regions_count(struct regions *regions, struct region *region, struct counter *counter)
{
	begin_change(regions);
	region->counter = counter;
	take_down_everywhere(regions, region);
	post_everywhere(regions, region);
	regions_leave(regions);
}

void regions_join(struct regions *regions, struct engine *engine)
{
	const struct region *region;

	begin_change(regions);
	LIST_INSERT_HEAD(&regions->engines, engine, regions_node);
	for (size_t cursor = 0; (region = clt_table_next(&regions->by_key, &cursor));)
		mr_table_add(engine, region, ++regions->last_serial);
	regions_leave(regions);
}

void regions_part(struct regions *regions, struct engine *engine)
{
	const struct region *region;

	begin_change(regions);
	engine->is_parting = true;
	for (size_t cursor = 0; (region = clt_table_next(&regions->by_key, &cursor));) {
		mr_table_remove(engine, region->key);
		recall(engine, region);
	}
	regions_leave(regions);
	/* Until they have gone, a region that closes must still find this engine's writers. */
	for (unsigned turn = 0; writers_are_in(&engine->iface, ANY_KEY); turn++)
		writers_pause(turn);
	begin_change(regions);
	LIST_REMOVE(engine, regions_node);
	regions_leave(regions);
}
