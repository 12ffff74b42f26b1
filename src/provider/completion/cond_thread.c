#include "provider/completion/cond_thread.h"

#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/thread.h"

struct cond_thread {
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	struct clt_thread thread;
	sem_t expected;
	int fd;
};

/* The program holds the mutex from its fi_trywait until it sleeps, so it cannot miss the signal. */
static void *forward_wake_ups(void *context)
{
	struct cond_thread *cond_thread = context;
	struct pollfd ready = { .fd = cond_thread->fd, .events = POLLIN };

	while (!atomic_load(&cond_thread->thread.stopping)) {
		if (sem_wait(&cond_thread->expected))
			continue;
		poll(&ready, 1, -1);
		while (!sem_trywait(&cond_thread->expected))
			continue;
		pthread_mutex_lock(&cond_thread->mutex);
		pthread_cond_broadcast(&cond_thread->cond);
		pthread_mutex_unlock(&cond_thread->mutex);
	}
	return NULL;
}

int cond_thread_start(int fd, struct cond_thread **opened)
{
	struct cond_thread *cond_thread = clt_alloc(sizeof(*cond_thread));
	int error;

	if (!cond_thread)
		return -ENOMEM;
	*cond_thread = (struct cond_thread){ .mutex = PTHREAD_MUTEX_INITIALIZER,
					     .cond = PTHREAD_COND_INITIALIZER,
					     .fd = fd };
	sem_init(&cond_thread->expected, 0, 0);
	error = clt_thread_start(&cond_thread->thread, "cleat-cond", forward_wake_ups, cond_thread);
	if (error)
		free(cond_thread);
	else
		*opened = cond_thread;
	return error;
}

struct fi_mutex_cond cond_thread_condition(struct cond_thread *cond_thread)
{
	return (struct fi_mutex_cond){ &cond_thread->mutex, &cond_thread->cond };
}

void cond_thread_expect(struct cond_thread *cond_thread)
{
	if (cond_thread)
		sem_post(&cond_thread->expected);
}

void cond_thread_stop(struct cond_thread *cond_thread, int wake_fd)
{
	if (!cond_thread)
		return;
	atomic_store(&cond_thread->thread.stopping, true);
	sem_post(&cond_thread->expected);
	clt_thread_stop(&cond_thread->thread, wake_fd);
}
