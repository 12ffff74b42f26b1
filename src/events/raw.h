/* What the event path uses in place of libc. */
#ifndef EVENTS_RAW_H
#define EVENTS_RAW_H

#include <sys/syscall.h>

#include "base/sys.h"

/* The event path also runs on threads that a sanitizer no longer knows. */
#define UNSANITIZED __attribute__((no_sanitize("address", "thread", "undefined")))

/*
 * A system call that no hook sees and that is no cancellation point. Gives a negative errno value.
 * Inline, because each return that follows a system call is mispredicted.
 */
UNSANITIZED static inline long raw_syscall(long number, const long args[6])
{
#if defined(__x86_64__)
	register long r10 __asm__("r10") = args[3], r8 __asm__("r8") = args[4],
			  r9 __asm__("r9") = args[5];

	__asm__ volatile("syscall"
			 : "+a"(number)
			 : "D"(args[0]), "S"(args[1]), "d"(args[2]), "r"(r10), "r"(r8), "r"(r9)
			 : "rcx", "r11", "memory");
	return number;
#else
	register long x0 __asm__("x0") = args[0], x1 __asm__("x1") = args[1],
			 x2 __asm__("x2") = args[2];
	register long x3 __asm__("x3") = args[3], x4 __asm__("x4") = args[4],
			 x5 __asm__("x5") = args[5];
	register long x8 __asm__("x8") = number;

	__asm__ volatile("svc #0"
			 : "+r"(x0)
			 : "r"(x1), "r"(x2), "r"(x3), "r"(x4), "r"(x5), "r"(x8)
			 : "memory");
	return x0;
#endif
}

#define RAW_SYSCALL(number, ...) raw_syscall(number, (const long[6]){ __VA_ARGS__ })

/* With a fault point like CLT_SYS's. */
#define RAW_IOCTL(fd, request, arg)                                                                \
	(clt_fault(#request) ? clt_errno() : RAW_SYSCALL(SYS_ioctl, fd, request, (long)(arg)))

#endif
