/* usage: mpirun cleat-scale-collectives. Prints the microseconds that each collective takes. */
#include <mpi.h>
#include <stdio.h>

#include "base/util.h"
#include "common/measure.h"

enum {
	MOST_INTS = 256 * CLT_KIB,
	WARM_UP_SHARE = 10
};

static int rank, ranks, out[MOST_INTS], in[MOST_INTS];

static void expect(bool holds)
{
	if (!holds)
		bench_fail("rank %d got wrong data", rank);
}

static void run_barrier(int count, int turn)
{
	MPI_Barrier(MPI_COMM_WORLD);
}

static void run_allreduce(int count, int turn)
{
	out[count - 1] = turn;
	MPI_Allreduce(out, in, count, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
	expect(in[count - 1] == turn * ranks);
}

static void run_broadcast(int count, int turn)
{
	in[count - 1] = rank == turn % ranks ? turn : -1;
	MPI_Bcast(in, count, MPI_INT, turn % ranks, MPI_COMM_WORLD);
	expect(in[count - 1] == turn);
}

static void run_allgather(int count, int turn)
{
	out[count - 1] = turn + rank;
	MPI_Allgather(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	expect(in[ranks * count - 1] == turn + ranks - 1);
}

static void run_alltoall(int count, int turn)
{
	for (int to = 0; to < ranks; to++)
		out[to * count] = turn + to + rank;
	MPI_Alltoall(out, count, MPI_INT, in, count, MPI_INT, MPI_COMM_WORLD);
	for (int from = 0; from < ranks; from++)
		expect(in[from * count] == turn + from + rank);
}

static const struct step {
	const char *name;
	void (*run)(int count, int turn);
	int count, turns;
} steps[] = {
	{ "barrier", run_barrier, 0, 1000 },
	{ "allreduce-8", run_allreduce, 2, 1000 },
	{ "allreduce-16k", run_allreduce, 4096, 300 },
	{ "allreduce-1m", run_allreduce, MOST_INTS, 15 },
	{ "bcast-1k", run_broadcast, 256, 2000 },
	{ "bcast-256k", run_broadcast, 65536, 100 },
	{ "allgather-4k", run_allgather, 1024, 300 },
	{ "alltoall-64", run_alltoall, 16, 600 },
	{ "alltoall-32k", run_alltoall, 8192, 100 },
};

static double time_step(const struct step *step, int turns)
{
	uint64_t start;

	MPI_Barrier(MPI_COMM_WORLD);
	start = bench_now_ns();
	for (int turn = 0; turn < turns; turn++)
		step->run(step->count, turn);
	MPI_Barrier(MPI_COMM_WORLD);
	return (double)(bench_now_ns() - start) / 1e3;
}

int main(int argc, char **argv)
{
	double whole = 0;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	if (ranks > MOST_INTS / 8192)
		bench_fail("takes at most %d ranks", MOST_INTS / 8192);
	for (const struct step *step = steps; step < steps + CLT_COUNT(steps); step++) {
		double warm_up = time_step(step, step->turns / WARM_UP_SHARE);
		double timed = time_step(step, step->turns);

		whole += warm_up + timed;
		if (rank == 0)
			printf("%s %.1f\n", step->name, timed / step->turns);
	}
	if (rank == 0)
		printf("whole %.0f\n", whole);
	return MPI_Finalize();
}
