/* fi_getopt and fi_setopt. */
#include <string.h>

#include "base/log.h"
#include "provider/ep/endpoint.h"

/* Options that are newer than libfabric 1.17's headers. */
enum {
	OPT_CUDA_API_PERMITTED = FI_OPT_XPU_TRIGGER + 1,
	OPT_SHARED_MEMORY_PERMITTED,
	OPT_MAX_MSG_SIZE,
	OPT_MAX_TAGGED_SIZE,
	OPT_MAX_RMA_SIZE,
	OPT_MAX_ATOMIC_SIZE,
	OPT_INJECT_MSG_SIZE,
	OPT_INJECT_TAGGED_SIZE,
	OPT_INJECT_RMA_SIZE,
	OPT_INJECT_ATOMIC_SIZE,
};

static int refuse_option(int error, int level, int name)
{
	clt_warn("option %d at level %d is not supported", name, level);
	return error;
}

int endpoint_getopt(struct fid *fid, int level, int name, void *value, size_t *len)
{
	const struct endpoint *ep = endpoint_from(fid);

	switch (level == FI_OPT_ENDPOINT ? name : -1) {
	case FI_OPT_MIN_MULTI_RECV:
		return ep ? object_give_word(ep->min_multi_recv, value, len)
			  : refuse_option(-FI_ENOPROTOOPT, level, name);
	case FI_OPT_CM_DATA_SIZE:
		return object_give_word(CONNECTION_DATA_SIZE, value, len);
	case OPT_MAX_MSG_SIZE:
	case OPT_MAX_TAGGED_SIZE:
	case OPT_MAX_RMA_SIZE:
		return object_give_word(ENGINE_MESSAGE_LIMIT, value, len);
	case OPT_INJECT_MSG_SIZE:
	case OPT_INJECT_TAGGED_SIZE:
	case OPT_INJECT_RMA_SIZE:
		return object_give_word(ENGINE_INJECT_LIMIT, value, len);
	case OPT_MAX_ATOMIC_SIZE:
	case OPT_INJECT_ATOMIC_SIZE:
		return object_give_word(ATOMIC_LIMIT, value, len);
	default:
		return refuse_option(-FI_ENOPROTOOPT, level, name);
	}
}

static int set_min_multi_recv(struct endpoint *ep, const void *value, size_t len)
{
	if (!value || len != sizeof(ep->min_multi_recv))
		return object_refuse(-FI_EINVAL, "FI_OPT_MIN_MULTI_RECV takes a size_t");
	memcpy(&ep->min_multi_recv, value, len);
	if (ep->enabled)
		engine_set_min_multi_recv(ep->engine, ep->min_multi_recv);
	return 0;
}

static int permit_shared_memory(const void *value, size_t len)
{
	if (value && len && *(const char *)value)
		return 0;
	return object_refuse(-FI_EOPNOTSUPP, "FI_OPT_SHARED_MEMORY_PERMITTED cannot be turned off");
}

/* An endpoint without FI_HMEM makes no CUDA call either way. */
static int permit_cuda(const struct endpoint *ep, const void *value, size_t len)
{
	if (!ep || !(ep->caps & FI_HMEM) || (value && len && *(const char *)value))
		return 0;
	return object_refuse(-FI_EOPNOTSUPP, "FI_HMEM needs FI_OPT_CUDA_API_PERMITTED");
}

static int set_p2p(const int *mode, size_t len)
{
	if (!mode || len != sizeof(*mode))
		return object_refuse(-FI_EINVAL, "FI_OPT_FI_HMEM_P2P takes an int");
	if (*mode == FI_HMEM_P2P_ENABLED || *mode == FI_HMEM_P2P_PREFERRED)
		return 0;
	return object_refuse(-FI_EOPNOTSUPP,
			     "FI_OPT_FI_HMEM_P2P can be neither required nor disabled");
}

int endpoint_setopt(struct fid *fid, int level, int name, const void *value, size_t len)
{
	switch (level == FI_OPT_ENDPOINT ? name : -1) {
	case FI_OPT_MIN_MULTI_RECV:
		return endpoint_from(fid) ? set_min_multi_recv(endpoint_from(fid), value, len)
					  : refuse_option(-FI_EOPNOTSUPP, level, name);
	case OPT_CUDA_API_PERMITTED:
		return permit_cuda(endpoint_from(fid), value, len);
	case FI_OPT_FI_HMEM_P2P:
		return set_p2p(value, len);
	case OPT_SHARED_MEMORY_PERMITTED:
		return permit_shared_memory(value, len);
	case OPT_MAX_MSG_SIZE ... OPT_INJECT_ATOMIC_SIZE: /* the limits are fixed */
		return refuse_option(-FI_EOPNOTSUPP, level, name);
	default:
		return refuse_option(-FI_ENOPROTOOPT, level, name);
	}
}

UNSUPPORTED(no_queue, "that call on an object that has no operations of its own")

struct fi_ops_ep engineless_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = (void *)no_queue,
	.getopt = endpoint_getopt,
	.setopt = endpoint_setopt,
	.tx_ctx = (void *)no_queue,
	.rx_ctx = (void *)no_queue,
	.rx_size_left = (void *)no_queue,
	.tx_size_left = (void *)no_queue,
};
