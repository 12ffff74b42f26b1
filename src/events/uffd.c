#include "events/uffd.h"

#include <fcntl.h>
#include <unistd.h>

atomic_int uffd = -1;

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
