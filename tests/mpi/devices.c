/*
 * Buffers in the stand-in's device memory. Built with WITHOUT_CUDA, it makes a rank that has no
 * driver, and keeps every buffer on the host.
 */
#include "cuda/memory.h"
#include "mpi/harness.h"

#include <mpi-ext.h>

#ifdef WITHOUT_CUDA
#define memory_new(kind, len) malloc(len)
#define memory_free free
#define memory_copy memcpy
#define stand_in_fault() (void)0
#define cuDevicePrimaryCtxReset_v2(device) 0
#endif

enum {
	COUNT = 5000, /* of ints */
	BLOCK = 3,    /* of ints in use, of each STRIDE */
	STRIDE = 5,
};

static const int lengths[] = { 0,     8,     41,     4096,   4097,   16385,  32768,
			       32769, 65537, 262144, 262145, 524289, 2100001 };

static void *copy_in(enum kind kind, void *bytes, size_t len)
{
	void *memory = memory_new(kind, len + 1);

	memory_copy(memory, bytes, len);
	free(bytes);
	return memory;
}

/* Gives a copy for free(), and frees the memory. */
static void *take_out(void *memory, size_t len)
{
	void *bytes = malloc(len + 1);

	memory_copy(bytes, memory, len);
	memory_free(memory);
	return bytes;
}

static void check_message(void *memory, int len, int seed)
{
	char *bytes = take_out(memory, len + 1);

	CHECK(holds(bytes, len, seed) && is_blank(bytes + len, 1));
	free(bytes);
}

static void exchange(enum kind from, enum kind to, int len)
{
	char *message = copy_in(from, new_message(len, rank), len);
	char *blank = copy_in(to, new_blank(len), len + 1);
	MPI_Status status;

	MPI_Sendrecv(message, len, MPI_BYTE, next, 1, blank, len, MPI_BYTE, previous, 1, WORLD,
		     &status);
	check_status(&status, previous, 1, len);
	check_message(blank, len, previous);
	memory_free(message);
}

static void every_pair_of_memories_at_every_length(void)
{
	for (size_t i = 0; i < CLT_COUNT(lengths); i++) {
		name_step(lengths[i]);
		for (enum kind from = 0; from < KINDS; from++)
			for (enum kind to = 0; to < KINDS; to++)
				exchange(from, to, lengths[i]);
	}
}

static void send_in_mode(int mode, char *message, int len, int to, MPI_Request *request)
{
	if (mode == 0) {
		MPI_Issend(message, len, MPI_BYTE, to, mode, WORLD, request);
	} else if (mode == 1) {
		MPI_Ibsend(message, len, MPI_BYTE, to, mode, WORLD, request);
	} else {
		MPI_Send_init(message, len, MPI_BYTE, to, mode, WORLD, request);
		MPI_Start(request);
	}
}

static void receive_in_mode(int mode, char *blank, int len, int from)
{
	MPI_Request request;
	MPI_Message message;

	if (mode == 0) {
		MPI_Recv(blank, len, MPI_BYTE, from, mode, WORLD, MPI_STATUS_IGNORE);
	} else if (mode == 1) {
		MPI_Mprobe(from, mode, WORLD, &message, MPI_STATUS_IGNORE);
		MPI_Mrecv(blank, len, MPI_BYTE, &message, MPI_STATUS_IGNORE);
	} else {
		MPI_Recv_init(blank, len, MPI_BYTE, from, mode, WORLD, &request);
		MPI_Start(&request);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		MPI_Request_free(&request);
	}
}

static void modes_to_a_neighbour_and_to_oneself(void)
{
	int room = 4 * LARGEST_PATH_SIZE;
	char *attached = malloc(room);

	MPI_Buffer_attach(attached, room);
	for (int step = 0; step < 6 * PATH_COUNT; step++) {
		int len = path_sizes[step / 6], mode = step % 3, from = step % 2 ? rank : previous;
		char *message = copy_in(ON_DEVICE, new_message(len, rank), len);
		char *blank = copy_in(ON_DEVICE, new_blank(len), len + 1);
		MPI_Request request;

		name_step(step);
		send_in_mode(mode, message, len, step % 2 ? rank : next, &request);
		receive_in_mode(mode, blank, len, from);
		check_message(blank, len, from);
		MPI_Wait(&request, MPI_STATUS_IGNORE);
		if (mode == 2)
			MPI_Request_free(&request);
		memory_free(message);
		MPI_Barrier(WORLD);
	}
	MPI_Buffer_detach(&attached, &room);
	free(attached);
}

