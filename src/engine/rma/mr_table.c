#include "engine/rma/mr_table.h"

#include "ipc/memfd.h"
#include "link/shm/writers.h"

enum {
	PLACES_PER_KEY = 16
};

union extent_words {
	struct extent extent;
	uint64_t word[NOTICE_WORDS];
};

_Static_assert(sizeof(struct extent) == NOTICE_WORDS * sizeof(uint64_t), "a notice is an extent");

static size_t place_of(uint64_t key, unsigned choice)
{
	return (clt_mix(key) + choice) % BOARD_NOTICES;
}

/* The index of the key's notice, or BOARD_NOTICES. */
static size_t look_for(const struct segment *segment, uint64_t key)
{
	if (!atomic_load(&segment->board_in_use))
		return BOARD_NOTICES;
	for (unsigned choice = 0; choice < PLACES_PER_KEY; choice++) {
		const struct notice *notice = &segment->board[place_of(key, choice)];

		if (atomic_load(&notice->serial) && atomic_load(&notice->key) == key)
			return place_of(key, choice);
	}
	return BOARD_NOTICES;
}

/* NULL in a forked child, whose regions are not the ones that peers reach. */
static struct segment *own_segment(const struct engine *engine)
{
	return port_is_inherited(&engine->port) ? NULL : engine->port.staging.segment;
}

static struct notice *free_notice(struct segment *segment, uint64_t key)
{
	if (!atomic_load(&segment->board_in_use)) {
		if (clt_memfd_populate(segment->board, sizeof(segment->board)))
			return NULL;
		atomic_store(&segment->board_in_use, true);
	}
	for (unsigned choice = 0; choice < PLACES_PER_KEY; choice++)
		if (!atomic_load(&segment->board[place_of(key, choice)].serial))
			return &segment->board[place_of(key, choice)];
	return NULL;
}

void board_post(struct engine *engine, const struct region *region, uint64_t serial)
{
	struct segment *segment = own_segment(engine);
	union extent_words posted = { region->extent };
	struct notice *notice;

	if (!segment || engine->is_parting || !region_admits(region, engine) ||
	    region->key == ANY_KEY)
		return;
	notice = free_notice(segment, region->key);
	if (!notice)
		return;
	posted.extent.rights &= engine->binding.rights;
	posted.extent.counted =
		(engine->counted & REMOTE_RIGHTS) | (region->counter ? FI_REMOTE_WRITE : 0);
	/* Release: whoever reads one of these words then sees that the old serial is gone. */
	atomic_store_explicit(&notice->key, region->key, memory_order_release);
	for (size_t i = 0; i < NOTICE_WORDS; i++)
		atomic_store_explicit(&notice->word[i], posted.word[i], memory_order_release);
	atomic_store_explicit(&notice->serial, serial, memory_order_release);
}

void board_take_down(struct engine *engine, uint64_t key)
{
	struct segment *segment = own_segment(engine);
	size_t place = segment ? look_for(segment, key) : BOARD_NOTICES;

	if (place == BOARD_NOTICES)
		return;
	atomic_store(&segment->board[place].serial, 0);
	/* A reader who sees what the program stores in the memory next must see this too. */
	atomic_thread_fence(memory_order_release);
}

const struct window *board_search(struct channel *channel, uint64_t key)
{
	const struct segment *segment = channel->link.neighbour;
	size_t place = segment ? look_for(segment, key) : BOARD_NOTICES;
	struct sighting sighting;
	union extent_words read;

	if (place == BOARD_NOTICES)
		return NULL;
	sighting.notice = &segment->board[place];
	sighting.serial = atomic_load(&sighting.notice->serial);
	for (size_t i = 0; i < NOTICE_WORDS; i++)
		read.word[i] = atomic_load(&sighting.notice->word[i]);
	if (!sighting.serial || atomic_load(&sighting.notice->key) != key ||
	    !sighting_holds(sighting) || !buffer_is_sound(&read.extent.memory))
		return NULL;
	channel->window = (struct window){ key, sighting, read.extent };
	return &channel->window;
}
