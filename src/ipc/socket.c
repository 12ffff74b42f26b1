#include "ipc/socket.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"

enum {
	OVERFLOW_UID = 65534
};

union fd_buffer {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(CLT_SOCKET_MAX_FDS * sizeof(int))];
};

static socklen_t make_address(struct sockaddr_un *address, int type, const char *name)
{
	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	snprintf(address->sun_path + 1, sizeof(address->sun_path) - 1, CLT_SOCKET_PREFIX "%s%s",
		 name, type == SOCK_DGRAM ? ".wake" : "");
	return offsetof(struct sockaddr_un, sun_path) + 1 + strlen(address->sun_path + 1);
}

static int keep_unless(int error, int fd)
{
	if (!error)
		return fd;
	close(fd);
	return error;
}

static int open_named(int type, const char *name, bool own)
{
	struct sockaddr_un address;
	socklen_t len = make_address(&address, type, name);
	int fd = CLT_SYS(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));

	if (fd < 0)
		return fd;
	if (own)
		return keep_unless(CLT_SYS(bind(fd, (struct sockaddr *)&address, len)), fd);
	return keep_unless(CLT_SYS(connect(fd, (struct sockaddr *)&address, len)), fd);
}

/* Only then is the overflow ID a real user, and not every stranger's alias. */
static bool every_user_is_mapped(void)
{
	int fd = CLT_SYS(open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC));
	char map[64] = "";

	if (fd < 0)
		return false;
	(void)CLT_SYS(read(fd, map, sizeof(map) - 1));
	close(fd);
	return strstr(map, " 4294967295\n");
}

static int check_user(int fd, pid_t *pid)
{
	struct ucred peer = { 0 };
	socklen_t len = sizeof(peer);
	int error = CLT_SYS(getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len));

	if (error)
		return error;
	if (peer.uid != geteuid() || (peer.uid == OVERFLOW_UID && !every_user_is_mapped())) {
		clt_warn("refused process %d: its user %u is not ours (%u), or is not mapped",
			 peer.pid, peer.uid, geteuid());
		return -EACCES;
	}
	*pid = peer.pid;
	return 0;
}

int clt_socket_listen(const char *name)
{
	int fd = open_named(SOCK_SEQPACKET, name, true);

	return fd < 0 ? fd : keep_unless(CLT_SYS(listen(fd, INT_MAX)), fd);
}

int clt_socket_connect(const char *name, pid_t *pid)
{
	int fd = open_named(SOCK_SEQPACKET, name, false);

	return fd < 0 ? fd : keep_unless(check_user(fd, pid), fd);
}

int clt_socket_accept(int listener, pid_t *pid)
{
	int fd = CLT_SYS(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));

	return fd < 0 ? fd : keep_unless(check_user(fd, pid), fd);
}

int clt_socket_send(int fd, const void *message, size_t len, const int fds[], size_t fd_count)
{
	struct iovec iov = { (void *)message, len };
	struct msghdr header = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_buffer control = { .bytes = "" };
	long sent;

	if (fd_count) {
		control.header.cmsg_len = CMSG_LEN(fd_count * sizeof(int));
		control.header.cmsg_level = SOL_SOCKET;
		control.header.cmsg_type = SCM_RIGHTS;
		memcpy(control.bytes + CMSG_LEN(0), fds, fd_count * sizeof(int));
		header.msg_control = &control;
		header.msg_controllen = CMSG_SPACE(fd_count * sizeof(int));
	}
	sent = CLT_SYS(sendmsg(fd, &header, MSG_NOSIGNAL));
	return sent < 0 ? (int)sent : 0;
}

ssize_t clt_socket_peek(int fd, void *message, size_t len, int fds[CLT_SOCKET_MAX_FDS])
{
	struct iovec iov = { message, len };
	union fd_buffer control = { .bytes = "" };
	struct msghdr header = { .msg_iov = &iov,
				 .msg_iovlen = 1,
				 .msg_control = &control,
				 .msg_controllen = sizeof(control) };
	long result = CLT_SYS(recvmsg(fd, &header, MSG_PEEK | MSG_TRUNC | MSG_CMSG_CLOEXEC));
	size_t count = 0;

	memset(fds, -1, CLT_SOCKET_MAX_FDS * sizeof(int));
	if (result < 0)
		return result;
	if (header.msg_controllen && control.header.cmsg_type == SCM_RIGHTS)
		count = (control.header.cmsg_len - CMSG_LEN(0)) / sizeof(int);
	memcpy(fds, control.bytes + CMSG_LEN(0), count * sizeof(int));
	if (!(header.msg_flags & MSG_CTRUNC) || count == CLT_SOCKET_MAX_FDS)
		return result;
	/* The kernel ran out of descriptors part of the way. */
	while (count--) {
		close(fds[count]);
		fds[count] = -1;
	}
	return -EMFILE;
}

void clt_socket_skip(int fd)
{
	recv(fd, NULL, 0, 0);
}

void clt_socket_close_fds(const int fds[CLT_SOCKET_MAX_FDS])
{
	for (size_t i = 0; i < CLT_SOCKET_MAX_FDS; i++)
		if (fds[i] >= 0)
			close(fds[i]);
}

int clt_waker_open(const char *name)
{
	int fd = open_named(SOCK_DGRAM, name, true);
	int most = INT_MAX / 2;

	/* A wake-up is charged to its sender until the sleeper runs. */
	if (fd >= 0)
		setsockopt(fd, SOL_SOCKET, SO_SNDBUF, &most, sizeof(most));
	return fd;
}

void clt_waker_wake(int own_fd, const char *name)
{
	struct sockaddr_un address;
	socklen_t len = make_address(&address, SOCK_DGRAM, name);

	(void)CLT_SYS(sendto(own_fd, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&address, len));
}

void clt_waker_clear(int fd)
{
	struct mmsghdr messages[16] = { 0 };

	recvmmsg(fd, messages, CLT_COUNT(messages), 0, NULL);
}
