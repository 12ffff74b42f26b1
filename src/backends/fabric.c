/*
 * Cleat's monitor as libfabric imports it. A thread passes each change on, since libfabric's
 * handler takes a lock that an event handler may not wait for. Until it has done so, every entry
 * that libfabric asks about is declared invalid.
 */
#include <cleat/fabric.h>

#include <cleat/notifier.h>
#include <poll.h>
#include <rdma/fabric.h>
#include <rdma/fi_ext.h>

#include "base/thread.h"

/* A cookie is its range: the first page, and in the low bits how many. So nothing else is kept. */
enum {
	PAGE_BITS = 12,
	COUNT_BITS = 20,
	MOST_PAGES = (1 << COUNT_BITS) - 1
};

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static struct fid_mem_monitor monitor;
static struct cleat_queue *queue;
static atomic_bool imported, forwarding, in_use;

static int start(struct fid_mem_monitor *self)
{
	in_use = true;
	return 0;
}

static void stop(struct fid_mem_monitor *self)
{
	in_use = false;
}

/* An error keeps the registration out of the cache. */
static int subscribe(struct fid_mem_monitor *self, const void *addr, size_t len)
{
	uint64_t end = clt_align_up((uintptr_t)addr + len, 1 << PAGE_BITS) >> PAGE_BITS;

	for (uint64_t page = (uintptr_t)addr >> PAGE_BITS; page < end; page += MOST_PAGES) {
		uint64_t count = clt_min(end - page, MOST_PAGES);
		int error = cleat_queue_watch(queue, (void *)(page << PAGE_BITS),
					      count << PAGE_BITS, page << COUNT_BITS | count);

		if (error && error != -EEXIST)
			return error;
	}
	return 0;
}

/* The caches of other domains may have the same range. Its watch ends when it changes. */
static void unsubscribe(struct fid_mem_monitor *self, const void *addr, size_t len)
{
}

/* In this order: a cookie stops being pending only after forwarding is set. */
static bool is_valid(struct fid_mem_monitor *self, const void *addr, size_t len)
{
	return !cleat_queue_sync(queue) && !cleat_queue_pending(queue) && !forwarding;
}

static void *forward(void *unused)
{
	struct pollfd changes = { .fd = cleat_queue_fd(queue), .events = POLLIN };
	uint64_t cookie;

	for (;;) {
		poll(&changes, 1, -1);
		pthread_mutex_lock(&lock);
		forwarding = true;
		while (!cleat_queue_read(queue, &cookie))
			if (imported)
				monitor.import_ops->notify(
					&monitor, (void *)(cookie >> COUNT_BITS << PAGE_BITS),
					(cookie & MOST_PAGES) << PAGE_BITS);
		forwarding = false;
		pthread_mutex_unlock(&lock);
	}
	return NULL;
}

static int start_forwarding(void)
{
	struct clt_thread thread;
	int error = cleat_queue_open(CLEAT_QUEUE_PRIVATE, &queue);

	if (error)
		return error;
	error = clt_thread_start(&thread, "cleat-fabric", forward, NULL);
	if (!error)
		return -pthread_detach(thread.id);
	cleat_queue_close(queue);
	queue = NULL;
	return error;
}

static int import(void)
{
	static struct fi_ops_mem_monitor ops = { sizeof(ops), start,       stop,
						 subscribe,   unsubscribe, is_valid };
	struct fi_info *providers = NULL;
	struct fid *cache;
	int error;

	/* libfabric starts on its first fi_getinfo, and would choose its own monitor then. */
	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, FI_PROV_ATTR_ONLY, NULL, &providers);
	fi_freeinfo(providers);
	error = fi_open(FI_VERSION(1, 17), "mr_cache", NULL, 0, 0, &cache, NULL);
	if (error)
		return error;
	monitor =
		(struct fid_mem_monitor){ .fid.fclass = FI_CLASS_MEM_MONITOR, .export_ops = &ops };
	error = fi_import_fid(cache, &monitor.fid, 0);
	fi_close(cache);
	/* The thread comes last, so that a refusal leaves nothing running. */
	if (!error && (error = start_forwarding()))
		fi_close(&monitor.fid);
	imported = !error;
	return error;
}

int cleat_fabric_monitor(void)
{
	int error;

	pthread_mutex_lock(&lock);
	error = imported ? 0 : import();
	pthread_mutex_unlock(&lock);
	return error;
}

/* libfabric shuts down after this, and expects its monitor to have left. */
__attribute__((destructor)) static void withdraw(void)
{
	if (pthread_mutex_trylock(&lock))
		return;
	if (imported && !in_use) {
		imported = false;
		fi_close(&monitor.fid);
	}
	pthread_mutex_unlock(&lock);
}
