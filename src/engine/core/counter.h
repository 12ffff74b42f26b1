/* A count of finished operations. Engines add to it; the program reads and changes it. */
#ifndef ENGINE_CORE_COUNTER_H
#define ENGINE_CORE_COUNTER_H

#include <rdma/fabric.h>
#include <stdatomic.h>

#include "engine/core/alarm.h"

#define COUNTED_EVENTS (FI_READ | FI_WRITE | FI_RECV | FI_SEND | FI_REMOTE_READ | FI_REMOTE_WRITE)

enum {
	COUNTER_KINDS = 6
};

_Static_assert(COUNTED_EVENTS == FI_READ * ((1 << COUNTER_KINDS) - 1), "the flags are adjacent");

/* Who wants to hear of a change. */
enum {
	COUNTER_SLEEPER = 1, /* of the next one */
	COUNTER_TRIGGERS = 2 /* of each that leaves value + errors at due or above */
};

struct counter {
	_Atomic uint64_t value, errors;
	atomic_uint listeners;
	bool in_bytes;
	bool contended; /* several threads may change it at once */
	struct alarm *sleeper, *triggers;
	_Atomic uint64_t due;
};

CLT_NOINLINE void counter_announce(struct counter *counter);

/* After every change. A listener signs up and then reads the count, so neither misses the other. */
static inline void counter_changed(struct counter *counter)
{
	if (clt_unlikely(atomic_load(&counter->listeners)))
		counter_announce(counter);
}

static inline uint64_t counter_total(const struct counter *counter)
{
	return atomic_load(&counter->value) + atomic_load(&counter->errors);
}

/* The index of the lowest of COUNTED_EVENTS in flags, which holds at least one. */
static inline unsigned counter_kind(uint64_t flags)
{
	return __builtin_ctzll((flags & COUNTED_EVENTS) / FI_READ);
}

/* Release: whoever reads the new count also sees the operation's data. */
static inline void counter_add(struct counter *counter, _Atomic uint64_t *field, uint64_t amount)
{
	if (counter->contended)
		atomic_fetch_add(field, amount);
	else
		atomic_store_explicit(field,
				      atomic_load_explicit(field, memory_order_relaxed) + amount,
				      memory_order_release);
	counter_changed(counter);
}

static inline void counter_set(struct counter *counter, _Atomic uint64_t *field, uint64_t value)
{
	atomic_store(field, value);
	counter_changed(counter);
}

/* Every event is counted here. */
static inline void counter_note(struct counter *counter, size_t len, bool failed)
{
	if (clt_unlikely(failed))
		counter_add(counter, &counter->errors, 1);
	else
		counter_add(counter, &counter->value, counter->in_bytes ? len : 1);
}

#endif
