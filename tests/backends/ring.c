#include "backends/ring.h"

#include <err.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "support/kernel.h"

/* No byte is zero, and no two pages are alike. */
static unsigned char pattern[RING_MOST_BYTES];

static int check(int result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, strerror(-result));
	return result;
}

bool ring_open(struct ring *ring, unsigned slots)
{
	int error;

	*ring = (struct ring){ .lock = PTHREAD_MUTEX_INITIALIZER };
	error = io_uring_queue_init(1, &ring->uring, 0);
	if (error == -ENOSYS || error == -EPERM)
		return false;
	check(error, "io_uring_queue_init");
	error = cleat_uring_open(&ring->uring, slots, &ring->attr.backend);
	if (error == -EINVAL && kernel_is_old()) {
		io_uring_queue_exit(&ring->uring);
		return false;
	}
	check(error, "cleat_uring_open");
	check(cleat_cache_open(&ring->attr, &ring->cache), "cleat_cache_open");
	for (size_t i = 0; i < sizeof(pattern); i++)
		pattern[i] = 1 + i % 251;
	ring->pattern_file = memfd_create("pattern", MFD_CLOEXEC);
	if (write(ring->pattern_file, pattern, sizeof(pattern)) != sizeof(pattern))
		err(1, "writing the pattern");
	return true;
}

void ring_close(struct ring *ring)
{
	check(cleat_cache_close(ring->cache), "cleat_cache_close");
	check(cleat_uring_close(&ring->attr.backend), "cleat_uring_close");
	io_uring_queue_exit(&ring->uring);
	close(ring->pattern_file);
}

bool ring_can_pin(struct ring *ring, void *addr, size_t len)
{
	const struct cleat_backend *backend = &ring->attr.backend;
	void *handle;
	int error = backend->reg(backend->context, addr, len, CLEAT_WRITE, &handle);

	if (!error)
		backend->dereg(backend->context, handle);
	return error != -EINVAL && error != -EOPNOTSUPP;
}

int ring_read(struct ring *ring, int slot, void *addr, size_t len)
{
	struct io_uring_cqe *completion;
	int result;

	pthread_mutex_lock(&ring->lock);
	io_uring_prep_read_fixed(io_uring_get_sqe(&ring->uring), ring->pattern_file, addr, len, 0,
				 slot);
	check(io_uring_submit(&ring->uring), "io_uring_submit");
	do
		result = io_uring_wait_cqe(&ring->uring, &completion);
	while (result == -EINTR);
	check(result, "io_uring_wait_cqe");
	result = completion->res;
	io_uring_cqe_seen(&ring->uring, completion);
	pthread_mutex_unlock(&ring->lock);
	return result;
}

bool ring_reaches(struct ring *ring, const struct cleat_region *region, void *addr, size_t len)
{
	memset(addr, 0, len);
	check(ring_read(ring, cleat_uring_index(region), addr, len), "fixed read");
	return !memcmp(addr, pattern, len);
}

bool ring_get_reaches(struct ring *ring, void *addr, size_t len)
{
	struct cleat_region *region;
	int error, tries = 100;
	bool reaches;

	/* Linux 6.1 takes a second to credit a cleared slot to RLIMIT_MEMLOCK. */
	while ((error = cleat_cache_get(ring->cache, addr, len, CLEAT_WRITE, &region)) == -ENOMEM &&
	       --tries)
		usleep(100000);
	check(error, "cleat_cache_get");
	reaches = ring_reaches(ring, region, addr, len);
	cleat_cache_put(ring->cache, region);
	return reaches;
}

struct cleat_cache_stats ring_stats(struct ring *ring)
{
	struct cleat_cache_stats stats;

	check(cleat_cache_stats(ring->cache, &stats), "cleat_cache_stats");
	return stats;
}
