#include "provider/completion/cond_thread.h"

#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/sys.h"

struct cond_thread {
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	pthread_t thread;
	sem_t expected;
	atomic_bool stopping;
	int fd;
	struct alarm *alarm;
};

/* The program holds the mutex from its fi_trywait until it sleeps, so it cannot miss the signal. */
static void *forward_wake_ups(void *context)
{
	struct cond_thread *cond_thread = context;
	struct pollfd ready = { .fd = cond_thread->fd, .events = POLLIN };

	while (!atomic_load(&cond_thread->stopping)) {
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

int cond_thread_start(int fd, struct alarm *alarm, struct cond_thread **opened)
{
	struct cond_thread *cond_thread = clt_alloc(sizeof(*cond_thread));
	int error;

	if (!cond_thread)
		return -ENOMEM;
	*cond_thread = (struct cond_thread){ .mutex = PTHREAD_MUTEX_INITIALIZER,
					     .cond = PTHREAD_COND_INITIALIZER,
					     .fd = fd,
					     .alarm = alarm };
	sem_init(&cond_thread->expected, 0, 0);
	error = clt_thread_start(&cond_thread->thread, "cleat-relay", forward_wake_ups,
				 cond_thread);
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

void cond_thread_stop(struct cond_thread *cond_thread)
{
	if (!cond_thread)
		return;
	atomic_store(&cond_thread->stopping, true);
	alarm_ring(cond_thread->alarm);
	sem_post(&cond_thread->expected);
	pthread_join(cond_thread->thread, NULL);
}
