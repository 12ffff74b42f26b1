#include "engine/rma/mr_table.h"

#include "ipc/memfd.h"
#include "link/writers.h"

enum {
	PLACES_PER_KEY = 16
};

union extent_words {
	struct extent extent;
	uint64_t word[MR_SLOT_WORDS];
};

_Static_assert(sizeof(struct extent) == MR_SLOT_WORDS * sizeof(uint64_t), "a slot holds an extent");

static size_t place_of(uint64_t key, unsigned tuner)
{
	return (clt_mix(key) + tuner) % MR_SLOTS;
}

/* The index of the key's slot, or MR_SLOTS. */
static size_t look_for(const struct segment *segment, uint64_t key)
{
	if (!atomic_load(&segment->mr_table_in_use))
		return MR_SLOTS;
	for (unsigned tuner = 0; tuner < PLACES_PER_KEY; tuner++) {
		const struct mr_slot *mr_slot = &segment->mr_table[place_of(key, tuner)];

		if (atomic_load(&mr_slot->serial) && atomic_load(&mr_slot->key) == key)
			return place_of(key, tuner);
	}
	return MR_SLOTS;
}

/* NULL in a forked child, whose regions are not the ones that peers reach. */
static struct segment *own_segment(const struct engine *engine)
{
	return iface_is_inherited(&engine->iface) ? NULL : engine->iface.staging.segment;
}

static struct mr_slot *free_slot(struct segment *segment, uint64_t key)
{
	if (!atomic_load(&segment->mr_table_in_use)) {
		if (clt_memfd_populate(segment->mr_table, sizeof(segment->mr_table)))
			return NULL;
		atomic_store(&segment->mr_table_in_use, true);
	}
	for (unsigned tuner = 0; tuner < PLACES_PER_KEY; tuner++)
		if (!atomic_load(&segment->mr_table[place_of(key, tuner)].serial))
			return &segment->mr_table[place_of(key, tuner)];
	return NULL;
}

void mr_table_add(struct engine *engine, const struct region *region, uint64_t serial)
{
	struct segment *segment = own_segment(engine);
	union extent_words posted = { region->extent };
	struct mr_slot *mr_slot;

	if (!segment || engine->is_parting || !region_admits(region, engine) ||
	    region->key == ANY_KEY)
		return;
	mr_slot = free_slot(segment, region->key);
	if (!mr_slot)
		return;
	posted.extent.rights &= region->is_on_device ? 0 : engine->binding.rights;
	posted.extent.counted =
		(engine->counted & REMOTE_RIGHTS) | (region->counter ? FI_REMOTE_WRITE : 0);
	/* Release: whoever reads one of these words then sees that the old serial is gone. */
	atomic_store_explicit(&mr_slot->key, region->key, memory_order_release);
	for (size_t i = 0; i < MR_SLOT_WORDS; i++)
		atomic_store_explicit(&mr_slot->word[i], posted.word[i], memory_order_release);
	atomic_store_explicit(&mr_slot->serial, serial, memory_order_release);
}

void mr_table_remove(struct engine *engine, uint64_t key)
{
	struct segment *segment = own_segment(engine);
	size_t place = segment ? look_for(segment, key) : MR_SLOTS;

	if (place == MR_SLOTS)
		return;
	atomic_store(&segment->mr_table[place].serial, 0);
	/* A reader who sees what the program stores in the memory next must see this too. */
	atomic_thread_fence(memory_order_release);
}

const struct cached_mr *mr_table_search(struct channel *channel, uint64_t key)
{
	const struct segment *segment = channel->link.neighbour;
	size_t place = segment ? look_for(segment, key) : MR_SLOTS;
	struct mr_ref mr_ref;
	union extent_words read;

	if (place == MR_SLOTS)
		return NULL;
	mr_ref.mr_slot = &segment->mr_table[place];
	mr_ref.serial = atomic_load(&mr_ref.mr_slot->serial);
	for (size_t i = 0; i < MR_SLOT_WORDS; i++)
		read.word[i] = atomic_load(&mr_ref.mr_slot->word[i]);
	if (!mr_ref.serial || atomic_load(&mr_ref.mr_slot->key) != key || !mr_ref_holds(mr_ref) ||
	    !buffer_is_sound(&read.extent.memory))
		return NULL;
	channel->rma.cached_mr = (struct cached_mr){ key, mr_ref, read.extent };
	return &channel->rma.cached_mr;
}
