/*
 * Threads allocate, send and free, while the allocator gives pages back as it sees fit. Not a
 * cmocka test, because it is also linked statically and Debian has no static cmocka.
 */
#include <dlfcn.h>
#include <err.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cleat/events.h>

#include "backends/ring.h"

enum {
	THREADS = 2,
	ROUNDS = 300,
	LIVE = 4,
	SENT = 32 * 1024,
};

static struct ring ring;

static void send_twice(char *bytes, size_t len)
{
	for (int i = 0; i < 2; i++)
		if (!ring_get_reaches(&ring, bytes, len))
			errx(1, "stale registration at %p", (void *)bytes);
}

/* Sizes from 64 bytes to 64 MiB reach every tier of each allocator. */
static void *allocate_and_send(void *thread)
{
	unsigned seed = 1 + (uintptr_t)thread;
	char *live[LIVE] = { 0 };

	for (int round = 0; round < ROUNDS; round++) {
		size_t size = (size_t)64 << rand_r(&seed) % 21;
		char **block = &live[rand_r(&seed) % LIVE];

		free(*block);
		*block = malloc(size);
		if (!*block)
			err(1, "malloc");
		send_twice(*block, size < SENT ? size : SENT);
	}
	for (int i = 0; i < LIVE; i++)
		free(live[i]);
	return NULL;
}

/* The loader only warns about a preload that it cannot find. */
static void expect_preloaded_malloc(void)
{
	const char *wanted = getenv("CLEAT_TEST_MALLOC");
	Dl_info found;

	if (wanted &&
	    (!dladdr(dlsym(RTLD_DEFAULT, "malloc"), &found) || !strstr(found.dli_fname, wanted)))
		errx(1, "malloc does not come from %s", wanted);
}

int main(int argc, char **argv)
{
	bool hooks_must_work = !(argc > 1 && !strcmp(argv[1], "--emulated"));
	struct cleat_events_report report;
	pthread_t threads[THREADS];
	struct cleat_cache_stats stats;

	expect_preloaded_malloc();
	if (!ring_open(&ring, 64))
		return 77;
	for (uintptr_t i = 0; i < THREADS; i++)
		if (pthread_create(&threads[i], NULL, allocate_and_send, (void *)i))
			errx(1, "cannot start a thread");
	for (int i = 0; i < THREADS; i++)
		pthread_join(threads[i], NULL);

	stats = ring_stats(&ring);
	printf("mode %d: %" PRIu64 " hits, %" PRIu64 " misses, %" PRIu64 " invalidations\n",
	       stats.mode, stats.hits, stats.misses, stats.invalidations);
	if (cleat_events_test(&report) || (hooks_must_work && report.hooks_error))
		errx(1, "the hooks do not work: %s", strerror(-report.hooks_error));
	if (stats.mode != CLEAT_MODE_FULL && stats.hits)
		errx(1, "memory was retained with a source missing");
	if (stats.mode == CLEAT_MODE_FULL && (stats.hits < ROUNDS || !stats.invalidations))
		errx(1, "this run proves nothing: it needs both reuse and replaced pages");
	ring_close(&ring);
	return 0;
}
