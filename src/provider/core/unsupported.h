/* Entries for the calls that this provider lacks. libfabric's wrappers call most unchecked. */
#ifndef PROVIDER_CORE_UNSUPPORTED_H
#define PROVIDER_CORE_UNSUPPORTED_H

#include <rdma/fi_endpoint.h>

/* Logs what was asked for and returns -FI_ENOSYS. */
int unsupported(const char *what);

/*
 * Defines a function that fits any table entry with an integer result, once cast to void *. On
 * x86-64 and AArch64 the caller removes its own arguments, and int and long share a register.
 */
#define UNSUPPORTED(name, what)                                                                    \
	static long name(void)                                                                     \
	{                                                                                          \
		return unsupported(what);                                                          \
	}

extern struct fi_ops_collective unsupported_collective_ops;

#endif
