/* Event queues. They are safe at every threading level, as they belong to no domain. */
#ifndef PROVIDER_EQ_H
#define PROVIDER_EQ_H

#include <rdma/fi_eq.h>

struct eq;

int eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **result,
	    void *context);

/* NULL if the object is anything else. */
struct eq *eq_from(struct fid *fid);

/* Binds the queue into another object's empty slot, until eq_detach, which also takes NULL. */
int eq_attach(struct eq *eq, struct eq **slot);
void eq_detach(struct eq *eq);

int eq_trywait(struct eq *eq);

#endif
