#include "engine/core/counter.h"

void counter_announce(struct counter *counter)
{
	unsigned listeners = atomic_fetch_and(&counter->listeners, ~COUNTER_SLEEPER);

	if (listeners & COUNTER_SLEEPER)
		alarm_ring(counter->sleeper);
	if (listeners & COUNTER_TRIGGERS && counter_total(counter) >= atomic_load(&counter->due))
		alarm_ring(counter->triggers);
}
