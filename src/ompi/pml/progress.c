/* Driving the engine, and sharing the core with Open MPI's other components and other ranks. */
#include "ompi/pml/pml.h"

enum {
	TURNS_PER_OPAL_PROGRESS = 64,
	CALLS_PER_POLL_AT_REST = 4,
};

struct pml pml;

/* Threads may race on such a count, which is only a hint. */
static unsigned count_up(atomic_uint *count)
{
	unsigned next = atomic_load_explicit(count, memory_order_relaxed) + 1;

	atomic_store_explicit(count, next, memory_order_relaxed);
	return next;
}

/*
 * Open MPI's own windows call opal_progress in each flush and in each turn of a wait, where polling
 * an idle engine would double their time. At rest this is among the callbacks of low priority,
 * which Open MPI runs in one call of eight.
 */
static bool is_at_rest(void)
{
	unsigned calls = count_up(&pml.idle_calls);

	if (calls == PML_IDLE_CALLS_BEFORE_REST)
		opal_progress_register_lp(pml_progress);
	return calls >= PML_IDLE_CALLS_BEFORE_REST && calls % CALLS_PER_POLL_AT_REST;
}

/* It is apart so that a call at rest saves no registers. */
static CLT_NOINLINE CLT_FLATTEN int poll_engine(void)
{
	size_t count = engine_poll(pml.engine);

	if (count)
		pml_end_rest();
	/* Where Open MPI knows of more ranks than cores, it yields by itself. */
	if (!count && !opal_progress_yield_when_idle)
		yield_policy_note_poll(&pml.yield_policy, &pml.progress_set);
	return (int)count;
}

int pml_progress(void)
{
	if (clt_unlikely(windows_exist()) && !opal_progress_yield_when_idle && is_at_rest())
		return 0;
	return poll_engine();
}

/* Counted across waits, or a run of short ones would stall every non-blocking collective. */
static bool others_are_due(void)
{
	return !(count_up(&pml.turns) % TURNS_PER_OPAL_PROGRESS);
}

/* A target serves one-sided calls only from opal_progress, which also calls pml_progress. */
void pml_wait_turn(unsigned *turns)
{
	++*turns;
	if (!others_are_due() && !opal_progress_yield_when_idle && !windows_exist())
		pml_progress();
	else
		opal_progress();
}
