/* Which receive gets which message: order, wildcards, truncation, probes and cancellation. */
#include <stdlib.h>

#include "mpi/harness.h"

/* Message i has tag i and one of the path sizes, and is in flight until sends_finish. */
struct sends {
	int count;
	char **buffers;
	MPI_Request *requests;
};

/* Long runs take the large paths only at their start, to stay quick. */
static int size_of(int index)
{
	return path_sizes[index % (index < 2 * PATH_COUNT ? PATH_COUNT : 4)];
}

static int seed_of(int sender, int index)
{
	return index * ranks + sender;
}

static struct sends sends_start(int count, int destination)
{
	struct sends sends = { count, (char **)new_blank(count * sizeof(char *)),
			       (MPI_Request *)new_blank(count * sizeof(MPI_Request)) };

	for (int i = 0; i < count; i++) {
		sends.buffers[i] = new_message(size_of(i), seed_of(rank, i));
		MPI_Isend(sends.buffers[i], size_of(i), MPI_BYTE, destination, i, WORLD,
			  &sends.requests[i]);
	}
	return sends;
}

static void sends_finish(struct sends sends)
{
	MPI_Waitall(sends.count, sends.requests, MPI_STATUSES_IGNORE);
	for (int i = 0; i < sends.count; i++)
		free(sends.buffers[i]);
	free(sends.buffers);
	free(sends.requests);
}

static void check_message(char *in, const MPI_Status *status, int sender, int index)
{
	check_status(status, sender, index, size_of(index));
	check_and_free(in, size_of(index), seed_of(sender, index));
}

/* Receives with the given source and tag, which must select the previous rank's message `index`. */
static void expect(int source, int tag, int index)
{
	char *in = new_blank(size_of(index));
	MPI_Status status;

	MPI_Recv(in, size_of(index), MPI_BYTE, source, tag, WORLD, &status);
	check_message(in, &status, previous, index);
}

static void messages_do_not_overtake(void)
{
	struct sends sends = sends_start(100, next);

	for (int i = 0; i < sends.count; i++)
		expect(i % 3 ? previous : MPI_ANY_SOURCE, MPI_ANY_TAG, i);
	sends_finish(sends);
}

static void the_last_of_many_is_received_first(void)
{
	struct sends sends = sends_start(3000, next);

	for (int i = sends.count - 1; i >= 0; i--)
		expect(i % 2 ? previous : MPI_ANY_SOURCE, i, i);
	sends_finish(sends);
}

/* Every message suits its own receive and all later wildcards, but the oldest must win. */
static void receives_match_in_posting_order(void)
{
	MPI_Request requests[40];
	MPI_Status statuses[40];
	char *in[40];

	for (int i = 0; i < 40; i++) {
		in[i] = new_blank(size_of(i));
		MPI_Irecv(in[i], size_of(i), MPI_BYTE, i & 1 ? MPI_ANY_SOURCE : previous,
			  i & 2 ? MPI_ANY_TAG : i, WORLD, &requests[i]);
	}
	MPI_Barrier(WORLD);
	sends_finish(sends_start(40, next));
	MPI_Waitall(40, requests, statuses);
	for (int i = 0; i < 40; i++)
		check_message(in[i], &statuses[i], previous, i);
}

static void everyone_sends_to_one(void)
{
	struct sends sends = sends_start(30, 0);
	int *arrived = calloc(ranks, sizeof(int));

	CHECK(arrived);
	for (int i = 0; rank == 0 && i < sends.count * ranks; i++) {
		char *in = new_blank(LARGEST_PATH_SIZE);
		MPI_Status status;

		MPI_Recv(in, LARGEST_PATH_SIZE, MPI_BYTE, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD,
			 &status);
		CHECK(status.MPI_SOURCE >= 0 && status.MPI_SOURCE < ranks);
		check_message(in, &status, status.MPI_SOURCE, arrived[status.MPI_SOURCE]++);
	}
	sends_finish(sends);
	free(arrived);
}

static void a_source_is_picked_from_many(void)
{
	struct sends sends = sends_start(PATH_COUNT, 0);

	for (int sender = ranks - 1; rank == 0 && sender >= 0; sender--) {
		for (int i = 0; i < sends.count; i++) {
			char *in = new_blank(size_of(i));
			MPI_Status status;

			MPI_Recv(in, size_of(i), MPI_BYTE, sender, i, WORLD, &status);
			check_message(in, &status, sender, i);
		}
	}
	sends_finish(sends);
}

