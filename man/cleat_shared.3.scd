cleat_shared(3) "Cleat"

# NAME

cleat_shared_alloc, cleat_shared_adopt, cleat_shared_attach,
cleat_shared_release, cleat_shared_cookie, cleat_shared_base,
cleat_shared_length, cleat_shared_page_size - memory that other processes
attach by a cookie

# SYNOPSIS

```
#include <cleat/shared.h>

int cleat_shared_alloc(size_t len, unsigned flags,
    struct cleat_shared **region);
int cleat_shared_adopt(int memfd, struct cleat_shared **region);
int cleat_shared_attach(uint64_t cookie, int timeout_ms,
    struct cleat_shared **region);
void cleat_shared_release(struct cleat_shared *region);

uint64_t cleat_shared_cookie(const struct cleat_shared *region);
void *cleat_shared_base(const struct cleat_shared *region);
size_t cleat_shared_length(const struct cleat_shared *region);
size_t cleat_shared_page_size(const struct cleat_shared *region);
```

Build with *pkg-config --cflags --libs cleat*.

# DESCRIPTION

The processes of one user map a region's pages, each at an address of its own. It
lasts until its last user releases it or dies, and leaves no file. With
*fi_cleat*(7), peers on the host copy to and from such memory, and update it
atomically, with no help from its owner.

*cleat_shared_alloc*() makes a region of zeroes, in whole pages.
CLEAT_SHARED_HUGE takes huge pages if enough are free.
*cleat_shared_adopt*() makes one of a memfd, whose size it seals; the caller
keeps its descriptor.

*cleat_shared_attach*() maps the region that has the cookie. It waits only if all
the region's users are stopped: for _timeout_ms_, or without limit if that is
negative. A cookie is a name, and not a secret.

*cleat_shared_release*() unmaps the region in this process.

Every call is thread-safe. A forked child keeps the mappings, but is a user only
of what it attaches itself.

# RETURN VALUE

0 or a negative errno value.

*-EINVAL*
	No length, unknown flags, or not a memfd.

*-EPERM*
	The memfd cannot be sealed or written.

*-ENOENT*, *-EACCES*, *-ETIMEDOUT*
	There is no such region, it is another user's, or its users are stopped.

*-ENOMEM*
	The pages cannot be had.

*-EMFILE*, *-ENFILE*, *-ETOOMANYREFS*
	Descriptors have run out here, or for five seconds at the region's users.

# SEE ALSO

*fi_cleat*(7), *memfd_create*(2)
