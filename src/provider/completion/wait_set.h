/* Waiting on several queues and counters at once: wait sets, poll sets and fi_trywait. */
#ifndef PROVIDER_COMPLETION_WAIT_SET_H
#define PROVIDER_COMPLETION_WAIT_SET_H

#include <rdma/fi_domain.h>

#include "provider/completion/wait.h"

int wait_set_open(struct fid_fabric *fabric_fid, struct fi_wait_attr *attr,
		  struct fid_wait **result);
int wait_set_join(struct fid_wait *fid, struct waitable *member);

/* Does nothing to an object that is in no set. */
void wait_set_leave(struct waitable *member);

/* NULL unless the object is a queue, a counter or a wait set. */
struct waitable *waitable_from(struct fid *fid);

int poll_set_open(struct fid_domain *domain_fid, struct fi_poll_attr *attr,
		  struct fid_poll **result);

int fabric_trywait(struct fid_fabric *fid, struct fid **waited, int count);

#endif
