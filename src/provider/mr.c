/* Memory regions. Only the targets of RMA and atomics need them. */

#include "base/deprecated.h"
#include "base/log.h"
#include "base/sys.h"
#include "provider/completion/cntr.h"
#include "provider/core/attributes.h"
#include "provider/provider.h"

#define ACCESS_RIGHTS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_COLLECTIVE | REMOTE_RIGHTS)
#define HMEM_HINTS (FI_HMEM_DEVICE_ONLY | FI_HMEM_HOST_ALLOC) /* CUDA says so too */

struct mr {
	struct fid_mr fid;
	struct object object;
	struct domain *domain;
	struct cntr *cntr;
	struct region region;
	bool is_remote; /* it has remote rights, and so is among the domain's regions */
};

static void mr_destroy(struct fid *fid)
{
	struct mr *mr = (struct mr *)fid;

	if (mr->is_remote)
		regions_remove(&mr->domain->regions, &mr->region);
	object_release(OBJECT_OF(mr->cntr));
}

static int bind_cntr(struct mr *mr, struct cntr *cntr, uint64_t flags)
{
	if (flags != FI_REMOTE_WRITE)
		return object_refuse(-FI_EBADFLAGS,
				     "a region binds to a counter with FI_REMOTE_WRITE alone");
	if (cntr->domain != mr->domain || mr->cntr) {
		clt_warn("a region takes one counter, of its own domain");
		return mr->cntr ? -FI_EINVAL : -FI_EDOMAIN;
	}
	object_hold(&cntr->object);
	mr->cntr = cntr;
	atomic_store(&cntr->counts_region, true);
	alarm_ring(&cntr->waitable.alarm); /* a sleeper has more engines to arm */
	if (mr->is_remote)
		regions_count(&mr->domain->regions, &mr->region, &cntr->counter);
	return 0;
}

/* Every endpoint of the domain reaches a region, so binding it to one changes nothing. */
static int mr_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	if (cntr_from(other))
		return bind_cntr((struct mr *)fid, cntr_from(other), flags);
	if (other && (other->fclass == FI_CLASS_EP || other->fclass == FI_CLASS_SEP ||
		      other->fclass == FI_CLASS_RX_CTX))
		return 0;
	return object_no_bind(fid, other, flags);
}

static bool covers(const struct buffer *memory, const struct iovec *range)
{
	for (size_t i = 0; i < memory->count; i++) {
		size_t at = (uintptr_t)range->iov_base - (uintptr_t)memory->iov[i].iov_base;

		if (at <= memory->iov[i].iov_len && range->iov_len <= memory->iov[i].iov_len - at)
			return true;
	}
	return false;
}

/* A key always leads to the pages that are at its addresses now, so there is nothing to update. */
static int refresh(const struct mr *mr, const struct fi_mr_modify *change)
{
	for (size_t i = 0; change->attr.mr_iov && i < change->attr.iov_count; i++) {
		if (!covers(&mr->region.extent.memory, &change->attr.mr_iov[i]))
			return object_refuse(-FI_EINVAL,
					     "fi_mr_refresh was given a range outside the region");
	}
	return 0;
}

static int export_key(const struct mr *mr, const struct fi_mr_raw_attr *raw)
{
	int error = object_give_word(mr->region.key, raw->raw_key, raw->key_size);

	if (!error)
		*raw->base_addr = mr->region.extent.base;
	return error;
}

int mr_import_key(const struct fi_mr_map_raw *raw)
{
	if (!raw->raw_key || raw->key_size != sizeof(*raw->key)) {
		clt_warn("a raw key has %zu bytes", sizeof(*raw->key));
		return -FI_EINVAL;
	}
	memcpy(raw->key, raw->raw_key, sizeof(*raw->key));
	return 0;
}