static void truncate_one(int len, int room, bool receive_first)
{
	char *out = new_message(len, rank), *in = new_blank(len);
	MPI_Request send, receive;
	int class;

	if (receive_first) {
		MPI_Irecv(in, room, MPI_BYTE, previous, 0, WORLD, &receive);
		MPI_Barrier(WORLD);
	}
	MPI_Isend(out, len, MPI_BYTE, next, 0, WORLD, &send);
	if (!receive_first) {
		MPI_Probe(previous, 0, WORLD, MPI_STATUS_IGNORE);
		MPI_Irecv(in, room, MPI_BYTE, previous, 0, WORLD, &receive);
	}
	MPI_Error_class(MPI_Wait(&receive, MPI_STATUS_IGNORE), &class);
	CHECK(class == MPI_ERR_TRUNCATE);
	CHECK(MPI_Wait(&send, MPI_STATUS_IGNORE) == MPI_SUCCESS);
	CHECK(is_blank(in + room, len - room));
	check_and_free(in, room, previous);
	free(out);
}

static void truncation_is_an_error_and_writes_no_further(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (int i = 1; i < PATH_COUNT; i++) {
		for (int receive_first = 0; receive_first < 2; receive_first++) {
			truncate_one(path_sizes[i], path_sizes[i] - 1, receive_first);
			truncate_one(path_sizes[i], 3, receive_first);
		}
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

static void a_probe_describes_and_leaves(void)
{
	struct sends sends = sends_start(PATH_COUNT, next);
	MPI_Status status;
	int found;

	for (int i = 0; i < sends.count; i++) {
		MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
		check_status(&status, previous, i, size_of(i));
		MPI_Iprobe(previous, sends.count, WORLD, &found, &status);
		CHECK(!found);
		MPI_Iprobe(previous, i, WORLD, &found, &status);
		CHECK(found);
		check_status(&status, previous, i, size_of(i));
		expect(previous, i, i);
	}
	MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
	CHECK(!found);
	sends_finish(sends);
}

static void a_matched_probe_takes(void)
{
	struct sends sends = sends_start(PATH_COUNT, next);
	MPI_Message messages[PATH_COUNT], none;
	MPI_Status status;
	int found;

	for (int i = 0; i < PATH_COUNT; i++) {
		MPI_Mprobe(i % 2 ? previous : MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &messages[i],
			   &status);
		check_status(&status, previous, i, size_of(i));
	}
	MPI_Improbe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &none, &status);
	CHECK(!found);
	for (int i = PATH_COUNT - 1; i >= 0; i--) {
		char *in = new_blank(size_of(i));

		MPI_Mrecv(in, size_of(i), MPI_BYTE, &messages[i], &status);
		check_message(in, &status, previous, i);
	}
	sends_finish(sends);
}

static void a_cancelled_receive_takes_nothing(void)
{
	char *abandoned = new_blank(LARGEST_PATH_SIZE);
	MPI_Request requests[PATH_COUNT];
	struct sends sends;

	for (int i = 0; i < PATH_COUNT; i++)
		MPI_Irecv(abandoned + i, 1, MPI_BYTE, i & 1 ? MPI_ANY_SOURCE : previous,
			  i & 2 ? MPI_ANY_TAG : i, WORLD, &requests[i]);
	for (int i = 0; i < PATH_COUNT; i++)
		CHECK(cancel(&requests[i * 3 % PATH_COUNT], &(MPI_Status){ 0 }));
	MPI_Barrier(WORLD);
	sends = sends_start(PATH_COUNT, next);
	for (int i = 0; i < PATH_COUNT; i++)
		expect(previous, i, i);
	sends_finish(sends);
	CHECK(is_blank(abandoned, LARGEST_PATH_SIZE));
	free(abandoned);
}

/* Either side may win, but the message must arrive exactly once. */
static void a_cancel_races_with_the_message(void)
{
	for (int round = 0; round < 3 * PATH_COUNT; round++) {
		int len = path_sizes[round % PATH_COUNT];
		char *out = new_message(len, round), *in = new_blank(len);
		MPI_Request send, receive;

		MPI_Irecv(in, len, MPI_BYTE, previous, round, WORLD, &receive);
		MPI_Isend(out, len, MPI_BYTE, next, round, WORLD, &send);
		if (round % 3 == 0)
			MPI_Barrier(WORLD);
		if (cancel(&receive, &(MPI_Status){ 0 })) {
			CHECK(is_blank(in, len));
			MPI_Recv(in, len, MPI_BYTE, previous, round, WORLD, MPI_STATUS_IGNORE);
		}
		MPI_Wait(&send, MPI_STATUS_IGNORE);
		check_and_free(in, len, round);
		free(out);
	}
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(messages_do_not_overtake),
		CASE(the_last_of_many_is_received_first),
		CASE(receives_match_in_posting_order),
		CASE(everyone_sends_to_one),
		CASE(a_source_is_picked_from_many),
		CASE(a_cancelled_receive_takes_nothing),
		CASE(a_cancel_races_with_the_message),
		CASE(a_probe_describes_and_leaves),
		CASE(a_matched_probe_takes),
		CASE(truncation_is_an_error_and_writes_no_further),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
