/*
 * A sleeper sets its bit and then advances. The others advance and then read the bits. With a fence
 * in between at both ends, either the sleeper sees what they wrote, or they see its bit.
 */
#include "coll/team.h"

_Static_assert(COLL_MEMBER_LIMIT <= SLOT_SIZE * 8, "each member has a bit");

static _Atomic uint64_t *sleepers_of(const struct coll_team *team)
{
	return ((struct member_head *)team->area)->sleepers;
}

void coll_ask_for_wake_up(struct coll_team *team)
{
	atomic_fetch_or(&sleepers_of(team)[team->me / 64], (uint64_t)1 << team->me % 64);
	atomic_thread_fence(memory_order_seq_cst);
}

void coll_wake_sleepers(struct coll_team *team, void (*wake)(void *context, unsigned member),
			void *context)
{
	_Atomic uint64_t *sleepers = sleepers_of(team);

	/* Without this test, members that wait for a third would wake each other for ever. */
	if (!team->has_news)
		return;
	team->has_news = false;
	atomic_thread_fence(memory_order_seq_cst);
	for (unsigned word = 0; word * 64 < team->size; word++) {
		uint64_t own = (uint64_t)(word == team->me / 64) << team->me % 64;

		if (clt_likely(!(atomic_load(&sleepers[word]) & ~own)))
			continue;
		for (uint64_t bits = atomic_fetch_and(&sleepers[word], own) & ~own; bits;
		     bits &= bits - 1) {
			unsigned member = word * 64 + (unsigned)__builtin_ctzll(bits);

			if (member < team->size)
				wake(context, member);
		}
	}
}
