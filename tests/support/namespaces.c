#include "support/namespaces.h"

#include <fcntl.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "support/test.h"

bool enter_namespaces(int kinds)
{
	uid_t user = geteuid();
	bool mapped;
	int map;

	/* A process that has changed its user does not own its files in /proc. */
	if (prctl(PR_SET_DUMPABLE, 1) || unshare(CLONE_NEWUSER | kinds))
		return false;
	map = open("/proc/self/uid_map", O_WRONLY | O_CLOEXEC);
	mapped = dprintf(map, "%u %u 1\n", user, user) > 0;
	close(map);
	return mapped;
}

pid_t fork_apart(void)
{
	int own = open("/proc/self/ns/pid", O_RDONLY | O_CLOEXEC);
	pid_t pid;

	assert_int_equal(unshare(CLONE_NEWPID), 0);
	pid = fork();
	assert_true(pid ? !setns(own, CLONE_NEWPID) : enter_namespaces(CLONE_NEWIPC));
	close(own);
	return pid;
}
