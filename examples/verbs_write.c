/*
 * Moves messages between malloc'd buffers by RDMA write, on a queue pair that is connected to
 * itself. The buffers come and go, and the cache registers memory only when its pages are new.
 */
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cleat/verbs.h>

#include "loopback.h"

enum {
	MESSAGES = 100,
	LENGTH = 20000,
};

static struct loopback loopback;
static struct cleat_cache *cache;

static void check(int error, const char *call)
{
	if (error)
		errx(1, "%s: %s", call, strerror(-error));
}

static void rdma_write(void *to, const void *from, uint32_t len)
{
	struct cleat_region *source, *target;
	enum ibv_wc_status status;

	check(cleat_cache_get(cache, from, len, CLEAT_READ, &source), "cleat_cache_get");
	check(cleat_cache_get(cache, to, len, CLEAT_WRITE, &target), "cleat_cache_get");
	status = loopback_transfer(
		&loopback, IBV_WR_RDMA_WRITE,
		(struct ibv_sge){ (uintptr_t)from, len, cleat_verbs_mr(source)->lkey }, to,
		cleat_verbs_mr(target)->rkey);
	if (status != IBV_WC_SUCCESS)
		errx(1, "RDMA write: %s", ibv_wc_status_str(status));
	cleat_cache_put(cache, target);
	cleat_cache_put(cache, source);
}

static void send_message(int number)
{
	char *from = malloc(LENGTH), *to = calloc(1, LENGTH);

	if (!from || !to)
		err(1, "malloc");
	memset(from, number, LENGTH);
	rdma_write(to, from, LENGTH);
	if (memcmp(to, from, LENGTH) != 0)
		errx(1, "message %d has wrong bytes", number);
	free(to);
	free(from);
}

int main(int argc, char **argv)
{
	struct cleat_cache_attr attr = { 0 };
	struct cleat_cache_stats stats;

	if (argc != 2 || *argv[1] == '-')
		errx(2, "usage: verbs_write DEVICE");
	loopback = loopback_open(argv[1]);
	check(cleat_verbs_open(loopback.pd, IBV_ACCESS_REMOTE_WRITE, &attr.backend),
	      "cleat_verbs_open");
	check(cleat_cache_open(&attr, &cache), "cleat_cache_open");

	for (int number = 1; number <= MESSAGES; number++)
		send_message(number);
	check(cleat_cache_stats(cache, &stats), "cleat_cache_stats");
	printf("%d messages arrived intact: %" PRIu64 " registrations, %" PRIu64 " hits\n",
	       MESSAGES, stats.misses, stats.hits);

	check(cleat_cache_close(cache), "cleat_cache_close");
	check(cleat_verbs_close(&attr.backend), "cleat_verbs_close");
	loopback_close(&loopback);
	return 0;
}
