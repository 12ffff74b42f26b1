/*
 * How an MPI envelope becomes the engine's. The tag's upper half names the communicator, and its
 * lower half is MPI's tag. The sender's rank travels as the message's data.
 */
#ifndef OMPI_PML_COMMUNICATOR_H
#define OMPI_PML_COMMUNICATOR_H

#include "ompi/pml/pml.h"

/* A communicator's c_pml_comm. */
struct mca_pml_comm_t {
	uint64_t tag_base;
	_Atomic uint32_t addrs[]; /* by remote rank: one more than its fi_addr_t, or 0 until used */
};

int communicator_add(ompi_communicator_t *comm);
int communicator_remove(ompi_communicator_t *comm);

CLT_NOINLINE fi_addr_t communicator_look_up(ompi_communicator_t *comm, int rank);

/* FI_ADDR_NOTAVAIL for a rank that has not been looked up. */
CLT_INLINE fi_addr_t communicator_known_addr(const ompi_communicator_t *comm, int rank)
{
	return (fi_addr_t)atomic_load_explicit(&comm->c_pml_comm->addrs[rank],
					       memory_order_relaxed) -
	       1;
}

/* FI_ADDR_NOTAVAIL for one that cannot be reached. */
CLT_INLINE fi_addr_t communicator_addr(ompi_communicator_t *comm, int rank)
{
	fi_addr_t addr = communicator_known_addr(comm, rank);

	return clt_likely(addr != FI_ADDR_NOTAVAIL) ? addr : communicator_look_up(comm, rank);
}

CLT_INLINE void address_send(struct request *request, const ompi_communicator_t *comm,
			     fi_addr_t addr, int tag)
{
	request->addr = addr;
	request->tag = comm->c_pml_comm->tag_base | (uint32_t)tag;
	request->ignore = 0;
	request->data = (uint32_t)comm->c_my_rank;
	request->flags = FI_TAGGED | FI_REMOTE_CQ_DATA;
}

/* MPI_ANY_TAG leaves the negative tags to Open MPI's collectives. False if it cannot be reached. */
CLT_INLINE bool address_receive(struct request *request, ompi_communicator_t *comm, int source,
				int tag)
{
	request->addr = FI_ADDR_UNSPEC;
	if (clt_likely(source != MPI_ANY_SOURCE)) {
		request->addr = communicator_addr(comm, source);
		if (clt_unlikely(request->addr == FI_ADDR_NOTAVAIL))
			return false;
	}
	request->tag = comm->c_pml_comm->tag_base;
	request->ignore = 0;
	if (clt_likely(tag != MPI_ANY_TAG))
		request->tag |= (uint32_t)tag;
	else
		request->ignore = INT32_MAX;
	request->data = 0;
	request->flags = FI_TAGGED | FI_COMPLETION;
	return true;
}

#endif
