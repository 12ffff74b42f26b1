#include "ipc/socket.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/assert.h"
#include "base/log.h"
#include "base/sys.h"
#include "ipc/directory.h"
#include "ipc/reserve.h"

enum {
	OVERFLOW_UID = 65534
};

union fd_buffer {
	struct cmsghdr header;
	char bytes[CMSG_SPACE(CLT_SOCKET_MAX_FDS * sizeof(int))];
};

/* Only then is the overflow ID a real user, and not the alias of every unmapped one. */
static atomic_bool every_user_is_mapped;

/* Gives 0 for a path that is too long. */
static socklen_t make_address(struct sockaddr_un *address, int type, const char *name)
{
	const char *directory = clt_directory();
	int len;

	*address = (struct sockaddr_un){ .sun_family = AF_UNIX };
	len = snprintf(address->sun_path, sizeof(address->sun_path),
		       "%s%c" CLT_SOCKET_PREFIX "%s%s", directory ? directory : "",
		       directory ? '/' : '\0', name, type == SOCK_DGRAM ? ".wake" : "");
	if (len >= (int)sizeof(address->sun_path))
		return 0;
	if (directory)
		clt_directory_escape(address->sun_path + strlen(directory) + 1);
	return offsetof(struct sockaddr_un, sun_path) + len;
}

static int keep_unless(int error, int fd)
{
	if (!error)
		return fd;
	clt_socket_close(fd);
	return error;
}

/* Done ahead of any check, so that a shortage then cannot turn a peer away. */
static int read_user_map(void)
{
	int fd = CLT_SYS(open("/proc/self/uid_map", O_RDONLY | O_CLOEXEC)), len = fd;
	char map[64] = "";

	if (fd >= 0) {
		len = CLT_SYS(read(fd, map, sizeof(map) - 1));
		close(fd);
	}
	if (clt_is_shortage(len))
		return len;
	every_user_is_mapped = strstr(map, " 4294967295\n") != NULL;
	return 0;
}

static int bind_to(int fd, const struct sockaddr_un *address, socklen_t len)
{
	int error;

	if (clt_directory())
		clt_directory_clear(address->sun_path);
	error = CLT_SYS(bind(fd, (const struct sockaddr *)address, len));
	if (error && error != -EADDRINUSE && clt_directory())
		clt_bad_setting(
			"CLEAT_SOCKET_DIR is \"%s\", but accepts a folder to make sockets in: %s",
			clt_directory(), strerror(-error));
	return error;
}

static int connect_to(int fd, const struct sockaddr_un *address, socklen_t len)
{
	int error = CLT_SYS(connect(fd, (const struct sockaddr *)address, len));

	if (error == -ECONNREFUSED && clt_directory())
		clt_directory_clear(address->sun_path);
	if (error == -EACCES)
		clt_warn("may not connect to another user's socket, %s", address->sun_path);
	return error == -ENOENT ? -ECONNREFUSED : error;
}

static int try_named(int type, const char *name, bool own)
{
	struct sockaddr_un address;
	socklen_t len = make_address(&address, type, name);
	int fd, error = geteuid() == OVERFLOW_UID ? read_user_map() : 0;

	if (error)
		return error;
	if (!len) {
		clt_warn("CLEAT_SOCKET_DIR and the name \"%s\" are too long for a socket's path",
			 name);
		return -ENAMETOOLONG;
	}
	fd = CLT_SYS(socket(AF_UNIX, type | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
	return fd < 0 ? fd : keep_unless((own ? bind_to : connect_to)(fd, &address, len), fd);
}

static int open_named(int type, const char *name, bool own)
{
	int fd;

	do
		fd = try_named(type, name, own);
	while (clt_reserve_spend(fd, own ? CLT_FLOOR_LASTING : CLT_FLOOR_CALL));
	return fd;
}

/* Clears the peer's file too: an unread message of ours may have kept its listener open. */
void clt_socket_close(int fd)
{
	struct sockaddr_un names[2] = { 0 };

	if (clt_directory()) {
		getsockname(fd, (struct sockaddr *)&names[0], &(socklen_t){ sizeof(*names) - 1 });
		getpeername(fd, (struct sockaddr *)&names[1], &(socklen_t){ sizeof(*names) - 1 });
	}
	close(fd);
	for (size_t i = 0; i < CLT_COUNT(names); i++)
		if (names[i].sun_family == AF_UNIX && *names[i].sun_path)
			clt_directory_clear(names[i].sun_path);
	clt_reserve_refill();
}

static int check_user(int fd, pid_t *pid)
{
	struct ucred peer = { .uid = (uid_t)-1 };
	socklen_t len = sizeof(peer);

	/* This needs no resource. If a filter forbids it, the peer is refused. */
	getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &peer, &len);
	if (peer.uid != geteuid() || (peer.uid == OVERFLOW_UID && !every_user_is_mapped)) {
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
	int fd;

	do
		fd = CLT_SYS(accept4(listener, NULL, NULL, SOCK_CLOEXEC | SOCK_NONBLOCK));
	while (clt_reserve_spend(fd, CLT_FLOOR_ACCEPT));
	/* The kernel finds a descriptor before it looks for a caller. */
	if (fd == -EAGAIN)
		clt_reserve_refill();
	return fd < 0 ? fd : keep_unless(check_user(fd, pid), fd);
}

int clt_socket_send(int fd, const void *message, size_t len, const int fds[], size_t fd_count)
{
	struct iovec iov = { (void *)message, len };
	struct msghdr header = { .msg_iov = &iov, .msg_iovlen = 1 };
	union fd_buffer control = { .bytes = "" };
	long sent;

	clt_assert(fd_count <= CLT_SOCKET_MAX_FDS);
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

static ssize_t try_peek(int fd, void *message, size_t len, int fds[CLT_SOCKET_MAX_FDS])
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

ssize_t clt_socket_peek(int fd, void *message, size_t len, int fds[CLT_SOCKET_MAX_FDS])
{
	ssize_t result = try_peek(fd, message, len, fds);

	/* The kernel looks for a message and then for a hang-up, and both may come in between. */
	if (!result) {
		clt_socket_close_fds(fds); /* an empty message can carry some */
		result = try_peek(fd, message, len, fds);
	}
	while (clt_reserve_spend(result, CLT_FLOOR_NONE))
		result = try_peek(fd, message, len, fds);
	return result;
}

void clt_socket_skip(int fd)
{
	recv(fd, NULL, 0, 0);
}

void clt_socket_close_fds(const int fds[CLT_SOCKET_MAX_FDS])
{
	for (size_t i = 0; i < CLT_SOCKET_MAX_FDS; i++)
		if (fds[i] >= 0)
			clt_socket_close(fds[i]);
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

int clt_waker_wake(int own_fd, const char *name)
{
	struct sockaddr_un address;
	socklen_t len = make_address(&address, SOCK_DGRAM, name);

	return CLT_SYS(sendto(own_fd, "", 0, MSG_NOSIGNAL, (struct sockaddr *)&address, len));
}

void clt_waker_clear(int fd)
{
	struct mmsghdr messages[16] = { 0 };

	recvmmsg(fd, messages, CLT_COUNT(messages), 0, NULL);
}
