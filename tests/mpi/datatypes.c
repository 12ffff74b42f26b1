/*
 * Datatypes that are built at random, and differ at the two ends, against MPI_Pack and MPI_Unpack.
 * Every rank draws the same numbers. CLEAT_TEST_SEED picks the first seed, and CLEAT_TEST_FULL runs
 * many more.
 */
#include <stdlib.h>
#include <string.h>

#include "mpi/modes.h"

enum {
	MOST_BLOCKS = 6,
	MOST_SPAN = 4 << 20,
	MARGIN = 64,
};

/* Data in a buffer that has a margin at both ends. */
struct layout {
	struct data data;
	char *memory;
	size_t span;
};

static unsigned short state[3];
static int running_seed = -1;

static int below(int limit)
{
	return (int)(nrand48(state) % limit);
}

static int size_of(MPI_Datatype type)
{
	int size;

	MPI_Type_size(type, &size);
	return size;
}

static MPI_Aint extent_of(MPI_Datatype type)
{
	MPI_Aint lower, extent;

	MPI_Type_get_extent(type, &lower, &extent);
	return extent;
}

static MPI_Datatype replace(MPI_Datatype old, MPI_Datatype new)
{
	MPI_Type_free(&old);
	return new;
}

/* Some of these have holes, and most can be cut in two by the end of a block. */
static MPI_Datatype random_element(void)
{
	const MPI_Datatype basic[] = { MPI_BYTE,       MPI_SHORT,     MPI_INT,
				       MPI_DOUBLE,     MPI_SHORT_INT, MPI_C_DOUBLE_COMPLEX,
				       MPI_DOUBLE_INT, MPI_BYTE,      MPI_DOUBLE };
	MPI_Datatype type;

	if (below(8))
		MPI_Type_dup(basic[below(CLT_COUNT(basic))], &type);
	else
		MPI_Type_create_struct(3, (int[]){ 1, 2, 1 }, (MPI_Aint[]){ 0, 8, 28 },
				       (MPI_Datatype[]){ MPI_CHAR, MPI_DOUBLE, MPI_INT }, &type);
	MPI_Type_commit(&type);
	return type;
}

/* Mostly short, as those have loops of their own. */
static int random_block_len(MPI_Datatype inner)
{
	return 1 + below(size_of(inner) <= 16 && below(4) == 0 ? 700 : 5);
}

static MPI_Datatype vector_of(MPI_Datatype inner, int blocks, int len)
{
	int sign = below(4) ? 1 : -1;
	MPI_Datatype type;

	if (below(2))
		MPI_Type_vector(blocks, len, sign * (len + below(3)), inner, &type);
	else
		MPI_Type_create_hvector(blocks, len, sign * (len * extent_of(inner) + below(10)),
					inner, &type);
	return type;
}

/* The blocks may be empty or out of order. One alone is contiguous, but has a lower bound. */
static MPI_Datatype indexed_of(MPI_Datatype inner)
{
	int blocks = 1 + below(MOST_BLOCKS), turn = below(blocks), place = below(11) - 5;
	int lens[MOST_BLOCKS], places[MOST_BLOCKS];
	MPI_Datatype type;

	for (int i = 0; i < blocks; i++) {
		int block = (i + turn) % blocks;

		lens[block] = below(4) + (i == 0);
		places[block] = place;
		place += lens[block] + below(2);
	}
	MPI_Type_indexed(blocks, lens, places, inner, &type);
	return type;
}

static MPI_Datatype subarray_of(MPI_Datatype inner)
{
	int dimensions = 1 + below(3), sizes[3], parts[3], starts[3];
	MPI_Datatype type;

	for (int i = 0; i < dimensions; i++) {
		parts[i] = 1 + below(size_of(inner) <= 16 ? 12 : 3);
		starts[i] = below(2);
		sizes[i] = starts[i] + parts[i] + below(2);
	}
	MPI_Type_create_subarray(dimensions, sizes, parts, starts,
				 below(2) ? MPI_ORDER_C : MPI_ORDER_FORTRAN, inner, &type);
	return type;
}

