/*
 * What libfabric's tcp provider cannot do: tell that a peer has gone or is still sending, and give
 * up a connection.
 */
#ifndef LINK_OFI_SOCKETS_H
#define LINK_OFI_SOCKETS_H

#include "link/sockaddr.h"

/* Starts a connection only to see whether anyone listens. Returns its descriptor. */
int socket_probe(const struct address *from, const struct address *to, unsigned keepalive_ms);

/* Why it has failed or ended, or 0. */
int socket_probe_error(int fd);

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
