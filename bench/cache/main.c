/*
 * Runs each scenario under each subject in turn, and prints medians. Every subject's program has
 * this main: with --one it measures, and otherwise it starts its siblings to do so.
 */
#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <libgen.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "base/util.h"
#include "cache/scenarios.h"
#include "cache/subject.h"
#include "common/measure.h"

enum {
	MOST_ROUNDS = 99,
	COPY_BYTES = 64 * CLT_MIB,
};

enum subject {
	CLEAT,
	UCX,
	NO_CACHE,
	SUBJECTS
};

/* What a measuring process hands back. */
struct result {
	char subject[16];
	double figure;
};

static long rounds = 5;

static int memory_file(size_t size)
{
	int fd = memfd_create("bench", MFD_CLOEXEC);

	if (fd < 0 || (size && fallocate(fd, 0, 0, (off_t)size)))
		bench_fail("cannot make a file in memory: %s", strerror(errno));
	return fd;
}

/* Runs a program from this one's folder to its end. A null argument ends the list. */
static void run_sibling(const char *name, const char *option, const char *value, int in, int out)
{
	char *self = realpath("/proc/self/exe", NULL), *path;
	posix_spawn_file_actions_t actions;
	int status, error;
	pid_t child;

	if (!self || asprintf(&path, "%s/%s", dirname(self), name) < 0)
		bench_fail("cannot find my own folder: %s", strerror(errno));
	posix_spawn_file_actions_init(&actions);
	posix_spawn_file_actions_adddup2(&actions, in, STDIN_FILENO);
	posix_spawn_file_actions_adddup2(&actions, out, STDOUT_FILENO);
	error = posix_spawn(&child, path, &actions, NULL,
			    (char *[]){ path, (char *)option, (char *)value, NULL }, environ);
	if (error)
		bench_fail("%s: %s", path, strerror(error));
	if (waitpid(child, &status, 0) < 0 || status)
		bench_fail("%s failed", path);
	posix_spawn_file_actions_destroy(&actions);
	free(path);
	free(self);
}

static int measure_here(const char *name)
{
	const struct scenario *scenario = scenarios;

	while (scenario->name && strcmp(scenario->name, name) != 0)
		scenario++;
	if (!scenario->name)
		bench_fail("--one needs the whole name of a scenario");
	subject_open();
	bench_pin(bench_cpu(0));
	return printf("%g %s", scenario->run(scenario->argument), subject_name()) < 0;
}

static struct result measure(enum subject subject, const struct scenario *scenario)
{
	static const char *const programs[] = { "cleat-bench-cache", "cleat-bench-cache-ucx",
						"cleat-bench-cache-none" };
	int out = memory_file(0);
	char text[256] = "", *name;
	struct result result;

	run_sibling(programs[subject], "--one", scenario->name, STDIN_FILENO, out);
	if (pread(out, text, sizeof(text) - 1, 0) < 0)
		bench_fail("cannot read a figure: %s", strerror(errno));
	close(out);
	result.figure = strtod(text, &name);
	if (name == text)
		bench_fail("%s printed no figure, but: %s", programs[subject], text);
	snprintf(result.subject, sizeof(result.subject), "%s", name + 1);
	return result;
}

static void print_heading(enum scenario_kind kind, const char *ucx)
{
	static int printed = -1;

	if (printed == (int)kind)
		return;
	printed = (int)kind;
	if (kind == BESIDE_UCX)
		printf("\n%-52s %9s %9s %9s\n", "Get and put, ns", "cleat", ucx, "speed-up");
	else if (kind == BESIDE_NO_CACHE)
		printf("\n%-52s %9s %9s %9s %9s\n", "Memory that was never registered, ns", "cleat",
		       ucx, "no cache", "slow-down");
	else
		printf("\n%-52s %9s\n", "Memory use", "cleat");
}

