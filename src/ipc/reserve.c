#include "ipc/reserve.h"

#include <sys/eventfd.h>
#include <unistd.h>

#include "base/sys.h"

enum {
	RELEASE_NS = 100000000
};

/* The lock comes after the service's. Each descriptor is a file of its own, for ENFILE's sake. */
static struct {
	pthread_mutex_t lock;
	unsigned size, count, released; /* the size is 0 without the service */
	uint64_t released_until;
	int wake_fd;
	int fds[CLT_RESERVE_SIZE];
} reserve = { .lock = PTHREAD_MUTEX_INITIALIZER };

static bool give_one_up(enum clt_reserve_floor floor)
{
	if (reserve.count <= (unsigned)floor)
		return false;
	if (reserve.count == reserve.size)
		eventfd_write(reserve.wake_fd, 1);
	close(reserve.fds[--reserve.count]);
	return true;
}

bool clt_reserve_spend(long result, enum clt_reserve_floor floor)
{
	bool spent;

	if (result != -EMFILE && result != -ENFILE)
		return false;
	pthread_mutex_lock(&reserve.lock);
	spent = give_one_up(floor);
	pthread_mutex_unlock(&reserve.lock);
	return spent;
}

unsigned clt_reserve_release(unsigned count)
{
	unsigned given = 0;

	pthread_mutex_lock(&reserve.lock);
	while (given < count && give_one_up(CLT_FLOOR_LASTING))
		given++;
	reserve.released = clt_min(reserve.released + given, CLT_RESERVE_SIZE - CLT_FLOOR_LASTING);
	if (given)
		reserve.released_until = clt_now_ns() + RELEASE_NS;
	pthread_mutex_unlock(&reserve.lock);
	return given;
}

unsigned clt_reserve_refill(void)
{
	unsigned count;

	pthread_mutex_lock(&reserve.lock);
	if (reserve.released && clt_now_ns() >= reserve.released_until)
		reserve.released = 0;
	while (reserve.count + reserve.released < reserve.size) {
		int fd = CLT_SYS(eventfd(0, EFD_CLOEXEC));

		if (fd < 0)
			break;
		reserve.fds[reserve.count++] = fd;
	}
	count = reserve.count;
	pthread_mutex_unlock(&reserve.lock);
	return count;
}

void clt_reserve_close(int fd)
{
	close(fd);
	clt_reserve_refill();
}

void clt_reserve_start(int wake_fd)
{
	pthread_mutex_lock(&reserve.lock);
	reserve.size = CLT_RESERVE_SIZE;
	reserve.wake_fd = wake_fd;
	pthread_mutex_unlock(&reserve.lock);
	if (clt_reserve_refill() < CLT_RESERVE_SIZE)
		eventfd_write(wake_fd, 1);
}

void clt_reserve_stop(void)
{
	pthread_mutex_lock(&reserve.lock);
	while (reserve.count)
		close(reserve.fds[--reserve.count]);
	reserve.size = reserve.released = 0;
	pthread_mutex_unlock(&reserve.lock);
}

bool clt_reserve_is_short(void)
{
	bool is_short;

	pthread_mutex_lock(&reserve.lock);
	is_short = reserve.count < reserve.size;
	pthread_mutex_unlock(&reserve.lock);
	return is_short;
}

void clt_reserve_before_fork(void)
{
	pthread_mutex_lock(&reserve.lock);
}

void clt_reserve_after_fork(void)
{
	pthread_mutex_unlock(&reserve.lock);
}
