#include <cleat/uring.h>

#include <fcntl.h>
#include <liburing.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys.h"

enum {
	MAX_SLOTS = 1 << 14,     /* the kernel's IORING_MAX_REG_BUFFERS */
	SINGLE_ISSUER = 1 << 12, /* IORING_SETUP_SINGLE_ISSUER, which liburing 2.2 lacks */
};

/* A region's handle is its slot's number. */
struct table {
	struct io_uring *ring;
	int fd; /* a descriptor of the ring that works on every thread, or -1 */
	pid_t owner;
	unsigned slots;
	pthread_mutex_t lock; /* guards the two fields below; never held across a system call */
	unsigned spare_count;
	uint16_t spare[];
};

/* A forked child shares the kernel's table, so it would put its pages under the parent's slots. */
static bool is_inherited(const struct table *table)
{
	return getpid() != table->owner;
}

static int take_slot(struct table *table)
{
	int slot;

	pthread_mutex_lock(&table->lock);
	slot = table->spare_count ? table->spare[--table->spare_count] : -ENOSPC;
	pthread_mutex_unlock(&table->lock);
	return slot;
}

static void return_slot(struct table *table, unsigned slot)
{
	pthread_mutex_lock(&table->lock);
	table->spare[table->spare_count++] = slot;
	pthread_mutex_unlock(&table->lock);
}

static int fill_slot(struct table *table, unsigned slot, void *addr, size_t len)
{
	struct iovec buffer = { addr, len };
	struct io_uring_rsrc_update2 update = { .offset = slot,
						.data = (uintptr_t)&buffer,
						.nr = 1 };
	long filled;

	if (clt_fault("io_uring_register_buffers_update_tag"))
		return (int)clt_errno();
	if (table->fd < 0)
		filled = io_uring_register_buffers_update_tag(table->ring, slot, &buffer, NULL, 1);
	else
		filled = clt_result(syscall(SYS_io_uring_register, table->fd,
					    IORING_REGISTER_BUFFERS_UPDATE, &update,
					    sizeof(update)));
	return filled < 0 ? (int)filled : 0;
}

/* The access does not matter: io_uring pins every buffer for writing. */
static int register_buffer(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	struct table *table = context;
	int slot = is_inherited(table) ? -EPERM : take_slot(table);
	int error;

	if (slot < 0)
		return slot;
	error = fill_slot(table, slot, addr, len);
	if (error)
		return_slot(table, slot);
	else
		*handle = (void *)(uintptr_t)slot;
	return error;
}

static void deregister_buffer(void *context, void *handle)
{
	struct table *table = context;

	if (is_inherited(table))
		return;
	/* If this fails, the pages stay pinned only until the slot is filled again. */
	fill_slot(table, (uintptr_t)handle, NULL, 0);
	return_slot(table, (uintptr_t)handle);
}

/*
 * The kernel lets only one thread change a single issuer's table. On other rings, liburing may come
 * to use a registered descriptor, which is one thread's, and may then close the real one.
 */
static int share_with_threads(struct table *table, const struct io_uring *ring)
{
	table->fd = -1;
	if (ring->flags & SINGLE_ISSUER || ring->ring_fd < 0)
		return 0;
	table->fd = (int)CLT_SYS(fcntl(ring->ring_fd, F_DUPFD_CLOEXEC, 0));
	return table->fd < 0 ? table->fd : 0;
}

static void free_table(struct table *table)
{
	if (table->fd >= 0)
		close(table->fd);
	free(table);
}

int cleat_uring_open(struct io_uring *ring, unsigned slots, struct cleat_backend *backend)
{
	struct table *table;
	int error;

	if (!ring || !backend || !slots || slots > MAX_SLOTS)
		return -EINVAL;
	table = clt_alloc(sizeof(*table) + slots * sizeof(*table->spare));
	if (!table)
		return -ENOMEM;
	error = share_with_threads(table, ring);
	if (!error)
		error = io_uring_register_buffers_sparse(ring, slots);
	if (error) {
		free_table(table);
		return error;
	}
	table->ring = ring;
	table->owner = getpid();
	table->slots = slots;
	pthread_mutex_init(&table->lock, NULL);
	while (slots--)
		return_slot(table, slots);
	*backend = (struct cleat_backend){ .reg = register_buffer,
					   .dereg = deregister_buffer,
					   .context = table,
					   .background_dereg =
						   table->fd < 0 ? NULL : deregister_buffer };
	return 0;
}

static int remove_table(struct table *table)
{
	if (table->spare_count != table->slots)
		return -EBUSY;
	return io_uring_unregister_buffers(table->ring);
}

int cleat_uring_close(struct cleat_backend *backend)
{
	int error;

	if (!backend || backend->reg != register_buffer)
		return -EINVAL;
	error = is_inherited(backend->context) ? 0 : remove_table(backend->context);
	if (error)
		return error;
	free_table(backend->context);
	*backend = (struct cleat_backend){ 0 };
	return 0;
}

int cleat_uring_index(const struct cleat_region *region)
{
	return region ? (int)(uintptr_t)cleat_region_handle(region) : -EINVAL;
}
