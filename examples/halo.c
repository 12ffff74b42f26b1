/*
 * Heat flowing out of a cube whose faces are held at zero: an ordinary MPI program that knows
 * nothing of Cleat. Each rank has a slab of planes, and swaps the outer ones with its neighbours
 * at every step.
 *
 * The start is a product of sines. A step multiplies that by a known factor, so the answer can be
 * checked to within rounding.
 *
 * usage: halo [CELLS-PER-EDGE [STEPS]]
 */
#include <math.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define TOLERANCE 1e-10

/* The arrays have a border of one cell all round. */
struct slab {
	int edge;
	int first, planes; /* this rank has the cube's planes first + 1 to first + planes */
	int below, above;
	size_t row, plane; /* strides */
	double *now, *next;
};

static _Noreturn void fail(const char *message)
{
	fprintf(stderr, "halo: %s\n", message);
	MPI_Abort(MPI_COMM_WORLD, 2);
	exit(2);
}

static int parse_count(const char *text, long max)
{
	char *end;
	long value = strtol(text, &end, 10);

	if (*end || value < 1 || value > max)
		fail("usage: halo [CELLS-PER-EDGE (1 to 1000) [STEPS (1 to 1000000)]]");
	return (int)value;
}

static size_t cell(const struct slab *slab, int z, int y, int x)
{
	return z * slab->plane + y * slab->row + x;
}

static double start_value(const struct slab *slab, int z, int y, int x)
{
	double angle = M_PI / (slab->edge + 1);

	return sin(angle * (slab->first + z)) * sin(angle * y) * sin(angle * x);
}

static struct slab slab_create(int edge, int rank, int ranks)
{
	struct slab slab = { .edge = edge,
			     .first = edge * rank / ranks,
			     .below = rank > 0 ? rank - 1 : MPI_PROC_NULL,
			     .above = rank < ranks - 1 ? rank + 1 : MPI_PROC_NULL,
			     .row = edge + 2 };

	if (edge < ranks)
		fail("there are more ranks than planes");
	slab.planes = edge * (rank + 1) / ranks - slab.first;
	slab.plane = slab.row * slab.row;
	slab.now = calloc((slab.planes + 2) * slab.plane, sizeof(double));
	slab.next = calloc((slab.planes + 2) * slab.plane, sizeof(double));
	if (!slab.now || !slab.next)
		fail("out of memory");
	for (int z = 1; z <= slab.planes; z++)
		for (int y = 1; y <= edge; y++)
			for (int x = 1; x <= edge; x++)
				slab.now[cell(&slab, z, y, x)] = start_value(&slab, z, y, x);
	return slab;
}

static void exchange_halos(const struct slab *slab)
{
	double *bottom = slab->now + slab->plane, *top = slab->now + slab->planes * slab->plane;
	int count = (int)slab->plane;
	MPI_Request requests[4];

	MPI_Irecv(bottom - count, count, MPI_DOUBLE, slab->below, 0, MPI_COMM_WORLD, &requests[0]);
	MPI_Irecv(top + count, count, MPI_DOUBLE, slab->above, 0, MPI_COMM_WORLD, &requests[1]);
	MPI_Isend(bottom, count, MPI_DOUBLE, slab->below, 0, MPI_COMM_WORLD, &requests[2]);
	MPI_Isend(top, count, MPI_DOUBLE, slab->above, 0, MPI_COMM_WORLD, &requests[3]);
	MPI_Waitall(4, requests, MPI_STATUSES_IGNORE);
}

static void diffuse(struct slab *slab, double rate)
{
	double *now = slab->now, *next = slab->next;
	size_t row = slab->row, plane = slab->plane;

	for (int z = 1; z <= slab->planes; z++) {
		for (int y = 1; y <= slab->edge; y++) {
			size_t first = cell(slab, z, y, 1), end = first + slab->edge;

			for (size_t i = first; i < end; i++)
				next[i] = now[i] + rate * (now[i - 1] + now[i + 1] + now[i - row] +
							   now[i + row] + now[i - plane] +
							   now[i + plane] - 6 * now[i]);
		}
	}
	slab->now = next;
	slab->next = now;
}

/* The root mean square over the whole cube. Unlike a maximum, it lets no NaN slip through. */
static double error_against(const struct slab *slab, double decay)
{
	double sum = 0;

	for (int z = 1; z <= slab->planes; z++) {
		for (int y = 1; y <= slab->edge; y++) {
			for (int x = 1; x <= slab->edge; x++) {
				double exact = decay * start_value(slab, z, y, x);

				sum += pow(slab->now[cell(slab, z, y, x)] - exact, 2);
			}
		}
	}
	MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
	return sqrt(sum / pow(slab->edge, 3));
}

int main(int argc, char **argv)
{
	double loss, rate, start, seconds, exchanging = 0, error;
	int rank, ranks, edge, steps;
	struct slab slab;

	MPI_Init(&argc, &argv);
	MPI_Comm_rank(MPI_COMM_WORLD, &rank);
	MPI_Comm_size(MPI_COMM_WORLD, &ranks);
	edge = argc > 1 ? parse_count(argv[1], 1000) : 32;
	steps = argc > 2 ? parse_count(argv[2], 1000000) : 50000;
	slab = slab_create(edge, rank, ranks);

	/* A step multiplies by 1 - rate * loss. This rate is stable, and leaves a third or more. */
	loss = 12 * pow(sin(M_PI / (2 * (edge + 1))), 2);
	rate = fmin(0.125, 1 / (loss * (steps + 1)));

	MPI_Barrier(MPI_COMM_WORLD);
	start = MPI_Wtime();
	for (int step = 0; step < steps; step++) {
		exchanging -= MPI_Wtime();
		exchange_halos(&slab);
		exchanging += MPI_Wtime();
		diffuse(&slab, rate);
	}
	MPI_Barrier(MPI_COMM_WORLD);
	seconds = MPI_Wtime() - start;

	error = error_against(&slab, pow(1 - rate * loss, steps));
	if (rank == 0)
		printf("%.3f s, of which %.3f s exchanging halos; error %.1e, %s\n", seconds,
		       exchanging, error, error < TOLERANCE ? "correct" : "WRONG");
	free(slab.now);
	free(slab.next);
	MPI_Finalize();
	return error < TOLERANCE ? 0 : 1;
}
