#include "provider/completion/wait.h"

#include <limits.h>
#include <linux/futex.h>
#include <poll.h>
#include <sched.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys.h"
#include "engine/engine.h"
#include "ipc/reserve.h"
#include "provider/completion/cond_thread.h"
#include "provider/completion/wait_set.h"
#include "provider/core/object.h"

#define NEVER UINT64_MAX
#define NS_PER_MS ((uint64_t)1000000)
#define NS_PER_S (1000 * NS_PER_MS)

enum {
	BRIEF_POLLS = 512,  /* a few microseconds, with no system call and no look at the clock */
	FUTILE_TRIES = 4,   /* after which they are left out */
	RETRY_PERIOD = 64,  /* but for once in this many waits */
	HOG_MEMORY = 64,    /* times as long as a hog kept the core, we do without yields */
	SLOW_WAIT_SPINS = 8 /* after a wait this many times the spin, the next sleeps sooner */
};

struct wait {
	struct waitable *waitable;
	bool (*is_over)(void *context);
	void *context;
	uint64_t deadline;
};

int waitable_init(struct waitable *waitable, const struct waitable_ops *ops, enum fi_wait_obj kind,
		  struct fid_wait *set, uint64_t spin_us)
{
	*waitable = (struct waitable){ .ops = ops,
				       .kind = kind,
				       .alarm.fd = -1,
				       .spin_ns = spin_us * 1000,
				       .lock = PTHREAD_MUTEX_INITIALIZER,
				       .fd = -1 };
	if ((unsigned)kind > FI_WAIT_POLLFD)
		return unsupported("that kind of wait object");
	return kind == FI_WAIT_SET ? wait_set_join(set, waitable) : 0;
}

void waitable_destroy(struct waitable *waitable)
{
	wait_set_leave(waitable);
	if (waitable->owner == getpid())
		cond_thread_stop(waitable->cond_thread, waitable->alarm.fd);
	free(waitable->cond_thread);
	if (waitable->owner) {
		close(waitable->fd);
		close(waitable->alarm.fd);
	}
}

int waitable_check(const struct waitable *waitable)
{
	if (waitable->kind != FI_WAIT_NONE)
		return 0;
	return object_refuse(-FI_EINVAL,
			     "nothing can wait on an object that was opened with FI_WAIT_NONE");
}

static int make_descriptors(struct waitable *waitable)
{
	int fd = CLT_SYS(epoll_create1(EPOLL_CLOEXEC));
	int alarm = fd < 0 ? fd : CLT_SYS(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));
	int error = alarm < 0 ? alarm : watch_descriptor(fd, alarm);

	clt_assert(clt_mutex_is_held(&waitable->lock) && waitable->fd < 0);
	if (!error) {
		waitable->fd = fd;
		waitable->owner = getpid();
		atomic_store(&waitable->alarm.fd, alarm);
		return fd;
	}
	if (fd >= 0)
		close(fd);
	if (alarm >= 0)
		close(alarm);
	return error;
}

int waitable_open(struct waitable *waitable)
{
	int fd;

	pthread_mutex_lock(&waitable->lock);
	do
		fd = waitable->fd >= 0 ? waitable->fd : make_descriptors(waitable);
	while (clt_reserve_spend(fd, CLT_FLOOR_LASTING));
	pthread_mutex_unlock(&waitable->lock);
	return fd;
}

static int arm_engine(struct engine *engine, struct epoll_set *unused)
{
	return engine_arm(engine);
}

int waitable_arm_engines(struct waitable *waitable, struct progress_set *set,
			 struct epoll_set *epoll)
{
	return progress_set_arm(set, epoll, waitable->fd, &waitable->alarm, arm_engine);
}

static int arm(struct waitable *waitable)
{
	int fd = waitable_open(waitable);

	if (fd < 0)
		return fd;
	alarm_clear(&waitable->alarm);
	return waitable->ops->arm(waitable);
}

