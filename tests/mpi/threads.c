/* MPI_THREAD_MULTIPLE: several threads of each rank call in at once. */
#include <stdatomic.h>
#include <stdlib.h>

#include "mpi/harness.h"

#define ROUNDS (6 * PATH_COUNT)

static int size_of(int number)
{
	return path_sizes[number % PATH_COUNT];
}

static void *pass_on_with_own_tag(void *argument)
{
	int thread = (int)(intptr_t)argument;

	for (int number = thread; number < ROUNDS * THREADS; number += THREADS) {
		int len = size_of(number);
		char *out = new_message(len, number + rank), *in = new_blank(len);
		MPI_Status status;

		MPI_Sendrecv(out, len, MPI_BYTE, next, thread, in, len, MPI_BYTE, previous, thread,
			     WORLD, &status);
		check_status(&status, previous, thread, len);
		check_and_free(in, len, number + previous);
		free(out);
	}
	return NULL;
}

static void each_thread_keeps_its_order(void)
{
	in_threads(pass_on_with_own_tag);
}

static atomic_int arrivals[ROUNDS * THREADS];

static void *receive_anything(void *argument)
{
	for (int round = 0; round < ROUNDS; round++) {
		char *in = new_blank(LARGEST_PATH_SIZE);
		MPI_Status status;
		int number;

		MPI_Recv(in, LARGEST_PATH_SIZE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
			 &status);
		number = status.MPI_TAG;
		CHECK(number >= 0 && number < ROUNDS * THREADS);
		CHECK(arrivals[number]++ == 0);
		check_status(&status, 0, number, size_of(number));
		check_and_free(in, size_of(number), number);
	}
	return NULL;
}

static void *send_a_share(void *argument)
{
	for (int number = (int)(intptr_t)argument; number < ROUNDS * THREADS; number += THREADS) {
		char *out = new_message(size_of(number), number);

		MPI_Send(out, size_of(number), MPI_BYTE, 1, number, WORLD);
		free(out);
	}
	return NULL;
}

static void competing_wildcards_get_each_message_once(void)
{
	if (rank < 2)
		in_threads(rank == 0 ? send_a_share : receive_anything);
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(each_thread_keeps_its_order),
		CASE(competing_wildcards_get_each_message_once),
	};

	return run_cases(argc, argv, MPI_THREAD_MULTIPLE, cases, CLT_COUNT(cases));
}