static int mr_control(struct fid *fid, int command, void *arg)
{
	switch (command) {
	case FI_ENABLE: /* it is from the start */
		return 0;
	case FI_REFRESH:
		return refresh((struct mr *)fid, arg);
	case FI_GET_RAW_MR:
		return export_key((struct mr *)fid, arg);
	default:
		return object_no_control(fid, command, arg);
	}
}

static struct object_class mr_class =
	OBJECT_CLASS(struct mr, FI_CLASS_MR, mr_bind, mr_control, "region", .destroy = mr_destroy);

/* Older programs' structs end before some fields. */
static bool has_version(const struct domain *domain, uint32_t version)
{
	return FI_VERSION_GE(domain->fabric->fid.api_version, version);
}

static int check_attr(const struct domain *domain, const struct fi_mr_attr *attr, uint64_t flags)
{
	if (!attr || attr->iov_count > ENGINE_IOV_LIMIT || (attr->iov_count && !attr->mr_iov) ||
	    attr->access & ~ACCESS_RIGHTS || attr->offset) {
		clt_warn("a region needs valid access rights, an offset of 0 and at most %d ranges",
			 ENGINE_IOV_LIMIT);
		return -FI_EINVAL;
	}
	if (has_version(domain, FI_VERSION(1, 10)) && attr->iface != FI_HMEM_SYSTEM &&
	    (attr->iface != FI_HMEM_CUDA || !(domain->caps & FI_HMEM)))
		return unsupported(
			"device memory other than CUDA's, or in a domain without FI_HMEM");
	return object_check_flags("fi_mr_reg", flags,
				  FI_RMA_EVENT | (domain->caps & FI_HMEM ? HMEM_HINTS : 0));
}

static int describe(const struct domain *domain, const struct fi_mr_attr *attr,
		    struct region *region)
{
	struct extent *extent = &region->extent;
	size_t len = 0;

	for (size_t i = 0; i < attr->iov_count; i++) {
		const struct iovec *range = &attr->mr_iov[i];

		if (range->iov_len > UINTPTR_MAX - (uintptr_t)range->iov_base ||
		    __builtin_add_overflow(len, range->iov_len, &len))
			return object_refuse(
				-FI_EINVAL,
				"a region cannot reach past the end of the address space");
	}
	buffer_set(&extent->memory, attr->mr_iov, attr->iov_count, len);
	region->hmem = domain->caps & FI_HMEM;
	region->is_on_device = region->hmem && len && device_holds(&extent->memory);
	extent->rights = attr->access & REMOTE_RIGHTS;
	if (domain->mr_mode & (CLT_FI_MR_BASIC | FI_MR_VIRT_ADDR))
		extent->base = (uintptr_t)extent->memory.iov[0].iov_base;
	if (has_version(domain, FI_VERSION(1, 5)))
		region->authorization = info_key(attr->auth_key, attr->auth_key_size, 0);
	region->key = attr->requested_key;
	/* Random, so that a peer's stale key does not lead to a later region. */
	if (domain->mr_mode & (CLT_FI_MR_BASIC | FI_MR_PROV_KEY))
		return clt_random(&region->key, sizeof(region->key));
	return 0;
}

static int mr_regattr(struct fid *fid, const struct fi_mr_attr *attr, uint64_t flags,
		      struct fid_mr **result)
{
	struct domain *domain = (struct domain *)fid;
	int error = check_attr(domain, attr, flags);
	struct mr *mr;

	if (error)
		return error;
	mr = object_new(&mr_class, &domain->object, attr->context);
	if (!mr)
		return -FI_ENOMEM;
	mr->domain = domain;
	error = describe(domain, attr, &mr->region);
	if (!error && mr->region.extent.rights) {
		error = regions_add(&domain->regions, &mr->region);
		mr->is_remote = !error;
	}
	if (error == -FI_ENOKEY)
		clt_warn("another region of the domain has the requested key");
	mr->fid.mem_desc = mr;
	mr->fid.key = mr->region.key;
	return object_finish_open(mr, error, result);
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
