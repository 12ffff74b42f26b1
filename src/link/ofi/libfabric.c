#include "link/ofi/libfabric.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>

#include "base/log.h"
#include "link/ofi/devices.h"
#include "link/ofi/kallsyms.h"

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
	if (libfabric.getinfo && FI_VERSION_LT(libfabric.version(), FI_VERSION(1, 19)) &&
	    !devices_include_verbs())
		kallsyms_hide_from_libfabric();
}

bool libfabric_load(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, load);
	return libfabric.getinfo;
}
