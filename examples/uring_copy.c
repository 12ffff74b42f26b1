/*
 * Copies a file with io_uring's fixed buffers, from memory that comes from malloc and goes back to
 * it. The cache notices when the same pages return, and pins them only once.
 */
#include <err.h>
#include <liburing.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cleat/uring.h>

enum {
	CHUNK = 1024 * 1024,
	SLOTS = 4,
	FILE_POSITION = -1,
	NOT_FIXED = -1,
};

static struct io_uring ring;
static struct cleat_cache *cache;

static int check(int result, const char *call)
{
	if (result < 0)
		errx(1, "%s: %s", call, strerror(-result));
	return result;
}

/* One read or write. Gives the count of bytes. */
static int submit(bool writing, char *bytes, unsigned len, int index)
{
	struct io_uring_sqe *request = io_uring_get_sqe(&ring);
	struct io_uring_cqe *completion;
	int result;

	if (writing && index == NOT_FIXED)
		io_uring_prep_write(request, STDOUT_FILENO, bytes, len, FILE_POSITION);
	else if (writing)
		io_uring_prep_write_fixed(request, STDOUT_FILENO, bytes, len, FILE_POSITION, index);
	else if (index == NOT_FIXED)
		io_uring_prep_read(request, STDIN_FILENO, bytes, len, FILE_POSITION);
	else
		io_uring_prep_read_fixed(request, STDIN_FILENO, bytes, len, FILE_POSITION, index);
	check(io_uring_submit(&ring), "io_uring_submit");
	do
		result = io_uring_wait_cqe(&ring, &completion);
	while (result == -EINTR);
	check(result, "io_uring_wait_cqe");
	result = completion->res;
	io_uring_cqe_seen(&ring, completion);
	return check(result, writing ? "write" : "read");
}

/* Gives the count of bytes, which is 0 at the end of the input. */
static int copy_chunk(char *buffer, int index)
{
	int len = submit(false, buffer, CHUNK, index);

	for (int done = 0; done < len;)
		done += submit(true, buffer + done, len - done, index);
	return len;
}

static int copy_with_cache(char *buffer)
{
	struct cleat_region *region;
	int error = cleat_cache_get(cache, buffer, CHUNK, CLEAT_READ | CLEAT_WRITE, &region);
	int len;

	if (error == -ENOMEM) /* RLIMIT_MEMLOCK is used up */
		return copy_chunk(buffer, NOT_FIXED);
	check(error, "cleat_cache_get");
	len = copy_chunk(buffer, cleat_uring_index(region));
	cleat_cache_put(cache, region);
	return len;
}

static int copy_without_cache(char *buffer)
{
	int len;

	check(io_uring_register_buffers(&ring, &(struct iovec){ buffer, CHUNK }, 1),
	      "io_uring_register_buffers");
	len = copy_chunk(buffer, 0);
	check(io_uring_unregister_buffers(&ring), "io_uring_unregister_buffers");
	return len;
}

static int copy_without_registration(char *buffer)
{
	return copy_chunk(buffer, NOT_FIXED);
}

static void copy_all(int (*copy)(char *buffer))
{
	for (int len = 1; len;) {
		char *buffer = malloc(CHUNK);

		if (!buffer)
			err(1, "malloc");
		len = copy(buffer);
		free(buffer);
	}
}

int main(int argc, char **argv)
{
	struct cleat_cache_attr attr = { .max_regions = SLOTS };

	check(io_uring_queue_init(1, &ring, 0), "io_uring_queue_init");
	if (argc == 1) {
		check(cleat_uring_open(&ring, SLOTS, &attr.backend), "cleat_uring_open");
		check(cleat_cache_open(&attr, &cache), "cleat_cache_open");
		copy_all(copy_with_cache);
		check(cleat_cache_close(cache), "cleat_cache_close");
		check(cleat_uring_close(&attr.backend), "cleat_uring_close");
	} else if (argc == 2 && !strcmp(argv[1], "--no-cache")) {
		copy_all(copy_without_cache);
	} else if (argc == 2 && !strcmp(argv[1], "--no-registration")) {
		copy_all(copy_without_registration);
	} else {
		errx(2, "usage: uring_copy [--no-cache | --no-registration] <SOURCE >COPY");
	}
	io_uring_queue_exit(&ring);
	return 0;
}
