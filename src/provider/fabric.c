
#include "provider/completion/eq.h"
#include "provider/completion/wait_set.h"
#include "provider/core/attributes.h"
#include "provider/ep/passive.h"
#include "provider/provider.h"

static void fabric_destroy(struct fid *fid)
{
	clt_table_clear(&((struct fabric *)fid)->handles);
}

static int fabric_domain2(struct fid_fabric *fid, struct fi_info *info, struct fid_domain **result,
			  uint64_t flags, void *context)
{
	return flags ? unsupported("fi_domain2 with flags")
		     : domain_open(fid, info, result, context);
}

static struct object_class fabric_class =
	OBJECT_CLASS(struct fabric, FI_CLASS_FABRIC, object_no_bind, object_no_control, "fabric",
		     .destroy = fabric_destroy);

static struct fi_ops_fabric fabric_ops = {
	.size = sizeof(struct fi_ops_fabric),
	.domain = domain_open,
	.passive_ep = passive_open,
	.eq_open = eq_open,
	.wait_open = wait_set_open,
	.trywait = fabric_trywait,
	.domain2 = fabric_domain2,
};

bool fabric_is_ours(const struct fid_fabric *fid)
{
	return fid && fid->ops == &fabric_ops;
}

int fabric_open(struct fi_fabric_attr *attr, struct fid_fabric **result, void *context)
{
	struct fabric *fabric;

	if (!info_is_supported(&(struct fi_info){ .fabric_attr = attr }))
		return -FI_ENODATA;
	fabric = object_new(&fabric_class, NULL, context);
	if (!fabric)
		return -FI_ENOMEM;
	fabric->fid.ops = &fabric_ops;
	fabric->fid.api_version = attr->api_version;
	pthread_mutex_init(&fabric->lock, NULL);
	*result = &fabric->fid;
	return 0;
}
