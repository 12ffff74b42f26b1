#include "provider/one_sided.h"

void for_each_memory(void (*check)(void))
{
	check();
	clean_up(NULL);
}

void for_each_path(void (*check)(void))
{
	for_each_copy_mode(check);
}

char *target_new(size_t len)
{
	return blank_new(len);
}
