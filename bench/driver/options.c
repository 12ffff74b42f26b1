#include "driver/options.h"

#include <getopt.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "base/settings.h"
#include "base/util.h"
#include "common/measure.h"

#define ITEM_LEN 64
#define MAX_BYTES (1024 * CLT_MIB)
#define MAX_DEPTH 130000

static const char usage[] =
	"Runs Cleat and its peers in turn, and prints medians and ratios. By default it times "
	"MPI's\n"
	"messages, datatypes and collectives. Lists are separated by commas.\n"
	"\n"
	"  -i, --interface LIST   MPI: mpi, datatypes, collectives, self, many, start,\n"
	"                         mpi-thread-safe, mpi-wildcards, mpi-iovecs, mpi-device;\n"
	"                         libfabric: fabric, match, memory, rma, mapped,\n"
	"                         mapped-messages, connected, datagram, scalable,\n"
	"                         scalable-safe, scalable-auto, scalable-apart, shared,\n"
	"                         blocking, one-core, blocked, iovecs, wildcards,\n"
	"                         multi-receive, thread-safe, device;\n"
	"                         under scripts/hosts: hosts, open, quiet\n"
	"  -v, --variant LIST     latency, stream; datatypes: strided-8, strided-24, strided-32,\n"
	"                         strided-5600, indexed, struct, subarrays; collectives:\n"
	"                         barrier, bcast, reduce, allreduce, allreduce-in-place,\n"
	"                         reduce-scatter, reduce-scatter-block, gather[v], scatter[v],\n"
	"                         allgather[v], alltoall[v]; many: fan-in, fan-in-by-turn,\n"
	"                         fan-in-memory, all-pairs; start: init, first; match:\n"
	"                         unexpected, posted; rma and mapped: write, read, fetch-add\n"
	"  -s, --sizes LIST       bytes, such as 8,1000,64k,4m; for match, how many are waiting\n"
	"  -n, --ranks LIST       for collectives, many and start (default: 2, and 8 for many)\n"
	"  -c, --contenders LIST  cleat, ompi, ompi-2c, ucx, ucx-2c, coll-sm, intel, mpich, shm,\n"
	"                         shm-2c, shm-cma, sm2, bare; and only when named, cleat-ofi\n"
	"      --payload LIST     untouched, checked (default: checked, but for libfabric's "
	"stream)\n"
	"      --buffers LIST     aligned, unaligned (default: aligned)\n"
	"      --ways LIST        one, both\n"
	"      --order LIST       for match: forward, reversed, random (default: all)\n"
	"  -r, --rounds N         turns that each contender gets at each point (default: 5)\n"
	"  -t, --time MS          length of a turn (default: 20)\n"
	"      --cpus A,B         where the ranks run (default: the first two cores)\n"
	"      --full             by default, every variant and more sizes\n"
	"      --keep FILE        add to the samples in FILE; with -r 0, only report them\n"
	"      --json             print the figures as JSON instead of tables\n"
	"      --svg FILE         also plot them\n"
	"      --targets          also print the figures that Cleat's developers aim for\n"
	"      --version\n"
	"  -h, --help\n";

/* Copies the list's next item and steps past it. Gives false at the end. */
static bool next_item(const char **list, char item[ITEM_LEN])
{
	size_t len;

	if (!*list)
		return false;
	len = strcspn(*list, ",");
	if (len >= ITEM_LEN)
		bench_fail("an item of a list is longer than %d characters", ITEM_LEN - 1);
	memcpy(item, *list, len);
	item[len] = 0;
	*list = (*list)[len] ? *list + len + 1 : NULL;
	return true;
}

static bool is_named(const char *item, const char *name)
{
	unsigned index;

	return clt_parse_choice(item, (const char *const[]){ name, NULL }, &index) == 0;
}

static _Noreturn void refuse(const char *option, const char *item)
{
	bench_fail("--%s does not take \"%s\"; --help lists what it does", option, item);
}

static uint64_t parse_set(const char *option, const char *list, const char *const choices[])
{
	char item[ITEM_LEN];
	uint64_t set = 0;
	unsigned index;

	while (next_item(&list, item)) {
		if (clt_parse_choice(item, choices, &index))
			refuse(option, item);
		set |= ONLY(index);
	}
	return set;
}

#define PARSE_SET(option, ...) parse_set(option, optarg, (const char *const[]){ __VA_ARGS__, NULL })

