/* The sources that the program has added. */
#ifndef EVENTS_SOURCES_H
#define EVENTS_SOURCES_H

#include <cleat/events.h>
#include <stdbool.h>

/* These need the control lock. */
void sources_reset(void);
void sources_start(void);
void sources_stop(void);
void sources_replay(cleat_event_fn *report, void *context);

/* Whether a running source answers for the range. Call it without a lock. */
bool sources_claim(const void *addr, size_t len);

#endif
