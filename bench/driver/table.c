#include "driver/table.h"

#include <math.h>
#include <stdio.h>

#include "base/util.h"

#define TEXT_SIZE 128

struct unit {
	const char *name;
	double scale;
	bool per_time; /* the figure shown is scale / value, not value / scale */
};

static struct unit unit_of(const struct point *point)
{
	if (point->pattern == PATTERN_BLOCKED)
		return (struct unit){ "%", 1, false };
	if (point->pattern == PATTERN_RESIDENT)
		return (struct unit){ "KiB", CLT_KIB, false };
	if (is_access_pattern(point->pattern) && point->size >= CLT_KIB)
		return (struct unit){ "GB/s", (double)point->size, true };
	if (point->pattern == PATTERN_STREAM && point->size < CLT_KIB)
		return (struct unit){ "M/s", 1000, true };
	if (point->pattern == PATTERN_STREAM)
		return (struct unit){ "GB/s", (double)point->size, true };
	if (point->pattern == PATTERN_INIT)
		return (struct unit){ "ms", 1e6, false };
	if (point->pattern > PATTERN_BLOCKED ||
	    (point->pattern == PATTERN_LATENCY && point->size >= 16 * CLT_KIB))
		return (struct unit){ "us", 1000, false };
	return (struct unit){ "ns", 1, false };
}

static double in_unit(struct unit unit, double value)
{
	return unit.per_time ? unit.scale / value : value / unit.scale;
}

static void name_variant(const struct point *point, char text[TEXT_SIZE])
{
	static const char *const orders[ORDER_COUNT] = { "in order", "in reverse", "at random" };
	static const char *const patterns[PATTERN_COUNT] = {
		[PATTERN_LATENCY] = "latency",
		[PATTERN_STREAM] = "streaming",
		[PATTERN_UNEXPECTED] = "unexpected messages",
		[PATTERN_POSTED] = "posted receives",
		[PATTERN_BLOCKED] = "share of a core while blocked",
		[PATTERN_ALLREDUCE] = "MPI_Allreduce",
		[PATTERN_ALLTOALL] = "MPI_Alltoall",
		[PATTERN_INIT] = "MPI_Init",
		[PATTERN_FIRST_MESSAGE] = "the first round trip",
		[PATTERN_WRITE] = "write",
		[PATTERN_READ] = "read",
		[PATTERN_FETCH_ADD] = "fetch and add",
		[PATTERN_RESIDENT] = "resident for an endpoint with one peer, after streaming",
	};

	if (point->pattern >= PATTERN_BLOCKED)
		snprintf(text, TEXT_SIZE, "%s", patterns[point->pattern]);
	else if (is_match_pattern(point->pattern))
		snprintf(text, TEXT_SIZE, "%s, matched %s", patterns[point->pattern],
			 orders[point->order]);
	else if (is_access_pattern(point->pattern))
		snprintf(text, TEXT_SIZE, "%s, %s", patterns[point->pattern],
			 point->singly ? "one at a time" : "in windows");
	else
		snprintf(text, TEXT_SIZE, "%s, %s, %s, %s", patterns[point->pattern],
			 point->both_ways ? "both ways" : "one way",
			 point->checked ? "written and checked" : "untouched",
			 point->unaligned ? "unaligned" : "aligned");
}

void table_head(const struct row *row, struct tally *tally)
{
	char variant[TEXT_SIZE];

	name_variant(&row->point, variant);
	json_array_append_new(tally->tables,
			      json_pack("{ss ss ss s[]}", "interface", row->suite->name, "title",
					row->suite->title, "variant", variant, "rows"));
	printf("\n%s: %s", row->suite->title, variant);
	printf("\n%9s %-4s", is_match_pattern(row->point.pattern) ? "waiting" : "size", "");
	for (size_t i = 0; i < row->count; i++)
		printf(" %8s", row->contenders[i]->name);
	printf("  vs best  target\n");
}

