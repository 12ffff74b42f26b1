#include "coexist/neighbour.h"

#include <err.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp_version.h>

#define LOAD(name) NEIGHBOUR_LOAD("libucs.so.0", name)

static void on_unmapped(ucm_event_type_t type, ucm_event_t *event, void *arg)
{
	neighbour_saw(event->vm_unmapped.address, event->vm_unmapped.size);
}

bool neighbour_start(void)
{
	if (LOAD(ucm_set_event_handler)(UCM_EVENT_VM_UNMAPPED, 0, on_unmapped, NULL) != UCS_OK)
		errx(1, "cannot start UCX's hooks");
	return true;
}

void neighbour_stop(void)
{
	LOAD(ucm_unset_event_handler)(UCM_EVENT_VM_UNMAPPED, on_unmapped, NULL);
}

/* UCX 1.13 does, and 1.22 does not. */
bool neighbour_may_hide_brk(void)
{
	return UCP_API_VERSION < UCP_VERSION(1, 22);
}