/* That many ints, from first on in those steps. */
static int *ints_in(enum kind kind, int count, int first, int step)
{
	int *ints = malloc(count * sizeof(int));

	for (int i = 0; i < count; i++)
		ints[i] = first + i * step;
	return copy_in(kind, ints, count * sizeof(int));
}

static void check_ints(int *memory, int count, int first, int step)
{
	int *ints = take_out(memory, count * sizeof(int));

	for (int i = 0; i < count; i++)
		CHECK(ints[i] == first + i * step);
	free(ints);
}

static MPI_Datatype strided(int blocks)
{
	MPI_Datatype type;

	MPI_Type_vector(blocks, BLOCK, STRIDE, MPI_INT, &type);
	MPI_Type_commit(&type);
	return type;
}

/* The ints in use count up from first in those steps, and the gaps hold -1. */
static void check_strided(int *memory, int blocks, int first, int step)
{
	int *ints = take_out(memory, sizeof(int) * blocks * STRIDE);

	for (int i = 0; i < blocks * STRIDE; i++)
		CHECK(ints[i] == (i % STRIDE < BLOCK ? first + i * step : -1));
	free(ints);
}

static void datatypes_with_gaps(void)
{
	for (int blocks = 5; blocks <= 50000; blocks *= 100) {
		MPI_Datatype type = strided(blocks);
		int *from = ints_in(ON_DEVICE, blocks * STRIDE, rank, 1);
		int *packed = ints_in(ON_DEVICE, blocks * BLOCK, 0, 0);
		int *to = ints_in(ON_DEVICE, blocks * STRIDE, -1, 0);

		MPI_Sendrecv(from, 1, type, next, 0, packed, blocks * BLOCK, MPI_INT, previous, 0,
			     WORLD, MPI_STATUS_IGNORE);
		MPI_Sendrecv(packed, blocks * BLOCK, MPI_INT, previous, 0, to, 1, type, next, 0,
			     WORLD, MPI_STATUS_IGNORE);
		check_strided(to, blocks, rank, 1);
		memory_free(from);
		memory_free(packed);
		MPI_Type_free(&type);
	}
}

/* Open MPI's own collectives touch the buffers, unless it knows of CUDA. */
static bool open_mpi_knows_cuda(void)
{
	int knows = MPIX_Query_cuda_support();

	MPI_Allreduce(MPI_IN_PLACE, &knows, 1, MPI_INT, MPI_LOR, WORLD);
	return knows;
}

/* Ranks differ in where their buffers are, and rounds go on until the communicator has its area. */
static void collectives(void)
{
	int sum = ranks * (ranks - 1) / 2, all = ranks * COUNT, counts[8], starts[8];
	bool knows_cuda = open_mpi_knows_cuda();

	for (int i = 0; i < ranks; i++) {
		counts[i] = COUNT;
		starts[i] = i * COUNT;
	}
	for (int round = 0; round < 12; round++) {
		enum kind kind = (rank + round) % 2 ? ON_DEVICE : ON_HOST;
		int *own = ints_in(kind, all, rank, 1), *result;

		result = ints_in(kind, COUNT, rank, 1);
		MPI_Bcast(result, COUNT, MPI_INT, round % ranks, WORLD);
		check_ints(result, COUNT, round % ranks, 1);
		result = ints_in(kind, COUNT, 0, 0);
		MPI_Allreduce(own, result, COUNT, MPI_INT, MPI_SUM, WORLD);
		check_ints(result, COUNT, sum, ranks);
		result = ints_in(kind, COUNT, rank == round % ranks ? 0 : sum, ranks);
		MPI_Reduce(own, result, COUNT, MPI_INT, MPI_SUM, round % ranks, WORLD);
		check_ints(result, COUNT, sum, ranks);
		if (knows_cuda) {
			result = ints_in(kind, COUNT, 0, 0);
			MPI_Reduce_scatter(own, result, counts, MPI_INT, MPI_SUM, WORLD);
			check_ints(result, COUNT, sum + ranks * rank * COUNT, ranks);
			memory_free(own);
			own = ints_in(kind, COUNT, rank * COUNT, 1);
			result = ints_in(kind, all, 0, 0);
			MPI_Allgatherv(own, COUNT, MPI_INT, result, counts, starts, MPI_INT, WORLD);
			check_ints(result, all, 0, 1);
		}
		memory_free(own);
	}
}

