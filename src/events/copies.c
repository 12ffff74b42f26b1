#include "events/copies.h"

#include <fcntl.h>
#include <string.h>

#include "events/mappings.h"
#include "events/raw.h"

enum {
	PATH_SIZE = 1024 /* on the stack of any thread that loads a library */
};

static _Atomic uintptr_t in_copy; /* an address in one of them, or 0 */
static atomic_bool changed;

#define STARTS_WITH(text, prefix) (!strncmp(text, prefix, sizeof(prefix) - 1))

/* Before glibc 2.34 the file had its version in its name. */
static bool is_libc(const char *name)
{
	return STARTS_WITH(name, "libc.so") || STARTS_WITH(name, "libc-2.");
}

static bool find_copy(const struct mapping *mapping, const char *name, void *own_code)
{
	const struct range *own = own_code;

	if (!mapping->executable || !is_libc(name) ||
	    (mapping->range.start < own->end && own->start < mapping->range.end))
		return false;
	in_copy = mapping->range.start;
	return true;
}

void copies_look(struct range own_code)
{
	changed = false;
	in_copy = 0;
	mappings_search(find_copy, &own_code);
}

/* Without printf, which may allocate. */
static long read_path_of(unsigned fd, char path[PATH_SIZE])
{
	static const char folder[] = "/proc/thread-self/fd/";
	char link[sizeof(folder) + sizeof("4294967295")] = { 0 };
	char *start = link + sizeof(link) - 1;

	do
		*--start = (char)('0' + fd % 10);
	while (fd /= 10);
	start -= sizeof(folder) - 1;
	memcpy(start, folder, sizeof(folder) - 1);
	return RAW_SYSCALL(SYS_readlinkat, AT_FDCWD, (long)start, (long)path, PATH_SIZE - 1);
}

bool copies_note_load(int fd, uintptr_t addr)
{
	char path[PATH_SIZE] = { 0 };
	long len = read_path_of(fd, path);

	if (len > 0 && len < PATH_SIZE - 1 && !is_libc(basename(path)))
		return false;
	/* A file whose name cannot be read counts as a libc until the next look. */
	in_copy = addr;
	changed = true;
	return true;
}

void copies_note_unmap(struct range pages)
{
	uintptr_t addr = in_copy;

	if (clt_unlikely(addr) && pages.start <= addr && addr < pages.end)
		changed = true;
}

bool copies_exist(void)
{
	return in_copy;
}

bool copies_have_changed(void)
{
	return changed;
}
