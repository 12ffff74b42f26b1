/* Delivers events to the program's handlers. Takes no lock, and must be called without one. */
#ifndef EVENTS_HANDLERS_H
#define EVENTS_HANDLERS_H

#include <cleat/events.h>

#include "events/ranges.h"

void handlers_reset(void);
bool handlers_want(enum cleat_event_type type);
void handlers_dispatch(const struct cleat_event *event);

/* Says nothing about an empty range. */
void handlers_summarise(enum cleat_event_type type, enum cleat_event_phase phase,
			enum cleat_source_kind source, struct range range);

#endif
