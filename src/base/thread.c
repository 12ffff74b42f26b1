#include "base/thread.h"

#include <signal.h>
#include <sys/eventfd.h>

int clt_thread_start(struct clt_thread *thread, const char *name, void *(*body)(void *), void *arg)
{
	sigset_t all, before;
	int error;

	atomic_store(&thread->stopping, false);
	sigfillset(&all);
	pthread_sigmask(SIG_SETMASK, &all, &before);
	error = clt_fault("pthread_create") ? errno : pthread_create(&thread->id, NULL, body, arg);
	pthread_sigmask(SIG_SETMASK, &before, NULL);
	if (!error)
		pthread_setname_np(thread->id, name);
	return -error;
}

void clt_thread_stop(struct clt_thread *thread, int wake_fd)
{
	atomic_store(&thread->stopping, true);
	if (wake_fd >= 0)
		eventfd_write(wake_fd, 1);
	pthread_join(thread->id, NULL);
}