static void compare(const struct scenario *scenario)
{
	enum scenario_kind kind = scenario->kind;
	int subjects = kind == ALONE ? 1 : kind == BESIDE_UCX ? 2 : SUBJECTS;
	size_t count = kind == ALONE ? 1 : (size_t)rounds;
	double figures[SUBJECTS][MOST_ROUNDS], medians[SUBJECTS] = { 0 };
	struct result last[SUBJECTS] = { 0 };

	for (size_t round = 0; round < count; round++) {
		for (int subject = 0; subject < subjects; subject++) {
			last[subject] = measure(subject, scenario);
			figures[subject][round] = last[subject].figure;
		}
	}
	print_heading(kind, last[UCX].subject);
	printf("%-16s %-35s", scenario->name, scenario->description);
	for (int subject = 0; subject < subjects; subject++) {
		medians[subject] = bench_median(figures[subject], count);
		printf(" %9.1f", medians[subject]);
	}
	if (kind == BESIDE_UCX)
		printf(" %8.2fx", medians[UCX] / medians[CLEAT]);
	if (kind == BESIDE_NO_CACHE)
		printf(" %+8.1f%%", 100 * (medians[CLEAT] / medians[NO_CACHE] - 1));
	printf("\n");
	fflush(stdout);
}

/* In GB/s, over the whole life of the process. Both files already have their pages. */
static double copy_rate(const char *option, int in, int out)
{
	uint64_t start = bench_now_ns();

	lseek(in, 0, SEEK_SET);
	lseek(out, 0, SEEK_SET);
	run_sibling("uring_copy", option, NULL, in, out);
	return COPY_BYTES / (double)(bench_now_ns() - start);
}

static void compare_copies(void)
{
	static const char *const options[] = { NULL, "--no-cache", "--no-registration" };
	int in = memory_file(COPY_BYTES), out = memory_file(COPY_BYTES);
	double rates[CLT_COUNT(options)][MOST_ROUNDS];

	copy_rate(NULL, out, in); /* allocated pages are holes until they are written */
	copy_rate(NULL, in, out);
	for (long round = 0; round < rounds; round++)
		for (size_t way = 0; way < CLT_COUNT(options); way++)
			rates[way][round] = copy_rate(options[way], in, out);
	printf("\n%-52s %9s %9s %9s\n%-16s %-35s", "The io_uring example, GB/s", "cleat",
	       "no cache", "not fixed", "copy", "64 MiB between files in memory");
	for (size_t way = 0; way < CLT_COUNT(options); way++)
		printf(" %9.2f", bench_median(rates[way], (size_t)rounds));
	printf("\n");
}

static bool is_wanted(const char *name, char **beginnings)
{
	if (!*beginnings)
		return strncmp(name, "growth", strlen("growth")) != 0;
	for (; *beginnings; beginnings++)
		if (!strncmp(name, *beginnings, strlen(*beginnings)))
			return true;
	return false;
}

static bool names_a_scenario(char *beginning)
{
	char *beginnings[] = { beginning, NULL };

	for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
		if (is_wanted(scenario->name, beginnings))
			return true;
	return is_wanted("copy", beginnings);
}

static int usage(FILE *stream, int status)
{
	fprintf(stream, "usage: scripts/bench-cache [--prefix DIR] [--rounds N] [NAME...]\n"
			"--prefix takes UCX from DIR. Runs the scenarios that begin with a NAME,\n"
			"or by default all but the long ones, growth-*.\n\n");
	for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
		fprintf(stream, "  %-16s %s\n", scenario->name, scenario->description);
	fprintf(stream, "  %-16s %s\n", "copy", "the io_uring example");
	return status;
}

int main(int argc, char **argv)
{
	static const struct option options[] = { { "help", no_argument, NULL, 'h' },
						 { "one", required_argument, NULL, 'o' },
						 { "rounds", required_argument, NULL, 'r' },
						 { 0 } };
	char *end;

	for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
		if (option == 'o')
			return measure_here(optarg);
		if (option != 'r')
			return option == 'h' ? usage(stdout, 0) : usage(stderr, 2);
		rounds = strtol(optarg, &end, 10);
		if (*end || rounds < 1 || rounds > MOST_ROUNDS)
			bench_fail("--rounds takes a number from 1 to %d", MOST_ROUNDS);
	}
	for (int i = optind; i < argc; i++)
		if (!names_a_scenario(argv[i]))
			bench_fail("no scenario begins with argument %d; --help lists them", i);
	for (const struct scenario *scenario = scenarios; scenario->name; scenario++)
		if (is_wanted(scenario->name, argv + optind))
			compare(scenario);
	if (is_wanted("copy", argv + optind))
		compare_copies();
	return 0;
}
