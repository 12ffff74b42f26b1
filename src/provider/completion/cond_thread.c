#include "provider/completion/cond_thread.h"

#include <poll.h>
#include <semaphore.h>
#include <stdlib.h>

#include "base/sys.h"

struct relay {
	pthread_mutex_t mutex;
	pthread_cond_t cond;
	pthread_t thread;
	sem_t expected;
	atomic_bool stopping;
	int fd;
	struct alarm *alarm;
};

/* The program holds the mutex from its fi_trywait until it sleeps, so it cannot miss the signal. */
static void *pass_on(void *context)
{
	struct relay *relay = context;
	struct pollfd ready = { .fd = relay->fd, .events = POLLIN };

	while (!atomic_load(&relay->stopping)) {
		if (sem_wait(&relay->expected))
			continue;
		poll(&ready, 1, -1);
		while (!sem_trywait(&relay->expected))
			continue;
		pthread_mutex_lock(&relay->mutex);
		pthread_cond_broadcast(&relay->cond);
		pthread_mutex_unlock(&relay->mutex);
	}
	return NULL;
}

int relay_open(int fd, struct alarm *alarm, struct relay **opened)
{
	struct relay *relay = clt_alloc(sizeof(*relay));
	int error;

	if (!relay)
		return -ENOMEM;
	*relay = (struct relay){ .mutex = PTHREAD_MUTEX_INITIALIZER,
				 .cond = PTHREAD_COND_INITIALIZER,
				 .fd = fd,
				 .alarm = alarm };
	sem_init(&relay->expected, 0, 0);
	error = clt_thread_start(&relay->thread, "cleat-relay", pass_on, relay);
	if (error)
		free(relay);
	else
		*opened = relay;
	return error;
}

struct fi_mutex_cond relay_condition(struct relay *relay)
{
	return (struct fi_mutex_cond){ &relay->mutex, &relay->cond };
}

void relay_expect(struct relay *relay)
{
	if (relay)
		sem_post(&relay->expected);
}

void relay_stop(struct relay *relay)
{
	if (!relay)
		return;
	atomic_store(&relay->stopping, true);
	alarm_ring(relay->alarm);
	sem_post(&relay->expected);
	pthread_join(relay->thread, NULL);
}
