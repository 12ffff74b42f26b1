/*
 * What a connected endpoint has in place of an address vector: its one peer, and the cm_conn on
 * which the two agree to start and to stop.
 *
 * A request goes to the passive endpoint, and its answer comes back the same way. An acceptance
 * names the accepting endpoint's own cm_transport, which carries all later messages. So a
 * connection outlives the passive endpoint, and a refusal cannot be confused with its closing.
 */
#ifndef PROVIDER_EP_CONNECTION_H
#define PROVIDER_EP_CONNECTION_H

#include "provider/ep/endpoint.h"
#include "provider/ep/passive.h"

enum connection_state {
	CONNECTION_NEW,
	CONNECTION_REQUESTED,
	CONNECTION_OPEN,
	CONNECTION_OVER,
};

/* The fabric's lock covers it. Once it is open, the engine reads peer with no lock. */
struct connection_end {
	struct endpoint *ep;
	struct av_ops av_ops;
	_Atomic uint64_t version;
	_Atomic enum connection_state state;
	struct address peer;
	/* A passive endpoint's name stands for those of the endpoints that accept for it. */
	struct address shown_name, shown_peer;
	struct connreq *connreq;
	struct cm_conn conn;
	bool peer_shut_down; /* its CM_SHUTDOWN may overtake its CM_ACCEPT */
};

/* With a handle, this also sets the name that the endpoint's configuration asks for. */
int connection_create(struct endpoint *ep, struct fid *handle);
void connection_destroy(struct connection_end *end);

int connection_getpeer(struct fid_ep *fid, void *bytes, size_t *len);
int connection_connect(struct fid_ep *fid, const void *bytes, const void *data, size_t len);
int connection_accept(struct fid_ep *fid, const void *data, size_t len);
int connection_shutdown(struct fid_ep *fid, uint64_t flags);

#endif
