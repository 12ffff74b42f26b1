/*
 * The worker for MPI. The environment picks the transport. BENCH_CALLS may be "iovecs",
 * "wildcards", "thread-safe" or "device", and BENCH_PML=cleat insists on Cleat's component.
 */
#include <dlfcn.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/mpi_adapter.h"

/* The pause lets the second rank reach its receive. */
static uint64_t time_first_message(struct transport *transport, int index)
{
	uint64_t start;

	if (index) {
		send_word(transport, recv_word(transport));
		return 0;
	}
	usleep(20000);
	start = bench_now_ns();
	send_word(transport, 0);
	recv_word(transport);
	return bench_now_ns() - start;
}

static double report_start(const struct rank *rank, const struct point *point)
{
	const struct transport *transport = rank->transport;

	return (double)(point->pattern == PATTERN_INIT ? transport->init_ns : transport->first_ns);
}

/* Open MPI's mca_pml starts with a function of the component that it chose. */
static bool runs_on_cleat(void)
{
	void **functions = dlsym(RTLD_DEFAULT, "mca_pml");
	Dl_info found;

	return functions && dladdr(*functions, &found) &&
	       strstr(basename(found.dli_fname), "cleat");
}

static bool takes_device_memory(void)
{
	int (*is_cuda_aware)(void) = (int (*)(void))dlsym(RTLD_DEFAULT, "MPIX_Query_cuda_support");

	return runs_on_cleat() || (is_cuda_aware && is_cuda_aware());
}

/* Open MPI's smcuda wants a context before MPI_Init. */
static void start_device(void)
{
	const char *rank = getenv("OMPI_COMM_WORLD_RANK");

	device_start(rank ? (unsigned)strtoul(rank, NULL, 10) : 0);
}

static void serve(const struct rank *rank)
{
	measure_fn *patterns[PATTERN_COUNT] = { MESSAGE_PATTERNS,
						[PATTERN_INIT] = report_start,
						[PATTERN_FIRST_MESSAGE] = report_start,
						[PATTERN_SELF] = measure_collective,
						[PATTERN_FAN_IN] = measure_fan_in,
						[PATTERN_FAN_IN_BY_TURN] = measure_fan_in,
						[PATTERN_FAN_IN_MEMORY] = measure_fan_in_memory,
						[PATTERN_ALL_PAIRS] = measure_collective };

	for (int each = PATTERN_STRIDED_8; each <= PATTERN_ALLTOALLV; each++)
		patterns[each] = each < PATTERN_SUBARRAYS ? measure_datatype : measure_collective;
	rank_serve(rank, patterns);
}

int main(int argc, char **argv)
{
	uint64_t start = bench_now_ns();
	struct transport transport = { .in_pieces = calls_use("iovecs"),
				       .takes_any = calls_use("wildcards") };
	int granted, level = calls_use("thread-safe") ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE;
	struct rank rank;

	if (calls_use("device"))
		start_device();
	MPI_Init_thread(&argc, &argv, level, &granted);
	transport.init_ns = bench_now_ns() - start;
	if (granted < level)
		bench_fail("this MPI has no MPI_THREAD_MULTIPLE");
	if ((is_set("BENCH_PML", "cleat") && !runs_on_cleat()) ||
	    (calls_use("device") && !takes_device_memory())) {
		MPI_Finalize();
		return WORKER_UNAVAILABLE;
	}
	MPI_Comm_rank(MPI_COMM_WORLD, &transport.me);
	MPI_Comm_size(MPI_COMM_WORLD, &transport.ranks);
	rank = rank_start((unsigned)transport.me, argc, argv, 0);
	rank.transport = &transport;
	transport.peer = !transport.me;
	transport.first_ns = transport.ranks > 2 ? time_first_round(&transport)
						 : time_first_message(&transport, transport.me);
	serve(&rank);
	if (transport.pieces_len)
		MPI_Type_free(&transport.pieces);
	return MPI_Finalize();
}
