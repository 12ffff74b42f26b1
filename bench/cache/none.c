/* No cache and no hooks: what memory calls cost in a program left alone. */
#include "cache/subject.h"

const char *subject_name(void)
{
	return "no cache";
}

void subject_open(void)
{
}

void subject_use(void *addr, size_t len)
{
}

void subject_use_vouched(void *addr, size_t len)
{
}
