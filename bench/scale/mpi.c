/* usage: mpirun cleat-scale-mpi NAME. The exchanges over MPI. */
#include <mpi.h>
#include <stdio.h>

#include "common/measure.h"
#include "scale/exchange.h"

int rank, ranks;
static MPI_Request requests[2 * MOST_RANKS];
static int pending;

void start_receive(void *buffer, size_t len, int from, int tag)
{
	MPI_Irecv(buffer, (int)len, MPI_BYTE, from, tag, MPI_COMM_WORLD, &requests[pending++]);
}

void start_send(const void *buffer, size_t len, int to, int tag)
{
	MPI_Isend(buffer, (int)len, MPI_BYTE, to, tag, MPI_COMM_WORLD, &requests[pending++]);
}

void finish_all(void)
{
	MPI_Waitall(pending, requests, MPI_STATUSES_IGNORE);
	pending = 0;
}

void barrier(void)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

struct total combine(double value)
{
	struct total total;

	MPI_Allreduce(&value, &total.sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	MPI_Allreduce(&value, &total.most, 1, MPI_DOUBLE, MPI_MAX, MPI_COMM_WORLD);
	return total;
}

int main(int argc, char **argv)
{
	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (argc != 2 || ranks < 2 || ranks > MOST_RANKS)
		bench_fail("needs a name for its row, and 2 to %d ranks", MOST_RANKS);
	run_exchanges(argv[1]);
	if (rank == 0)
		putchar('\n');
	return MPI_Finalize();
}
