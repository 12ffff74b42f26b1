#include "provider/av/named_av.h"

#include <inttypes.h>
#include <rdma/fi_errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "ipc/memfd.h"
#include "ipc/name.h"
#include "ipc/reserve.h"

#define KIND "av"

enum {
	TABLE_VERSION = 1,
	CAPACITY = 1 << 20,
	ADDRESS_WORDS = sizeof(struct address) / sizeof(uint64_t),
	OPEN_TRIES = 100
};

/* An entry's turn only rises. These are its low bits. */
enum {
	ENTRY_FREE,
	ENTRY_FILLING, /* for good, if its writer is killed */
	ENTRY_USED,
	ENTRY_PHASES = 4
};

struct entry {
	_Atomic uint64_t turn, word[ADDRESS_WORDS];
};

/* It is sparse. No entry from end on has been used, and those before it have their pages. */
struct table {
	_Atomic uint64_t version, end, removals;
	fi_addr_t map[CAPACITY];
	struct entry entries[CAPACITY];
};

struct named_av {
	struct table *table;
	struct clt_watch socket, memory;
	unsigned generation;
	/* No entry before first_free was free when the table had seen that many removals. */
	uint64_t first_free, removals;
};

static size_t end_of(const struct table *table)
{
	return clt_min(atomic_load(&table->end), CAPACITY);
}

bool named_av_lookup(const struct named_av *av, fi_addr_t index, struct address *address)
{
	uint64_t words[ADDRESS_WORDS], turn;
	const struct entry *entry;

	if (index >= end_of(av->table))
		return false;
	entry = &av->table->entries[index];
	turn = atomic_load(&entry->turn);
	for (size_t i = 0; i < ADDRESS_WORDS; i++)
		words[i] = atomic_load(&entry->word[i]);
	memcpy(address, words, sizeof(*address));
	return turn % ENTRY_PHASES == ENTRY_USED && atomic_load(&entry->turn) == turn &&
	       address->inner_len <= sizeof(address->inner);
}

fi_addr_t named_av_reverse(const struct named_av *av, uint64_t source)
{
	struct address other;

	for (size_t i = 0; i < end_of(av->table); i++)
		if (named_av_lookup(av, i, &other) && address_source(&other) == source)
			return i;
	return FI_ADDR_NOTAVAIL;
}

uint64_t named_av_entry(const struct named_av *av, uint64_t source)
{
	fi_addr_t index = named_av_reverse(av, source);

	if (index == FI_ADDR_NOTAVAIL)
		return 0;
	return atomic_load(&av->table->entries[index].turn) * CAPACITY + index;
}

fi_addr_t named_av_end(const struct named_av *av)
{
	return end_of(av->table);
}

static int reach(struct table *table, uint64_t index)
{
	uint64_t end = atomic_load(&table->end);

	if (index < end)
		return 0;
	if (clt_memfd_populate(&table->entries[index], sizeof(struct entry)) ||
	    clt_memfd_populate(&table->map[index], sizeof(fi_addr_t)))
		return -FI_ENOMEM;
	table->map[index] = index;
	/* If this fails, another process has done the same. */
	atomic_compare_exchange_strong(&table->end, &end, index + 1);
	return 0;
}

static bool fill(struct entry *entry, const struct address *address)
{
	uint64_t words[ADDRESS_WORDS], turn = atomic_load(&entry->turn);

	if (turn % ENTRY_PHASES != ENTRY_FREE ||
	    !atomic_compare_exchange_strong(&entry->turn, &turn, turn + ENTRY_FILLING))
		return false;
	memcpy(words, address, sizeof(words));
	for (size_t i = 0; i < ADDRESS_WORDS; i++)
		atomic_store(&entry->word[i], words[i]);
	atomic_store(&entry->turn, turn + ENTRY_USED);
	return true;
}

int named_av_add(struct named_av *av, const struct address *address, fi_addr_t *index)
{
	struct table *table = av->table;
	uint64_t removals = atomic_load(&table->removals);

	if (removals != av->removals)
		av->first_free = 0;
	av->removals = removals;
	for (; av->first_free < CAPACITY; av->first_free++) {
		int error = reach(table, av->first_free);

		if (error)
			return error;
		if (fill(&table->entries[av->first_free], address)) {
			*index = av->first_free++;
			atomic_fetch_add(&table->version, 1);
			return 0;
		}
	}
	clt_warn("a named address vector holds at most %d addresses", CAPACITY);
	return -FI_ENOSPC;
}

