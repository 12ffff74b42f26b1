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
	struct cond_thread *self = context;
	struct pollfd ready = { .fd = self->fd, .events = POLLIN };

	while (!atomic_load(&self->thread.stopping)) {
		if (sem_wait(&self->expected))
			continue;
		poll(&ready, 1, -1);
		while (!sem_trywait(&self->expected))
			continue;
		pthread_mutex_lock(&self->mutex);
		pthread_cond_broadcast(&self->cond);
		pthread_mutex_unlock(&self->mutex);
	}
	return NULL;
}

int cond_thread_start(int fd, struct cond_thread **opened)
{
	struct cond_thread *self = clt_alloc(sizeof(*self));
	int error;

	if (!self)
		return -ENOMEM;
	*self = (struct cond_thread){ .mutex = PTHREAD_MUTEX_INITIALIZER,
				      .cond = PTHREAD_COND_INITIALIZER,
				      .fd = fd };
	sem_init(&self->expected, 0, 0);
	error = clt_thread_start(&self->thread, "cleat-cond", forward_wake_ups, self);
	if (error)
		free(self);
	else
		*opened = self;
	return error;
}

struct fi_mutex_cond cond_thread_condition(struct cond_thread *self)
{
	return (struct fi_mutex_cond){ &self->mutex, &self->cond };
}

void cond_thread_expect(struct cond_thread *self)
{
	if (self)
		sem_post(&self->expected);
}

void cond_thread_stop(struct cond_thread *self, int wake_fd)
{
	if (!self)
		return;
	atomic_store(&self->thread.stopping, true);
	sem_post(&self->expected);
	clt_thread_stop(&self->thread, wake_fd);
}
