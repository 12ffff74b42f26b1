#include "link/ofi/sockets.h"

#include <dirent.h>
#include <fcntl.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/reserve.h"

enum {
	MOST_DESCRIPTORS = 1 << 20 /* the default of fs.nr_open */
};

static void keep_alive(int fd, unsigned interval_ms)
{
	int seconds = (int)clt_min(interval_ms / 1000 + 1, INT16_MAX), on = true;

	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
}

/* It ends with a reset, since libfabric 1.17 may keep a connection that just closes for good. */
int socket_probe(const struct address *from, const struct address *to, unsigned keepalive_ms)
{
	const struct linger reset = { .l_onoff = true };
	union socket own = sockaddr_copy(from->inner), peer = sockaddr_copy(to->inner);
	int fd = CLT_SYS(socket(peer.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	int error;

	if (fd < 0)
		return fd;
	own.in.sin_port = 0;
	keep_alive(fd, keepalive_ms);
	error = CLT_SYS(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)));
	if (!error)
		error = CLT_SYS(bind(fd, &own.any, sockaddr_size(&own)));
	if (!error)
		error = CLT_SYS(connect(fd, &peer.any, sockaddr_size(&peer)));
	if (!error || error == -EINPROGRESS)
		return fd;
	close(fd);
	return error;
}

int socket_probe_error(int fd)
{
	struct pollfd ended = { .fd = fd, .events = POLLRDHUP };
	socklen_t len = sizeof(int);
	int error = 0;

	if (CLT_SYS(poll(&ended, 1, 0)) <= 0 ||
	    CLT_SYS(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len)))
		return 0;
	return error ? -error : -ECONNRESET;
}

/* The connections between two endpoints, and a time that counts as silence on them. */
struct path {
	const struct address *own, *peer;
	unsigned silent_ms;
};

/* Whichever end connected, the other end has its endpoint's port. */
static bool is_on_path(int fd, const struct path *path, struct tcp_info *info)
{
	union socket near = sockaddr_copy(NULL), far = sockaddr_copy(NULL);
	socklen_t near_len = sizeof(near), far_len = sizeof(far), len = sizeof(*info);
	const void *own = path->own->inner, *peer = path->peer->inner;

	return !getsockname(fd, &near.any, &near_len) && !getpeername(fd, &far.any, &far_len) &&
	       socket_same_host(&near, own) && socket_same_host(&far, peer) &&
	       (socket_port(&near) == socket_port(own) || socket_port(&far) == socket_port(peer)) &&
	       !getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &len);
}

/* Without /proc, every number that a descriptor could have is tried. */
static int find_by_number(bool (*test)(int fd, const struct path *path), const struct path *path)
{
	int end = clt_min(getdtablesize(), MOST_DESCRIPTORS);

	for (int fd = 0; fd < end; fd++)
		if (test(fd, path))
			return fd;
	return -1;
}

/* Gives the first of the process's descriptors that passes the test, or -1. */
static int find_descriptor(bool (*test)(int fd, const struct path *path), const struct path *path)
{
	DIR *descriptors;
	int found = -1;

	do
		descriptors = opendir("/proc/self/fd");
	while (!descriptors && clt_reserve_spend(-errno, CLT_FLOOR_NONE));
	if (!descriptors)
		return find_by_number(test, path);
	for (const struct dirent *entry; found < 0 && (entry = readdir(descriptors));) {
		int fd = (int)strtol(entry->d_name, NULL, 10);

		if (entry->d_name[0] != '.' && test(fd, path))
			found = fd;
	}
	closedir(descriptors);
	return found;
}

static bool has_heard(int fd, const struct path *path)
{
	struct tcp_info info;

	return is_on_path(fd, path, &info) && info.tcpi_last_data_recv < path->silent_ms;
}

bool socket_has_heard(const struct address *own, const struct address *peer, unsigned within_ms)
{
	return find_descriptor(has_heard, &(struct path){ own, peer, within_ms }) >= 0;
}

/*
 * No beat can go until a paused peer has accepted the connection, so TCP's keepalives are turned
 * on. tcpi_probes counts the unanswered ones, and the unanswered probes of a full window.
 */
static bool is_answered(int fd, const struct path *path)
{
	struct tcp_info info;

	if (!is_on_path(fd, path, &info) || info.tcpi_state != TCP_ESTABLISHED)
		return false;
	keep_alive(fd, path->silent_ms / 2);
	return info.tcpi_last_ack_recv < path->silent_ms ||
	       (info.tcpi_retransmits < 2 && info.tcpi_probes < 2);
}

bool socket_host_answers(const struct address *own, const struct address *peer, unsigned within_ms)
{
	return find_descriptor(is_answered, &(struct path){ own, peer, within_ms }) >= 0;
}

static bool has_unsent(int fd, const struct path *path)
{
	struct tcp_info info;
	int bytes = 0;

	return is_on_path(fd, path, &info) && !ioctl(fd, SIOCOUTQ, &bytes) && bytes;
}

bool socket_has_unsent(const struct address *own, const struct address *peer)
{
	return find_descriptor(has_unsent, &(struct path){ .own = own, .peer = peer }) >= 0;
}

static bool is_listener(int fd, const struct path *path)
{
	union socket name = sockaddr_copy(NULL);
	socklen_t name_len = sizeof(name), len = sizeof(int);
	int listens = false;

	return !getsockname(fd, &name.any, &name_len) &&
	       socket_same_host(&name, path->own->inner) &&
	       socket_port(&name) == socket_port(path->own->inner) &&
	       !getsockopt(fd, SOL_SOCKET, SO_ACCEPTCONN, &listens, &len) && listens;
}

int socket_find_listener(const struct address *own)
{
	return find_descriptor(is_listener, &(struct path){ .own = own });
}

static bool is_silent(int fd, const struct path *path)
{
	struct tcp_info info;

	return is_on_path(fd, path, &info) && info.tcpi_last_data_recv >= path->silent_ms;
}

/* Another thread could reuse the number after the check, so a copy is checked again. */
static bool sever_and_go_on(int fd, const struct path *path)
{
	int copy = is_silent(fd, path) ? (int)CLT_SYS(fcntl(fd, F_DUPFD_CLOEXEC, 0)) : -1;

	if (copy < 0)
		return false;
	if (is_silent(copy, path))
		shutdown(copy, SHUT_RDWR);
	close(copy);
	return false;
}

void socket_sever(const struct address *own, const struct address *peer, unsigned silent_ms)
{
	find_descriptor(sever_and_go_on, &(struct path){ own, peer, silent_ms });
}
