/* The calls of rdma/fi_ext_cleat.h. */
#include <inttypes.h>
#include <string.h>

#include "base/log.h"
#include "provider/ep/passive.h"
#include "provider/ep/scalable.h"

_Static_assert((int)FI_CLEAT_COPY_STAGED == ENGINE_COPY_STAGED &&
		       (int)FI_CLEAT_COPY_DIRECT == ENGINE_COPY_DIRECT,
	       "one numbering");

static int check_domain(const struct fid_domain *fid)
{
	return object_as((struct fid *)fid, FI_CLASS_DOMAIN)
		       ? 0
		       : object_refuse(-FI_EINVAL, "that is no domain of cleat's");
}

static int get_tunable(struct fid_domain *fid, enum fi_cleat_tunable tunable, uint64_t *value)
{
	const struct domain *domain = (struct domain *)fid;
	int error = value ? check_domain(fid) : -FI_EINVAL;

	if (error)
		return error;
	switch (tunable) {
	case FI_CLEAT_EAGER_SIZE:
		*value = domain->settings.tunables.eager_size;
		return 0;
	case FI_CLEAT_UNEXPECTED_SIZE:
		*value = domain->settings.tunables.unexpected_size;
		return 0;
	case FI_CLEAT_COPY:
		*value = domain->settings.tunables.copy;
		return 0;
	case FI_CLEAT_SPIN_US:
		*value = domain->settings.spin_us;
		return 0;
	}
	return object_refuse(-FI_ENOPROTOOPT, "there is no such tunable");
}

static int set_tunable(struct fid_domain *fid, enum fi_cleat_tunable tunable, uint64_t value)
{
	static const struct {
		uint64_t least, most;
	} ranges[] = {
		[FI_CLEAT_EAGER_SIZE] = { ENGINE_INJECT_LIMIT, ENGINE_EAGER_LIMIT },
		[FI_CLEAT_UNEXPECTED_SIZE] = { 0, ENGINE_MESSAGE_LIMIT },
		[FI_CLEAT_COPY] = { FI_CLEAT_COPY_AUTO, FI_CLEAT_COPY_DIRECT },
		[FI_CLEAT_SPIN_US] = { 0, LONGEST_SPIN_US },
	};
	struct domain *domain = (struct domain *)fid;
	int error = get_tunable(fid, tunable, &(uint64_t){ 0 });

	if (error)
		return error;
	if (value < ranges[tunable].least || value > ranges[tunable].most) {
		clt_warn("tunable %u goes from %" PRIu64 " to %" PRIu64 "; got %" PRIu64, tunable,
			 ranges[tunable].least, ranges[tunable].most, value);
		return -FI_EINVAL;
	}
	if (tunable == FI_CLEAT_EAGER_SIZE)
		domain->settings.tunables.eager_size = value;
	else if (tunable == FI_CLEAT_UNEXPECTED_SIZE)
		domain->settings.tunables.unexpected_size = value;
	else if (tunable == FI_CLEAT_COPY)
		domain->settings.tunables.copy = value;
	else
		domain->settings.spin_us = value;
	return 0;
}

static void add_stats(struct engine *engine, void *context)
{
	struct engine_stats *sum = context, own;

	engine_read_stats(engine, &own);
#define ADD_STAT(name) sum->name += own.name;
	ENGINE_STATS(ADD_STAT)
}

static ssize_t give_stats(const struct engine_stats *sum, struct fi_cleat_stat *stats, size_t count)
{
#define NAME_STAT(name) { #name, sum->name },
	const struct fi_cleat_stat all[] = { ENGINE_STATS(NAME_STAT) };

	if (stats)
		memcpy(stats, all, clt_min(count, CLT_COUNT(all)) * sizeof(*stats));
	return CLT_COUNT(all);
}

static ssize_t read_stats(struct fid *fid, struct fi_cleat_stat *stats, size_t count)
{
	struct engine_stats sum = { 0 };

	if (endpoint_from(fid))
		add_stats(endpoint_from(fid)->engine, &sum);
	else if (object_as(fid, FI_CLASS_DOMAIN))
		progress_set_for_each(&((struct domain *)fid)->engines, add_stats, &sum);
	else
		return object_refuse(-FI_EINVAL, "cleat's endpoints and domains have statistics");
	return give_stats(&sum, stats, count);
}

static void flush_engine(struct engine *engine, void *unused)
{
	engine_flush_cache(engine);
}

static int flush_cache(struct fid_domain *fid)
{
	int error = check_domain(fid);

	if (!error)
		progress_set_for_each(&((struct domain *)fid)->engines, flush_engine, NULL);
	return error;
}

/* NULL for an object that takes no calls at its name, or whose name may still change. */
static struct services *find_server(struct fid *fid, struct server *server)
{
	struct endpoint *ep = endpoint_from(fid);
	struct scalable *sep = scalable_from(fid);
	struct passive *pep = passive_from(fid);

	if (pep && pep->transport) {
		*server = (struct server){ pep->name, FI_EP_MSG, pep->info->addr_format };
		return &pep->services;
	}
	if (sep) {
		*server = (struct server){ sep->config.name, sep->info->ep_attr->type,
					   sep->domain->addr_format };
		return &sep->services;
	}
	if (ep && ep->enabled && ep->av && !ep->connection && !ep->scalable) {
		*server = (struct server){ *engine_name(ep->engine), ep->type,
					   ep->domain->addr_format };
		return &ep->services;
	}
	clt_warn("a service is a passive or scalable endpoint, or an enabled connectionless one");
	return NULL;
}

static int register_service(struct fid *fid, const struct fi_cleat_service_attr *attr)
{
	struct server server;
	struct services *services = find_server(fid, &server);

	return services ? services_register(services, &server, attr) : -FI_EINVAL;
}

static int withdraw_service(struct fid *fid, const char *name)
{
	struct server server;
	struct services *services = find_server(fid, &server);

	return services ? services_withdraw(services, name) : -FI_EINVAL;
}

const struct fi_cleat_ops extension_ops = {
	.size = sizeof(struct fi_cleat_ops),
	.get_tunable = get_tunable,
	.set_tunable = set_tunable,
	.read_stats = read_stats,
	.flush_cache = flush_cache,
	.register_service = register_service,
	.withdraw_service = withdraw_service,
	.resolve_service = services_resolve,
	.list_services = services_list,
};