static size_t parse_number(const char *option, const char *text, size_t min, size_t max)
{
	size_t value;

	if (clt_parse_size(text, &value) || value < min || value > max)
		bench_fail("--%s takes numbers from %zu to %zu, not \"%s\"", option, min, max,
			   text);
	return value;
}

static uint64_t parse_suites(const char *list)
{
	const char *names[64] = { NULL };

	for (size_t i = 0; suites[i].name; i++)
		names[i] = suites[i].name;
	return parse_set("interface", list, names);
}

static uint64_t parse_patterns(const char *list)
{
	const char *names[PATTERN_COUNT] = { NULL };

	for (enum pattern pattern = 0; pattern < PATTERN_NOTHING; pattern++)
		names[pattern] = pattern_name(pattern);
	return parse_set("variant", list, names);
}

static void parse_ranks(const char *list, unsigned *ranks)
{
	char item[ITEM_LEN];

	for (size_t count = 0; next_item(&list, item); ranks[++count] = 0) {
		if (count == MAX_TEAM_SIZES)
			bench_fail("--ranks takes at most %d numbers", MAX_TEAM_SIZES);
		ranks[count] = parse_number("ranks", item, 2, MAX_RANKS);
	}
}

static bool goes_by(const struct contender *contender, const char *item)
{
	return is_named(item, contender->name) ||
	       (contender->alias && is_named(item, contender->alias));
}

static bool is_in_suite(const struct suite *suite, const char *item)
{
	for (const struct contender *each = suite->contenders; each->name; each++)
		if (goes_by(each, item))
			return true;
	return false;
}

static bool is_contender(const char *item)
{
	for (const struct suite *suite = suites; suite->name; suite++)
		if (is_in_suite(suite, item))
			return true;
	return false;
}

static const char *check_contenders(const char *list)
{
	char item[ITEM_LEN];

	for (const char *rest = list; next_item(&rest, item);) {
		if (!is_contender(item))
			refuse("contenders", item);
		if (!*BENCH_INTEL && is_named(item, "intel"))
			bench_fail("this build has no Intel MPI: see scripts/bench --intel");
	}
	return list;
}

static void parse_cpus(const char *list, int cpus[2])
{
	char item[ITEM_LEN];
	unsigned count = 0;

	while (count < 2 && next_item(&list, item))
		cpus[count++] = (int)parse_number("cpus", item, 0, CPU_SETSIZE - 1);
	if (count < 2 || list || cpus[0] == cpus[1])
		bench_fail("--cpus takes two different CPUs, such as 0,1");
}

static void apply(struct options *options, int letter)
{
	switch (letter) {
	case 'i':
		options->suites = parse_suites(optarg);
		break;
	case 'v':
		options->patterns = parse_patterns(optarg);
		break;
	case 'n':
		parse_ranks(optarg, options->ranks);
		break;
	case 's':
		options->sizes = optarg;
		break;
	case 'c':
		options->contenders = check_contenders(optarg);
		break;
	case 'P':
		options->checked = PARSE_SET("payload", "untouched", "checked");
		break;
	case 'B':
		options->unaligned = PARSE_SET("buffers", "aligned", "unaligned");
		break;
	case 'W':
		options->both_ways = PARSE_SET("ways", "one", "both");
		break;
	case 'O':
		options->orders = PARSE_SET("order", "forward", "reversed", "random");
		break;
	case 'r':
		options->rounds = parse_number("rounds", optarg, 0, MAX_ROUNDS);
		break;
	case 't':
		options->budget_ns = parse_number("time", optarg, 1, 60000) * 1000000;
		break;
	case 'C':
		parse_cpus(optarg, options->cpus);
		break;
	case 'F':
		options->full = true;
		break;
	case 'J':
		options->json = true;
		break;
	case 'G':
		options->plot = optarg;
		break;
	case 'K':
		options->keep = optarg;
		break;
	case 'T':
		options->targets = true;
		break;
	case 'V':
		puts("cleat " CLEAT_VERSION);
		exit(0);
	case 'h':
		fputs(usage, stdout);
		exit(0);
	default:
		bench_fail("--help lists the options");
	}
}

/* MPI comes first among the suites, so it has every pattern and contender that it can. */
static uint64_t suites_implied(const struct options *options)
{
	uint64_t chosen = 0, left = options->patterns;
	char item[ITEM_LEN];

	if (!left)
		chosen = parse_suites("mpi,datatypes,collectives");
	for (unsigned i = 0; suites[i].name; left &= ~suites[i++].patterns)
		if (suites[i].patterns & left)
			chosen |= ONLY(i);
	for (const char *list = options->contenders; !BENCH_MPICH && next_item(&list, item);)
		if (!is_in_suite(&suites[0], item))
			chosen |= parse_suites("fabric");
	return chosen;
}

