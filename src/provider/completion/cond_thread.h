/*
 * FI_WAIT_MUTEX_COND. Another process cannot signal the program's condition variable, so a thread
 * sleeps on the descriptor in the program's place and passes the wake-up on.
 */
#ifndef PROVIDER_COMPLETION_COND_THREAD_H
#define PROVIDER_COMPLETION_COND_THREAD_H

#include <rdma/fi_eq.h>

struct cond_thread;

int cond_thread_start(int fd, struct cond_thread **opened);
struct fi_mutex_cond cond_thread_condition(struct cond_thread *self);

/* Has the next wake-up passed on. These two do nothing with NULL. */
void cond_thread_expect(struct cond_thread *self);

/* Writing to wake_fd makes the descriptor readable. The caller then frees the cond_thread. */
void cond_thread_stop(struct cond_thread *self, int wake_fd);

#endif
