/* A message stays within its communicator and its tag, over the whole range of both. */
#include <stdlib.h>

#include "mpi/modes.h"

#define STEPS 16 /* bits in the numbers that Open MPI's own pml has for communicators */

static int int_from(int source, int tag, MPI_Comm comm, MPI_Status *status)
{
	int value;

	MPI_Recv(&value, 1, MPI_INT, source, tag, comm, status);
	return value;
}

static bool has_message(MPI_Comm comm)
{
	int found;

	MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &found, MPI_STATUS_IGNORE);
	return found;
}

/* The tags differ from the largest in one bit each, and are received in the other order. */
static void every_bit_of_a_tag_counts(void)
{
	int tags[32], count = 0, *largest, found;
	MPI_Request sends[32];
	MPI_Status status;

	MPI_Comm_get_attr(WORLD, MPI_TAG_UB, &largest, &found);
	CHECK(*largest == INT32_MAX);
	for (int bit = 0; *largest >> bit; bit++)
		tags[count++] = *largest & ~(1 << bit);
	tags[count++] = *largest;
	for (int i = 0; i < count; i++)
		MPI_Isend(&tags[i], 1, MPI_INT, next, tags[i], WORLD, &sends[i]);
	for (int i = count - 1; i >= 0; i--) {
		CHECK(int_from(previous, tags[i], WORLD, &status) == tags[i]);
		CHECK(status.MPI_TAG == tags[i]);
	}
	MPI_Waitall(count, sends, MPI_STATUSES_IGNORE);
}

/* Collectives send messages with tags of their own. */
static void a_wildcard_leaves_collectives_alone(void)
{
	MPI_Request receive, sum_request;
	int in, sum;

	MPI_Irecv(&in, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &receive);
	MPI_Iallreduce(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD, &sum_request);
	for (int done = 0; !done; MPI_Test(&sum_request, &done, MPI_STATUS_IGNORE))
		CHECK(!has_message(WORLD));
	MPI_Scan(&rank, &sum, 1, MPI_INT, MPI_SUM, WORLD);
	CHECK(sum == rank * (rank + 1) / 2);
	CHECK(cancel(&receive, &(MPI_Status){ 0 }));
}

/* Communicators of one rank are cheap, and push the numbers of the others to each power of two. */
static void many_communicators_stay_apart(void)
{
	int steps = getenv("CLEAT_TEST_FULL") ? STEPS : 13, count = 0;
	static MPI_Comm fillers[1 << STEPS];
	MPI_Request sends[STEPS];
	MPI_Comm comms[STEPS];
	int values[STEPS];

	for (int i = 0; i < steps; i++) {
		while (count + i < 1 << i)
			MPI_Comm_dup(MPI_COMM_SELF, &fillers[count++]);
		MPI_Comm_dup(WORLD, &comms[i]);
		values[i] = i;
		MPI_Isend(&values[i], 1, MPI_INT, next, 0, comms[i], &sends[i]);
	}
	for (int i = steps - 1; i >= 0; i--)
		CHECK(int_from(MPI_ANY_SOURCE, MPI_ANY_TAG, comms[i], MPI_STATUS_IGNORE) == i);
	MPI_Waitall(steps, sends, MPI_STATUSES_IGNORE);
	while (steps)
		MPI_Comm_free(&comms[--steps]);
	while (count)
		MPI_Comm_free(&fillers[--count]);
}

/* ob1 has room for 65,535. */
static void communicators_run_out_as_without_cleat(void)
{
	static MPI_Comm all[1 << 16];
	size_t count = 0;

	if (!getenv("CLEAT_TEST_FULL"))
		return;
	MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN);
	while (count < CLT_COUNT(all) && MPI_Comm_dup(MPI_COMM_SELF, &all[count]) == MPI_SUCCESS)
		count++;
	CHECK(count > 65000 && count < CLT_COUNT(all));
	while (count)
		MPI_Comm_free(&all[--count]);
}

