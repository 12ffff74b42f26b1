#include "provider/completion/mpich.h"

#include <dlfcn.h>

/* The library itself must have the symbol: a program may use libfabric beside its MPI. */
static bool is_in_mpich(const void *code)
{
	Dl_info caller, owner;
	void *library, *symbol;
	bool found;

	if (!dladdr(code, &caller))
		return false;
	library = dlopen(caller.dli_fname, RTLD_LAZY | RTLD_NOLOAD);
	if (!library)
		return false;
	symbol = dlsym(library, "MPIR_Err_create_code");
	found = symbol && dladdr(symbol, &owner) && owner.dli_fbase == caller.dli_fbase;
	dlclose(library);
	return found;
}

void mpich_finish_late_cancel(struct cq *cq, struct engine *engine, const void *context,
			      const void *caller)
{
	if (!cq || !is_in_mpich(caller))
		return;
	while (engine_is_filling_wildcard(engine, context)) {
		progress_set_run(&cq->engines);
		yield_policy_note_poll(&cq->yield_policy, &cq->engines);
	}
	/* MPICH frees the request again after that read, so no later entry may come with it. */
	cq_single_out(cq, context);
}
