/* Passive endpoints, and the connection requests that they take. */
#ifndef PROVIDER_EP_PASSIVE_H
#define PROVIDER_EP_PASSIVE_H

#include <rdma/fi_endpoint.h>

#include "provider/av/services.h"
#include "provider/cm/cm_transport.h"

struct passive {
	struct fid_pep fid;
	struct object object;
	struct fabric *fabric;
	struct eq *eq;
	struct fi_info *info; /* which each request's is a copy of */
	struct engine_config config;
	struct cm_transport *transport; /* NULL once an endpoint has taken the name */
	struct address name;
	struct services services;
	LIST_HEAD(, connreq) connreqs;
};

/* A connection request that has yet to be answered. */
struct connreq {
	struct fid fid;
	struct fabric *fabric;
	struct cm_conn conn;
	struct address endpoint, passive_name;
	struct connreq **claim; /* where the endpoint that is to answer keeps it */
	LIST_ENTRY(connreq) node;
};

int passive_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_pep **result,
		 void *context);

#define passive_from(fid) ((struct passive *)object_as(fid, FI_CLASS_PEP))

/*
 * The rest are under the fabric's lock. For an endpoint that is opened with a handle, this claims
 * the request, or frees the passive endpoint's name. It gives the name to open the endpoint with.
 */
int passive_hand_over(struct fabric *fabric, struct fid *handle, struct connreq **claim,
		      struct address *name);

/* Both free the request. */
void connreq_reject(struct connreq *connreq, const void *data, size_t len);
void connreq_free(struct connreq *connreq);

#endif
