/*
 * The last rank is killed, and the others' collectives must fail. MPI_Finalize would wait for the
 * dead, so success is a line of output.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>

#include "mpi/harness.h"

int main(int argc, char **argv)
{
	MPI_Comm little_used;
	double waited;
	int sum;

	MPI_Init(&argc, &argv);
	find_place(WORLD);
	CHECK(ranks == 3);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	MPI_Comm_dup(WORLD, &little_used);
	CHECK(!MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, little_used));
	for (int i = 0; i < 100; i++)
		CHECK(!MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD) && sum == 3);
	if (rank == 2)
		raise(SIGKILL);
	waited = -MPI_Wtime();
	CHECK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD));
	waited += MPI_Wtime();
	printf("the call failed after %.1f ms\n", waited * 1e3);
	/* Among the quick tests, a rank may wait longer than that for a core. */
	CHECK(waited < 0.1 || !getenv("CLEAT_TEST_FULL"));
	CHECK(MPI_Barrier(WORLD));
	/* This one has no area, and rank 1 exchanges messages only with rank 0. */
	CHECK(MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, little_used));
	CHECK(!MPI_Sendrecv_replace(&sum, 1, MPI_INT, !rank, 0, !rank, 0, WORLD,
				    MPI_STATUS_IGNORE));
	if (rank == 0)
		puts("the others went on");
	return 0;
}
