/* The lives of requests: restarted, buffered, freed or cancelled while active, and partitioned. */
#include <stdlib.h>
#include <string.h>

#include "mpi/modes.h"

enum {
	ROUNDS = 3,
	BACKLOG = 600, /* more short messages than a new link has room for */
	OFFSET = 20,
};

/* Contiguous bytes that start some way into their buffer. */
static MPI_Datatype offset_block(int len)
{
	MPI_Datatype type;

	MPI_Type_indexed(1, &len, &(int){ OFFSET }, MPI_BYTE, &type);
	MPI_Type_commit(&type);
	return type;
}

static void restart(enum send_mode mode, int len)
{
	char *out = new_blank(OFFSET + len), *in = new_blank(OFFSET + len);
	MPI_Datatype type = offset_block(len);
	MPI_Request requests[2];
	MPI_Status statuses[2];

	name_step(len * 10 + (int)mode);
	MPI_Recv_init(in, 1, type, MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &requests[0]);
	init_send(mode, (struct data){ out, 1, type }, next, 1, WORLD, &requests[1]);
	MPI_Type_free(&type);
	for (int round = 0; round < ROUNDS; round++) {
		fill(out + OFFSET, len, round * ranks + rank);
		MPI_Start(&requests[0]);
		MPI_Barrier(WORLD);
		MPI_Start(&requests[1]);
		MPI_Waitall(2, requests, statuses);
		check_status(&statuses[0], previous, 1, len);
		CHECK(is_blank(in, OFFSET) && holds(in + OFFSET, len, round * ranks + previous));
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(in);
	free(out);
}

static void a_restart_sends_the_new_data_from_the_lower_bound(void)
{
	attach_buffer(ROUNDS, LARGEST_PATH_SIZE);
	for (int mode = 0; mode < SEND_MODES; mode++)
		for (int i = 0; i < PATH_COUNT; i++)
			restart(mode, path_sizes[i]);
	detach_buffer();
}

static void every_send_meets_every_receive(void)
{
	for (int i = 0; i < PATH_COUNT; i++) {
		int len = path_sizes[i];

		name_step(len);
		transfer_bytes(WORLD, rank == 0 ? ranks - 1 : MPI_PROC_NULL,
			       rank == ranks - 1 ? 0 : MPI_PROC_NULL, len, 0, CALL_PAIRS);
		transfer_bytes(WORLD, rank, rank, len, 0, CALL_PAIRS);
	}
}

static void expect(int len, int tag, int seed)
{
	char *in = new_blank(len);
	MPI_Status status;

	MPI_Recv(in, len, MPI_BYTE, previous, MPI_ANY_TAG, WORLD, &status);
	check_status(&status, previous, tag, len);
	check_and_free(in, len, seed);
}

static void a_buffered_send_restarts_before_any_receive(void)
{
	for (int i = 0; i < PATH_COUNT; i++) {
		int len = path_sizes[i];
		char *out = new_blank(len);
		MPI_Request send;

		attach_buffer(ROUNDS, len);
		MPI_Bsend_init(out, len, MPI_BYTE, next, 2, WORLD, &send);
		for (int round = 0; round < ROUNDS; round++) {
			fill(out, len, round);
			MPI_Start(&send);
			MPI_Wait(&send, MPI_STATUS_IGNORE);
		}
		MPI_Request_free(&send);
		make_blank(out, len);
		MPI_Barrier(WORLD);
		for (int round = 0; round < ROUNDS; round++)
			expect(len, 2, round);
		detach_buffer();
		free(out);
	}
}

/* Rank 0 destroys its buffer as soon as it has it back. */
static void detaching_waits_for_the_messages(void)
{
	for (int i = 0; rank == 0 && i < PATH_COUNT; i++) {
		char *out = new_message(path_sizes[i], i);

		attach_buffer(1, path_sizes[i]);
		MPI_Bsend(out, path_sizes[i], MPI_BYTE, next, 3, WORLD);
		detach_buffer();
		free(out);
	}
	for (int i = 0; rank == 1 && i < PATH_COUNT; i++)
		expect(path_sizes[i], 3, i);
}

static void a_full_buffer_refuses_and_is_used_again(void)
{
	int len = 2 * LARGEST_PATH_SIZE; /* it waits for its receive between hosts too */
	char *out = new_message(len, 0);
	MPI_Request send;

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	attach_buffer(1, len);
	for (int round = 0; round < ROUNDS; round++) {
		/* The room comes back some time after the receive. */
		while (MPI_Bsend(out, len, MPI_BYTE, next, round, WORLD))
			MPI_Iprobe(previous, 0, WORLD, &(int){ 0 }, MPI_STATUS_IGNORE);
		CHECK(MPI_Bsend(out, len, MPI_BYTE, next, 9, WORLD) != MPI_SUCCESS);
		CHECK(MPI_Ibsend(out, len, MPI_BYTE, next, 9, WORLD, &send) != MPI_SUCCESS);
		MPI_Barrier(WORLD);
		expect(len, round, 0);
	}
	detach_buffer();
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
	free(out);
}

/* New objects would take the place of any that were released too soon. */
static void churn(void)
{
	MPI_Datatype type = strided(3, 1, 7);
	MPI_Request receive;
	MPI_Comm comm;
	char in[16];

	MPI_Comm_dup(WORLD, &comm);
	MPI_Irecv(in, 1, type, MPI_ANY_SOURCE, MPI_ANY_TAG, comm, &receive);
	MPI_Barrier(WORLD);
	CHECK(cancel(&receive, &(MPI_Status){ 0 }));
	MPI_Comm_free(&comm);
	MPI_Type_free(&type);
}

/* Every second byte. Whichever end starts first frees all that it can before the other starts. */
static void abandon(int len, bool persistent, bool receive_first)
{
	char *out = new_message(2 * len, len), *in = new_blank(2 * len);
	MPI_Datatype type = strided(len, 1, 2);
	MPI_Request early, late;

	if (receive_first)
		(persistent ? MPI_Recv_init : MPI_Irecv)(in, 1, type, previous, 4, WORLD, &early);
	else
		(persistent ? MPI_Ssend_init : MPI_Issend)(out, 1, type, next, 4, WORLD, &early);
	if (persistent)
		MPI_Start(&early);
	MPI_Request_free(&early);
	MPI_Type_free(&type);
	churn();
	type = strided(len, 1, 2);
	if (receive_first)
		MPI_Issend(out, 1, type, next, 4, WORLD, &late);
	else
		MPI_Irecv(in, 1, type, previous, 4, WORLD, &late);
	MPI_Type_free(&type);
	MPI_Wait(&late, MPI_STATUS_IGNORE);
	/* Only the data can show that a freed receive has ended. */
	for (int i = 0; i < len; i++) {
		while (((volatile char *)in)[2 * i] != out[2 * i])
			MPI_Iprobe(previous, 4, WORLD, &(int){ 0 }, MPI_STATUS_IGNORE);
		CHECK(is_blank(in + 2 * i + 1, 1));
	}
	MPI_Barrier(WORLD);
	free(in);
	free(out);
}

static void freed_requests_and_types_finish_their_work(void)
{
	for (int i = 1; i < PATH_COUNT; i++)
		for (int way = 0; way < 4; way++)
			abandon(path_sizes[i] / 2, way & 1, way & 2);
}

/* MPI lets a send refuse to be cancelled. Each must either arrive whole and in order, or never. */
static void cancel_sends(int count, int len, bool synchronous)
{
	static MPI_Request sends[BACKLOG], receives[BACKLOG];
	static int withdrawn[BACKLOG], missing[BACKLOG];
	static MPI_Status statuses[BACKLOG];
	char *bytes = new_message(len + count, 0), *in = new_blank((size_t)len * count);

	for (int i = 0; i < count; i++)
		(synchronous ? MPI_Issend : MPI_Isend)(bytes + i, len, MPI_BYTE, next, i, WORLD,
						       &sends[i]);
	for (int i = count - 1; i >= 0; i -= 2)
		MPI_Cancel(&sends[i]);
	MPI_Barrier(WORLD);
	for (int i = 0; i < count; i++)
		MPI_Irecv(in + i * len, len, MPI_BYTE, previous, i, WORLD, &receives[i]);
	MPI_Waitall(count, sends, statuses);
	for (int i = 0; i < count; i++) {
		MPI_Test_cancelled(&statuses[i], &withdrawn[i]);
		CHECK(!withdrawn[i] || (count - i) % 2);
	}
	MPI_Sendrecv(withdrawn, count, MPI_INT, next, BACKLOG, missing, count, MPI_INT, previous,
		     BACKLOG, WORLD, MPI_STATUS_IGNORE);
	for (int i = 0; i < count; i++) {
		if (missing[i])
			CHECK(cancel(&receives[i], statuses) && is_blank(in + i * len, len));
		else
			CHECK(!MPI_Wait(&receives[i], statuses) &&
			      memcmp(in + i * len, bytes + i, len) == 0);
	}
	MPI_Barrier(WORLD);
	free(in);
	free(bytes);
}

static void a_cancelled_send_arrives_or_says_that_it_will_not(void)
{
	for (int synchronous = 0; synchronous < 2; synchronous++)
		for (int i = 0; i < PATH_COUNT; i++)
			cancel_sends(path_sizes[i] < 4096 ? BACKLOG : 3, path_sizes[i],
				     synchronous);
}

static void a_cancelled_persistent_receive_starts_again(void)
{
	MPI_Request receive;
	MPI_Status status;
	int in = -1, cancelled;

	MPI_Recv_init(&in, 1, MPI_INT, previous, 5, WORLD, &receive);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Start(&receive);
		CHECK(cancel(&receive, &status) && in == round - 1);
		MPI_Start(&receive);
		MPI_Barrier(WORLD);
		MPI_Send(&round, 1, MPI_INT, next, 5, WORLD);
		MPI_Wait(&receive, &status);
		MPI_Test_cancelled(&status, &cancelled);
		CHECK(!cancelled && in == round);
	}
	MPI_Request_free(&receive);
}

