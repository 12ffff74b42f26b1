#include "driver/table.h"

#include <math.h>
#include <stdio.h>

#include "base/util.h"

struct unit {
	const char *name;
	double scale;
	bool per_time; /* the figure shown is scale / value, not value / scale */
};

static struct unit unit_of(const struct point *point)
{
	if (point->pattern == PATTERN_RESIDENT)
		return (struct unit){ "KiB", CLT_KIB, false };
	if (point->pattern == PATTERN_STREAM && point->size < CLT_KIB)
		return (struct unit){ "M/s", 1000, true };
	if (point->pattern == PATTERN_STREAM)
		return (struct unit){ "GB/s", (double)point->size, true };
	if (point->pattern == PATTERN_LATENCY && point->size >= 16 * CLT_KIB)
		return (struct unit){ "us", 1000, false };
	return (struct unit){ "ns", 1, false };
}

static double in_unit(struct unit unit, double value)
{
	return unit.per_time ? unit.scale / value : value / unit.scale;
}

static void print_variant(const struct point *point)
{
	static const char *const orders[ORDER_COUNT] = { "in order", "in reverse", "at random" };
	static const char *const patterns[PATTERN_COUNT] = {
		[PATTERN_LATENCY] = "latency",
		[PATTERN_STREAM] = "streaming",
		[PATTERN_UNEXPECTED] = "unexpected messages",
		[PATTERN_POSTED] = "posted receives",
		[PATTERN_RESIDENT] = "resident for an endpoint with one peer, after streaming",
	};

	fputs(patterns[point->pattern], stdout);
	if (is_match_pattern(point->pattern))
		printf(", matched %s", orders[point->order]);
	else
		printf(", %s, %s, %s", point->both_ways ? "both ways" : "one way",
		       point->checked ? "written and checked" : "untouched",
		       point->unaligned ? "unaligned" : "aligned");
}

void table_head(const struct row *row)
{
	printf("\n%s: ", row->suite->title);
	print_variant(&row->point);
	printf("\n%9s %-4s", is_match_pattern(row->point.pattern) ? "waiting" : "size", "");
	for (size_t i = 0; i < row->count; i++)
		printf(" %8s", row->contenders[i]->name);
	printf("  vs best  target\n");
}

static void print_size(const struct point *point)
{
	size_t size = point->size;

	if (is_match_pattern(point->pattern))
		printf("%9zu", size);
	else if (size && size % CLT_MIB == 0)
		printf("%5zu MiB", size / CLT_MIB);
	else if (size && size % CLT_KIB == 0)
		printf("%5zu KiB", size / CLT_KIB);
	else
		printf("%7zu B", size);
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

void table_row(const struct row *row, struct tally *tally)
{
	struct unit unit = unit_of(&row->point);
	double ratio = best_of(row, ROLE_PEERS) / best_of(row, ROLE_CLEAT);

	print_size(&row->point);
	printf(" %-4s", unit.name);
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
}
