/*
 * Shared contexts.
 *
 * A shared receive context is an endpoint that no peer knows of. Its members' engines take their
 * receives from its engine, under its lock, and report them to their own queues.
 *
 * Sends wait for room on their link, and on nothing that endpoints could share. So a shared
 * transmit context only keeps count of its members.
 */
#ifndef PROVIDER_EP_SHARED_CONTEXT_H
#define PROVIDER_EP_SHARED_CONTEXT_H

#include "provider/ep/endpoint.h"

int stx_open(struct fid_domain *domain_fid, struct fi_tx_attr *attr, struct fid_stx **result,
	     void *context);
int srx_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr, struct fid_ep **result,
	     void *context);

/* Serves fi_ep_bind of either kind. */
int shared_context_bind(struct endpoint *ep, struct fid *context);

/* For any endpoint, as it is enabled and before its engine closes. */
int srx_join(struct endpoint *ep);
void srx_leave(struct endpoint *ep);

#endif
