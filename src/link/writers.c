#include "link/writers.h"

#include <poll.h>

#include "base/log.h"
#include "base/sys.h"
#include "link/restart.h"

enum {
	UNRESTARTABLE = -1,
	TURNS_TO_WARNING = 1000
};

bool writer_copy(struct link *link, char *to, const struct iovec *from, size_t count, uint64_t key,
		 const struct mr_slot *mr_slot, uint64_t serial)
{
	const struct permit permit = { &link->tx.peer->closed, &mr_slot->serial, serial };
	pid_t thread = restart_thread();
	bool copied = true;

	atomic_store(&link->rx.own->copier, thread ? thread : UNRESTARTABLE);
	writer_begin(link, key);
	for (size_t i = 0; copied && i < count; to += from[i++].iov_len)
		copied = !from[i].iov_len ||
			 restart_copy(to, from[i].iov_base, from[i].iov_len, &permit);
	writer_end(link);
	atomic_store_explicit(&link->rx.own->copier, 0, memory_order_release);
	return copied;
}

/* A receive that has matched cannot be cancelled, so it lasts as long as the link. */
bool writer_place(struct link *link, char *to, const char *from, size_t len)
{
	static const struct mr_slot constant;

	return writer_copy(link, to, &(struct iovec){ (void *)from, len }, 1, ANY_KEY, &constant,
			   0);
}

/* Without them there is nothing to write, whatever a faulty peer's marks may say. */
static bool has_shared_regions(const struct iface *iface)
{
	return atomic_load(&iface->staging.segment->liveness.export_table);
}

/* The key is read first: a copy that is seen afterwards is that update, or began after it. */
bool writer_is_in(const struct link *link, uint64_t key)
{
	uint64_t writing = atomic_load(&link->tx.peer->writing);
	pid_t copier = atomic_load(&link->tx.peer->copier);
	bool marked = key == ANY_KEY ? writing || copier : writing == key + 1;

	return marked && !link_end(link) && !(copier > 0 && restart_is_due(link->pid, copier));
}

bool writers_are_in(struct iface *iface, uint64_t key)
{
	bool found = false;

	if (!iface_is_inherited(iface) && has_shared_regions(iface))
		IFACE_CALL(iface, find_writer, key, &found);
	return found;
}

void writers_pause(unsigned turn)
{
	if (turn == TURNS_TO_WARNING)
		clt_warn("a close waits for a peer that has stopped while it writes a shared "
			 "region");
	(void)CLT_SYS(poll(NULL, 0, 1));
}

void writer_await(const struct link *link)
{
	if (!has_shared_regions(link->iface))
		return;
	for (unsigned turn = 0; writer_is_in(link, ANY_KEY); turn++)
		writers_pause(turn);
}
