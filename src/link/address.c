#include "link/address.h"

#include <fcntl.h>
#include <unistd.h>

#include "base/sys.h"

static uint64_t this_host;

/* Without /proc all such machines share one identity, and the socket alone says who is local. */
static void read_boot_id(void)
{
	int fd = CLT_SYS(open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC));
	char text[36] = "";

	if (fd >= 0) {
		(void)CLT_SYS(read(fd, text, sizeof(text)));
		close(fd);
	}
	this_host = clt_hash_bytes(text, sizeof(text)) | 1;
}

uint64_t address_this_host(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_boot_id);
	return this_host;
}
