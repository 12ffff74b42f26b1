#include "link/ofi/sockets.h"

#include <arpa/inet.h>
#include <dirent.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/sockios.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

#include "base/sys.h"
#include "ipc/reserve.h"

/* The port has the same place in both families. */
union socket {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

struct ip {
	size_t len; /* 0 for another family */
	uint8_t bytes[sizeof(struct in6_addr)];
};

static size_t size_of(const void *socket)
{
	sa_family_t family;

	memcpy(&family, socket, sizeof(family));
	if (family == AF_INET6)
		return sizeof(struct sockaddr_in6);
	return family == AF_INET ? sizeof(struct sockaddr_in) : 0;
}

static union socket copy_of(const void *socket)
{
	union socket copy = { .in6 = { 0 } };

	if (socket)
		memcpy(&copy, socket, size_of(socket));
	return copy;
}

static struct ip ip_of(const void *socket)
{
	union socket copy = copy_of(socket);
	struct ip ip = { 0 };

	if (copy.any.sa_family == AF_INET)
		memcpy(ip.bytes, &copy.in.sin_addr, ip.len = sizeof(copy.in.sin_addr));
	if (copy.any.sa_family == AF_INET6)
		memcpy(ip.bytes, &copy.in6.sin6_addr, ip.len = sizeof(copy.in6.sin6_addr));
	return ip;
}

bool socket_is_any(const void *socket)
{
	struct ip ip = ip_of(socket);

	return !memcmp(ip.bytes, &in6addr_any, sizeof(ip.bytes));
}

bool socket_is_loopback(const void *socket)
{
	union socket copy = copy_of(socket);

	if (copy.any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&copy.in6.sin6_addr);
	return ntohl(copy.in.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* A link-local address needs the number that the interface has on the other host. */
bool socket_is_routable(const void *socket)
{
	union socket copy = copy_of(socket);

	return !socket_is_any(socket) && !socket_is_loopback(socket) &&
	       !(copy.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&copy.in6.sin6_addr));
}

bool socket_same_family(const void *one, const void *other)
{
	return !memcmp(one, other, sizeof(sa_family_t));
}

bool socket_same_host(const void *one, const void *other)
{
	struct ip a = ip_of(one), b = ip_of(other);

	return a.len && a.len == b.len && !memcmp(a.bytes, b.bytes, a.len);
}

unsigned socket_port(const void *socket)
{
	return ntohs(copy_of(socket).in.sin_port);
}

void socket_set_port(void *socket, unsigned iface)
{
	in_port_t bytes = htons(iface);

	memcpy((char *)socket + offsetof(struct sockaddr_in, sin_port), &bytes, sizeof(bytes));
}

void socket_describe(const void *socket, char text[SOCKET_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN] = "?";
	struct ip ip = ip_of(socket);

	inet_ntop(copy_of(socket).any.sa_family, ip.bytes, host, sizeof(host));
	snprintf(text, SOCKET_TEXT_SIZE, "%s, port %u", host, socket_port(socket));
}

uint64_t socket_host(const void *socket)
{
	struct ip ip = ip_of(socket);

	/* Even, unlike the hash of a boot ID. */
	return clt_hash_bytes(ip.bytes, ip.len) << 2 | 2;
}

typedef bool interface_test(const struct ifaddrs *interface, const void *wanted,
			    const struct address *so_far);

static int find_interface(interface_test *test, const void *wanted, struct address *address)
{
	struct ifaddrs *interfaces = NULL, *at;
	int error = CLT_SYS(getifaddrs(&interfaces));
	bool found;

	if (error)
		return error;
	for (at = interfaces; at && !(ip_of(at->ifa_addr).len && test(at, wanted, address));)
		at = at->ifa_next;
	found = at;
	if (found) {
		address->inner_len = size_of(at->ifa_addr);
		memcpy(address->inner, at->ifa_addr, address->inner_len);
	}
	freeifaddrs(interfaces);
	return found;
}

static bool has_address(const struct ifaddrs *interface, const void *socket,
			const struct address *so_far)
{
	return socket_same_host(interface->ifa_addr, socket);
}

static bool has_name(const struct ifaddrs *interface, const void *name,
		     const struct address *so_far)
{
	const struct sockaddr *socket = interface->ifa_addr;
	struct ip ip = ip_of(socket), given = { 0 };

	if (so_far->inner_len && so_far->inner_len != size_of(socket))
		return false;
	if (inet_pton(socket->sa_family, name, given.bytes) == 1)
		return !memcmp(ip.bytes, given.bytes, ip.len);
	return !strcmp(interface->ifa_name, name) &&
	       (socket_is_routable(socket) || socket_is_loopback(socket));
}

static bool shares_subnet(const struct ifaddrs *interface, const void *socket,
			  const struct address *so_far)
{
	struct ip own = ip_of(interface->ifa_addr), mask = ip_of(interface->ifa_netmask);
	struct ip peer = ip_of(socket);
	uint8_t differs = 0;

	for (size_t i = 0; i < own.len; i++)
		differs |= (own.bytes[i] ^ peer.bytes[i]) & mask.bytes[i];
	return own.len == peer.len && !differs;
}

int socket_is_local(const void *socket)
{
	struct address found;

	if (socket_is_any(socket) || socket_is_loopback(socket))
		return 1;
	return find_interface(has_address, socket, &found);
}

bool socket_of_interface(const char *name, struct address *address)
{
	return find_interface(has_name, name, address) > 0;
}

bool socket_facing(const void *peer, struct address *address)
{
	return find_interface(shares_subnet, peer, address) > 0;
}

/* It ends with a reset, since libfabric 1.17 may keep a connection that just closes for good. */
int socket_probe(const struct address *from, const struct address *to)
{
	const struct linger reset = { .l_onoff = true };
	union socket own = copy_of(from->inner), peer = copy_of(to->inner);
	int fd = CLT_SYS(socket(peer.any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
	int error;

	if (fd < 0)
		return fd;
	own.in.sin_port = 0;
	error = CLT_SYS(setsockopt(fd, SOL_SOCKET, SO_LINGER, &reset, sizeof(reset)));
	if (!error)
		error = CLT_SYS(bind(fd, &own.any, size_of(&own)));
	if (!error)
		error = CLT_SYS(connect(fd, &peer.any, size_of(&peer)));
	if (!error || error == -EINPROGRESS)
		return fd;
	close(fd);
	return error;
}

int socket_probe_result(int fd)
{
	struct pollfd connecting = { .fd = fd, .events = POLLOUT };
	socklen_t len = sizeof(int);
	int error = 0;

	if (CLT_SYS(poll(&connecting, 1, 0)) <= 0 ||
	    CLT_SYS(getsockopt(fd, SOL_SOCKET, SO_ERROR, &error, &len)))
		return -EINPROGRESS;
	return -error;
}

/* The connections between two endpoints, and a time that counts as silence on them. */
struct path {
	const struct address *own, *peer;
	unsigned silent_ms;
};

/* Whichever end connected, the other end has its endpoint's port. */
static bool is_on_path(int fd, const struct path *path, struct tcp_info *info)
{
	union socket near = copy_of(NULL), far = copy_of(NULL);
	socklen_t near_len = sizeof(near), far_len = sizeof(far), len = sizeof(*info);
	const void *own = path->own->inner, *peer = path->peer->inner;

	return !getsockname(fd, &near.any, &near_len) && !getpeername(fd, &far.any, &far_len) &&
	       socket_same_host(&near, own) && socket_same_host(&far, peer) &&
	       (socket_port(&near) == socket_port(own) || socket_port(&far) == socket_port(peer)) &&
	       !getsockopt(fd, IPPROTO_TCP, TCP_INFO, info, &len);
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
		return -1;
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
 * Before a paused peer has accepted, no beat can go, so the kernel is asked for its own. It counts
 * those among its unanswered probes, as it does the ones for a window that the peer has filled.
 */
static bool is_answered(int fd, const struct path *path)
{
	int seconds = (int)clt_min(path->silent_ms / 2000 + 1, INT16_MAX), on = true;
	struct tcp_info info;

	if (!is_on_path(fd, path, &info) || info.tcpi_state != TCP_ESTABLISHED)
		return false;
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPIDLE, &seconds, sizeof(seconds));
	setsockopt(fd, IPPROTO_TCP, TCP_KEEPINTVL, &seconds, sizeof(seconds));
	setsockopt(fd, SOL_SOCKET, SO_KEEPALIVE, &on, sizeof(on));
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
	union socket name = copy_of(NULL);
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
