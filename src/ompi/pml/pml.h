/* pml/cleat: MPI's point-to-point calls over one engine. The other components include this too. */
#ifndef OMPI_PML_PML_H
#define OMPI_PML_PML_H

#include "ompi/compat.h"

#include "engine/engine.h"

/*
 * Open MPI's own transport buffers any number of sends up to these lengths, on a host and between
 * hosts, and programs have come to need that.
 */
#define PML_BUFFERED_SIZE (4 * CLT_KIB)
#define PML_REMOTE_BUFFERED_SIZE (64 * CLT_KIB)

/* After so many, a wait goes on in Open MPI's way, where one thread polls and the rest sleep. */
#define PML_SHORT_WAIT_TURNS 256

#define PML_IDLE_CALLS_BEFORE_REST 1024

struct pml {
	struct engine *engine; /* NULL unless this pml carries the job */
	struct settings settings;
	struct progress_set progress_set; /* of the one engine, for the yield policy */
	struct yield_policy yield_policy;
	atomic_uint
		idle_calls; /* of pml_progress beside a window, since the engine last had work */
	atomic_uint turns;  /* of all waits */
	bool has_threads;
	bool hmem; /* the program's buffers may be in CUDA device memory */
};

extern struct pml pml;

/* The engine's name for a process. FI_ADDR_NOTAVAIL if it has published no address. */
fi_addr_t pml_addr_of(ompi_proc_t *proc);

/* For what that gave. It stays valid until MPI is finalized. */
const struct address *pml_address(fi_addr_t addr);

/* For the same. Whether that process has hmem. */
bool pml_has_hmem(fi_addr_t addr);

/* Open MPI calls this from opal_progress. It gives the number of completions. */
int pml_progress(void);

/* The program has asked something of the engine, so each pml_progress polls it again. */
static inline void pml_end_rest(void)
{
	unsigned calls = atomic_load_explicit(&pml.idle_calls, memory_order_relaxed);

	if (clt_likely(!calls))
		return;
	atomic_store_explicit(&pml.idle_calls, 0, memory_order_relaxed);
	if (calls >= PML_IDLE_CALLS_BEFORE_REST)
		opal_progress_register(pml_progress);
}

/*
 * One turn of a blocking wait, whose count of turns starts at 0. It drives the engine, and Open
 * MPI's other components often enough, and gives a shared core away.
 */
void pml_wait_turn(unsigned *turns);

/* The MPI error class for a positive libfabric error number. */
int pml_error_class(int error);

#endif
