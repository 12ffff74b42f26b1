#include "link/ofi/devices.h"

#include <glob.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "ipc/name.h"

enum {
	PORT_ACTIVE = 4
};

static bool exists(const char *pattern)
{
	glob_t found;
	int result = glob(pattern, GLOB_BRACE, NULL, &found);

	globfree(&found);
	return result != GLOB_NOMATCH;
}

static bool starts_with_number(const char *path, long number)
{
	FILE *file = fopen(path, "re");
	char text[32];
	bool does = file && fgets(text, sizeof(text), file) && strtol(text, NULL, 10) == number;

	if (file)
		fclose(file);
	return does;
}

static bool any_starts_with_number(const char *pattern, long number)
{
	bool any = false;
	glob_t found;

	if (!glob(pattern, GLOB_BRACE, NULL, &found))
		for (size_t i = 0; i < found.gl_pathc && !any; i++)
			any = starts_with_number(found.gl_pathv[i], number);
	globfree(&found);
	return any;
}

bool devices_include_verbs(void)
{
	return exists(VERBS_DEVICES);
}

bool devices_are_active(void)
{
	return exists("/sys/class/cxi/*") ||
	       any_starts_with_number("/sys/class/infiniband/*/ports/*/state", PORT_ACTIVE);
}

/* efa's domains are its devices' names with "-rdm". */
bool device_is_near(const char *domain)
{
	char pattern[PATH_MAX];
	unsigned node;

	snprintf(pattern, sizeof(pattern), "/sys/class/{cxi,infiniband}/%.*s/device/numa_node",
		 (int)strcspn(domain, "-"), domain);
	return !syscall(SYS_getcpu, NULL, &node, NULL) && any_starts_with_number(pattern, node);
}

int device_take_turn(const char *domain, unsigned turn)
{
	char name[CLT_NAME_LENGTH + 1];

	snprintf(name, sizeof(name), "%u.%s", turn, domain);
	return clt_name_take("device", name);
}