/* Polling is futile while the peer needs this very core, or takes long over every answer. */
static bool poll_briefly(const struct wait *wait)
{
	struct waitable *waitable = wait->waitable;
	unsigned futile = atomic_load_explicit(&waitable->futile_polls, memory_order_relaxed);
	bool tries = waitable->spin_ns && (futile < FUTILE_TRIES || futile % RETRY_PERIOD == 0);

	if (wait->is_over(wait->context))
		return true;
	for (unsigned i = 0; tries && i < BRIEF_POLLS; i++) {
		if (wait->is_over(wait->context)) {
			atomic_store_explicit(&waitable->futile_polls, 0, memory_order_relaxed);
			return true;
		}
	}
	atomic_store_explicit(&waitable->futile_polls, futile + 1, memory_order_relaxed);
	return false;
}

/*
 * A yield hands the core to a peer that shares it far faster than a sleep does. But a busy thread
 * would keep it for a whole time slice, where a sleeper that is woken takes it back at once.
 */
static void yield(struct waitable *waitable, uint64_t before)
{
	uint64_t after, took;

	sched_yield();
	after = clt_now_ns();
	took = after - before;
	if (took >= HOG_NS)
		atomic_store_explicit(&waitable->no_yield_until,
				      after + clt_min(took * HOG_MEMORY, NS_PER_S),
				      memory_order_relaxed);
}

static bool spin(const struct wait *wait, uint64_t now)
{
	struct waitable *waitable = wait->waitable;
	bool only_yields = waitable->kind == FI_WAIT_YIELD;
	uint64_t until =
		only_yields ? wait->deadline : clt_min(now + waitable->spin_ns, wait->deadline);

	while (now < until && (only_yields || now >= atomic_load_explicit(&waitable->no_yield_until,
									  memory_order_relaxed))) {
		yield(waitable, now);
		if (wait->is_over(wait->context))
			return true;
		now = clt_now_ns();
	}
	return false;
}

static struct timespec timespec_of(uint64_t ns)
{
	return (struct timespec){ (time_t)(ns / NS_PER_S), (long)(ns % NS_PER_S) };
}

/* Not epoll_wait, which would also return when a stopped process continues. */
static int sleep_on(int fd, uint64_t deadline)
{
	struct pollfd ready = { .fd = fd, .events = POLLIN };
	struct timespec left = timespec_of(deadline - clt_min(deadline, clt_now_ns()));
	long count = CLT_SYS(ppoll(&ready, 1, deadline == NEVER ? NULL : &left, NULL));

	return count < 0 ? (int)count : -FI_EAGAIN;
}

static void end_round(struct waitable *waitable, bool has_sleeper)
{
	atomic_store(&waitable->has_sleeper, has_sleeper);
	atomic_fetch_add(&waitable->round, 1);
	if (atomic_load(&waitable->followers))
		syscall(SYS_futex, &waitable->round, FUTEX_WAKE_PRIVATE, INT_MAX);
}

static int lead(const struct wait *wait)
{
	struct waitable *waitable = wait->waitable;
	int result = arm(waitable);

	clt_assert(atomic_load(&waitable->has_sleeper));
	if (!result) {
		end_round(waitable, true);
		if (!wait->is_over(wait->context))
			result = sleep_on(waitable->fd, wait->deadline);
	}
	if (waitable->ops->disarm)
		waitable->ops->disarm(waitable);
	if (atomic_exchange(&waitable->armed_external, false))
		alarm_ring(&waitable->alarm);
	end_round(waitable, false);
	return result;
}

/* A futex, since a signal handler does not end a wait for a condition variable. */
static int follow(const struct wait *wait, unsigned round)
{
	struct waitable *waitable = wait->waitable;
	struct timespec deadline = timespec_of(wait->deadline);
	long result;

	atomic_fetch_add(&waitable->followers, 1);
	result = CLT_SYS(syscall(SYS_futex, &waitable->round, FUTEX_WAIT_BITSET_PRIVATE, round,
				 &deadline, NULL, FUTEX_BITSET_MATCH_ANY));
	atomic_fetch_sub(&waitable->followers, 1);
	return result == -EINTR ? -FI_EINTR : -FI_EAGAIN;
}

/* Gives 0 if the wait is over, and -FI_EAGAIN if it may be. */
static int sleep_once(const struct wait *wait)
{
	unsigned round = atomic_load(&wait->waitable->round);

	if (wait->is_over(wait->context))
		return 0;
	return atomic_exchange(&wait->waitable->has_sleeper, true) ? follow(wait, round)
								   : lead(wait);
}

