#include "link/ofi/libfabric.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <link.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/log.h"
#include "link/ofi/devices.h"

enum {
	RESERVED_IMPORTS = 3 /* the dynamic linker's own, at the start of the table */
};

/* linked.c overrides it. */
__attribute__((weak)) struct libfabric libfabric;

/* LIBFABRIC_SYMBOLS has "name@@version" for each, from the library that we were built against. */
static void *find(void *library, const char *name)
{
	const char *entry = strstr(LIBFABRIC_SYMBOLS, name);
	char version[32];

	return entry && sscanf(entry, "%*[^@]@@%31s", version) == 1 ? dlvsym(library, name, version)
								    : NULL;
}

static FILE *open_all_but_kallsyms(const char *path, const char *mode)
{
	if (strcmp(path, "/proc/kallsyms") != 0 || devices_include_verbs())
		return fopen(path, mode);
	errno = ENOENT;
	return NULL;
}

static const ElfW(Dyn) * dynamic_entry(const struct link_map *map, long tag)
{
	const ElfW(Dyn) *entry = map->l_ld;

	while (entry->d_tag != tag && entry->d_tag != DT_NULL)
		entry++;
	return entry;
}

/*
 * Before 1.19, libfabric's verbs provider reads all of /proc/kallsyms twice as it starts. That
 * takes 80 ms, and no setting stops it. What it learns is of use only with a device. So its calls
 * of fopen are led here, through its table of imports. That table may be read-only, except to
 * /proc/self/mem.
 */
static void spare_kallsyms(void *library)
{
	void *replacement = open_all_but_kallsyms, **imports;
	struct link_map *map;
	size_t count;
	int memory;

	if (dlinfo(library, RTLD_DI_LINKMAP, &map) ||
	    (memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC)) < 0)
		return;
	imports = (void **)dynamic_entry(map, DT_PLTGOT)->d_un.d_ptr + RESERVED_IMPORTS;
	count = dynamic_entry(map, DT_PLTRELSZ)->d_un.d_val / sizeof(ElfW(Rela));
	for (size_t i = 0; i < count; i++)
		if (imports[i] == fopen &&
		    pwrite(memory, &replacement, sizeof(replacement), (off_t)&imports[i]) < 0)
			break;
	close(memory);
}

/* dlopen gives the copy that the process has, if it has one. It is never unloaded. */
static void load(void)
{
	struct libfabric found;
	void *library;

	if (libfabric.getinfo)
		return;
	library = dlopen("libfabric.so.1", RTLD_NOW);
	if (library && (found.getinfo = find(library, "fi_getinfo")) &&
	    (found.dupinfo = find(library, "fi_dupinfo")) &&
	    (found.freeinfo = find(library, "fi_freeinfo")) &&
	    (found.fabric = find(library, "fi_fabric")) &&
	    (found.version = find(library, "fi_version")) &&
	    (found.strerror = find(library, "fi_strerror")))
		libfabric = found;
	else
		clt_warn("cannot load libfabric: %s",
			 dlerror() ?: "its symbols' versions are unknown");
	if (library && libfabric.getinfo && FI_VERSION_LT(libfabric.version(), FI_VERSION(1, 19)))
		spare_kallsyms(library);
}

bool libfabric_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return libfabric.getinfo;
}
