/*
 * FI_WAIT_MUTEX_COND. Another process cannot signal the program's condition variable, so a thread
 * sleeps on the descriptor in the program's place and passes the wake-up on.
 */
#ifndef PROVIDER_COMPLETION_COND_THREAD_H
#define PROVIDER_COMPLETION_COND_THREAD_H

#include <rdma/fi_eq.h>

#include "engine/core/alarm.h"

struct relay;

/* Ringing the alarm makes the descriptor readable. */
int relay_open(int fd, struct alarm *alarm, struct relay **opened);
struct fi_mutex_cond relay_condition(struct relay *relay);

/* Has the next wake-up passed on. These two do nothing with NULL. */
void relay_expect(struct relay *relay);

/* Ends the thread. The caller then frees the relay. */
void relay_stop(struct relay *relay);

#endif
