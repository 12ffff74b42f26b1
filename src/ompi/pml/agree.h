/*
 * A rank that lacks Cleat runs none of our code, and shows only by the address that it has not
 * published. PMIx cannot tell that from a slow rank before the modex is over. So Open MPI chooses a
 * pml of its own as usual, and the ranks find out afterwards whether all of them can leave it.
 */
#ifndef OMPI_PML_AGREE_H
#define OMPI_PML_AGREE_H

#include "ompi/pml/pml.h"

/* Whether each rank has all that the others published, when the pml is enabled. */
bool agree_is_possible(void);

/* Every rank that has published an address calls this, and all get the same answer. */
bool agree_on_cleat(bool is_willing);

#endif
