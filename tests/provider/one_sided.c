#include "provider/one_sided.h"

enum {
	MOST_SHARED = 64
};

static bool targets_are_shared;
static struct cleat_shared *shared[MOST_SHARED];
static size_t shared_count;

struct cleat_shared *shared_open(size_t len)
{
	struct cleat_shared *region;

	assert_ok(cleat_shared_alloc(len + GUARD, 0, &region));
	blank_fill(cleat_shared_base(region), len + GUARD);
	return region;
}

char *shared_new(size_t len)
{
	assert_true(shared_count < MOST_SHARED);
	shared[shared_count] = shared_open(len);
	return cleat_shared_base(shared[shared_count++]);
}

void release_shared(void)
{
	while (shared_count)
		cleat_shared_release(shared[--shared_count]);
	targets_are_shared = false;
}

char *target_new(size_t len)
{
	return targets_are_shared ? shared_new(len) : blank_new(len);
}

/* In turn, since two that connect at once get a link each. Until that opens, reads take frames. */
void map_each_other(struct endpoint *self, struct process *other, bool goes_first)
{
	struct patience patience = { 0 };
	char byte;

	if (!goes_first)
		cue(other);
	await_cue(other);
	while (!read_stat(self, &self->ep->fid, "mapped_bytes")) {
		keep_waiting(&patience, "a mapping");
		assert_ok(read_and_wait(self, &byte, 1, 0, KEY));
	}
	cue(other);
	if (goes_first)
		await_cue(other);
}

static void with_shared_targets(void (*check)(void))
{
	targets_are_shared = true;
	check();
	clean_up(NULL);
}

void for_each_memory(void (*check)(void))
{
	check();
	clean_up(NULL);
	with_shared_targets(check);
}

void for_each_path(void (*check)(void))
{
	for_each_copy_mode(check);
	with_shared_targets(check);
}
