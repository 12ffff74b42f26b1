#include "coexist/ways.h"

#include <err.h>
#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/shm.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/util.h"

enum {
	WRITABLE = PROT_READ | PROT_WRITE,
	PRIVATE = MAP_PRIVATE | MAP_ANONYMOUS,
};

static void *block;

/* An arena for the cache's thread could take a freed block's place before it is refilled. */
static __attribute__((constructor)) void keep_to_one_arena(void)
{
	mallopt(M_ARENA_MAX, 1);
}

#define CHECK(call) check((long)(call), #call)

static char *check(long result, const char *call)
{
	if (result == -1)
		err(1, "%s", call);
	return (char *)result;
}

char *map_pages(void)
{
	return CHECK(mmap(NULL, WAY_BYTES, WRITABLE, PRIVATE, -1, 0));
}

void refill(char *buffer)
{
	if (syscall(SYS_mmap, buffer, (size_t)WAY_BYTES, WRITABLE, PRIVATE | MAP_FIXED_NOREPLACE,
		    -1, 0L) == -1 &&
	    errno != EEXIST)
		err(1, "refill");
}

static char *attach(char *addr, int flags)
{
	int id = shmget(IPC_PRIVATE, WAY_BYTES, 0600);
	void *memory = shmat(id, addr, flags);

	shmctl(id, IPC_RMID, NULL);
	return CHECK(memory);
}

static char *attach_anywhere(void)
{
	return attach(NULL, 0);
}

/* So large that malloc always gives it a mapping of its own. */
static char *allocate(void)
{
	block = malloc(64 * CLT_MIB);
	if (!block)
		err(1, "malloc");
	return (char *)clt_align_up((uintptr_t)block, WAY_BYTES);
}

/* First gives malloc room to spare, so that it does not move the break before we do. */
static char *raise_break(void)
{
	void *volatile spare;

	mallopt(M_MMAP_THRESHOLD, 16 * CLT_MIB);
	mallopt(M_TRIM_THRESHOLD, 32 * CLT_MIB);
	spare = malloc(8 * CLT_MIB);
	free(spare);
	return (char *)clt_align_up((uintptr_t)CHECK(sbrk(2 * WAY_BYTES)), WAY_BYTES);
}

static void lower_break(char *buffer)
{
	if ((char *)sbrk(0) > buffer + 2 * WAY_BYTES)
		errx(1, "malloc moved the break");
	CHECK(sbrk(-2 * WAY_BYTES));
}

static void keep(char *buffer)
{
}

static void unmap(char *buffer)
{
	CHECK(munmap(buffer, WAY_BYTES));
}

static void unmap_by_syscall(char *buffer)
{
	CHECK(syscall(SYS_munmap, buffer, (size_t)WAY_BYTES));
}

static void map_over(char *buffer)
{
	CHECK(mmap(buffer, WAY_BYTES, WRITABLE, PRIVATE | MAP_FIXED, -1, 0));
}

/* The first half of a mapping can grow only by moving. */
static char *map_twice_as_much(void)
{
	return CHECK(mmap(NULL, 2 * WAY_BYTES, WRITABLE, PRIVATE, -1, 0));
}

static void move_away(char *buffer)
{
	CHECK(mremap(buffer, WAY_BYTES, 2 * WAY_BYTES, MREMAP_MAYMOVE));
}

/* Not mremap(), because UCX 1.13's hook drops its last argument. */
static void move_onto(char *buffer)
{
	CHECK(syscall(SYS_mremap, map_pages(), (size_t)WAY_BYTES, (size_t)WAY_BYTES,
		      MREMAP_MAYMOVE | MREMAP_FIXED, buffer));
}

static void discard(char *buffer)
{
	CHECK(madvise(buffer, WAY_BYTES, MADV_DONTNEED));
}

static void attach_over(char *buffer)
{
	attach(buffer, SHM_REMAP);
}

static void detach(char *buffer)
{
	CHECK(shmdt(buffer));
}

static void release(char *buffer)
{
	free(block);
}

const struct way ways[] = {
	{ "nothing", map_pages, keep },
	{ "munmap", map_pages, unmap },
	{ "syscall(SYS_munmap)", map_pages, unmap_by_syscall },
	{ "MAP_FIXED", map_pages, map_over },
	{ "mremap away", map_twice_as_much, move_away },
	{ "mremap onto", map_pages, move_onto },
	{ "MADV_DONTNEED", map_pages, discard },
	{ "SHM_REMAP", map_pages, attach_over },
	{ "shmdt", attach_anywhere, detach },
	{ "free", allocate, release },
	{ "sbrk", raise_break, lower_break },
	{ 0 },
};
