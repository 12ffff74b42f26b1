#include "link/sockaddr.h"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"

struct ip {
	size_t len; /* 0 for another family */
	uint8_t bytes[sizeof(struct in6_addr)];
};

size_t sockaddr_size(const void *socket)
{
	sa_family_t family;

	memcpy(&family, socket, sizeof(family));
	if (family == AF_INET6)
		return sizeof(struct sockaddr_in6);
	return family == AF_INET ? sizeof(struct sockaddr_in) : 0;
}

union socket sockaddr_copy(const void *socket)
{
	union socket copy = { .in6 = { 0 } };

	if (socket)
		memcpy(&copy, socket, sockaddr_size(socket));
	return copy;
}

static struct ip ip_of(const void *socket)
{
	union socket copy = sockaddr_copy(socket);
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
	union socket copy = sockaddr_copy(socket);

	if (copy.any.sa_family == AF_INET6)
		return IN6_IS_ADDR_LOOPBACK(&copy.in6.sin6_addr);
	return ntohl(copy.in.sin_addr.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

/* A link-local address needs the number that the interface has on the other host. */
bool socket_is_routable(const void *socket)
{
	union socket copy = sockaddr_copy(socket);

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
	return ntohs(sockaddr_copy(socket).in.sin_port);
}

void socket_set_port(void *socket, unsigned port)
{
	in_port_t bytes = htons(port);

	memcpy((char *)socket + offsetof(struct sockaddr_in, sin_port), &bytes, sizeof(bytes));
}

void socket_describe(const void *socket, char text[SOCKET_TEXT_SIZE])
{
	char host[INET6_ADDRSTRLEN] = "?";
	struct ip ip = ip_of(socket);

	inet_ntop(sockaddr_copy(socket).any.sa_family, ip.bytes, host, sizeof(host));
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
		address->inner_len = sockaddr_size(at->ifa_addr);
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

	if (so_far->inner_len && so_far->inner_len != sockaddr_size(socket))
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
