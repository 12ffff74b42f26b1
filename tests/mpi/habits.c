/* What MPI does not promise, but programs rely on because Open MPI's own transport does it. */
#include <stdlib.h>
#include <string.h>

#include "mpi/modes.h"

/* A little under the eager limits of btl/sm and btl/tcp, which count their headers. */
enum {
	BUFFERED_ON_HOST = 4000,
	BUFFERED_BETWEEN_HOSTS = 65000,
	FLOOD_BYTES = 6 << 20,
};

static int longest_buffered(void)
{
	MPI_Comm host;
	int size;

	MPI_Comm_split_type(WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &host);
	MPI_Comm_size(host, &size);
	MPI_Comm_free(&host);
	return size == 1 ? BUFFERED_BETWEEN_HOSTS : BUFFERED_ON_HOST;
}

static void send_all_and_then_receive(int len)
{
	int count = FLOOD_BYTES / len;
	char *bytes = new_message(count + len, len), *in = new_blank(len);

	name_step(len);
	for (int i = 0; i < count; i++)
		MPI_Send(bytes + i, len, MPI_BYTE, next, 0, WORLD);
	MPI_Barrier(WORLD);
	for (int i = 0; i < count; i++) {
		MPI_Recv(in, len, MPI_BYTE, previous, 0, WORLD, MPI_STATUS_IGNORE);
		CHECK(memcmp(in, bytes + i, len) == 0);
	}
	free(in);
	free(bytes);
}

static void short_sends_never_wait_for_their_receives(void)
{
	for (int len = longest_buffered(); len > 500; len /= 5)
		send_all_and_then_receive(len);
}

static void a_short_buffered_send_needs_no_buffer(void)
{
	int len = longest_buffered();
	char *out = new_message(len, rank), *in = new_blank(len);

	MPI_Bsend(out, len, MPI_BYTE, next, 1, WORLD);
	free(out);
	MPI_Recv(in, len, MPI_BYTE, previous, 1, WORLD, MPI_STATUS_IGNORE);
	check_and_free(in, len, previous);
}

static void truncation_tells_the_length_that_was_sent(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	for (int i = 1; i < PATH_COUNT; i++) {
		int len = path_sizes[i];
		char *out = new_message(len, len), *in = new_blank(len / 2);

		for (int calls = 0; calls < RECEIVE_CALLS; calls++) {
			struct transfer t = { WORLD,
					      next,
					      previous,
					      2,
					      .out = { out, len, MPI_BYTE },
					      .in = { in, len / 2, MPI_BYTE } };

			name_step(len * 10 + calls);
			CHECK(transfer(&t, calls) == MPI_ERR_TRUNCATE);
			check_status(&t.status, previous, 2, len);
		}
		check_and_free(in, len / 2, len);
		free(out);
	}
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* A test of the request would move it, so this watches its result. Each wait here is one turn. */
static void short_waits_move_a_collective(void)
{
	double deadline = MPI_Wtime() + 30;
	int one = 1, nothing;
	static volatile int sum;
	MPI_Request request;

	MPI_Iallreduce(&one, (int *)&sum, 1, MPI_INT, MPI_SUM, WORLD, &request);
	while (sum != ranks) {
		CHECK(MPI_Wtime() < deadline);
		MPI_Send(&one, 1, MPI_INT, rank, 0, WORLD);
		MPI_Recv(&nothing, 1, MPI_INT, rank, 0, WORLD, MPI_STATUS_IGNORE);
	}
	MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Tools read every variable that they find. These of ob1's would take Cleat's state for its own. */
static void a_tool_reads_the_true_length_of_a_queue_or_none(void)
{
	MPI_T_pvar_session session;
	MPI_T_pvar_handle handle;
	MPI_Comm comm = WORLD;
	MPI_Request receive;
	unsigned *lengths = calloc(ranks, sizeof(*lengths));
	int index, count;

	MPI_T_init_thread(MPI_THREAD_SINGLE, &(int){ 0 });
	MPI_T_pvar_session_create(&session);
	MPI_Irecv(NULL, 0, MPI_BYTE, previous, 3, comm, &receive);
	if (!MPI_T_pvar_get_index("pml_ob1_posted_recvq_length", MPI_T_PVAR_CLASS_SIZE, &index) &&
	    !MPI_T_pvar_handle_alloc(session, index, &comm, &handle, &count))
		CHECK(!MPI_T_pvar_read(session, handle, lengths) && lengths[previous] == 1);
	CHECK(cancel(&receive, &(MPI_Status){ 0 }));
	MPI_T_pvar_session_free(&session);
	MPI_T_finalize();
	free(lengths);
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(short_sends_never_wait_for_their_receives),
		CASE(a_short_buffered_send_needs_no_buffer),
		CASE(truncation_tells_the_length_that_was_sent),
		CASE(short_waits_move_a_collective),
		CASE(a_tool_reads_the_true_length_of_a_queue_or_none),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
