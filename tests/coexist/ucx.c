/* UCX patches libc as soon as it is loaded, so starting it second needs dlopen. */
#include "coexist/neighbour.h"

#include <dlfcn.h>
#include <err.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp_version.h>

#define CALL(function, ...) ((__typeof__(function) *)find(#function))(__VA_ARGS__)

static void *find(const char *name)
{
	void *library = dlopen("libucs.so.0", RTLD_NOW | RTLD_GLOBAL);
	void *function = library ? dlsym(library, name) : NULL;

	if (!function)
		errx(1, "%s", dlerror());
	return function;
}

static void on_unmapped(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
	neighbour_saw(event->vm_unmapped.address, event->vm_unmapped.size);
}

bool neighbour_start(void)
{
	if (CALL(ucm_set_event_handler, UCM_EVENT_VM_UNMAPPED, 0, on_unmapped, NULL) != UCS_OK)
		errx(1, "cannot start UCX's hooks");
	return true;
}

void neighbour_stop(void)
{
	CALL(ucm_unset_event_handler, UCM_EVENT_VM_UNMAPPED, on_unmapped, NULL);
}

/* UCX 1.13 does, and 1.22 does not. */
bool neighbour_may_hide_brk(void)
{
	return UCP_API_VERSION < UCP_VERSION(1, 22);
}