static void access_window(enum kind window_kind, int blocks)
{
	int count = blocks * STRIDE, *exposed = ints_in(window_kind, count, -1, 0);
	int *own = ints_in(ON_DEVICE, count, 0, 1), *got = ints_in(ON_DEVICE, count, -1, 0);
	int *words = ints_in(ON_DEVICE, 3, 7, -7); /* the new value, the expected one, the result */
	MPI_Datatype type = strided(blocks);
	MPI_Win window;

	MPI_Win_create(exposed, count * (MPI_Aint)sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD,
		       &window);
	MPI_Win_fence(0, window);
	MPI_Put(own, 1, type, next, 0, 1, type, window);
	MPI_Win_fence(0, window);
	MPI_Accumulate(own, 1, type, next, 0, 1, type, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Get(got, count, MPI_INT, previous, 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	check_strided(got, blocks, 0, 2);
	MPI_Put(own, count, MPI_INT, rank, 0, count, MPI_INT, window);
	MPI_Win_fence(0, window);
	MPI_Accumulate(own, count, MPI_INT, next, 0, count, MPI_INT, MPI_SUM, window);
	MPI_Win_fence(0, window);
	MPI_Compare_and_swap(words, words + 1, words + 2, MPI_INT, next, 0, window);
	MPI_Win_fence(0, window);
	MPI_Compare_and_swap(words + 2, words, words + 1, MPI_INT, next, 0, window);
	MPI_Win_fence(0, window);
	MPI_Win_free(&window);
	check_ints(exposed, count, 0, 2);
	words = take_out(words, 3 * sizeof(int));
	CHECK(words[1] == 7 && words[2] == 0);
	free(words);
	memory_free(own);
	MPI_Type_free(&type);
}

/* Only one rank's window is in device memory. */
static void windows(void)
{
	access_window(rank ? ON_HOST : ON_DEVICE, 10);
	access_window(rank ? ON_HOST : ON_DEVICE, 10000);
}

enum access {
	PUT,
	GET,
	ADD,
	ACCESSES
};

static bool access_fails(enum access access, int *own, int count, int target, MPI_Win window)
{
	int error;

	MPI_Win_lock(MPI_LOCK_SHARED, target, 0, window);
	if (access == PUT)
		error = MPI_Put(own, count, MPI_INT, target, 0, count, MPI_INT, window);
	else if (access == GET)
		error = MPI_Get(own, count, MPI_INT, target, 0, count, MPI_INT, window);
	else
		error = MPI_Accumulate(own, count, MPI_INT, target, 0, count, MPI_INT, MPI_SUM,
				       window);
	return MPI_Win_unlock(target, window) || error;
}

/* The first rank's device fails. The origin must hear of it, and no host memory may change. */
static void a_failed_copy_fails_its_access_until_a_reset(void)
{
	const int count = 10 * COUNT; /* long enough for a message of its own */
	enum kind kind = rank ? ON_HOST : ON_DEVICE;
	int *exposed = ints_in(kind, count, 1, 1), *own = ints_in(kind, count, 2, 1);
	MPI_Win window;

	MPI_Win_create(exposed, count * (MPI_Aint)sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD,
		       &window);
	MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
	if (!rank)
		stand_in_fault();
	MPI_Barrier(WORLD);
	for (enum access access = 0; access < ACCESSES; access++) {
		name_step(access);
		CHECK(access_fails(access, own, 10, 0, window));
		CHECK(rank || access_fails(access, own, 10, 1, window));
	}
	if (rank)
		CHECK(access_fails(PUT, own, count, 0, window));
	MPI_Win_free(&window);
	if (rank) {
		check_ints(exposed, count, 1, 1);
		check_ints(own, count, 2, 1);
	} else {
		CHECK(!cuDevicePrimaryCtxReset_v2(0));
	}
	windows();
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(every_pair_of_memories_at_every_length),
		CASE(modes_to_a_neighbour_and_to_oneself),
		CASE(datatypes_with_gaps),
		CASE(collectives),
		CASE(windows),
		CASE(a_failed_copy_fails_its_access_until_a_reset),
	};

#ifndef WITHOUT_CUDA
	if (cuInit(0))
		return 77;
	use_device(0);
#endif
	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