static CLT_NOINLINE int wait_long(struct wait *wait, int timeout)
{
	struct waitable *waitable = wait->waitable;
	bool spins = waitable->kind == FI_WAIT_YIELD ||
		     !atomic_load_explicit(&waitable->is_slow, memory_order_relaxed);
	uint64_t start = clt_now_ns(), now = start;
	int result;

	wait->deadline = timeout < 0 ? NEVER : start + (uint64_t)timeout * NS_PER_MS;
	do {
		if (spins && spin(wait, now))
			return 0;
		result = waitable->kind == FI_WAIT_YIELD ? -FI_EAGAIN : sleep_once(wait);
		if (result == -FI_EINTR && waitable->ops->outlasts_signals)
			result = -FI_EAGAIN;
		if (result == -FI_EAGAIN && wait->is_over(wait->context))
			result = 0;
		now = clt_now_ns();
		spins = true; /* a wake-up that did not end the wait is a transfer under way */
	} while (result == -FI_EAGAIN && now < wait->deadline);
	atomic_store_explicit(&waitable->is_slow, now - start > SLOW_WAIT_SPINS * waitable->spin_ns,
			      memory_order_relaxed);
	return result == -FI_EAGAIN ? -FI_ETIMEDOUT : result;
}

int waitable_wait(struct waitable *waitable, bool (*is_over)(void *context), void *context,
		  int timeout)
{
	struct wait wait = { .waitable = waitable, .is_over = is_over, .context = context };

	if (!timeout)
		return is_over(context) ? 0 : -FI_ETIMEDOUT;
	return poll_briefly(&wait) ? 0 : wait_long(&wait, timeout);
}

int waitable_arm_external(struct waitable *waitable)
{
	atomic_store(&waitable->armed_external, true);
	return arm(waitable);
}

int waitable_try(struct waitable *waitable)
{
	int error = waitable_check(waitable);

	if (error)
		return error;
	/* Asking first as well spares a busy program the cost of arming. */
	if (waitable->ops->is_ready(waitable))
		return -FI_EAGAIN;
	error = waitable_arm_external(waitable);
	if (!error && waitable->ops->is_ready(waitable))
		error = -FI_EAGAIN;
	if (!error && waitable->kind == FI_WAIT_MUTEX_COND) {
		pthread_mutex_lock(&waitable->lock);
		cond_thread_expect(waitable->cond_thread);
		pthread_mutex_unlock(&waitable->lock);
	}
	return error;
}

static int give_condition(struct waitable *waitable, struct fi_mutex_cond *condition)
{
	int error;

	pthread_mutex_lock(&waitable->lock);
	error = waitable->cond_thread ? 0 : cond_thread_start(waitable->fd, &waitable->cond_thread);
	if (!error)
		*condition = cond_thread_condition(waitable->cond_thread);
	pthread_mutex_unlock(&waitable->lock);
	return error;
}

static int give_poll_array(int fd, struct fi_wait_pollfd *array)
{
	size_t room = array->nfds;

	array->change_index = 1;
	array->nfds = 1;
	if (!room)
		return -FI_ETOOSMALL;
	array->fd[0] = (struct pollfd){ .fd = fd, .events = POLLIN };
	return 0;
}

static int give_native_object(struct waitable *waitable, void *arg)
{
	enum fi_wait_obj kind = waitable->kind;
	int fd;

	if (kind == FI_WAIT_NONE || kind == FI_WAIT_YIELD || kind == FI_WAIT_SET)
		return object_refuse(-FI_EINVAL,
				     "this object has no wait object of its own to give");
	fd = waitable_open(waitable);
	if (fd < 0)
		return fd;
	if (kind == FI_WAIT_MUTEX_COND)
		return give_condition(waitable, arg);
	if (kind == FI_WAIT_POLLFD)
		return give_poll_array(fd, arg);
	*(int *)arg = fd;
	return 0;
}

int waitable_control(struct fid *fid, int command, void *arg)
{
	struct waitable *waitable = waitable_from(fid);

	if (command != FI_GETWAIT && command != FI_GETWAITOBJ)
		return object_no_control(fid, command, arg);
	if (!arg)
		return -FI_EINVAL;
	if (command == FI_GETWAIT)
		return give_native_object(waitable, arg);
	*(enum fi_wait_obj *)arg = waitable->kind == FI_WAIT_UNSPEC ? FI_WAIT_FD : waitable->kind;
	return 0;
}