static void fill_defaults(struct options *options)
{
	const unsigned either = ONLY(false) | ONLY(true);

	options->brief = !options->suites && !options->patterns && !options->full;
	if (!options->suites)
		options->suites = suites_implied(options);
	if (!options->checked && options->full)
		options->checked = either;
	if (!options->both_ways && options->full)
		options->both_ways = either;
	if (!options->unaligned)
		options->unaligned = options->full ? either : ONLY(false);
}

struct options options_parse(int argc, char **argv)
{
	static const struct option known[] = {
		{ "interface", required_argument, NULL, 'i' },
		{ "variant", required_argument, NULL, 'v' },
		{ "sizes", required_argument, NULL, 's' },
		{ "ranks", required_argument, NULL, 'n' },
		{ "contenders", required_argument, NULL, 'c' },
		{ "payload", required_argument, NULL, 'P' },
		{ "buffers", required_argument, NULL, 'B' },
		{ "ways", required_argument, NULL, 'W' },
		{ "order", required_argument, NULL, 'O' },
		{ "rounds", required_argument, NULL, 'r' },
		{ "time", required_argument, NULL, 't' },
		{ "cpus", required_argument, NULL, 'C' },
		{ "full", no_argument, NULL, 'F' },
		{ "json", no_argument, NULL, 'J' },
		{ "svg", required_argument, NULL, 'G' },
		{ "keep", required_argument, NULL, 'K' },
		{ "targets", no_argument, NULL, 'T' },
		{ "version", no_argument, NULL, 'V' },
		{ "help", no_argument, NULL, 'h' },
		{ 0 },
	};
	struct options options = { .orders = ~0U,
				   .rounds = 5,
				   .budget_ns = 20000000,
				   .cpus = { bench_cpu(0), bench_cpu(1) } };
	size_t sizes[MAX_SIZES];

	for (int letter; (letter = getopt_long(argc, argv, "i:v:s:n:c:r:t:h", known, NULL)) != -1;)
		apply(&options, letter);
	if (optind < argc)
		bench_fail("\"%s\" is not an option; --help lists them", argv[optind]);
	if (options.cpus[1] < 0)
		bench_fail("two CPUs are needed");
	if (!options.rounds && !options.keep)
		bench_fail("--rounds 0 only reports the samples of --keep");
	fill_defaults(&options);
	/* A bad size is better refused now than after the suites before it. */
	for (unsigned i = 0; suites[i].name; i++)
		if (has(options.suites, i))
			options_sizes(&options, &suites[i], sizes);
	return options;
}

bool options_want(const struct options *options, const struct contender *contender)
{
	char item[ITEM_LEN];

	for (const char *list = options->contenders; next_item(&list, item);)
		if (goes_by(contender, item))
			return true;
	return !options->contenders && !contender->only_when_named;
}

bool options_want_variant(const struct options *options, const struct suite *suite,
			  const struct point *point)
{
	unsigned checked = options->checked ? options->checked
					    : headline_checked(suite, point->pattern),
		 both_ways = options->both_ways ? options->both_ways
						: headline_both_ways(suite, point->pattern);

	if (!has(both_ways, point->both_ways))
		return false;
	if (has(TYPED_MESSAGES, point->pattern))
		return point->checked && !point->unaligned;
	return has(checked, point->checked) && has(options->unaligned, point->unaligned);
}

uint64_t options_patterns(const struct options *options, const struct suite *suite)
{
	if (options->brief)
		return suite->patterns & ~suite->seldom;
	return options->patterns ? suite->patterns & options->patterns : suite->patterns;
}

size_t options_sizes(const struct options *options, const struct suite *suite,
		     size_t sizes[MAX_SIZES])
{
	const char *list = options->full ? suite->full_sizes : suite->sizes;
	bool depths = has(suite->patterns, PATTERN_POSTED);
	size_t count = 0, most = depths ? MAX_DEPTH : MAX_BYTES;
	char item[ITEM_LEN];

	if (options->sizes)
		list = options->sizes;
	while (next_item(&list, item)) {
		if (count == MAX_SIZES)
			bench_fail("--sizes takes at most %d sizes", MAX_SIZES);
		sizes[count++] = parse_number("sizes", item, depths,
					      suite->max_size ? suite->max_size : most);
	}
	return count;
}
