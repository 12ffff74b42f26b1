/* The functions of Open MPI's pml module that move messages. */
#ifndef OMPI_PML_CALLS_H
#define OMPI_PML_CALLS_H

#include "ompi/pml/pml.h"

int pml_send(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
	     mca_pml_base_send_mode_t mode, ompi_communicator_t *comm);
int pml_isend(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
	      mca_pml_base_send_mode_t mode, ompi_communicator_t *comm, ompi_request_t **started);
int pml_isend_init(const void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
		   mca_pml_base_send_mode_t mode, ompi_communicator_t *comm,
		   ompi_request_t **created);

int pml_recv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
	     ompi_communicator_t *comm, ompi_status_public_t *status);
int pml_irecv(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
	      ompi_communicator_t *comm, ompi_request_t **started);
int pml_irecv_init(void *base, size_t count, ompi_datatype_t *type, int rank, int tag,
		   ompi_communicator_t *comm, ompi_request_t **created);

/* These two stand in where buffers may be in device memory, so that the others need no test. */
typeof(pml_recv) pml_recv_hmem;
typeof(pml_irecv) pml_irecv_hmem;

#endif