/* Short sends may all be given one finished request, which no call may then spoil. */
static void finished_sends_suit_every_call(void)
{
	MPI_Request sends[5];
	MPI_Fint handle;
	int indices[5], done = 0, index;

	for (int i = 0; i < 5; i++)
		MPI_Isend(NULL, 0, MPI_BYTE, next, i, WORLD, &sends[i]);
	for (int i = 0; i < 5; i++)
		expect(0, i, 0);
	handle = MPI_Request_c2f(sends[0]);
	CHECK(MPI_Request_f2c(handle) == sends[0]);
	while (!done)
		MPI_Request_get_status(sends[0], &done, MPI_STATUS_IGNORE);
	MPI_Request_free(&sends[0]);
	CHECK(!cancel(&sends[1], &(MPI_Status){ 0 }));
	MPI_Waitany(5, sends, &index, MPI_STATUS_IGNORE);
	CHECK(index >= 2 && index < 5);
	for (int left = 2; left; left -= done) {
		MPI_Testsome(5, sends, &done, indices, MPI_STATUSES_IGNORE);
		CHECK(done != MPI_UNDEFINED);
	}
	for (int i = 0; i < 5; i++)
		CHECK(sends[i] == MPI_REQUEST_NULL);
}

static void the_null_process_answers_at_once(void)
{
	char *in = new_blank(8);
	MPI_Request requests[2];
	MPI_Status statuses[2];
	MPI_Message message;

	MPI_Recv_init(in, 8, MPI_BYTE, MPI_PROC_NULL, 6, WORLD, &requests[0]);
	MPI_Ssend_init(in, 8, MPI_BYTE, MPI_PROC_NULL, 6, WORLD, &requests[1]);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Startall(2, requests);
		MPI_Waitall(2, requests, statuses);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	MPI_Bsend(in, 8, MPI_BYTE, MPI_PROC_NULL, 6, WORLD);
	MPI_Recv(in, 8, MPI_BYTE, MPI_PROC_NULL, 6, WORLD, statuses);
	check_status(statuses, MPI_PROC_NULL, MPI_ANY_TAG, 0);
	MPI_Mprobe(MPI_PROC_NULL, 6, WORLD, &message, statuses);
	CHECK(message == MPI_MESSAGE_NO_PROC);
	MPI_Mrecv(in, 8, MPI_BYTE, &message, statuses);
	check_status(statuses, MPI_PROC_NULL, MPI_ANY_TAG, 0);
	check_and_free(in, 0, 0);
}

