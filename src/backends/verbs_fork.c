#include "backends/verbs_fork.h"

#include <cleat/cache.h>
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/utsname.h>

#include "base/sys.h"

/* enum ibv_fork_status. The provider is built without libibverbs, and older ones lack it. */
enum {
	FORK_UNKNOWN = -1,
	FORK_DISABLED,
	FORK_ENABLED,
	FORK_UNNEEDED
};

/* From this release on, fork mode is never entered where it is unneeded. */
#define FIRST_TO_DECLINE "libibverbs.so.1.14.51"

static bool hides_pages, fork_copies_pages;

static bool declines_unneeded_mode(const void *function)
{
	Dl_info library;
	char *path = dladdr(function, &library) ? realpath(library.dli_fname, NULL) : NULL;
	bool declines = path && strverscmp(basename(path), FIRST_TO_DECLINE) >= 0;

	free(path);
	return declines;
}

/* Once a range has been passed on, ibv_fork_init changes nothing, and fails unless the mode is on.
 */
static bool is_in_fork_mode(void *verbs, int status)
{
	int (*fork_init)(void) = dlsym(verbs, "ibv_fork_init");
	int (*dofork_range)(void *, size_t) = dlsym(verbs, "ibv_dofork_range");

	if (status == FORK_DISABLED || status == FORK_ENABLED)
		return status == FORK_ENABLED;
	return fork_init && dofork_range && !declines_unneeded_mode(fork_init) &&
	       !dofork_range(NULL, 0) && !fork_init();
}

/* From Linux 5.12 a child gets copies of pinned pages, and the parent keeps its own. */
static bool kernel_copies_pinned_pages(void)
{
	struct utsname system;

	return !uname(&system) && strverscmp(system.release, "5.12") >= 0;
}

/* The mode cannot change after the first registration. */
static void ask_libibverbs(void)
{
	void *verbs = dlopen("libibverbs.so.1", RTLD_LAZY | RTLD_NOLOAD);
	int (*fork_status)(void) = verbs ? dlsym(verbs, "ibv_is_fork_initialized") : NULL;
	int status = fork_status ? fork_status() : FORK_UNKNOWN;

	if (verbs) {
		hides_pages = is_in_fork_mode(verbs, status);
		fork_copies_pages = status == FORK_UNNEEDED || kernel_copies_pinned_pages();
		dlclose(verbs);
	}
	dlerror();
}

int verbs_show_to_children(void *addr, size_t len)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, ask_libibverbs);
	if (!hides_pages || (fork_copies_pages && !CLT_SYS(madvise(addr, len, MADV_DOFORK))))
		return 0;
	return CLEAT_DO_NOT_RETAIN;
}