bool named_av_remove(struct named_av *av, fi_addr_t index)
{
	struct table *table = av->table;
	uint64_t turn = index < end_of(table) ? atomic_load(&table->entries[index].turn) : 0;

	if (turn % ENTRY_PHASES != ENTRY_USED ||
	    !atomic_compare_exchange_strong(&table->entries[index].turn, &turn,
					    turn - ENTRY_USED + ENTRY_PHASES))
		return false;
	atomic_fetch_add(&table->removals, 1);
	atomic_fetch_add(&table->version, 1);
	return true;
}

const _Atomic uint64_t *named_av_version(const struct named_av *av)
{
	return &av->table->version;
}

void *named_av_map(const struct named_av *av)
{
	return av->table->map;
}

static void answer(struct clt_watch *watch)
{
	const struct named_av *av = CLT_CONTAINER(watch, struct named_av, socket);
	const int fds[] = { av->socket.fd, av->memory.fd };
	const uint64_t version = TABLE_VERSION;

	clt_name_answer(watch, &version, sizeof(version), fds, CLT_COUNT(fds));
}

/* Takes both descriptors, also when it fails. */
static int serve(struct named_av *av, int socket, int memory)
{
	int error;

	clt_service_lock();
	error = clt_watch_start(&av->memory, memory, NULL);
	if (error)
		close(socket);
	else
		error = clt_watch_start(&av->socket, socket, answer);
	clt_service_unlock();
	return error;
}

static int make(struct named_av *av, const char *name)
{
	int socket = clt_name_take(KIND, name), memory;
	void *table = NULL;

	if (socket < 0)
		return socket;
	memory = clt_memfd_create("cleat-av", sizeof(struct table), &table);
	av->table = table;
	if (memory >= 0 && clt_memfd_populate(table, offsetof(struct table, map))) {
		close(memory);
		memory = -FI_ENOMEM;
	}
	if (memory >= 0)
		atomic_init(&av->table->version, 1);
	return serve(av, socket, memory);
}

static int join(struct named_av *av, const char *name)
{
	int fds[CLT_SOCKET_MAX_FDS];
	uint64_t version;
	void *table;
	int error = clt_name_ask(KIND, name, &version, sizeof(version), fds);

	if (error)
		return error;
	error = version == TABLE_VERSION ? clt_reserve_check() : -EPROTO;
	if (!error)
		error = clt_memfd_map(fds[1], sizeof(struct table), &table);
	if (error) {
		clt_socket_close_fds(fds);
		return error;
	}
	av->table = table;
	return serve(av, fds[0], fds[1]);
}

/* Others may be making the vector, or closing it, at the same moment. */
static int join_or_make(struct named_av *av, const char *name, bool create)
{
	char digest[CLT_NAME_LENGTH];
	int error = -FI_EADDRINUSE;

	snprintf(digest, sizeof(digest), "%016" PRIx64, clt_hash_bytes(name, strlen(name)));
	for (int i = 0; i < OPEN_TRIES && error == -FI_EADDRINUSE; i++) {
		usleep(i * 100);
		error = join(av, digest);
		if (error == -FI_ENOENT && create)
			error = make(av, digest);
	}
	if (error)
		clt_warn("cannot open the address vector \"%s\": %s", name, fi_strerror(-error));
	return error;
}

int named_av_open(const char *name, bool create, struct named_av **opened)
{
	struct named_av *av = clt_alloc(sizeof(*av));
	int error = av ? clt_service_hold() : -FI_ENOMEM;

	if (error) {
		free(av);
		return error;
	}
	av->generation = clt_service_generation();
	error = join_or_make(av, name, create);
	if (error)
		named_av_close(av);
	else
		*opened = av;
	return error;
}

void named_av_close(struct named_av *av)
{
	if (av->generation == clt_service_generation()) {
		clt_service_lock();
		clt_watch_stop(&av->socket);
		clt_watch_stop(&av->memory);
		clt_service_unlock();
		clt_service_release();
	}
	if (av->table)
		munmap(av->table, sizeof(*av->table));
	free(av);
}
