#include "link/ofi/kallsyms.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <link.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static FILE *open_all_but_kallsyms(const char *path, const char *mode)
{
	if (strcmp(path, "/proc/kallsyms") != 0)
		return fopen(path, mode);
	errno = ENOENT;
	return NULL;
}

/* 0 if it has none. The dynamic linker has made the addresses absolute. */
static uintptr_t dynamic_entry(const struct link_map *library, long tag)
{
	for (const Elf64_Dyn *entry = library->l_ld; entry->d_tag != DT_NULL; entry++)
		if (entry->d_tag == tag)
			return entry->d_un.d_val;
	return 0;
}

static void redirect_fopen(const struct link_map *library, long table, long size, int memory)
{
	const Elf64_Rela *imports = (const void *)dynamic_entry(library, table);
	const Elf64_Sym *symbols = (const void *)dynamic_entry(library, DT_SYMTAB);
	const char *names = (const void *)dynamic_entry(library, DT_STRTAB);
	void *ours = open_all_but_kallsyms;

	if (!imports || !symbols || !names)
		return;
	for (size_t i = 0; i < dynamic_entry(library, size) / sizeof(*imports); i++) {
		off_t slot = (off_t)(library->l_addr + imports[i].r_offset);

		if (!strcmp(names + symbols[ELF64_R_SYM(imports[i].r_info)].st_name, "fopen") &&
		    pwrite(memory, &ours, sizeof(ours), slot) < 0)
			return;
	}
}

/* The library's imports may be read-only, except to /proc/self/mem. A failure only costs time. */
void kallsyms_hide_from_libfabric(void)
{
	void *handle = dlopen("libfabric.so.1", RTLD_LAZY | RTLD_NOLOAD);
	struct link_map *library;
	int memory;

	if (!handle)
		return;
	if (!dlinfo(handle, RTLD_DI_LINKMAP, &library) &&
	    (memory = open("/proc/self/mem", O_WRONLY | O_CLOEXEC)) >= 0) {
		redirect_fopen(library, DT_JMPREL, DT_PLTRELSZ, memory);
		redirect_fopen(library, DT_RELA, DT_RELASZ, memory);
		close(memory);
	}
	dlclose(handle);
}
