/* Cleat's own threads. Each blocks every signal, so that the program's signals never land on it. */
#ifndef CLT_BASE_THREAD_H
#define CLT_BASE_THREAD_H

#include "base/sys.h"

struct clt_thread {
	pthread_t id;
	atomic_bool stopping; /* the body reads this before each sleep */
};

int clt_thread_start(struct clt_thread *thread, const char *name, void *(*body)(void *), void *arg);

/* Sets stopping, writes to the eventfd unless it is -1, and waits for the thread to end. */
void clt_thread_stop(struct clt_thread *thread, int wake_fd);

/* For assertions. It cannot tell which thread is the holder. */
static inline bool clt_mutex_is_held(pthread_mutex_t *mutex)
{
	return pthread_mutex_trylock(mutex) || pthread_mutex_unlock(mutex);
}

#endif
