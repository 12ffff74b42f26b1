/* An open endpoint locks a byte of a file that the hosts share. A death releases that too. */
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "remote/stand_in/stand_in.h"

static int file;

static void open_file(void)
{
	file = open("/run/stand-in", O_RDWR | O_CREAT | O_CLOEXEC, 0600);
	require(file >= 0, "run under scripts/hosts");
}

static off_t offset_of(const struct sockaddr_in *place)
{
	return ((off_t)place->sin_addr.s_addr << 16 | place->sin_port) * (off_t)sizeof(in_port_t);
}

static struct flock lock(const struct sockaddr_in *place, int command, short type)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;
	struct flock byte = { .l_type = type, .l_start = offset_of(place), .l_len = 1 };

	pthread_once(&once, open_file);
	require(!fcntl(file, command, &byte), "one endpoint to an address");
	return byte;
}

void presence_set(const struct sockaddr_in *place, bool is_there)
{
	lock(place, F_SETLK, is_there ? F_WRLCK : F_UNLCK);
}

void presence_set_tagged_port(const struct sockaddr_in *place, in_port_t port)
{
	require(pwrite(file, &port, sizeof(port), offset_of(place)) > 0, "have room in /run");
}

in_port_t presence_tagged_port(const struct sockaddr_in *place)
{
	in_port_t port = 0;

	require(pread(file, &port, sizeof(port), offset_of(place)) > 0, "send only to an endpoint");
	return port;
}

/* F_GETLK would overlook this process's own locks. */
enum presence presence_of(const struct sockaddr_in *place)
{
	struct flock found = lock(place, F_OFD_GETLK, F_WRLCK);
	char path[32], state = 0;
	FILE *stat;

	if (found.l_type == F_UNLCK)
		return GONE;
	snprintf(path, sizeof(path), "/proc/%d/stat", found.l_pid);
	stat = fopen(path, "re");
	if (stat) {
		if (fscanf(stat, "%*d (%*[^)]) %c", &state) != 1)
			state = 0;
		fclose(stat);
	}
	return state == 'T' ? STOPPED : RUNNING;
}
