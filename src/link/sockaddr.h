/* Socket addresses, which need not be aligned, and this machine's interfaces. */
#ifndef LINK_SOCKADDR_H
#define LINK_SOCKADDR_H

#include <netinet/in.h>

#include "link/address.h"

enum {
	SOCKET_TEXT_SIZE = 60
};

/* The port has the same place in both families. */
union socket {
	struct sockaddr any;
	struct sockaddr_in in;
	struct sockaddr_in6 in6;
};

/* 0 for a family other than IPv4 and IPv6. */
size_t sockaddr_size(const void *socket);

/* An aligned copy, or zeroes for NULL. */
union socket sockaddr_copy(const void *socket);

void socket_describe(const void *socket, char text[SOCKET_TEXT_SIZE]);
bool socket_is_any(const void *socket);
bool socket_is_loopback(const void *socket);

/* Whether another host could reach it. */
bool socket_is_routable(const void *socket);
bool socket_same_family(const void *one, const void *other);
bool socket_same_host(const void *one, const void *other);
unsigned socket_port(const void *socket);
void socket_set_port(void *socket, unsigned port);

/* The host of an endpoint elsewhere whose name is this socket address. */
uint64_t socket_host(const void *socket);

/* Returns 1 if it is an address of this machine, 0 if not, or an error. */
int socket_is_local(const void *socket);

/*
 * These set inner to one of this machine's addresses, with no port: that of the interface with
 * this name or address, or that on the peer's subnet. The first keeps a family that inner has.
 */
bool socket_of_interface(const char *name, struct address *address);
bool socket_facing(const void *peer, struct address *address);

#endif
