/* The worker for MPI. The environment picks the transport, and MPI's default handler ends errors.
 */
#include <mpi.h>

#include "worker/loops.h"

struct transport {
	int peer, in_flight;
	MPI_Request requests[2 * WINDOW];
};

CLT_INLINE void transport_send(struct transport *transport, const void *buffer, size_t len, int tag,
			       bool alone)
{
	if (alone)
		MPI_Send(buffer, (int)len, MPI_BYTE, transport->peer, tag, MPI_COMM_WORLD);
	else
		MPI_Isend(buffer, (int)len, MPI_BYTE, transport->peer, tag, MPI_COMM_WORLD,
			  &transport->requests[transport->in_flight++]);
}

CLT_INLINE void transport_recv(struct transport *transport, void *buffer, size_t len, int tag,
			       bool alone)
{
	if (alone)
		MPI_Recv(buffer, (int)len, MPI_BYTE, transport->peer, tag, MPI_COMM_WORLD,
			 MPI_STATUS_IGNORE);
	else
		MPI_Irecv(buffer, (int)len, MPI_BYTE, transport->peer, tag, MPI_COMM_WORLD,
			  &transport->requests[transport->in_flight++]);
}

CLT_INLINE void transport_wait(struct transport *transport)
{
	if (transport->in_flight)
		MPI_Waitall(transport->in_flight, transport->requests, MPI_STATUSES_IGNORE);
	transport->in_flight = 0;
}

int main(int argc, char **argv)
{
	static measure_fn *const patterns[PATTERN_COUNT] = { MESSAGE_PATTERNS };
	struct transport transport = { 0 };
	struct rank rank;
	int index;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &index);
	rank = rank_start((unsigned)index, argc, argv, 0);
	rank.transport = &transport;
	transport.peer = !index;
	rank_serve(&rank, patterns);
	return MPI_Finalize();
}
