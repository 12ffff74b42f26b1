/* Plain verbs set-up, with nothing of Cleat in it: a queue pair that is connected to itself. */
#ifndef EXAMPLES_LOOPBACK_H
#define EXAMPLES_LOOPBACK_H

#include <infiniband/verbs.h>

struct loopback {
	struct ibv_context *device;
	struct ibv_pd *pd;
	struct ibv_cq *cq;
	struct ibv_qp *qp;
};

/* Uses the device's first port. Exits on failure. */
struct loopback loopback_open(const char *device_name);
void loopback_close(struct loopback *loopback);

/* Does one RDMA read or write, and waits for it. After a failure the queue pair is unusable. */
enum ibv_wc_status loopback_transfer(struct loopback *loopback, enum ibv_wr_opcode opcode,
				     struct ibv_sge local, const void *remote, uint32_t rkey);

#endif
