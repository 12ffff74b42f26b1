/*
 * The process's userfaultfd. Ranges are registered in write-protect mode with nothing protected,
 * so they never fault to us, and only changes to them are reported.
 */
#ifndef EVENTS_UFFD_H
#define EVENTS_UFFD_H

#include <linux/userfaultfd.h>
#include <sys/ioctl.h>

#include "events/ranges.h"
#include "events/raw.h"

extern atomic_int uffd __attribute__((visibility("hidden"))); /* or -1 */

/* Gives the descriptor. */
int uffd_open(void);
void uffd_close(void);

/* Drops the descriptor without closing it: the number may be the program's by now. */
void uffd_reset(void);

static inline int uffd_register(struct range pages)
{
	struct uffdio_register request = { .range = { pages.start, range_length(pages) },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return (int)RAW_IOCTL(uffd, UFFDIO_REGISTER, &request);
}

/* After a failure the range merely goes on being reported. */
static inline void uffd_unregister(struct range pages)
{
	struct uffdio_range request = { pages.start, range_length(pages) };

	(void)RAW_IOCTL(uffd, UFFDIO_UNREGISTER, &request);
}

/* For a range that may be another userfaultfd's, which older kernels would unregister too. */
static inline void uffd_release(struct range pages)
{
	if (!uffd_register(pages))
		uffd_unregister(pages);
}

/*
 * Whether no change to registered memory is under way. A change counts from before its address can
 * be reused until after its event has been read. The kernel then answers EAGAIN before it looks at
 * the request, which is invalid.
 */
static inline bool uffd_is_quiet(void)
{
	struct uffdio_writeprotect nothing = { 0 };

	return RAW_IOCTL(uffd, UFFDIO_WRITEPROTECT, &nothing) == -EINVAL;
}

#endif
