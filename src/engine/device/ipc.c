#include "engine/device/ipc.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/table.h"
#include "base/thread.h"
#include "ipc/memfd.h"
#include "link/iface.h"

enum {
	LOOK_NS = 100000000
};

struct export
{
	const void *start;
	struct ipc_handle handle;
};

struct import {
	const struct link *link; /* NULL once that has closed */
	struct device_stream *stream;
	uint64_t key, id;
	uintptr_t start;
	size_t len; /* 0 if it cannot be read, and the next look then drops it for another try */
	atomic_size_t users;
	struct import *next_dropped;
};

struct device_ipc {
	pthread_mutex_t lock; /* against the thread, which never waits for kernels with it */
	struct clt_thread thread;
	pthread_cond_t stop;
	struct clt_table imports;
	_Atomic uint64_t *listed; /* the ID of each export */
	struct export exports[DEVICE_EXPORTS];
};

static atomic_bool is_exiting;

/* A program may exit with an engine open. This comes before the driver's own handlers. */
static void note_exit(void)
{
	is_exiting = true;
}

static void watch_for_exit(void)
{
	atexit(note_exit);
}

static void withdraw_freed(struct device_ipc *ipc)
{
	for (size_t i = 0; i < DEVICE_EXPORTS; i++)
		if (ipc->listed[i] && cuda_buffer_id(ipc->exports[i].start) != ipc->listed[i])
			ipc->listed[i] = 0;
}

static bool is_wanted(const struct import *import)
{
	const struct segment *segment = import->link ? import->link->neighbour : NULL;

	return import->users ||
	       (segment && import->len && !clt_liveness_has_ended(&segment->liveness) &&
		segment->device_exports[import->id % DEVICE_EXPORTS] == import->id);
}

/* Takes them out of the table, and gives the first. */
static struct import *drop_unwanted(struct device_ipc *ipc)
{
	struct import *import, *dropped = NULL;

	for (size_t cursor = 0; (import = clt_table_next(&ipc->imports, &cursor));) {
		if (!is_wanted(import)) {
			import->next_dropped = dropped;
			dropped = import;
		}
	}
	for (import = dropped; import; import = import->next_dropped)
		clt_table_remove(&ipc->imports, import->key);
	return dropped;
}

static void close_imports(struct import *import)
{
	for (struct import *next; import; import = next) {
		int mode;

		next = import->next_dropped;
		if (import->start && !is_exiting && stream_enter(import->stream, &mode)) {
			cuda.close_handle(import->start);
			cuda_leave(mode);
		}
		free(import);
	}
}

static void *look(void *argument)
{
	struct device_ipc *ipc = argument;

	for (bool stops = false; !stops;) {
		uint64_t ns = clt_now_ns() + LOOK_NS;
		struct import *dropped;

		pthread_mutex_lock(&ipc->lock);
		if (!ipc->thread.stopping)
			pthread_cond_timedwait(
				&ipc->stop, &ipc->lock,
				&(struct timespec){ ns / 1000000000, ns % 1000000000 });
		stops = ipc->thread.stopping;
		if (!is_exiting)
			withdraw_freed(ipc);
		dropped = drop_unwanted(ipc);
		pthread_mutex_unlock(&ipc->lock);
		close_imports(dropped);
	}
	return NULL;
}

static struct device_ipc *ipc_open(struct segment *segment)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct device_ipc *ipc = clt_alloc(sizeof(*ipc));
	pthread_condattr_t monotonic;

	if (!ipc)
		return NULL;
	pthread_once(&once, watch_for_exit);
	ipc->listed = segment->device_exports;
	pthread_mutex_init(&ipc->lock, NULL);
	pthread_condattr_init(&monotonic);
	pthread_condattr_setclock(&monotonic, CLOCK_MONOTONIC);
	pthread_cond_init(&ipc->stop, &monotonic);
	if (!clt_memfd_populate(segment->device_exports, sizeof(segment->device_exports)) &&
	    !clt_thread_start(&ipc->thread, "cleat-device", look, ipc))
		return ipc;
	free(ipc);
	return NULL;
}

static bool lock(struct device_ipc **ipc, const struct link *link)
{
	if (!*ipc)
		*ipc = ipc_open(link->iface->staging.segment);
	return *ipc && !pthread_mutex_lock(&(*ipc)->lock);
}