static void name_size(const struct point *point, char text[TEXT_SIZE])
{
	size_t size = point->size;

	if (is_match_pattern(point->pattern))
		snprintf(text, TEXT_SIZE, "%zu", size);
	else if (size && size % CLT_MIB == 0)
		snprintf(text, TEXT_SIZE, "%zu MiB", size / CLT_MIB);
	else if (size && size % CLT_KIB == 0)
		snprintf(text, TEXT_SIZE, "%zu KiB", size / CLT_KIB);
	else
		snprintf(text, TEXT_SIZE, "%zu B", size);
}

static void print_figure(double figure)
{
	if (isnan(figure))
		printf(" %8s", "-");
	else
		printf(" %8.*f", (figure < 100) + (figure < 10), figure);
}

/* NAN if no one with such a role has a figure. */
static double best_of(const struct row *row, enum role roles)
{
	double best = NAN;

	for (size_t i = 0; i < row->count; i++)
		if (row->contenders[i]->role & roles)
			best = fmin(best, row->medians[i]);
	return best;
}

static void print_target(const struct row *row, const struct target *target, struct tally *tally)
{
	double cleat = best_of(row, ROLE_CLEAT), other = best_of(row, target->against);
	bool met;

	if (isnan(cleat) || (target->against && isnan(other)))
		return;
	if (target->bound == BOUND_FASTER) {
		met = other / cleat >= target->value;
		printf("  %gx %s: %.2f", target->value, target->whom, other / cleat);
	} else if (target->bound == BOUND_WITHIN) {
		met = cleat / other <= target->value;
		printf("  within %gx %s: %.2f", target->value, target->whom, cleat / other);
	} else {
		met = cleat < target->value;
		printf("  under %g:", in_unit(unit_of(&row->point), target->value));
	}
	fputs(met ? " met" : " MISSED", stdout);
	tally->met += met;
	tally->missed += !met;
}

/* Speeds are relative to the fastest peer, or where there is none to the fastest of all. */
static void record_row(const struct row *row, const char *label, double ratio, bool met,
		       struct tally *tally)
{
	json_t *table = json_array_get(tally->tables, json_array_size(tally->tables) - 1);
	json_t *figures = json_object(), *speeds = json_object();
	double best = best_of(row, isnan(ratio) ? ROLE_CLEAT | ROLE_PEERS : ROLE_PEERS);
	struct unit unit = unit_of(&row->point);

	/* Jansson makes no value of a NAN, and so no entry. */
	for (size_t i = 0; i < row->count; i++) {
		const char *name = row->contenders[i]->name;

		json_object_set_new(figures, name, json_real(in_unit(unit, row->medians[i])));
		if (row->contenders[i]->role != ROLE_FLOOR)
			json_object_set_new(speeds, name, json_real(best / row->medians[i]));
	}
	json_array_append_new(json_object_get(table, "rows"),
			      json_pack("{sI ss ss so so so? sb}", "size",
					(json_int_t)row->point.size, "label", label, "unit",
					unit.name, "figures", figures, "speeds", speeds, "ratio",
					json_real(ratio), "missed", !met));
}

void table_row(const struct row *row, struct tally *tally)
{
	struct unit unit = unit_of(&row->point);
	double ratio = best_of(row, ROLE_PEERS) / best_of(row, ROLE_CLEAT);
	unsigned missed = tally->missed;
	char label[TEXT_SIZE];

	name_size(&row->point, label);
	printf("%9s %-4s", label, unit.name);
	for (size_t i = 0; i < row->count; i++)
		print_figure(in_unit(unit, row->medians[i]));
	if (isnan(ratio))
		printf(" %8s", "-");
	else
		printf(" %7.2fx", ratio);
	for (enum bound bound = BOUND_FASTER; bound <= BOUND_UNDER; bound++) {
		const struct target *target = target_find(row->suite, &row->point, bound);

		if (target)
			print_target(row, target, tally);
	}
	putchar('\n');
	fflush(stdout);
	record_row(row, label, ratio, tally->missed == missed, tally);
}
