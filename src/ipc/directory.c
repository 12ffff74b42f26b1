#include "ipc/directory.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/settings.h"
#include "base/sys.h"
#include "ipc/socket.h"

enum {
	LOCK_TRIES = 100,
	LOCK_PAUSE_US = 100,
	SLASH = '\x1f', /* stands for one in a file's name */
};

static char directory[PATH_MAX];

/* None of ours is a stream socket, so a live one refuses by its type and sees no caller. */
static bool is_dead(const char *path)
{
	struct sockaddr_un address = { .sun_family = AF_UNIX };
	struct stat status;
	bool dead;
	int fd;

	if (strlen(path) >= sizeof(address.sun_path) || lstat(path, &status) ||
	    !S_ISSOCK(status.st_mode))
		return false;
	memcpy(address.sun_path, path, strlen(path));
	fd = CLT_SYS(socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	if (fd < 0)
		return false;
	dead = CLT_SYS(connect(fd, (struct sockaddr *)&address, sizeof(address))) == -ECONNREFUSED;
	close(fd);
	return dead;
}

/*
 * Only the lock's holder removes files, so the one it found dead is the one it removes, and not a
 * new owner's. A holder that keeps the lock for long is stopped, and is not waited for.
 */
void clt_directory_clear(const char *path)
{
	int fd;

	if (!is_dead(path))
		return;
	fd = CLT_SYS(open(directory, O_RDONLY | O_DIRECTORY | O_CLOEXEC));
	if (fd < 0)
		return;
	for (int i = 0; i < LOCK_TRIES && CLT_SYS(flock(fd, LOCK_EX | LOCK_NB)); i++)
		usleep(LOCK_PAUSE_US);
	if (is_dead(path))
		unlink(path);
	/* Closing would not do, had another thread forked meanwhile. */
	flock(fd, LOCK_UN);
	close(fd);
}

void clt_directory_escape(char *name)
{
	for (; *name; name++)
		if (*name == '/')
			*name = SLASH;
}

int clt_directory_list(const char *start, int (*visit)(const char *rest, void *context),
		       void *context)
{
	DIR *files = clt_fault("opendir") ? NULL : opendir(directory);
	struct dirent *file;
	int result = 0;

	if (!files)
		return (int)clt_errno();
	while (!result && (file = readdir(files))) {
		for (char *slash; (slash = strchr(file->d_name, SLASH));)
			*slash = '/';
		if (!strncmp(file->d_name, start, strlen(start)))
			result = visit(file->d_name + strlen(start), context);
	}
	closedir(files);
	return result;
}

static int clear_file(const char *rest, void *unused)
{
	char path[sizeof(directory) + NAME_MAX + sizeof("/" CLT_SOCKET_PREFIX)];

	snprintf(path, sizeof(path), "%s/" CLT_SOCKET_PREFIX "%s", directory, rest);
	clt_directory_escape(path + strlen(directory) + 1);
	clt_directory_clear(path);
	return 0;
}

/* The path is made absolute, since the program may change its working directory. */
static void read_setting(void)
{
	const char *text = getenv(clt_setting_name("FI_CLEAT_SOCKET_DIR"));

	if (clt_setting_is_unset(text))
		return;
	if (realpath(text, directory))
		clt_directory_list(CLT_SOCKET_PREFIX, clear_file, NULL);
	else
		snprintf(directory, sizeof(directory), "%s", text);
}

const char *clt_directory(void)
{
	static pthread_once_t once = PTHREAD_ONCE_INIT;

	pthread_once(&once, read_setting);
	return *directory ? directory : NULL;
}
