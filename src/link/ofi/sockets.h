/*
 * Socket addresses, which need not be aligned, and what libfabric's tcp provider cannot do: tell
 * that a peer has gone or is still sending, and give up a connection.
 */
#ifndef LINK_OFI_SOCKETS_H
#define LINK_OFI_SOCKETS_H

#include "link/address.h"

enum {
	SOCKET_TEXT_SIZE = 60
};

void socket_describe(const void *socket, char text[SOCKET_TEXT_SIZE]);
bool socket_is_any(const void *socket);
bool socket_is_loopback(const void *socket);

/* Whether another host could reach it. */
bool socket_is_routable(const void *socket);
bool socket_same_family(const void *one, const void *other);
bool socket_same_host(const void *one, const void *other);
unsigned socket_port(const void *socket);
void socket_set_port(void *socket, unsigned iface);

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

/* Starts a connection only to see whether anyone listens. Returns its descriptor. */
int socket_probe(const struct address *from, const struct address *to);

/* 0 if someone does, -EINPROGRESS, or why it failed. */
int socket_probe_result(int fd);

/* Whether any bytes have come on a tcp connection between the two within that time. */
bool socket_has_heard(const struct address *own, const struct address *peer, unsigned within_ms);

/* Whether the peer's kernel has answered on one within that time, or has had nothing to answer. */
bool socket_host_answers(const struct address *own, const struct address *peer, unsigned within_ms);

/* Whether this kernel holds bytes for the peer that the peer's has not acknowledged. */
bool socket_has_unsent(const struct address *own, const struct address *peer);

/* The descriptor that listens at that address, or -1. */
int socket_find_listener(const struct address *own);

/*
 * Breaks the tcp connections between the two on which nothing has come for that long. The inner
 * provider then ends their operations, and so lets go of the buffers.
 */
void socket_sever(const struct address *own, const struct address *peer, unsigned silent_ms);

#endif
