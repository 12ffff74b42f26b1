#include "events/uffd.h"

#include <fcntl.h>
#include <linux/userfaultfd.h>
#include <sys/ioctl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "base/sys.h"
#include "events/arch.h"

static atomic_int uffd = -1;

int uffd_open(void)
{
	/* EXACT_ADDRESS only dates the kernel: older ones lose count of concurrent changes. */
	struct uffdio_api api = { .api = UFFD_API,
				  .features = UFFD_FEATURE_EVENT_UNMAP | UFFD_FEATURE_EVENT_REMAP |
					      UFFD_FEATURE_EVENT_REMOVE |
					      UFFD_FEATURE_EXACT_ADDRESS };
	int fd = (int)CLT_SYS(
		syscall(SYS_userfaultfd, O_CLOEXEC | O_NONBLOCK | UFFD_USER_MODE_ONLY));

	if (fd < 0)
		return fd;
	uffd = fd;
	if (RAW_IOCTL(fd, UFFDIO_API, &api)) {
		uffd_close();
		return -ENOTSUP;
	}
	return fd;
}

void uffd_close(void)
{
	int fd = atomic_exchange(&uffd, -1);

	if (fd >= 0)
		RAW_SYSCALL(SYS_close, fd);
}

void uffd_reset(void)
{
	uffd = -1;
}

int uffd_register(struct range pages)
{
	struct uffdio_register request = { .range = { pages.start, range_length(pages) },
					   .mode = UFFDIO_REGISTER_MODE_WP };

	return (int)RAW_IOCTL(uffd, UFFDIO_REGISTER, &request);
}

/* After a failure the range merely goes on being reported. */
void uffd_unregister(struct range pages)
{
	struct uffdio_range request = { pages.start, range_length(pages) };

	(void)RAW_IOCTL(uffd, UFFDIO_UNREGISTER, &request);
}

/* The kernel answers EAGAIN during a change before it looks at the request, which is invalid. */
bool uffd_is_quiet(void)
{
	struct uffdio_writeprotect nothing = { 0 };

	return RAW_IOCTL(uffd, UFFDIO_WRITEPROTECT, &nothing) == -EINVAL;
}
