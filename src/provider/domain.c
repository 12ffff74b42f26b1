#include "provider/domain.h"

#include <stdlib.h>

#include "base/sys.h"
#include "provider/av.h"
#include "provider/cntr.h"
#include "provider/cq.h"
#include "provider/endpoint.h"
#include "provider/eq.h"
#include "provider/info.h"
#include "provider/mr.h"
#include "provider/unsupported.h"

static int domain_close(struct fid *fid)
{
	struct domain *domain = (struct domain *)fid;
	int error = object_retire(&domain->object, "domain");

	if (error)
		return error;
	eq_detach(domain->eq);
	regions_destroy(&domain->regions);
	roster_destroy(&domain->targets);
	free(domain);
	return 0;
}

static int domain_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct domain *domain = (struct domain *)fid;
	struct eq *eq = eq_from(other);

	if (!eq)
		return object_no_bind(fid, other, flags);
	if (flags)
		return unsupported("asynchronous memory registration (FI_REG_MR)");
	return eq_attach(eq, &domain->eq);
}

static int domain_control(struct fid *fid, int command, void *arg)
{
	if (command == FI_MAP_RAW_MR)
		return mr_import_key(arg);
	return command == FI_UNMAP_KEY ? 0 : object_no_control(fid, command, arg);
}

static int domain_endpoint2(struct fid_domain *fid, struct fi_info *info, struct fid_ep **result,
			    uint64_t flags, void *context)
{
	return flags ? unsupported("fi_endpoint2 with flags")
		     : endpoint_open(fid, info, result, context);
}

UNSUPPORTED(no_scalable_ep, "fi_scalable_ep")
UNSUPPORTED(no_poll_open, "fi_poll_open")
UNSUPPORTED(no_stx_context, "fi_stx_context")
UNSUPPORTED(no_srx_context, "fi_srx_context")
UNSUPPORTED(no_query_collective, "fi_query_collective")

static struct fi_ops domain_fid_ops = OBJECT_OPS(domain_close, domain_bind, domain_control);

static struct fi_ops_domain domain_ops = {
	.size = sizeof(struct fi_ops_domain),
	.av_open = av_open,
	.cq_open = cq_open,
	.endpoint = endpoint_open,
	.scalable_ep = (void *)no_scalable_ep,
	.cntr_open = cntr_open,
	.poll_open = (void *)no_poll_open,
	.stx_ctx = (void *)no_stx_context,
	.srx_ctx = (void *)no_srx_context,
	.query_atomic = domain_query_atomic,
	.query_collective = (void *)no_query_collective,
	.endpoint2 = domain_endpoint2,
};

bool domain_is_ours(const struct fid_domain *fid)
{
	return fid && fid->ops == &domain_ops;
}

int domain_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_domain **result,
		void *context)
{
	struct attributes granted;
	struct domain *domain;
	int error = info_accept(info, &granted);

	if (error)
		return error;
	domain = clt_alloc(sizeof(*domain));
	if (!domain)
		return -FI_ENOMEM;
	domain->fid = (struct fid_domain){
		.fid = { FI_CLASS_DOMAIN, context, &domain_fid_ops },
		.ops = &domain_ops,
		.mr = &mr_ops,
	};
	domain->fabric = (struct fabric *)fabric_fid;
	provider_read_settings(&domain->settings);
	domain->settings.remote.wanted &= !!(granted.info.caps & FI_REMOTE_COMM);
	domain->settings.remote.group = domain;
	domain->key = info_key(granted.domain.auth_key, granted.domain.auth_key_size,
			       domain->settings.key);
	domain->addr_format = granted.info.addr_format;
	domain->av_type = granted.domain.av_type;
	domain->locked = granted.domain.threading != FI_THREAD_DOMAIN &&
			 (granted.domain.threading != FI_THREAD_COMPLETION ||
			  granted.info.caps & FI_RMA_EVENT);
	/* No mode is needed, so fi_getinfo clears them all. A program that sets one again gets it.
	 */
	domain->mr_mode = info->domain_attr ? info->domain_attr->mr_mode : 0;
	domain->targets.lock.needed = domain->locked;
	regions_init(&domain->regions,
		     domain->locked || granted.domain.threading != FI_THREAD_DOMAIN);
	object_init(&domain->object, &domain->fabric->object);
	*result = &domain->fid;
	return 0;
}
