#include "shared/export_table.h"

#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "events/lifetime.h"
#include "events/mappings.h"
#include "ipc/memfd.h"
#include "shared/export.h"

/* It exists while any mapping is listed. The lock comes before the service's and the monitor's. */
static struct own {
	pthread_mutex_t lock;
	size_t listings;
	struct clt_ledger *_Atomic ledger;
	uint64_t last_serial;
	struct export export;
	struct watcher watcher;
} own = { .lock = PTHREAD_MUTEX_INITIALIZER };

const struct clt_ledger_entry *clt_ledger_find(const struct clt_ledger *ledger, uintptr_t addr,
					       size_t len)
{
	const struct clt_ledger_entry *end =
		ledger->entry + clt_min(ledger->used, CLT_LEDGER_ENTRIES);

	for (const struct clt_ledger_entry *entry = ledger->entry; entry < end; entry++) {
		uint64_t at = addr - entry->start, size = entry->len;

		if (at < size && len <= size - at && entry->serial)
			return entry;
	}
	return NULL;
}

bool clt_ledger_holds(const void *addr, size_t len)
{
	bool holds;

	if (!own.ledger)
		return false;
	pthread_mutex_lock(&own.lock);
	holds = own.ledger && clt_ledger_find(own.ledger, (uintptr_t)addr, len);
	pthread_mutex_unlock(&own.lock);
	return holds;
}

static void strike_out(struct watcher *watcher, struct range_node *node)
{
	struct listing *listing = CLT_CONTAINER(node, struct listing, node);

	clt_assert(monitor_is_held() && listing->watched);
	range_remove(&watcher->tree, node);
	if (listing->entry)
		listing->entry->serial = 0;
	listing->entry = NULL;
	listing->watched = false;
}

static void forget_parents(void)
{
	own = (struct own){ .lock = PTHREAD_MUTEX_INITIALIZER };
}

static void handle_forks(void)
{
	pthread_atfork(NULL, NULL, forget_parents);
}

static int start_watching(void)
{
	int error = control_lock();

	if (error)
		return error;
	own.watcher.fire = strike_out;
	error = control_add_watcher(&own.watcher);
	control_unlock();
	return error;
}

static int open_ledger(void)
{
	void *memory;
	int fd = clt_memfd_create("cleat-ledger", sizeof(struct clt_ledger), &memory), error;

	if (fd < 0)
		return fd;
	madvise(memory, sizeof(struct clt_ledger), MADV_DONTFORK);
	own.export.len = sizeof(struct clt_ledger);
	error = export_start(&own.export, fd, -1);
	if (!error) {
		error = clt_memfd_populate(memory, sizeof(struct clt_ledger));
		if (!error)
			error = start_watching();
		if (error)
			export_stop(&own.export);
	}
	if (error) {
		munmap(memory, sizeof(struct clt_ledger));
		return error;
	}
	own.ledger = memory;
	monitor_show_alerts(&own.ledger->unsettled);
	clt_pulses_announce(own.export.cookie);
	return 0;
}

static void close_ledger(void)
{
	struct clt_ledger *ledger = own.ledger;

	clt_assert(ledger && !own.listings);
	own.ledger = NULL;
	monitor_show_alerts(NULL);
	control_drop_watcher(&own.watcher);
	export_stop(&own.export);
	munmap(ledger, sizeof(*ledger));
}

/* Needs the monitor's lock. */
static struct clt_ledger_entry *write_entry(struct range range, uint64_t cookie)
{
	struct clt_ledger *ledger = own.ledger;
	struct clt_ledger_entry *entry;
	unsigned at = 0;

	clt_assert(monitor_is_held());
	while (at < ledger->used && ledger->entry[at].serial)
		at++;
	if (at >= CLT_LEDGER_ENTRIES)
		return NULL;
	entry = &ledger->entry[at];
	entry->cookie = cookie;
	entry->start = range.start;
	entry->len = range_length(range);
	entry->serial = ++own.last_serial;
	ledger->used = clt_max(ledger->used, at + 1);
	return entry;
}

static void list(struct listing *listing, size_t len, uint64_t cookie)
{
	struct range pages = listing->node.range;
	bool seen;

	control_check_hooks();
	/* A late report about the address's last owner would strike the entry out. */
	monitor_lock_settled();
	seen = !monitor_watch(pages, false) || monitor_sight() & SIGHT_HOOKS;
	if (seen)
		listing->entry =
			write_entry((struct range){ pages.start, pages.start + len }, cookie);
	seen = listing->entry;
	listing->watched = true;
	watcher_insert(&own.watcher, &listing->node);
	monitor_unlock();
	if (!seen)
		clt_info("peers will not map a shared region: it cannot be watched, or is one too "
			 "many");
}

int ledger_add(struct listing *listing, void *base, size_t len, uint64_t cookie)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	int error;

	pthread_once(&once, handle_forks);
	listing->node.range = range_of_pages((uintptr_t)base, len);
	pthread_mutex_lock(&own.lock);
	error = own.listings ? 0 : open_ledger();
	if (!error) {
		own.listings++;
		list(listing, len, cookie);
	}
	pthread_mutex_unlock(&own.lock);
	return error;
}

/* Something has happened to the range, so parts of it may be another's by now. */
static void unmap_remains(struct range range, uint64_t inode)
{
	struct mapping mapping = { .inode = 0 };
	int error = 0;

	for (uintptr_t at = range.start; !error && at < range.end; at = mapping.range.end) {
		struct range part;
		bool ours;

		monitor_lock();
		error = mappings_next(at, &mapping);
		part = range_common(mapping.range, range);
		ours = !error && part.start < part.end && mapping.inode == inode &&
		       mapping.range.start - mapping.offset == range.start &&
		       !range_first(&own.watcher.tree, part);
		monitor_unlock();
		if (ours)
			munmap((void *)part.start, range_length(part));
	}
}

void ledger_remove(struct listing *listing, uint64_t inode)
{
	struct range range = listing->node.range;
	bool intact;

	pthread_mutex_lock(&own.lock);
	clt_assert(own.listings && own.ledger);
	monitor_lock_current();
	intact = listing->watched;
	if (intact)
		strike_out(&own.watcher, &listing->node);
	monitor_unlock();
	if (intact)
		munmap((void *)range.start, range_length(range));
	else
		unmap_remains(range, inode);
	own.listings--;
	clt_pulses_announce(own.listings ? own.export.cookie : 0);
	if (!own.listings)
		close_ledger();
	pthread_mutex_unlock(&own.lock);
}
