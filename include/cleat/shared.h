/*
 * Shared regions: memory that other processes of the same user attach by a cookie. Every user maps
 * the same pages, each at an address of its own. A region, and its cookie, last until the last user
 * releases it or dies, whoever made it. Nothing is left in any file system.
 *
 * The cleat provider lets peers on the host copy to and from such memory, and update it atomically,
 * with no help from its owner.
 *
 * Every call is thread-safe, and none may be made from a signal handler or an event handler. Errors
 * are negative errno values. A forked child keeps the mappings, but is a user only of what it
 * attaches itself. Each region takes two descriptors in each user.
 */
#ifndef CLEAT_SHARED_H
#define CLEAT_SHARED_H

#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

struct cleat_shared;

enum {
	/* Use huge pages if the system has enough free; cleat_shared_page_size tells. */
	CLEAT_SHARED_HUGE = 1
};

/*
 * Makes a region of zeroes, rounded up to whole pages, which are allocated now.
 * -EINVAL: no length, or unknown flags. -ENOMEM: also for more than the machine's memory.
 */
int cleat_shared_alloc(size_t len, unsigned flags, struct cleat_shared **region);

/*
 * Makes a region of a memfd, maps it anew and seals its size. The caller keeps its descriptor.
 * -EINVAL: empty, or not a memfd. -EPERM: it cannot be sealed (MFD_ALLOW_SEALING) or written.
 */
int cleat_shared_adopt(int memfd, struct cleat_shared **region);

/*
 * Maps the region with that cookie. Any of its users hands it over, with no call of its own; only
 * if all are stopped does this wait, for up to timeout_ms, or without limit if that is negative.
 * -ENOENT: there is no such region. -EACCES: it is another user's. -ETIMEDOUT.
 */
int cleat_shared_attach(uint64_t cookie, int timeout_ms, struct cleat_shared **region);

/* Unmaps the region here, or what the program has left of the mapping. Takes NULL too. */
void cleat_shared_release(struct cleat_shared *region);

/* Never 0. It is a name and not a secret. */
uint64_t cleat_shared_cookie(const struct cleat_shared *region);
void *cleat_shared_base(const struct cleat_shared *region);
size_t cleat_shared_length(const struct cleat_shared *region);
size_t cleat_shared_page_size(const struct cleat_shared *region);

#ifdef __cplusplus
}
#endif

#endif
