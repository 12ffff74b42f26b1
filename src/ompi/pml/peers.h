/* The engine's address vector: the processes that this one has named, from the modex. */
#ifndef OMPI_PML_PEERS_H
#define OMPI_PML_PEERS_H

#include "ompi/pml/pml.h"

extern struct av_ops peers_av;

/* Puts our address in the modex. */
int peers_publish(void);

/* Only after a modex that has collected all. FI_ADDR_NOTAVAIL for a rank without Cleat. */
fi_addr_t peers_addr_of_rank(uint32_t rank);

/* Prepares for the group of a new communicator that joins jobs. */
int peers_meet(ompi_group_t *group);

void peers_link_ahead(ompi_proc_t **procs, size_t count);

void peers_forget_all(void);

#endif