static void a_wait_for_all_gives_each_request_its_own_error(void)
{
	MPI_Request requests[3];
	MPI_Status statuses[3];
	char in[3][8];

	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (int cut = 0; cut < 3; cut++) {
		memset(statuses, 0x55, sizeof(statuses));
		for (int i = 0; i < 3; i++)
			MPI_Irecv(in[i], i == cut ? 1 : 8, MPI_BYTE, previous, i, WORLD,
				  &requests[i]);
		for (int i = 0; i < 3; i++)
			MPI_Ssend("seventh", 8, MPI_BYTE, next, i, WORLD);
		MPI_Barrier(WORLD);
		CHECK(MPI_Waitall(3, requests, statuses) == MPI_ERR_IN_STATUS);
		for (int i = 0; i < 3; i++) {
			CHECK(statuses[i].MPI_ERROR == (i == cut ? MPI_ERR_TRUNCATE : MPI_SUCCESS));
			CHECK(statuses[i].MPI_TAG == i && requests[i] == MPI_REQUEST_NULL);
		}
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

#if HAS_MPI_4
static void pass_partitions_on(int len)
{
	char *out = new_blank(4 * len), *in = new_blank(4 * len);
	MPI_Request requests[2];

	MPI_Precv_init(in, 4, len, MPI_BYTE, previous, 7, WORLD, MPI_INFO_NULL, &requests[0]);
	MPI_Psend_init(out, 4, len, MPI_BYTE, next, 7, WORLD, MPI_INFO_NULL, &requests[1]);
	for (int round = 0; round < ROUNDS; round++) {
		MPI_Startall(2, requests);
		for (int part = 3; part >= 0; part--) {
			fill(out + part * len, len, 4 * round + part);
			MPI_Pready(part, requests[1]);
		}
		for (int part = 0; part < 4; part++) {
			for (int arrived = 0; !arrived;)
				MPI_Parrived(requests[0], part, &arrived);
			CHECK(holds(in + part * len, len, 4 * round + part));
		}
		MPI_Waitall(2, requests, MPI_STATUSES_IGNORE);
	}
	MPI_Request_free(&requests[0]);
	MPI_Request_free(&requests[1]);
	free(in);
	free(out);
}

static void partitions_are_ready_in_any_order(void)
{
	for (int i = 1; i < PATH_COUNT; i++)
		pass_partitions_on(path_sizes[i]);
}
#endif

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(every_send_meets_every_receive),
		CASE(a_restart_sends_the_new_data_from_the_lower_bound),
		CASE(a_buffered_send_restarts_before_any_receive),
		CASE(detaching_waits_for_the_messages),
		CASE(a_full_buffer_refuses_and_is_used_again),
		CASE(freed_requests_and_types_finish_their_work),
		CASE(a_cancelled_send_arrives_or_says_that_it_will_not),
		CASE(a_cancelled_persistent_receive_starts_again),
		CASE(finished_sends_suit_every_call),
		CASE(the_null_process_answers_at_once),
		CASE(a_wait_for_all_gives_each_request_its_own_error),
#if HAS_MPI_4
		CASE(partitions_are_ready_in_any_order),
#endif
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
