#include "support/footprint.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "support/endpoint.h"

long resident_kib(void)
{
	FILE *status = fopen("/proc/self/status", "r");
	char line[256];
	long total = 0;

	assert_non_null(status);
	while (fgets(line, sizeof(line), status)) {
		if (strstr(line, "RssAnon:") || strstr(line, "RssShmem:"))
			total += strtol(strchr(line, ':') + 1, NULL, 10);
	}
	fclose(status);
	return total;
}

static size_t count_descriptors(void)
{
	DIR *directory = opendir("/proc/self/fd");
	size_t count = 0;

	assert_non_null(directory);
	while (readdir(directory))
		count++;
	closedir(directory);
	return count;
}

static size_t count_shared_mappings(void)
{
	FILE *maps = fopen("/proc/self/maps", "r");
	char line[512];
	size_t count = 0;

	assert_non_null(maps);
	while (fgets(line, sizeof(line), maps))
		count += strstr(line, "/memfd:") != NULL;
	fclose(maps);
	return count;
}

struct footprint footprint_now(void)
{
	return (struct footprint){ count_descriptors(), count_shared_mappings() };
}

/* The counts only fall, as the provider's thread catches up. */
void await_footprint(struct footprint most)
{
	struct patience patience = { 0 };

	while (count_descriptors() > most.descriptors)
		keep_waiting(&patience, "descriptors to be closed");
	while (count_shared_mappings() > most.mappings)
		keep_waiting(&patience, "mappings to be removed");
}