/* The other member lies just before or after the first, and is freed. */
static MPI_Datatype struct_of(MPI_Datatype first, MPI_Datatype other)
{
	MPI_Aint lower, extent, other_lower, other_extent, place, gap = below(9);
	MPI_Datatype type;

	MPI_Type_get_true_extent(first, &lower, &extent);
	MPI_Type_get_true_extent(other, &other_lower, &other_extent);
	place = below(2) ? lower + extent + gap : lower - gap - other_extent;
	MPI_Type_create_struct(2, (int[]){ 1, 1 }, (MPI_Aint[]){ 0, place - other_lower },
			       (MPI_Datatype[]){ first, other }, &type);
	return replace(other, type);
}

/* Columns of a matrix, one after another, so that they interleave in memory. */
static MPI_Datatype transposed(MPI_Datatype inner)
{
	int rows = 2 + below(5), columns = 2 + below(5);
	MPI_Datatype column, narrow, type;

	MPI_Type_vector(rows, 1, columns, inner, &column);
	MPI_Type_create_resized(column, 0, extent_of(inner), &narrow);
	MPI_Type_contiguous(columns, replace(column, narrow), &type);
	return replace(narrow, type);
}

/* A receive may not overlap itself, so the extent must cover the data. */
static MPI_Datatype widened(MPI_Datatype inner, int padding)
{
	MPI_Aint lower, extent;
	MPI_Datatype type;

	MPI_Type_get_true_extent(inner, &lower, &extent);
	if (!padding && extent_of(inner) >= extent)
		return inner;
	MPI_Type_create_resized(inner, lower - below(padding + 1), extent + padding, &type);
	return replace(inner, type);
}

static MPI_Datatype wrapped(MPI_Datatype inner, MPI_Datatype element)
{
	int blocks = 1 + below(MOST_BLOCKS);

	switch (below(7)) {
	case 0:
		return replace(inner, indexed_of(inner));
	case 1:
		return replace(inner, subarray_of(inner));
	case 2:
		return replace(inner, struct_of(inner, indexed_of(element)));
	case 3:
		return replace(inner, transposed(inner));
	case 4:
		return widened(inner, 1 + below(24));
	default:
		return replace(inner, vector_of(inner, blocks, random_block_len(inner)));
	}
}

static int enough_for(int len, int size)
{
	return (len + size - 1) / size;
}

/* At least so many bytes: a count of one type, or one vector of it. */
static struct data random_data(MPI_Datatype element, int len)
{
	struct data data = { .count = 1 };

	MPI_Type_dup(element, &data.type);
	for (int depth = below(4); depth && size_of(data.type) < len; depth--)
		data.type = widened(wrapped(data.type, element), 0);
	if (below(3) == 0) {
		int block_len = random_block_len(data.type);
		int blocks = enough_for(len, block_len * size_of(data.type));

		data.type = widened(replace(data.type, vector_of(data.type, blocks, block_len)), 0);
	}
	data.count = enough_for(len, size_of(data.type));
	return data;
}

static void make_absolute(struct data *data)
{
	MPI_Datatype type;
	MPI_Aint address;

	MPI_Get_address(data->buffer, &address);
	MPI_Type_create_hindexed(1, &data->count, &address, data->type, &type);
	*data = (struct data){ MPI_BOTTOM, 1, replace(data->type, type) };
}

static struct layout random_layout(MPI_Datatype element, int len)
{
	struct layout layout = { .data.type = MPI_DATATYPE_NULL };
	MPI_Aint lower, extent;

	do {
		if (layout.data.type != MPI_DATATYPE_NULL)
			MPI_Type_free(&layout.data.type);
		layout.data = random_data(element, len);
		MPI_Type_get_true_extent(layout.data.type, &lower, &extent);
		layout.span = (layout.data.count - 1) * extent_of(layout.data.type) + extent;
	} while (layout.span > MOST_SPAN + 2 * (size_t)len);
	layout.span += 2 * MARGIN;
	layout.memory = new_blank(layout.span);
	layout.data.buffer = layout.memory + MARGIN - lower;
	if (below(8) == 0)
		make_absolute(&layout.data);
	MPI_Type_commit(&layout.data.type);
	return layout;
}

static int len_of(struct data data)
{
	return data.count * size_of(data.type);
}

