/* For the tests that also run on a kernel too old for the kernel source, or for io_uring's slots.
 */
#ifndef TESTS_SUPPORT_KERNEL_H
#define TESTS_SUPPORT_KERNEL_H

#include <stdbool.h>
#include <string.h>
#include <sys/utsname.h>

static inline bool kernel_is_old(void)
{
	struct utsname names;

	return !uname(&names) && strverscmp(names.release, "5.19") < 0;
}

#endif
