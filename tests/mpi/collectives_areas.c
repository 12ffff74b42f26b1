/* What coll/cleat promises beyond MPI: bounded memory, and bits that do not depend on having it. */
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "base/linux.h"
#include "base/sys.h"
#include "mpi/harness.h"

enum {
	AREA_LIMIT = 64,
	LONG_LEN = 600000,
};

static int areas(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	int count = 0;

	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "memfd:cleat-coll") != NULL;
	fclose(maps);
	return count;
}

static void add_up(MPI_Comm comm, int calls)
{
	for (int i = 0, sum; i < calls; i++) {
		MPI_Allreduce(&i, &sum, 1, MPI_INT, MPI_SUM, comm);
		CHECK(sum == i * ranks);
	}
}

static MPI_Comm used_comm(int calls)
{
	MPI_Comm comm;

	MPI_Comm_dup(WORLD, &comm);
	add_up(comm, calls);
	return comm;
}

static void little_use_makes_no_area(void)
{
	MPI_Comm comm = used_comm(20);

	CHECK(areas() == 0);
	MPI_Comm_free(&comm);
}

/* Three results, each with room for count elements. */
static double *sums_of(const double *terms, int count, MPI_Comm comm)
{
	double *sums = calloc(3 * (size_t)count, sizeof(double));

	MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, comm);
	MPI_Reduce(terms, sums + count, count, MPI_DOUBLE, MPI_SUM, count % ranks, comm);
	MPI_Reduce_scatter_block(terms, sums + 2 * count, count / ranks, MPI_DOUBLE, MPI_SUM, comm);
	return sums;
}

static void sums_keep_their_bits(void)
{
	int before = areas();
	MPI_Comm used = used_comm(600);

	CHECK(areas() == before + 1);
	for (int count = 9; count < 4000; count *= 7) {
		size_t len = (size_t)count * sizeof(double);
		double *terms = malloc(len), *first, *later;
		MPI_Comm fresh = used_comm(0);

		for (int i = 0; i < count; i++)
			terms[i] = 1.0 / (1 + (i * 31 + rank * 17) % 101) * (rank % 2 ? -3 : 7);
		first = sums_of(terms, count, fresh);
		later = sums_of(terms, count, used);
		CHECK(areas() == before + 1 && !memcmp(first, later, 3 * len));
		MPI_Bcast(first, count, MPI_DOUBLE, 0, fresh);
		CHECK(!memcmp(first, later, len));
		MPI_Comm_free(&fresh);
		free(terms);
		free(first);
		free(later);
	}
	MPI_Comm_free(&used);
	CHECK(areas() == before);
}

/* Open MPI has one function that saturates these, and one that does not. */
static void narrow_sums_wrap_round_with_an_area_or_without(void)
{
	MPI_Datatype types[] = { MPI_UINT8_T, MPI_INT16_T, MPI_BYTE };
	static unsigned char terms[20000], sums[sizeof(terms)];

	for (size_t i = 0; i < 2 * CLT_COUNT(types); i++) {
		int len = i % 2 ? (int)sizeof(terms) : 256, size;
		MPI_Comm comm = used_comm(0);

		MPI_Type_size(types[i / 2], &size);
		for (int at = 0; at < len; at++)
			terms[at] = at % size == size - 1 ? 0x90 : 0;
		MPI_Allreduce(terms, sums, len / size, types[i / 2], MPI_SUM, comm);
		for (int at = 0; at < len; at++)
			CHECK(sums[at] == (unsigned char)(terms[at] * ranks));
		MPI_Comm_free(&comm);
	}
}

static void a_loop_of_communicators_stops_making_areas(void)
{
	int before = areas(), made = 0;

	for (int i = 0; i < 12; i++) {
		MPI_Comm comm = used_comm(300);

		made += areas() - before;
		MPI_Comm_free(&comm);
	}
	CHECK(made <= 4);
}

/* Short rooted calls wait for over 1,000 more before they agree on an area. */
static void long_broadcasts_soon_get_an_area(void)
{
	char *data = rank ? new_blank(LONG_LEN) : new_message(LONG_LEN, 1);
	int before = areas();
	MPI_Comm comm = used_comm(0);

	for (int i = 0; i < 500; i++)
		MPI_Bcast(data, LONG_LEN, MPI_BYTE, 0, comm);
	CHECK(areas() == before + 1);
	check_and_free(data, LONG_LEN, 1);
	MPI_Comm_free(&comm);
}

