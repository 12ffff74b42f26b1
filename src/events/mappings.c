#include "events/mappings.h"

#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sys.h"
#include "events/raw.h"

/* PROCMAP_QUERY of Linux 6.11, which older headers lack. */
struct query {
	uint64_t size, flags, addr;
	uint64_t start, end, mapping_flags, page_size, offset, inode;
	uint32_t device[2], name_size, build_id_size;
	uint64_t name, build_id;
};

#define QUERY_MAPPING _IOWR('f', 17, struct query)

enum {
	QUERY_EXECUTABLE = 0x04,
	QUERY_ACCESSIBLE = 0x07,
	QUERY_SHARED = 0x08,
	QUERY_COVERING_OR_NEXT = 0x10
};

static int maps_fd = -1;

int mappings_open(void)
{
	long fd = RAW_SYSCALL(SYS_openat, AT_FDCWD, (long)"/proc/self/maps", O_RDONLY | O_CLOEXEC);

	maps_fd = fd < 0 ? -1 : (int)fd;
	return fd < 0 ? (int)fd : 0;
}

void mappings_close(void)
{
	if (maps_fd >= 0)
		RAW_SYSCALL(SYS_close, maps_fd);
	mappings_reset();
}

void mappings_reset(void)
{
	maps_fd = -1;
}

/* "start-end rwxp offset major:minor inode name" */
static void parse_line(char *text, struct mapping *mapping)
{
	mapping->range.start = strtoul(text, &text, 16);
	mapping->range.end = strtoul(text + 1, &text, 16);
	mapping->accessible = text[1] != '-' || text[2] != '-' || text[3] != '-';
	mapping->executable = text[3] == 'x';
	mapping->shared = text[4] == 's';
	mapping->offset = strtoull(text + 5, &text, 16);
	mapping->inode = strtoull(strchrnul(text + 1, ' '), NULL, 10);
}

CLT_NOINLINE int mappings_search(mapping_visit_fn *visit, void *context)
{
	static char block[4096], line[128];
	size_t used = 0, name = 0;
	struct mapping mapping;
	long got;

	for (long at = 0;
	     (got = RAW_SYSCALL(SYS_pread64, maps_fd, (long)block, sizeof(block), at)) > 0;
	     at += got) {
		for (long i = 0; i < got; i++) {
			if (block[i] == '/') {
				used = name = name ? name : used;
			} else if (block[i] == '\n') {
				line[used] = '\0';
				parse_line(line, &mapping);
				if (visit(&mapping, line + (name ? name : used), context))
					return 0;
				used = name = 0;
			} else if (used < sizeof(line) - 1) {
				line[used++] = block[i];
			}
		}
	}
	return got ? (int)got : -EFAULT;
}

/* The address to look for comes in as the start of the mapping. */
static bool take_if_next(const struct mapping *mapping, const char *name, void *wanted)
{
	struct mapping *next = wanted;

	if (mapping->range.end <= next->range.start)
		return false;
	*next = *mapping;
	return true;
}

static int next_from_text(uintptr_t addr, struct mapping *mapping)
{
	mapping->range.start = addr;
	return mappings_search(take_if_next, mapping);
}

int mappings_next(uintptr_t addr, struct mapping *mapping)
{
	struct query query = { .size = sizeof(query),
			       .flags = QUERY_COVERING_OR_NEXT,
			       .addr = addr };
	long error = RAW_IOCTL(maps_fd, QUERY_MAPPING, &query);

	if (error)
		return error == -ENOENT ? -EFAULT : next_from_text(addr, mapping);
	*mapping = (struct mapping){ .range = { query.start, query.end },
				     .offset = query.offset,
				     .inode = query.inode,
				     .shared = query.mapping_flags & QUERY_SHARED,
				     .accessible = query.mapping_flags & QUERY_ACCESSIBLE,
				     .executable = query.mapping_flags & QUERY_EXECUTABLE };
	return 0;
}

CLT_FLATTEN int mappings_at(uintptr_t addr, struct mapping *mapping)
{
	int error = mappings_next(addr, mapping);

	return !error && mapping->range.start > addr ? -EFAULT : error;
}

/* mincore fails at a hole, and unlike msync it does not make memory checkers inspect the pages. */
int mappings_check(struct range pages)
{
	unsigned char resident[1024];
	size_t step = sizeof(resident) * page_size();

	for (size_t done = 0, len = range_length(pages); done < len; done += step)
		if (RAW_SYSCALL(SYS_mincore, pages.start + done, clt_min(step, len - done),
				(long)resident) == -ENOMEM)
			return -EFAULT;
	return 0;
}
