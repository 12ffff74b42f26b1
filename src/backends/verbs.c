#include <cleat/verbs.h>

#include <infiniband/verbs.h>
#include <stdlib.h>

#include "backends/verbs_fork.h"
#include "base/log.h"
#include "base/sys.h"

enum {
	FOR_READING = IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_REMOTE_READ,
	FOR_WRITING = IBV_ACCESS_RELAXED_ORDERING | IBV_ACCESS_LOCAL_WRITE |
		      IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
};

/* A region's handle is its ibv_mr. */
struct domain {
	struct ibv_pd *pd;
	unsigned flags;
	atomic_size_t registered;
};

static int register_memory(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	struct domain *domain = context;
	unsigned wanted =
		(access & CLEAT_READ ? FOR_READING : 0) | (access & CLEAT_WRITE ? FOR_WRITING : 0);
	struct ibv_mr *mr;

	if (clt_fault("ibv_reg_mr"))
		return (int)clt_errno();
	mr = ibv_reg_mr(domain->pd, addr, len, domain->flags & wanted);
	if (!mr)
		return (int)clt_errno();
	domain->registered++;
	*handle = mr;
	return verbs_show_to_children(addr, len);
}

static void deregister_memory(void *context, void *handle)
{
	struct domain *domain = context;
	int error = ibv_dereg_mr(handle);

	if (error)
		clt_warn("ibv_dereg_mr failed with errno %d; the pages stay pinned", error);
	domain->registered--;
}

int cleat_verbs_open(struct ibv_pd *pd, unsigned flags, struct cleat_backend *backend)
{
	struct domain *domain;

	if (!pd || !backend || flags & ~(FOR_READING | FOR_WRITING))
		return -EINVAL;
	domain = clt_alloc(sizeof(*domain));
	if (!domain)
		return -ENOMEM;
	domain->pd = pd;
	domain->flags = flags | IBV_ACCESS_LOCAL_WRITE;
	*backend = (struct cleat_backend){ .reg = register_memory,
					   .dereg = deregister_memory,
					   .context = domain,
					   .background_dereg = deregister_memory };
	return 0;
}

int cleat_verbs_close(struct cleat_backend *backend)
{
	struct domain *domain;

	if (!backend || backend->reg != register_memory)
		return -EINVAL;
	domain = backend->context;
	if (domain->registered)
		return -EBUSY;
	free(domain);
	*backend = (struct cleat_backend){ 0 };
	return 0;
}

struct ibv_mr *cleat_verbs_mr(const struct cleat_region *region)
{
	return region ? cleat_region_handle(region) : NULL;
}
