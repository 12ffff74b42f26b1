/* Every known way to put other pages at an address. */
#ifndef TESTS_CACHE_REPLACE_H
#define TESTS_CACHE_REPLACE_H

#include "events/space.h"

#define BUFFER (4 * PAGE)

enum trait {
	KERNEL_IS_BLIND = 1,
	FILE_BACKED = 2,
	SPARES_PINNED = 4, /* the kernel leaves pinned pages where they are */
	ONLY_BY_LIBC = 8,
	ONLY_INLINE = 16,
	NEEDS_LIBC_MALLOC = 32,
	ENDS_WATCH = 64, /* which a hit notices if it asks the kernel */
};

struct replacement {
	const char *name;
	/* Leaves the range mapped. Gives false if this kernel cannot do it. */
	bool (*replace)(enum route route, char *addr, size_t len);
	unsigned traits;
	/* Gives BUFFER bytes. If NULL, any private pages will do that have one more page below. */
	char *(*obtain)(void);
};

/* Ends with a null name. */
extern const struct replacement replacements[];

#endif
