/* Starts Open MPI's hooks as its own registration cache does, with no need for a launcher. */
#include "coexist/neighbour.h"

#include <err.h>

/* libopen-pal's headers are seldom installed. These are the same in Open MPI 4.1 and 5.0. */
struct mca_base_framework;
typedef void release_fn(void *addr, size_t len, void *context, bool from_allocator);
extern struct mca_base_framework opal_memory_base_framework, opal_patcher_base_framework;
int opal_init_util(int *argc, char ***argv);
int opal_mem_hooks_init(void);
int opal_mem_hooks_register_release(release_fn *callback, void *context);
int mca_base_framework_open(struct mca_base_framework *framework, int flags);
int mca_base_framework_close(struct mca_base_framework *framework);

#define LOAD(name) NEIGHBOUR_LOAD("libopen-pal.so", name)

static void on_release(void *addr, size_t len, void *context, bool from_allocator)
{
	neighbour_saw(addr, len);
}

bool neighbour_start(void)
{
	if (LOAD(opal_init_util)(NULL, NULL) || LOAD(opal_mem_hooks_init)() ||
	    LOAD(mca_base_framework_open)(LOAD(opal_memory_base_framework), 0) ||
	    LOAD(opal_mem_hooks_register_release)(on_release, NULL))
		errx(1, "cannot start Open MPI's hooks");
	return true;
}

/* Writes the bytes that it found back over libc's entry points. */
void neighbour_stop(void)
{
	if (LOAD(mca_base_framework_close)(LOAD(opal_patcher_base_framework)))
		errx(1, "cannot stop Open MPI's hooks");
}