static void pack(struct data data, char *packed)
{
	MPI_Pack(data.buffer, data.count, data.type, packed, len_of(data), &(int){ 0 }, WORLD);
}

/*
 * All the receiver's memory as it should be afterwards. The layout itself is left blank. Where the
 * packed bytes are aligned, Open MPI 5.0.7 rounds a stride down to whole complex numbers.
 */
static char *expected_memory(const struct layout *out, const struct layout *in)
{
	char *room = new_blank(1 + clt_max(len_of(out->data), len_of(in->data)));
	char *packed = room + 1, *expected = new_blank(in->span);

	pack(out->data, packed);
	MPI_Unpack(packed, len_of(in->data), &(int){ 0 }, in->data.buffer, in->data.count,
		   in->data.type, WORLD);
	memcpy(expected, in->memory, in->span);
	make_blank(in->memory, in->span);
	free(room);
	return expected;
}

static void check_arrival(const struct transfer *t, int error, MPI_Datatype element)
{
	int count;

	CHECK(t->status.MPI_SOURCE == t->source && t->status.MPI_TAG == t->tag);
	if (len_of(t->out) > len_of(t->in)) {
		CHECK(error == MPI_ERR_TRUNCATE);
		return;
	}
	CHECK(error == MPI_SUCCESS);
	MPI_Get_count(&t->status, element, &count);
	CHECK(count * size_of(element) == len_of(t->out));
}

static void transfer_layouts(struct transfer *t, const struct layout *out, const struct layout *in,
			     MPI_Datatype element)
{
	char *expected;
	int error;

	fill(out->memory, out->span, running_seed);
	expected = t->source == MPI_PROC_NULL ? NULL : expected_memory(out, in);
	t->out = out->data;
	t->in = in->data;
	attach_buffer(1, len_of(out->data));
	error = transfer(t, below(CALL_PAIRS));
	detach_buffer();
	if (expected) {
		check_arrival(t, error, element);
		CHECK(memcmp(in->memory, expected, in->span) == 0);
	}
	free(expected);
}

static void release(struct layout *layout)
{
	MPI_Type_free(&layout->data.type);
	free(layout->memory);
}

/*
 * Lengths are spread evenly over the powers of two, and a few outgrow the caches. The receive often
 * ends in mid-type.
 */
static void run_seed(int destination, int source, bool truncates)
{
	struct transfer t = { WORLD, destination, source, .tag = running_seed % 1000 };
	int power = 1 << (below(40) ? below(20) : 21), len = power + below(power);
	MPI_Datatype element = random_element();
	struct layout out = random_layout(element, len);
	struct layout in = random_layout(element, truncates ? 1 + below(len) : len_of(out.data));

	transfer_layouts(&t, &out, &in, element);
	release(&in);
	release(&out);
	MPI_Type_free(&element);
}

static void run_seeds(int count, int destination, int source, bool truncates)
{
	const char *first = getenv("CLEAT_TEST_SEED");
	static int seeds_used;

	count *= getenv("CLEAT_TEST_FULL") ? 50 : 1;
	for (int i = 0; i < count; i++) {
		running_seed = (first ? (int)strtol(first, NULL, 10) : 0) + seeds_used++;
		name_step(running_seed);
		fill(state, sizeof(state), running_seed);
		run_seed(destination, source, truncates);
	}
}

static void round_the_ring(void)
{
	run_seeds(250, next, previous, false);
}

/* A blocking send can meet a late receive only if its rank has no receive of its own to post. */
static void from_first_to_last(void)
{
	if (rank == 0)
		run_seeds(200, ranks - 1, MPI_PROC_NULL, false);
	else
		run_seeds(200, MPI_PROC_NULL, rank == ranks - 1 ? 0 : MPI_PROC_NULL, false);
}

static void to_self(void)
{
	run_seeds(100, rank, rank, false);
}

static void truncated(void)
{
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
	run_seeds(100, next, previous, true);
	run_seeds(30, rank, rank, true);
	MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

int main(int argc, char **argv)
{
	static const struct mpi_case cases[] = {
		CASE(round_the_ring),
		CASE(from_first_to_last),
		CASE(to_self),
		CASE(truncated),
	};

	return run_cases(argc, argv, MPI_THREAD_SINGLE, cases, CLT_COUNT(cases));
}