static int lowest_free_descriptor(void)
{
	int fd = dup(STDERR_FILENO);

	close(fd);
	return fd;
}

/* Each makes enough calls to ask for an area. It prints how the time for one changes. */
static void make_communicators(MPI_Comm *comms, int count, bool frees)
{
	double start = MPI_Wtime(), first = 0, last = 0;

	for (int i = 0, tenth = count / 10; i < count;) {
		comms[i] = used_comm(40);
		if (frees)
			MPI_Comm_free(&comms[i]);
		if (++i % tenth)
			continue;
		last = (MPI_Wtime() - start) * 1e6 / tenth;
		first = i == tenth ? last : first;
		start = MPI_Wtime();
	}
	if (rank == 0)
		printf("%d %s: %.1f us each in the first tenth, %.1f in the last\n", count,
		       frees ? "made and freed" : "held", first, last);
}

static void many_communicators_hold_little(void)
{
	int count = getenv("CLEAT_TEST_FULL") ? 10000 : 50;
	MPI_Comm *comms = calloc((size_t)count, sizeof(MPI_Comm));
	int before = areas(), descriptor = lowest_free_descriptor();

	make_communicators(comms, count, true);
	CHECK(areas() == before);
	make_communicators(comms, count, false);
	CHECK(areas() <= before + 1 && lowest_free_descriptor() <= descriptor + ranks);
	for (int i = 0; i < count; i++) {
		add_up(comms[i], 2);
		MPI_Comm_free(&comms[i]);
	}
	free(comms);
}

/* Run with coll_cleat_calls_before_area=0, as the cases after it. */
static void areas_are_limited(void)
{
	MPI_Comm comms[AREA_LIMIT + 5];

	for (size_t i = 0; i < CLT_COUNT(comms); i++)
		comms[i] = used_comm(3);
	CHECK(areas() == AREA_LIMIT);
	for (size_t i = 0; i < CLT_COUNT(comms); i++)
		MPI_Comm_free(&comms[i]);
	comms[0] = used_comm(3);
	CHECK(areas() == 1 || areas() == 2);
	MPI_Comm_free(&comms[0]);
}

static int refusals;

static int refuse_pages(const char *call)
{
	bool refuses = strstr(call, "MADV_POPULATE_WRITE") && clt_thread_id() == getpid();

	refusals += refuses;
	return refuses ? ENOMEM : 0;
}

/* They try again later. */
static void all_go_without_if_one_must(void)
{
	clt_fault_fn *_Atomic *hook =
		dlsym(dlopen("libcleat.so.0", RTLD_LAZY | RTLD_NOLOAD), "clt_fault_hook");

	for (int short_rank = 0; short_rank < ranks; short_rank++) {
		MPI_Comm comm = used_comm(0);
		int before = areas();

		*hook = rank == short_rank ? refuse_pages : NULL;
		add_up(comm, 10);
		*hook = NULL;
		CHECK(areas() == before && (rank != short_rank || refusals));
		add_up(comm, 30);
		CHECK(areas() == before + 1);
		MPI_Comm_free(&comm);
	}
}

static void messages_move_during_a_call(void)
{
	char *data = rank ? new_message(LARGEST_PATH_SIZE, 1) : new_blank(LARGEST_PATH_SIZE);
	MPI_Request request = MPI_REQUEST_NULL;

	MPI_Barrier(WORLD);
	if (rank == 0)
		MPI_Irecv(data, LARGEST_PATH_SIZE, MPI_BYTE, 1, 0, WORLD, &request);
	if (rank == 1)
		MPI_Ssend(data, LARGEST_PATH_SIZE, MPI_BYTE, 0, 0, WORLD);
	MPI_Barrier(WORLD);
	MPI_Wait(&request, MPI_STATUS_IGNORE);
	check_and_free(data, LARGEST_PATH_SIZE, 1);
}

