#include "provider/completion/progress_thread.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/thread.h"
#include "ipc/service.h"
#include "ipc/socket.h"
#include "provider/completion/triggers.h"
#include "provider/completion/wait.h"

enum {
	SLICE_NS = 100000 /* the shortest that the kernel gives */
};

struct progress_thread {
	struct domain *domain;
	struct waitable waitable; /* for its descriptors only */
	struct epoll_set epoll;
	struct clt_watch wake_socket; /* for the peers of engines that are on standby */
	uint64_t number;
	struct clt_thread thread;
	unsigned generation;
};

/*
 * A fork waits until every progress thread is between turns. So a child finds no lock held by one,
 * and no list half changed. The fork lock comes before every other lock.
 */
static pthread_mutex_t fork_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint turns_under_way;

static void begin_turn(void)
{
	pthread_mutex_lock(&fork_lock);
	turns_under_way++;
	pthread_mutex_unlock(&fork_lock);
}

static void end_turn(void)
{
	clt_assert(turns_under_way);
	turns_under_way--;
}

static void before_fork(void)
{
	pthread_mutex_lock(&fork_lock);
	while (turns_under_way)
		sched_yield();
}

static void after_fork(void)
{
	pthread_mutex_unlock(&fork_lock);
}

/* After the service's, so that this runs first: a turn may need the service lock. */
static void handle_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork);
}

static int take_over(struct engine *engine, struct epoll_set *epoll)
{
	struct progress_thread *self = CLT_CONTAINER(epoll, struct progress_thread, epoll);
	bool was_on_standby = engine_is_on_standby(engine);
	int verdict;

	/* Only a descriptor that is watched can be muted. */
	if (!epoll->set)
		return engine_arm(engine);
	verdict = engine_take_over(engine, self->number);
	if (was_on_standby != engine_is_on_standby(engine))
		mute_descriptor(epoll->fd, engine_wait_fd(engine), !was_on_standby);
	return verdict;
}

/*
 * Since Linux 6.12, a thread with a shorter time slice preempts others when it wakes. Otherwise it
 * may wait for milliseconds behind a program that spins. Older kernels ignore the request.
 */
static void ask_for_short_slices(void)
{
	struct {
		uint32_t size, policy;
		uint64_t flags;
		int32_t nice;
		uint32_t priority;
		uint64_t runtime, deadline, period;
	} attr = { 0 }; /* the kernel's sched_attr, which older C libraries do not declare */

	if (syscall(SYS_sched_getattr, 0, &attr, sizeof(attr), 0) || attr.policy != SCHED_OTHER)
		return;
	attr.runtime = SLICE_NS;
	syscall(SYS_sched_setattr, 0, &attr, 0);
}

static void *run_progress(void *context)
{
	static const struct timespec nap = { .tv_nsec = ENGINE_LOOK_NS };
	struct progress_thread *self = context;
	struct waitable *waitable = &self->waitable;

	ask_for_short_slices();
	for (;;) {
		struct pollfd all[] = { { waitable->fd, POLLIN, 0 },
					{ self->wake_socket.fd, POLLIN, 0 } };
		bool stalled;
		int verdict;

		alarm_clear(&waitable->alarm);
		if (atomic_load(&self->thread.stopping))
			return NULL;
		begin_turn();
		stalled = triggers_run(self->domain);
		verdict = progress_set_arm(&self->domain->engines, &self->epoll, waitable->fd,
					   &waitable->alarm, take_over);
		end_turn();
		if (verdict >= 0)
			ppoll(all, CLT_COUNT(all), stalled || verdict ? &nap : NULL, NULL);
		else if (verdict != -FI_EAGAIN)
			nanosleep(&nap, NULL);
		if (all[1].revents)
			clt_waker_clear(self->wake_socket.fd);
	}
}

static int open_wake_socket(struct progress_thread *self)
{
	int error = clt_random(&self->number, sizeof(self->number));

	if (error)
		return error;
	clt_service_lock();
	error = clt_watch_start(&self->wake_socket, engine_open_standby_socket(self->number), NULL);
	clt_service_unlock();
	return error;
}

static void leave_service(struct progress_thread *self)
{
	clt_service_lock();
	clt_watch_stop(&self->wake_socket);
	clt_service_unlock();
	clt_service_release();
}

int progress_thread_start(struct domain *domain, struct progress_thread **started)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct progress_thread *self = clt_alloc(sizeof(*self));
	int error = self ? clt_service_hold() : -FI_ENOMEM;

	if (error) {
		free(self);
		return error;
	}
	pthread_once(&once, handle_forks);
	self->domain = domain;
	self->generation = clt_service_generation();
	waitable_init(&self->waitable, NULL, FI_WAIT_FD, NULL, 0);
	error = waitable_open(&self->waitable);
	if (error >= 0)
		error = open_wake_socket(self);
	if (!error)
		error = clt_thread_start(&self->thread, "cleat-progress", run_progress, self);
	if (!error) {
		*started = self;
		return 0;
	}
	waitable_destroy(&self->waitable);
	leave_service(self);
	free(self);
	return error;
}

/* The hold on the service is what lets a forked child tell that the thread is its parent's. */
bool progress_thread_is_ours(const struct progress_thread *self)
{
	return self->generation == clt_service_generation();
}

void progress_thread_stop(struct progress_thread *self)
{
	if (progress_thread_is_ours(self)) {
		clt_thread_stop(&self->thread, self->waitable.alarm.fd);
		leave_service(self);
	}
	waitable_destroy(&self->waitable);
	free(self);
}

struct alarm *progress_thread_alarm(struct progress_thread *self)
{
	return &self->waitable.alarm;
}
