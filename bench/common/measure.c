#include "common/measure.h"

#include <errno.h>
#include <sched.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static cpu_set_t given_cpus;

__attribute__((constructor)) static void remember_given_cpus(void)
{
	if (sched_getaffinity(0, sizeof(given_cpus), &given_cpus))
		bench_fail("cannot list the CPUs: %s", strerror(errno));
}

static bool is_first_thread_of_core(int cpu)
{
	char text[96];
	bool first = true;
	FILE *siblings;

	snprintf(text, sizeof(text), "/sys/devices/system/cpu/cpu%d/topology/thread_siblings_list",
		 cpu);
	siblings = fopen(text, "re");
	if (!siblings)
		return true;
	if (fgets(text, sizeof(text), siblings))
		first = strtol(text, NULL, 10) == cpu;
	fclose(siblings);
	return first;
}

int bench_cpu(unsigned index)
{
	for (int first = 1; first >= 0; first--)
		for (int cpu = 0; cpu < CPU_SETSIZE; cpu++)
			if (CPU_ISSET(cpu, &given_cpus) && is_first_thread_of_core(cpu) == first &&
			    index-- == 0)
				return cpu;
	return -1;
}

void bench_pin(int cpu)
{
	cpu_set_t set;

	if (cpu < 0)
		bench_fail("too few CPUs for this benchmark");
	CPU_ZERO(&set);
	CPU_SET(cpu, &set);
	if (sched_setaffinity(0, sizeof(set), &set))
		bench_fail("cannot run on CPU %d: %s", cpu, strerror(errno));
}

static int compare_doubles(const void *left, const void *right)
{
	double a = *(const double *)left, b = *(const double *)right;

	return (a > b) - (a < b);
}

double bench_median(double *values, size_t count)
{
	qsort(values, count, sizeof(*values), compare_doubles);
	return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

void bench_fail(const char *format, ...)
{
	va_list args;

	fprintf(stderr, "%s: ", program_invocation_short_name);
	va_start(args, format);
	vfprintf(stderr, format, args);
	va_end(args);
	fputc('\n', stderr);
	exit(1);
}

void *bench_alloc(size_t size)
{
	void *memory = malloc(size);

	if (!memory)
		bench_fail("cannot allocate %zu bytes", size);
	return memory;
}
