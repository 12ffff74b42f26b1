/*
 * A process's export table says which of its addresses hold shared regions now. It is exported like
 * a region, under a cookie that the process's liveness words carry, so a peer that is given an
 * address can find the pages behind it and map them.
 *
 * An entry is a watch of the notifier that fires into shared memory: when anything unmaps, replaces
 * or discards a part of its range, its serial is 0 before that call returns. The kernel reports an
 * inline system call only as it lets the caller go on, and a hook may find the monitor locked, so
 * alerts is set until then. A peer may use a range while that is 0 and then the serial is the one
 * it knows.
 */
#ifndef CLT_SHARED_EXPORT_TABLE_H
#define CLT_SHARED_EXPORT_TABLE_H

#include <stdatomic.h>

#include "events/ranges.h"

/* Any change to the layout needs a new EXPORT_VERSION. */
enum {
	CLT_EXPORT_TABLE_ENTRIES = 2046
};

/* Written while its serial is 0. No serial comes twice. */
struct clt_export_entry {
	_Atomic uint64_t serial, cookie, start, len;
};

struct clt_export_table {
	atomic_uint alerts;
	atomic_uint used; /* no entry from here on has a serial */
	_Alignas(CLT_CACHE_LINE) struct clt_export_entry entry[CLT_EXPORT_TABLE_ENTRIES];
};

/* The entry that covers the range, or NULL. Its serial was not 0 a moment ago. */
const struct clt_export_entry *clt_export_table_find(const struct clt_export_table *table,
						     uintptr_t addr, size_t len);

/* Whether this process's own table covers the range. */
bool clt_export_table_holds(const void *addr, size_t len);

/* One mapping of a region in this process. */
struct export_slot {
	struct range_node node;
	struct clt_export_entry *entry; /* NULL if it has none */
	bool watched;                   /* both under the monitor's lock */
};

/* A mapping that finds no room, or cannot be watched, gets no entry, which is no error. */
int export_table_add(struct export_slot *slot, void *base, size_t len, uint64_t cookie);

/* Unmaps it too, as far as it still shows the file with that inode. */
void export_table_remove(struct export_slot *slot, uint64_t inode);

#endif