/* Small whole numbers, so that every operation is exact. What lies in the gaps must stay. */
static void check_operation(MPI_Op op, MPI_Datatype type, void (*set)(void *at, int value),
			    int count)
{
	MPI_Aint lower, extent;
	char *terms, *result, *expected;

	MPI_Type_get_extent(type, &lower, &extent);
	terms = calloc((size_t)count, (size_t)extent);
	result = memset(new_blank((size_t)(count * extent)), 0, (size_t)(count * extent));
	expected = calloc((size_t)count, (size_t)extent);
	for (int from = ranks - 1; from >= -1; from--) {
		for (int i = 0; i < count; i++)
			set((from == ranks - 1 ? expected : terms) + i * extent,
			    (i * 7 + (from < 0 ? rank : from) * (i % 4)) % 3);
		if (from >= 0 && from < ranks - 1)
			MPI_Reduce_local(terms, expected, count, type, op);
	}
	MPI_Allreduce(terms, result, count, type, op, WORLD);
	CHECK(!memcmp(result, expected, (size_t)(count * extent)) &&
	      is_blank(result + count * extent, 1));
	free(terms);
	free(result);
	free(expected);
}

#define SETTER(name, type)                                                                         \
	static void name(void *at, int value)                                                      \
	{                                                                                          \
		*(type *)at = (type)value;                                                         \
	}
SETTER(set_char, signed char)
SETTER(set_short, short)
SETTER(set_int, int)
SETTER(set_long, long)
SETTER(set_float, float)
SETTER(set_double, double)
SETTER(set_complex, double _Complex)

static void set_double_int(void *at, int value)
{
	set_double(at, value / 2 ? 1 : 0);
	set_int((double *)at + 1, value);
}

static void set_short_int(void *at, int value)
{
	set_short(at, value % 2);
	set_int((int *)at + 1, value);
}

static void every_operation_agrees_with_open_mpi(void)
{
	MPI_Op ops[] = { MPI_MAXLOC, MPI_MINLOC, MPI_SUM,  MPI_PROD, MPI_MAX, MPI_MIN,
			 MPI_LAND,   MPI_LOR,    MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR };
	const struct {
		MPI_Datatype type;
		void (*set)(void *at, int value);
		int first_op, end_op;
	} types[] = {
		{ MPI_SIGNED_CHAR, set_char, 2, 12 },
		{ MPI_UNSIGNED_CHAR, set_char, 2, 12 },
		{ MPI_SHORT, set_short, 2, 12 },
		{ MPI_UNSIGNED_SHORT, set_short, 2, 12 },
		{ MPI_INT, set_int, 2, 12 },
		{ MPI_UNSIGNED, set_int, 2, 12 },
		{ MPI_LONG, set_long, 2, 12 },
		{ MPI_UINT64_T, set_long, 2, 12 },
		{ MPI_FLOAT, set_float, 2, 6 },
		{ MPI_DOUBLE, set_double, 2, 6 },
		{ MPI_C_DOUBLE_COMPLEX, set_complex, 2, 4 },
		{ MPI_BYTE, set_char, 9, 12 },
		{ MPI_DOUBLE_INT, set_double_int, 0, 2 },
		{ MPI_SHORT_INT, set_short_int, 0, 2 },
	};

	for (size_t i = 0; i < CLT_COUNT(types); i++)
		for (int op = types[i].first_op; op < types[i].end_op; op++)
			for (int count = 1; count < 10000; count = count * 50 + 77)
				check_operation(ops[op], types[i].type, types[i].set, count);
}

int main(int argc, char **argv)
{
	static const struct mpi_case by_default[] = {
		CASE(little_use_makes_no_area),
		CASE(sums_keep_their_bits),
		CASE(narrow_sums_wrap_round_with_an_area_or_without),
		CASE(a_loop_of_communicators_stops_making_areas),
		CASE(long_broadcasts_soon_get_an_area),
		CASE(many_communicators_hold_little),
	};
	static const struct mpi_case at_once[] = {
		CASE(areas_are_limited),
		CASE(all_go_without_if_one_must),
		CASE(messages_move_during_a_call),
		CASE(every_operation_agrees_with_open_mpi),
		CASE(narrow_sums_wrap_round_with_an_area_or_without),
	};

	if (getenv("OMPI_MCA_coll_cleat_calls_before_area"))
		return run_cases(argc, argv, MPI_THREAD_SINGLE, at_once, CLT_COUNT(at_once));
	return run_cases(argc, argv, MPI_THREAD_SINGLE, by_default, CLT_COUNT(by_default));
}
