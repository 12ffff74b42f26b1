/* MPI_Cancel on a receive that has met its message. It must get all of it, or leave all of it. */
#include <stdlib.h>
#include <unistd.h>

#include "mpi/harness.h"

enum {
	BATCH = 20, /* more completions than an MPI reads at once */
	MARKER = BATCH,
	ROUNDS = 3 * PATH_COUNT,
};

static void post_wildcard(char **in, int len, int tag, MPI_Request *request)
{
	*in = new_blank(len);
	MPI_Irecv(*in, len, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, request);
}

/* The message has been sent, and its tag is its seed. */
static void cancel_and_check(char *in, int len, int tag, MPI_Request *request)
{
	MPI_Status status;

	if (cancel(request, &status)) {
		CHECK(is_blank(in, len));
		MPI_Recv(in, len, MPI_BYTE, MPI_ANY_SOURCE, tag, WORLD, &status);
	}
	check_status(&status, previous, tag, len);
	check_and_free(in, len, tag);
}

static void cancel_a_batch(int len, bool receive_first)
{
	MPI_Request sends[BATCH], receives[BATCH];
	char *out[BATCH], *in[BATCH];

	for (int i = 0; receive_first && i < BATCH; i++)
		post_wildcard(&in[i], len, i, &receives[i]);
	MPI_Barrier(WORLD);
	for (int i = 0; i < BATCH; i++) {
		out[i] = new_message(len, i);
		MPI_Isend(out[i], len, MPI_BYTE, next, i, WORLD, &sends[i]);
	}
	MPI_Sendrecv(NULL, 0, MPI_BYTE, next, MARKER, NULL, 0, MPI_BYTE, previous, MARKER, WORLD,
		     MPI_STATUS_IGNORE);
	for (int i = 0; !receive_first && i < BATCH; i++)
		post_wildcard(&in[i], len, i, &receives[i]);
	for (int i = BATCH - 1; i >= 0; i--)
		cancel_and_check(in[i], len, i, &receives[i]);
	MPI_Waitall(BATCH, sends, MPI_STATUSES_IGNORE);
	for (int i = 0; i < BATCH; i++)
		free(out[i]);
}

static void wildcards_that_found_their_messages_waiting(void)
{
	for (int i = 1; i < PATH_COUNT; i++)
		cancel_a_batch(path_sizes[i], false);
}

static void wildcards_that_waited_for_their_messages(void)
{
	for (int i = 1; i < PATH_COUNT; i++)
		cancel_a_batch(path_sizes[i], true);
}

static void *race_with_own_tags(void *argument)
{
	for (int tag = (int)(intptr_t)argument; tag < ROUNDS * THREADS; tag += THREADS) {
		int len = path_sizes[tag % PATH_COUNT];
		char *out = new_message(len, tag), *in;
		MPI_Request send, receive;

		MPI_Isend(out, len, MPI_BYTE, next, tag, WORLD, &send);
		if (tag % 3)
			MPI_Probe(previous, tag, WORLD, MPI_STATUS_IGNORE);
		post_wildcard(&in, len, tag, &receive);
		cancel_and_check(in, len, tag, &receive);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		free(out);
	}
	return NULL;
}

static void wildcards_in_several_threads(void)
{
	in_threads(race_with_own_tags);
}

static void send_and_stay_away_while(const char *path)
{
	char *out = new_message(LARGEST_PATH_SIZE, 0);
	MPI_Request send;

	MPI_Isend(out, LARGEST_PATH_SIZE, MPI_BYTE, ranks - 1, 0, WORLD, &send);
	while (access(path, F_OK) == 0)
		usleep(1000);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	free(out);
}

static void cancel_and_remove(const char *path)
{
	char *in = new_blank(LARGEST_PATH_SIZE);
	MPI_Request receive;

	MPI_Probe(0, 0, WORLD, MPI_STATUS_IGNORE);
	MPI_Irecv(in, LARGEST_PATH_SIZE, MPI_BYTE, 0, 0, WORLD, &receive);
	MPI_Cancel(&receive);
	CHECK(unlink(path) == 0);
	MPI_Wait(&receive, MPI_STATUS_IGNORE);
	check_and_free(in, LARGEST_PATH_SIZE, 0);
}

/* The file tells the sender, without MPI, that MPI_Cancel has returned. */
static void a_directed_cancel_does_not_wait_for_the_sender(void)
{
	char path[] = "/tmp/cleat-cancel-XXXXXX";

	if (rank == 0) {
		CHECK(close(mkstemp(path)) == 0);
		MPI_Ssend(path, sizeof(path), MPI_CHAR, ranks - 1, MARKER, WORLD);
		send_and_stay_away_while(path);
	} else if (rank == ranks - 1) {
		MPI_Recv(path, sizeof(path), MPI_CHAR, 0, MARKER, WORLD, MPI_STATUS_IGNORE);
		cancel_and_remove(path);
	}
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(wildcards_that_found_their_messages_waiting),
		CASE(wildcards_that_waited_for_their_messages),
		CASE(wildcards_in_several_threads),
		CASE(a_directed_cancel_does_not_wait_for_the_sender),
	};

	return run_cases(argc, argv, MPI_THREAD_MULTIPLE, cases, CLT_COUNT(cases));
}
