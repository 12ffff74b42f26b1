/* MPI's buffers as contiguous bytes, for the calls that need them so. */
#ifndef OMPI_COLL_DATA_H
#define OMPI_COLL_DATA_H

#include "ompi/pml/datatype.h"

/* Both take device memory too. They give false if memory is short, or a copy fails. */
bool data_pack(void *packed, const void *base, size_t count, const ompi_datatype_t *type);
bool data_unpack(void *base, size_t count, const ompi_datatype_t *type, const void *packed);

#endif