/* The message may come before its receiver has finished making the communicator. */
static void a_new_communicator_is_used_at_once(void)
{
	for (int round = 0; round < 100; round++) {
		int mine = ranks - 1 - rank, to = (mine + 1) % ranks;
		MPI_Request send;
		MPI_Status status;
		MPI_Comm reversed;

		MPI_Comm_split(WORLD, 0, mine, &reversed);
		MPI_Isend(&round, 1, MPI_INT, to, 0, reversed, &send);
		CHECK(int_from(MPI_ANY_SOURCE, MPI_ANY_TAG, reversed, &status) == round);
		CHECK(status.MPI_SOURCE == (mine + ranks - 1) % ranks);
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		MPI_Comm_free(&reversed);
	}
}

/* Rank 0's next communicator must not take the number that its pending receive still uses. */
static void receive_on_a_freed_communicator(int len)
{
	char *data = rank ? new_message(len, len) : new_blank(len);
	MPI_Request pending = MPI_REQUEST_NULL;
	MPI_Comm comm, successor;
	MPI_Status status;

	MPI_Comm_dup(WORLD, &comm);
	if (rank == 0) {
		MPI_Irecv(data, len, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &pending);
		MPI_Comm_free(&comm);
	}
	MPI_Comm_dup(MPI_COMM_SELF, &successor);
	MPI_Sendrecv_replace(&(int){ 0 }, 1, MPI_INT, 0, 0, 0, 0, successor, MPI_STATUS_IGNORE);
	MPI_Barrier(WORLD);
	if (rank == ranks - 1)
		MPI_Issend(data, len, MPI_BYTE, 0, 1, comm, &pending);
	if (rank != 0)
		MPI_Comm_free(&comm);
	MPI_Wait(&pending, &status);
	if (rank == 0)
		check_status(&status, ranks - 1, 1, len);
	MPI_Comm_free(&successor);
	check_and_free(data, len, len);
}

static void claim_on_a_freed_communicator(int len)
{
	char *out = new_message(len, rank), *in = new_blank(len);
	MPI_Message message;
	MPI_Request send;
	MPI_Status status;
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	MPI_Issend(out, len, MPI_BYTE, next, 2, comm, &send);
	MPI_Mprobe(previous, 2, comm, &message, MPI_STATUS_IGNORE);
	MPI_Comm_free(&comm);
	MPI_Barrier(WORLD);
	MPI_Mrecv(in, len, MPI_BYTE, &message, &status);
	MPI_Wait(&send, MPI_STATUS_IGNORE);
	check_status(&status, previous, 2, len);
	check_and_free(in, len, previous);
	free(out);
}

static void a_freed_communicator_finishes_its_work(void)
{
	for (int i = 0; i < PATH_COUNT; i++) {
		receive_on_a_freed_communicator(path_sizes[i]);
		claim_on_a_freed_communicator(path_sizes[i]);
	}
}

/* Rank 0 faces all the others, so the same rank number means a different process on each side. */
static void an_intercommunicator_addresses_the_other_group(void)
{
	MPI_Comm side, inter, merged;
	MPI_Status status;

	MPI_Comm_split(WORLD, rank != 0, rank, &side);
	MPI_Intercomm_create(side, 0, WORLD, rank == 0, 3, &inter);
	for (int peer = 0; peer < (rank ? 1 : ranks - 1); peer++)
		exchange_each_size(inter, peer, rank == 0);
	MPI_Barrier(WORLD);
	if (rank)
		MPI_Send(&rank, 1, MPI_INT, 0, 4, inter);
	for (int i = 1; rank == 0 && i < ranks; i++) {
		int sender = int_from(MPI_ANY_SOURCE, MPI_ANY_TAG, inter, &status);

		CHECK(status.MPI_SOURCE == sender - 1);
	}
	MPI_Intercomm_merge(inter, rank != 0, &merged);
	transfer_bytes(merged, next, previous, 3000, 0, RECEIVE_CALLS);
	MPI_Comm_free(&merged);
	MPI_Comm_free(&inter);
	MPI_Comm_free(&side);
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(every_bit_of_a_tag_counts),
		CASE(a_wildcard_leaves_collectives_alone),
		CASE(a_new_communicator_is_used_at_once),
		CASE(a_freed_communicator_finishes_its_work),
		CASE(an_intercommunicator_addresses_the_other_group),
		CASE(many_communicators_stay_apart),
		CASE(communicators_run_out_as_without_cleat),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
