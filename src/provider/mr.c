#include "provider/mr.h"

#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/domain.h"
#include "provider/unsupported.h"

#define ACCESS_RIGHTS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)

struct mr {
	struct fid_mr fid;
	struct object object;
};

static int mr_close(struct fid *fid)
{
	struct mr *mr = (struct mr *)fid;
	int error = object_retire(&mr->object, "memory region");

	if (!error)
		free(mr);
	return error;
}

/* A region is enabled from the start. */
static int mr_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? 0 : object_no_control(fid, command, arg);
}

static struct fi_ops mr_fid_ops = OBJECT_OPS(mr_close, object_no_bind, mr_control);

static int check_attr(const struct domain *domain, const struct fi_mr_attr *attr, uint64_t flags)
{
	if (!attr || attr->iov_count > MR_IOV_LIMIT || (attr->iov_count && !attr->mr_iov) ||
	    attr->access & ~ACCESS_RIGHTS) {
		clt_warn("a region needs valid access rights and at most %d ranges", MR_IOV_LIMIT);
		return -FI_EINVAL;
	}
	/* Older programs' structs end before iface. */
	if (FI_VERSION_GE(domain->fabric->fid.api_version, FI_VERSION(1, 10)) &&
	    attr->iface != FI_HMEM_SYSTEM)
		return unsupported("device memory (FI_HMEM)");
	return object_check_flags("fi_mr_reg", flags, 0);
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct domain *domain = (struct domain *)fid;
	int error = check_attr(domain, attr, flags);
	struct mr *mr;

	if (error)
		return error;
	mr = clt_alloc(sizeof(*mr));
	if (!mr)
		return -FI_ENOMEM;
	mr->fid = (struct fid_mr){
		.fid = { FI_CLASS_MR, attr->context, &mr_fid_ops },
		.mem_desc = mr,
		.key = attr->requested_key,
	};
	object_init(&mr->object, &domain->object);
	*result = &mr->fid;
	return 0;
}

static int mr_regv(struct fid *fid, const struct iovec *iov, size_t count, uint64_t access,
		   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **result,
		   void *context)
{
	const struct fi_mr_attr attr = {
		.mr_iov = iov,
		.iov_count = count,
		.access = access,
		.offset = offset,
		.requested_key = key,
		.context = context,
	};

	return mr_regattr(fid, &attr, flags, result);
}

static int mr_reg(struct fid *fid, const void *buf, size_t len, uint64_t access, uint64_t offset,
		  uint64_t key, uint64_t flags, struct fid_mr **result, void *context)
{
	const struct iovec iov = { (void *)buf, len };

	return mr_regv(fid, &iov, 1, access, offset, key, flags, result, context);
}

struct fi_ops_mr mr_ops = {
	.size = sizeof(struct fi_ops_mr),
	.reg = mr_reg,
	.regv = mr_regv,
	.regattr = mr_regattr,
};
