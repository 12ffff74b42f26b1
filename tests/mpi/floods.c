/* Very many sends at once, which MPI lets a program start whatever its peer is doing. */
#include <stdlib.h>
#include <string.h>

#include "mpi/harness.h"

enum {
	PAGE = 4096,
	TAGS = 1000,
	STORM = 50000,
};

static int count_for(int quick, int full)
{
	return getenv("CLEAT_TEST_FULL") ? full : quick;
}

/* Message i is the bytes from offset i on, so that each is different and all share one buffer. */
static void start_flood(const char *bytes, int count, int len)
{
	for (int i = 0; i < count; i++) {
		MPI_Request send;

		MPI_Isend(bytes + i, len, MPI_BYTE, ranks - 1, i % TAGS, WORLD, &send);
		MPI_Request_free(&send);
	}
}

static void receive_flood(const char *bytes, int count, int len)
{
	char in[PAGE];

	for (int i = 0; i < count; i++) {
		MPI_Status status;

		MPI_Recv(in, len, MPI_BYTE, 0, MPI_ANY_TAG, WORLD, &status);
		check_status(&status, 0, i % TAGS, len);
		CHECK(memcmp(in, bytes + i, len) == 0);
	}
}

/* The barrier's messages follow the flood, and the receiver takes nothing until it has them. */
static void flood(int count, int len)
{
	char *bytes = new_message(count + len, len);

	if (rank == 0)
		start_flood(bytes, count, len);
	MPI_Barrier(WORLD);
	if (rank == ranks - 1)
		receive_flood(bytes, count, len);
	MPI_Barrier(WORLD);
	free(bytes);
}

static void a_barrier_passes_a_flood_of_words(void)
{
	flood(count_for(50000, 2000000), 8);
}

static void a_barrier_passes_a_flood_of_pages(void)
{
	flood(count_for(20000, 100000), PAGE);
}

/* An MPI acknowledges these as it reads their completions, when it cannot wait for room. */
static void synchronous_sends_cross_in_a_storm(void)
{
	static MPI_Request receives[STORM], sends[STORM];
	static int in[STORM], out[STORM];

	for (int i = 0; i < STORM; i++)
		MPI_Irecv(&in[i], 1, MPI_INT, previous, 0, WORLD, &receives[i]);
	MPI_Barrier(WORLD);
	for (int i = 0; i < STORM; i++) {
		out[i] = (i + 1) * ranks + rank;
		MPI_Issend(&out[i], 1, MPI_INT, next, 0, WORLD, &sends[i]);
	}
	MPI_Waitall(STORM, sends, MPI_STATUSES_IGNORE);
	MPI_Waitall(STORM, receives, MPI_STATUSES_IGNORE);
	for (int i = 0; i < STORM; i++)
		CHECK(in[i] == (i + 1) * ranks + previous);
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(a_barrier_passes_a_flood_of_words),
		CASE(a_barrier_passes_a_flood_of_pages),
		CASE(synchronous_sends_cross_in_a_storm),
	};

	/* MPICH would sleep once for each message whose payload stayed with its sender. */
	setenv("MPIR_CVAR_ENABLE_HEAVY_YIELD", "0", true);
	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
