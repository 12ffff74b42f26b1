#include "provider/completion/progress_thread.h"

#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/service.h"
#include "ipc/socket.h"
#include "link/shm/shm.h"
#include "provider/completion/wait.h"

enum {
	SLICE_NS = 100000 /* the shortest that the kernel gives */
};

struct driver {
	struct domain *domain;
	struct waitable waitable; /* for its descriptors only */
	struct watcher watcher;
	struct clt_watch calls; /* from the peers of engines that it stands back from */
	uint64_t number;
	pthread_t thread;
	unsigned generation;
	atomic_bool stopping;
};

/*
 * A fork waits until every driver is between turns. So a child finds no lock held by one, and no
 * list half changed. The gate comes before every other lock.
 */
static pthread_mutex_t gate = PTHREAD_MUTEX_INITIALIZER;
static atomic_uint turns_under_way;

static void begin_turn(void)
{
	pthread_mutex_lock(&gate);
	turns_under_way++;
	pthread_mutex_unlock(&gate);
}

static void end_turn(void)
{
	turns_under_way--;
}

static void before_fork(void)
{
	pthread_mutex_lock(&gate);
	while (turns_under_way)
		sched_yield();
}

static void after_fork(void)
{
	pthread_mutex_unlock(&gate);
}

/* After the service's, so that this runs first: a turn may need the service lock. */
static void handle_forks(void)
{
	pthread_atfork(before_fork, after_fork, after_fork);
}

static int stand_in(struct engine *engine, struct watcher *watcher)
{
	struct driver *driver = CLT_CONTAINER(watcher, struct driver, watcher);
	bool stood_back = engine_stands_back(engine);
	int verdict;

	/* Only a descriptor that is watched can be muted. */
	if (!watcher->roster)
		return engine_arm(engine);
	verdict = engine_stand_in(engine, driver->number);
	if (stood_back != engine_stands_back(engine))
		mute_descriptor(watcher->fd, engine_wait_fd(engine), !stood_back);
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

static void *drive(void *context)
{
	static const struct timespec nap = { .tv_nsec = ENGINE_LOOK_NS };
	struct driver *driver = context;
	struct waitable *waitable = &driver->waitable;

	ask_for_short_slices();
	for (;;) {
		struct pollfd all[] = { { waitable->fd, POLLIN, 0 },
					{ driver->calls.fd, POLLIN, 0 } };
		bool stalled;
		int verdict;

		alarm_clear(&waitable->alarm);
		if (atomic_load(&driver->stopping))
			return NULL;
		begin_turn();
		stalled = triggers_run(driver->domain);
		verdict = roster_arm(&driver->domain->engines, &driver->watcher, waitable->fd,
				     &waitable->alarm, stand_in);
		end_turn();
		if (verdict >= 0)
			ppoll(all, CLT_COUNT(all), stalled || verdict ? &nap : NULL, NULL);
		else if (verdict != -FI_EAGAIN)
			nanosleep(&nap, NULL);
		if (all[1].revents)
			clt_waker_clear(driver->calls.fd);
	}
}

static int listen_for_calls(struct driver *driver)
{
	int error = clt_random(&driver->number, sizeof(driver->number));

	if (error)
		return error;
	clt_service_lock();
	error = clt_watch_start(&driver->calls, local_open_driver(driver->number), NULL);
	clt_service_unlock();
	return error;
}

static void leave_service(struct driver *driver)
{
	clt_service_lock();
	clt_watch_stop(&driver->calls);
	clt_service_unlock();
	clt_service_release();
}

int driver_start(struct domain *domain, struct driver **started)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct driver *driver = clt_alloc(sizeof(*driver));
	int error = driver ? clt_service_hold() : -FI_ENOMEM;

	if (error) {
		free(driver);
		return error;
	}
	pthread_once(&once, handle_forks);
	driver->domain = domain;
	driver->generation = clt_service_generation();
	waitable_init(&driver->waitable, NULL, FI_WAIT_FD, NULL, 0);
	error = waitable_open(&driver->waitable);
	if (error >= 0)
		error = listen_for_calls(driver);
	if (!error)
		error = clt_thread_start(&driver->thread, "cleat-progress", drive, driver);
	if (!error) {
		*started = driver;
		return 0;
	}
	waitable_destroy(&driver->waitable);
	leave_service(driver);
	free(driver);
	return error;
}

/* The hold on the service is what lets a forked child tell that the thread is its parent's. */
bool driver_is_ours(const struct driver *driver)
{
	return driver->generation == clt_service_generation();
}

void driver_stop(struct driver *driver)
{
	if (driver_is_ours(driver)) {
		atomic_store(&driver->stopping, true);
		alarm_ring(&driver->waitable.alarm);
		pthread_join(driver->thread, NULL);
		leave_service(driver);
	}
	waitable_destroy(&driver->waitable);
	free(driver);
}

struct alarm *driver_alarm(struct driver *driver)
{
	return &driver->waitable.alarm;
}