/* An export whose place this takes is mapped anew when it is next used. */
static bool list_export(struct device_ipc *ipc, const struct device_buffer *from, size_t at)
{
	struct export export = { .start = (const void *)from->place.start };
	int mode, result;

	if (!stream_enter(from->stream, &mode))
		return false;
	result = cuda.get_handle(&export.handle, from->place.start);
	cuda_leave(mode);
	if (result)
		return false;
	ipc->exports[at] = export;
	ipc->listed[at] = from->place.id;
	return true;
}

bool ipc_export(struct device_ipc **ipc, const struct link *link, const struct device_buffer *from,
		struct device_export *export)
{
	const struct device_place *place = &from->place;
	uintptr_t addr = (uintptr_t)from->memory.iov[0].iov_base;
	size_t at = place->id % DEVICE_EXPORTS;
	bool is_listed;

	if (!place->has_handle || !place->id || !lock(ipc, link))
		return false;
	is_listed = (*ipc)->listed[at] == place->id || list_export(*ipc, from, at);
	*export = (struct device_export){ place->id, addr - place->start,
					  (*ipc)->exports[at].handle };
	pthread_mutex_unlock(&(*ipc)->lock);
	return is_listed;
}

/* The length is the driver's word, and not the peer's. */
static void map(struct import *import, struct ipc_handle handle)
{
	static const enum pointer_attribute asked[] = { POINTER_START, POINTER_SIZE };
	uintptr_t mapped, start = 0;
	size_t len = 0;
	int mode, result;

	if (!stream_enter(import->stream, &mode))
		return;
	result = cuda.open_handle(&mapped, handle, IPC_ENABLES_PEER_ACCESS);
	if (!result) {
		cuda.pointer_attributes(CLT_COUNT(asked), asked, (void *[]){ &start, &len },
					mapped);
		import->start = mapped;
		import->len = mapped - start < len ? start + len - mapped : 0;
	}
	cuda_leave(mode);
	if (!import->len)
		clt_info("cannot map a peer's device memory (CUDA error %d); it is staged", result);
}

static struct import *find_import(struct device_ipc *ipc, const struct link *link,
				  const struct device_export *export, struct device_stream *stream)
{
	uint64_t key = clt_mix(clt_mix((uintptr_t)link) + (uintptr_t)stream) + export->id;
	struct import *import = clt_table_get(&ipc->imports, key);

	if (import)
		return import->link == link && import->stream == stream ? import : NULL;
	import = clt_alloc(sizeof(*import));
	if (!import || clt_table_set(&ipc->imports, key, import)) {
		free(import);
		return NULL;
	}
	*import = (struct import){ link, stream, key, .id = export->id };
	map(import, export->handle);
	return import;
}

bool ipc_read(struct device_ipc **ipc, const struct link *link, const struct device_export *export,
	      struct device_buffer *to, size_t len)
{
	struct import *import;
	bool is_mapped;

	if (!lock(ipc, link))
		return false;
	import = find_import(*ipc, link, export, to->stream);
	is_mapped = import && export->offset < import->len && len <= import->len - export->offset;
	if (is_mapped)
		import->users++;
	pthread_mutex_unlock(&(*ipc)->lock);
	if (!is_mapped)
		return false;
	to->import_users = &import->users;
	device_copy_from(to, import->start + export->offset, len);
	return true;
}

void ipc_forget_link(struct device_ipc *ipc, const struct link *link)
{
	struct import *import;

	if (!ipc)
		return;
	pthread_mutex_lock(&ipc->lock);
	for (size_t cursor = 0; (import = clt_table_next(&ipc->imports, &cursor));)
		if (import->link == link)
			import->link = NULL;
	pthread_mutex_unlock(&ipc->lock);
}

/* The links have closed, so the thread's last look closes every mapping. */
void ipc_close(struct device_ipc *ipc)
{
	if (!ipc)
		return;
	pthread_mutex_lock(&ipc->lock);
	for (size_t i = 0; i < DEVICE_EXPORTS; i++)
		ipc->listed[i] = 0;
	ipc->thread.stopping = true;
	pthread_cond_signal(&ipc->stop);
	pthread_mutex_unlock(&ipc->lock);
	clt_thread_stop(&ipc->thread, -1);
	clt_assert(!ipc->imports.count);
	clt_table_clear(&ipc->imports);
	free(ipc);
}
