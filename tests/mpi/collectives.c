/* Collectives, on the world and on communicators made from it. */
#include <stdlib.h>

#include "mpi/harness.h"

static void broadcast_from_every_root(void)
{
	for (int i = 0; i < PATH_COUNT + ranks; i++) {
		int len = path_sizes[i % PATH_COUNT], root = i % ranks;
		char *data = rank == root ? new_message(len, i) : new_blank(len);

		MPI_Bcast(data, len, MPI_BYTE, root, WORLD);
		check_and_free(data, len, i);
	}
}

/* Rank r gives i + r at place i. */
static int *new_terms(int count)
{
	int *terms = (int *)new_blank(count * sizeof(int));

	for (int i = 0; i < count; i++)
		terms[i] = i + rank;
	return terms;
}

/* The sums of the first `terms` ranks' terms, from place `first` on. */
static void check_sums(const int *sums, int count, int first, int terms)
{
	for (int i = 0; i < count; i++)
		CHECK(sums[i] == terms * (first + i) + terms * (terms - 1) / 2);
}

static void reductions(void)
{
	for (int share = 1; share <= 40000; share *= 14) {
		int count = share * ranks;
		int *terms = new_terms(count), *sums = new_terms(count);

		MPI_Allreduce(terms, sums, count, MPI_INT, MPI_SUM, WORLD);
		check_sums(sums, count, 0, ranks);
		MPI_Scan(terms, sums, count, MPI_INT, MPI_SUM, WORLD);
		check_sums(sums, count, 0, rank + 1);
		MPI_Reduce(terms, sums, count, MPI_INT, MPI_SUM, 0, WORLD);
		check_sums(sums, count, 0, rank == 0 ? ranks : rank + 1);
		MPI_Reduce_scatter_block(terms, sums, share, MPI_INT, MPI_SUM, WORLD);
		check_sums(sums, share, rank * share, ranks);
		free(terms);
		free(sums);
	}
}

static void check_gathered(const char *all, int len)
{
	for (int from = 0; from < ranks; from++)
		CHECK(holds(all + from * len, len, from));
}

static void gathers_and_scatters(void)
{
	for (int i = 0; i < PATH_COUNT - 1; i++) {
		int len = path_sizes[i], root = i % ranks;
		char *mine = new_message(len, rank), *back = new_blank(len);
		char *at_root = new_blank(len * ranks), *all = new_blank(len * ranks);

		MPI_Gather(mine, len, MPI_BYTE, at_root, len, MPI_BYTE, root, WORLD);
		if (rank == root)
			check_gathered(at_root, len);
		MPI_Scatter(at_root, len, MPI_BYTE, back, len, MPI_BYTE, root, WORLD);
		check_and_free(back, len, rank);
		MPI_Allgather(mine, len, MPI_BYTE, all, len, MPI_BYTE, WORLD);
		check_gathered(all, len);
		free(mine);
		free(at_root);
		free(all);
	}
}

static void all_to_all(void)
{
	for (int i = 0; i < PATH_COUNT; i++) {
		int len = path_sizes[i];
		char *out = new_blank(len * ranks), *in = new_blank(len * ranks);

		for (int to = 0; to < ranks; to++)
			fill(out + to * len, len, rank * ranks + to);
		MPI_Alltoall(out, len, MPI_BYTE, in, len, MPI_BYTE, WORLD);
		for (int from = 0; from < ranks; from++)
			CHECK(holds(in + from * len, len, from * ranks + rank));
		free(out);
		free(in);
	}
}

static void nonblocking_collectives_overlap(void)
{
	int count = 50000, *terms = new_terms(count), *sums = new_terms(count);
	char *data = rank == 1 ? new_message(count, 1) : new_blank(count);
	MPI_Request requests[3];

	MPI_Iallreduce(terms, sums, count, MPI_INT, MPI_SUM, WORLD, &requests[0]);
	MPI_Ibarrier(WORLD, &requests[1]);
	MPI_Ibcast(data, count, MPI_BYTE, 1, WORLD, &requests[2]);
	MPI_Waitall(3, requests, MPI_STATUSES_IGNORE);
	check_sums(sums, count, 0, ranks);
	check_and_free(data, count, 1);
	free(terms);
	free(sums);
}

static void duplicates_keep_their_messages_apart(void)
{
	MPI_Comm copies[8];
	MPI_Request sends[8];
	int out[8], in;

	for (int i = 0; i < 8; i++) {
		MPI_Comm_dup(WORLD, &copies[i]);
		out[i] = 8 * rank + i;
		MPI_Isend(&out[i], 1, MPI_INT, next, 0, copies[i], &sends[i]);
	}
	for (int i = 7; i >= 0; i--) {
		MPI_Recv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, copies[i],
			 MPI_STATUS_IGNORE);
		CHECK(in == 8 * previous + i);
	}
	MPI_Waitall(8, sends, MPI_STATUSES_IGNORE);
	for (int i = 0; i < 8; i++)
		MPI_Comm_free(&copies[i]);
}

static void sources_are_ranks_of_the_communicator(void)
{
	int mine = ranks - 1 - rank, before = (mine + ranks - 1) % ranks, in;
	MPI_Comm reversed;
	MPI_Status status;

	MPI_Comm_split(WORLD, 0, mine, &reversed);
	MPI_Sendrecv(&rank, 1, MPI_INT, (mine + 1) % ranks, 0, &in, 1, MPI_INT, MPI_ANY_SOURCE, 0,
		     reversed, &status);
	check_status(&status, before, 0, sizeof(int));
	CHECK(in == next);
	MPI_Comm_free(&reversed);
}

static int sum_of_ranks(int parity)
{
	int sum = 0;

	for (int each = parity; each < ranks; each += 2)
		sum += each;
	return sum;
}

static void halves_join_in_an_intercommunicator(void)
{
	int parity = rank % 2, sum;
	MPI_Comm half, bridge;

	MPI_Comm_split(WORLD, parity, rank, &half);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, half);
	CHECK(sum == sum_of_ranks(parity));
	MPI_Intercomm_create(half, 0, WORLD, !parity, 0, &bridge);
	MPI_Allreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, bridge);
	CHECK(sum == sum_of_ranks(!parity));
	MPI_Comm_free(&bridge);
	MPI_Comm_free(&half);
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(broadcast_from_every_root),
		CASE(reductions),
		CASE(gathers_and_scatters),
		CASE(all_to_all),
		CASE(nonblocking_collectives_overlap),
		CASE(duplicates_keep_their_messages_apart),
		CASE(sources_are_ranks_of_the_communicator),
		CASE(halves_join_in_an_intercommunicator),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
