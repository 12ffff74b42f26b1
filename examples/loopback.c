#include "loopback.h"

#include <err.h>
#include <errno.h>
#include <string.h>

enum {
	PORT = 1
};

static void *need(void *object, const char *call)
{
	if (!object)
		err(1, "%s", call);
	return object;
}

static void check(int error, const char *call)
{
	if (error)
		errx(1, "%s: %s", call, strerror(error > 0 ? error : errno));
}

static struct ibv_context *open_device(const char *name)
{
	struct ibv_device **devices = ibv_get_device_list(NULL);
	struct ibv_context *device = NULL;

	for (size_t i = 0; devices && devices[i] && !device; i++)
		if (!strcmp(ibv_get_device_name(devices[i]), name))
			device = need(ibv_open_device(devices[i]), "ibv_open_device");
	if (!device)
		errx(1, "no verbs device has that name; `rdma link` lists them");
	ibv_free_device_list(devices);
	return device;
}

static void connect_to_self(struct ibv_qp *qp)
{
	struct ibv_qp_attr attr = {
		.port_num = PORT,
		.qp_access_flags = IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_WRITE,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .port_num = PORT, .is_global = 1, .grh.hop_limit = 1 },
		.max_rd_atomic = 1,
		.max_dest_rd_atomic = 1,
		.timeout = 18, /* about a second */
		.retry_cnt = 7,
	};
	struct ibv_port_attr port;
	union ibv_gid gid;

	check(ibv_query_port(qp->context, PORT, &port), "ibv_query_port");
	attr.path_mtu = port.active_mtu;
	attr.ah_attr.dlid = port.lid;
	/* RoCE lists the addresses that its interface really has last. */
	for (int i = 0; i < port.gid_tbl_len && i <= UINT8_MAX; i++) {
		if (!ibv_query_gid(qp->context, PORT, i, &gid) && gid.global.interface_id) {
			attr.ah_attr.grh.dgid = gid;
			attr.ah_attr.grh.sgid_index = i;
		}
	}

	attr.qp_state = IBV_QPS_INIT;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
	      "ibv_modify_qp to INIT");
	attr.qp_state = IBV_QPS_RTR;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN |
				    IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
				    IBV_QP_MIN_RNR_TIMER),
	      "ibv_modify_qp to RTR");
	attr.qp_state = IBV_QPS_RTS;
	check(ibv_modify_qp(qp, &attr,
			    IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
				    IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC),
	      "ibv_modify_qp to RTS");
}

struct loopback loopback_open(const char *device_name)
{
	struct loopback loopback = { .device = open_device(device_name) };
	struct ibv_qp_init_attr attr = { .qp_type = IBV_QPT_RC,
					 .cap = { .max_send_wr = 1, .max_send_sge = 1 },
					 .sq_sig_all = 1 };

	loopback.pd = need(ibv_alloc_pd(loopback.device), "ibv_alloc_pd");
	loopback.cq = need(ibv_create_cq(loopback.device, 1, NULL, NULL, 0), "ibv_create_cq");
	attr.send_cq = attr.recv_cq = loopback.cq;
	loopback.qp = need(ibv_create_qp(loopback.pd, &attr), "ibv_create_qp");
	connect_to_self(loopback.qp);
	return loopback;
}

void loopback_close(struct loopback *loopback)
{
	check(ibv_destroy_qp(loopback->qp), "ibv_destroy_qp");
	check(ibv_destroy_cq(loopback->cq), "ibv_destroy_cq");
	check(ibv_dealloc_pd(loopback->pd), "ibv_dealloc_pd");
	check(ibv_close_device(loopback->device), "ibv_close_device");
}

enum ibv_wc_status loopback_transfer(struct loopback *loopback, enum ibv_wr_opcode opcode,
				     struct ibv_sge local, const void *remote, uint32_t rkey)
{
	struct ibv_send_wr *refused, request = { .opcode = opcode,
						 .sg_list = &local,
						 .num_sge = 1,
						 .wr.rdma = { (uintptr_t)remote, rkey } };
	struct ibv_wc completion;
	int count;

	check(ibv_post_send(loopback->qp, &request, &refused), "ibv_post_send");
	do
		count = ibv_poll_cq(loopback->cq, 1, &completion);
	while (!count);
	return count < 0 ? IBV_WC_GENERAL_ERR : completion.status;
}
