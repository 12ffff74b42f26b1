#include "provider/ep/endpoint.h"

#include "provider/av/av.h"
#include "provider/completion/cntr.h"
#include "provider/completion/cq.h"
#include "provider/completion/eq.h"
#include "provider/completion/mpich.h"
#include "provider/core/format.h"
#include "provider/ep/alias.h"
#include "provider/ep/connection.h"
#include "provider/ep/scalable.h"
#include "provider/ep/shared_context.h"
#include "provider/group/group.h"

static void bind_side(struct side *side, struct cq *cq, uint64_t flags)
{
	object_hold(&cq->object);
	side->cq = cq;
	side->forced_flags = flags & FI_SELECTIVE_COMPLETION ? 0 : FI_COMPLETION;
}

static int bind_cq(struct endpoint *ep, struct cq *cq, uint64_t flags)
{
	int error = object_check_flags("fi_ep_bind of a completion queue", flags,
				       FI_TRANSMIT | FI_RECV | FI_SELECTIVE_COMPLETION);

	if (error)
		return error;
	if (!(flags & (FI_TRANSMIT | FI_RECV)))
		return object_refuse(-FI_EBADFLAGS,
				     "bind a completion queue with FI_TRANSMIT or FI_RECV");
	if (cq->domain != ep->domain)
		return object_refuse(-FI_EDOMAIN, "the completion queue belongs to another domain");
	if ((flags & FI_TRANSMIT && ep->tx.cq) || (flags & FI_RECV && ep->rx.cq))
		return object_refuse(-FI_EINVAL, "that direction already has a completion queue");
	if (flags & FI_TRANSMIT)
		bind_side(&ep->tx, cq, flags);
	if (flags & FI_RECV)
		bind_side(&ep->rx, cq, flags);
	return 0;
}

static int bind_cntr(struct endpoint *ep, struct cntr *cntr, uint64_t flags)
{
	int error = object_check_flags("fi_ep_bind of a counter", flags, COUNTED_EVENTS);

	if (error)
		return error;
	if (cntr->domain != ep->domain)
		return object_refuse(-FI_EDOMAIN, "the counter belongs to another domain");
	for (uint64_t left = flags; left; left &= left - 1)
		if (ep->cntrs[counter_kind(left)])
			return object_refuse(-FI_EINVAL,
					     "that kind of event already has a counter");
	for (uint64_t left = flags; left; left &= left - 1) {
		object_hold(&cntr->object);
		ep->cntrs[counter_kind(left)] = cntr;
	}
	return 0;
}

int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct endpoint *ep = endpoint_from(fid);

	if (fid->fclass == FI_CLASS_SRX_CTX)
		return object_refuse(-FI_EINVAL,
				     "a shared receive context uses what its members bind");
	if (ep->enabled)
		return object_refuse(-FI_EOPBADSTATE, "fi_ep_bind must come before fi_enable");
	if (av_from(other))
		return av_attach(av_from(other), ep->domain, &ep->av);
	if (cq_from(other))
		return bind_cq(ep, cq_from(other), flags);
	if (cntr_from(other))
		return bind_cntr(ep, cntr_from(other), flags);
	if (eq_from(other))
		return eq_attach(eq_from(other), &ep->eq);
	if (other && (other->fclass == FI_CLASS_STX_CTX || other->fclass == FI_CLASS_SRX_CTX))
		return shared_context_bind(ep, other);
	return object_refuse(
		-FI_EINVAL,
		"an endpoint binds to cleat's own vectors, queues, counters and shared contexts");
}

static void open_side(struct side *side)
{
	side->bound = ENGINE_MESSAGE_LIMIT + 1;
	side->inject_bound = ENGINE_INJECT_LIMIT + 1;
}

enum {
	MOST_PROGRESS_SETS = COUNTER_KINDS + 4
};

/* All that drive the engine. Some may stand twice. */
static size_t list_progress_sets(struct endpoint *ep, struct progress_set *sets[MOST_PROGRESS_SETS])
{
	size_t count = 0;

	sets[count++] = &ep->domain->engines;
	if (ep->caps & FI_RMA_EVENT)
		sets[count++] = &ep->domain->targets;
	if (ep->tx.cq)
		sets[count++] = &ep->tx.cq->engines;
	if (ep->rx.cq)
		sets[count++] = &ep->rx.cq->engines;
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		if (ep->cntrs[kind])
			sets[count++] = &ep->cntrs[kind]->engines;
	return count;
}

static bool can_report(const struct endpoint *ep, const struct side *side, uint64_t direction)
{
	return !(ep->caps & direction) || side->cq || ep->cntrs[counter_kind(direction)];
}

static int bind_engine(struct endpoint *ep)
{
	struct engine_binding binding = {
		.av_ops = ep->connection ? &ep->connection->av_ops : &ep->av->av_ops,
		.tx = ep->tx.cq ? &ep->tx.cq->queue : NULL,
		.rx = ep->rx.cq ? &ep->rx.cq->queue : NULL,
		.regions = &ep->domain->regions,
		.rights = ep->caps & REMOTE_RIGHTS,
		.one_way = ep->scalable,
		.report_source = ep->caps & FI_SOURCE,
		.postpone = ep->caps & FI_TRIGGER ? triggers_postpone : NULL,
		.owner = ep->domain,
	};
	int error;

	if (ep->caps & FI_SOURCE_ERR && !ep->connection)
		ep->rx.forced_flags |= ENGINE_NAME_UNKNOWN_SOURCE;
	ep->rx.forced_flags |= ep->caps & FI_HMEM;
	error = srx_join(ep);
	if (!error && ep->caps & FI_COLLECTIVE)
		error = groups_open(ep->engine, &ep->config, &ep->groups, &binding.task);
	if (error)
		return error;
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		binding.counters[kind] = ep->cntrs[kind] ? &ep->cntrs[kind]->counter : NULL;
	engine_bind(ep->engine, &binding);
	ep->enabled = true;
	return 0;
}

/* A context has its scalable endpoint's vector, and a connection may have its domain's queue. */
static int inherit_bindings(struct endpoint *ep)
{
	if (ep->scalable && ep->scalable->av && !ep->av)
		return av_attach(ep->scalable->av, ep->domain, &ep->av);
	if (ep->connection && ep->domain->eq && !ep->eq)
		return eq_attach(ep->domain->eq, &ep->eq);
	return 0;
}

static int check_bindings(const struct endpoint *ep)
{
	if (ep->connection && (!ep->eq || ep->eq->fabric != ep->domain->fabric))
		return object_refuse(-FI_ENOEQ,
				     "bind an event queue of the same fabric before fi_enable");
	if (!ep->connection && !ep->av)
		return object_refuse(-FI_ENOAV, "bind an address vector before fi_enable");
	if (ep->caps & FI_COLLECTIVE && (ep->scalable || ep->srx))
		return object_refuse(-FI_EINVAL, INFO_UNFIT_FOR_COLLECTIVES);
	if (!can_report(ep, &ep->tx, FI_SEND) || !can_report(ep, &ep->rx, FI_RECV))
		return object_refuse(
			-FI_ENOCQ, "bind a queue or a counter for each direction before fi_enable");
	return 0;
}

void endpoint_allow_transfers(struct endpoint *ep)
{
	ep->enabled = true;
	engine_set_min_multi_recv(ep->engine, ep->min_multi_recv);
	if (ep->srx)
		ep->caps &= ~FI_RECV; /* receives are posted there */
	if (ep->caps & FI_SEND)
		open_side(&ep->tx);
	if (ep->caps & FI_RECV)
		open_side(&ep->rx);
	ep->rma_caps = ep->caps & ENGINE_RMA_FLAGS;
	aliases_update(ep);
}

/* After a shortage of memory transfers are still refused, and another call finishes the job. */
int endpoint_enable(struct endpoint *ep)
{
	struct progress_set *sets[MOST_PROGRESS_SETS];
	int error;

	if (ep->tx.bound || ep->rx.bound)
		return 0;
	error = inherit_bindings(ep);
	if (!error)
		error = check_bindings(ep);
	if (!error && !ep->enabled)
		error = bind_engine(ep);
	if (error)
		return error;
	for (size_t i = list_progress_sets(ep, sets); i--;)
		if (progress_set_add(sets[i], ep->engine))
			return -FI_ENOMEM;
	if (ep->scalable && scalable_join(ep))
		return -FI_ENOMEM;
	endpoint_allow_transfers(ep);
	return 0;
}

int endpoint_control(struct fid *fid, int command, void *arg)
{
	switch (command) {
	case FI_ENABLE:
		return endpoint_enable(endpoint_from(fid));
	case FI_GETOPSFLAG:
	case FI_SETOPSFLAG:
	case FI_ALIAS:
		return alias_control(fid, command, arg);
	default:
		return object_no_control(fid, command, arg);
	}
}

static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
	struct endpoint *ep = endpoint_from(fid);

	if (!ep->enabled || !context)
		return -FI_ENOENT;
	if (!triggers_cancel(ep->domain, ep->engine, context))
		return 0;
	if (!engine_cancel(ep->engine, context))
		return 0;
	mpich_finish_late_cancel(ep->rx.cq, ep->engine, context, __builtin_return_address(0));
	return -FI_ENOENT;
}

int endpoint_read_name(uint32_t format, const void *bytes, size_t len, struct engine_config *config)
{
	int error = bytes ? format_read(format, bytes, len, &config->name) : 0;

	if (!bytes)
		format_unnamed(format, &config->name);
	config->port_id = address_has_port(&config->name);
	return error ? error : format_check_here(&config->name);
}

/* An engine's name never changes, so a new name takes a new engine. */
static int take_name(struct endpoint *ep, const void *bytes, size_t len)
{
	struct engine_config config = ep->config;
	struct engine *engine;
	int error = endpoint_read_name(ep->domain->addr_format, bytes, len, &config);

	if (error || (ep->engine && config.name.id == engine_name(ep->engine)->id))
		return error;
	error = engine_open(&config, &engine);
	if (error)
		return error;
	if (ep->engine)
		engine_close(ep->engine);
	ep->engine = engine;
	ep->config = config;
	return 0;
}

static int endpoint_setname(struct fid *fid, void *bytes, size_t len)
{
	struct endpoint *ep = endpoint_from(fid);

	if (ep->enabled || ep->scalable)
		return object_refuse(-FI_EOPBADSTATE, "fi_setname must come before fi_enable, and "
						      "a context has its endpoint's name");
	return bytes ? take_name(ep, bytes, len)
		     : object_refuse(-FI_EINVAL, "the new name is NULL");
}

static int endpoint_getname(struct fid *fid, void *bytes, size_t *len)
{
	const struct endpoint *ep = endpoint_from(fid);
	struct address name = *engine_name(ep->engine);

	if (ep->connection && ep->connection->shown_name.version)
		name = ep->connection->shown_name;
	name.context = 0;
	return format_export(ep->domain->addr_format, &name, bytes, len);
}

/* One call, so that the lines of several processes do not mix. */
static void close_engine(struct endpoint *ep)
{
	struct progress_set *sets[MOST_PROGRESS_SETS];

	triggers_forget(ep->domain, ep->engine);
	srx_leave(ep);
	for (size_t i = list_progress_sets(ep, sets); i--;)
		progress_set_remove(sets[i], ep->engine);
	if (ep->enabled && ep->domain->settings.print_stats)
		engine_print_stats(ep->engine);
	if (ep->groups)
		groups_close(ep->groups);
	else
		engine_close(ep->engine);
}

static void endpoint_destroy(struct fid *fid)
{
	struct endpoint *ep = (struct endpoint *)fid;

	clt_assert(LIST_EMPTY(&ep->aliases) && TAILQ_EMPTY(&ep->members));
	services_withdraw_all(&ep->services);
	if (ep->scalable)
		scalable_part(ep->scalable, ep->config.name.context);
	if (ep->engine)
		close_engine(ep);
	connection_destroy(ep->connection); /* only now, since the engine reads it */
	if (ep->scalable)
		scalable_leave(ep->scalable, ep->config.name.context);
	object_release(OBJECT_OF(ep->srx));
	object_release(ep->stx);
	object_release(OBJECT_OF(ep->tx.cq));
	object_release(OBJECT_OF(ep->rx.cq));
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		object_release(OBJECT_OF(ep->cntrs[kind]));
	object_release(OBJECT_OF(ep->av));
	object_release(OBJECT_OF(ep->eq));
}

UNSUPPORTED(no_context, "a context of an endpoint that is not scalable")
UNSUPPORTED(no_size_left, "the room left in a queue (fi_tx_size_left, fi_rx_size_left)")
UNSUPPORTED(not_passive, "fi_listen or fi_reject on an endpoint that is not passive")

static struct object_class endpoint_class =
	OBJECT_CLASS(struct endpoint, FI_CLASS_EP, endpoint_bind, endpoint_control, "endpoint",
		     .destroy = endpoint_destroy);

static struct fi_ops_ep endpoint_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = endpoint_cancel,
	.getopt = endpoint_getopt,
	.setopt = endpoint_setopt,
	.tx_ctx = (void *)no_context,
	.rx_ctx = (void *)no_context,
	.rx_size_left = (void *)no_size_left,
	.tx_size_left = (void *)no_size_left,
};

static struct fi_ops_cm endpoint_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = endpoint_setname,
	.getname = endpoint_getname,
	.getpeer = connection_getpeer,
	.connect = connection_connect,
	.listen = (void *)not_passive,
	.accept = connection_accept,
	.reject = (void *)not_passive,
	.shutdown = connection_shutdown,
	.join = endpoint_join,
};

struct endpoint *endpoint_from(struct fid *fid)
{
	return fid && fid->ops == &endpoint_class.ops ? (struct endpoint *)fid
						      : alias_original(fid);
}

void endpoint_configure(const struct attributes *granted, const struct settings *settings,
			uint64_t key, struct engine_config *config)
{
	*config = (struct engine_config){
		.key = info_key(granted->ep.auth_key, granted->ep.auth_key_size, key),
		.ordered = granted->tx.msg_order & INFO_COSTLY_ORDERS,
		.hmem = granted->info.caps & FI_HMEM,
		.queue_size = granted->tx.size,
		.tunables = settings->tunables,
		.remote = settings->remote,
	};
	config->remote.has_key = config->key != 0;
	config->remote.wanted &= !!(granted->info.caps & FI_REMOTE_COMM);
}

void endpoint_configure_in(const struct domain *domain, const struct attributes *granted,
			   struct engine_config *config)
{
	endpoint_configure(granted, &domain->settings, domain->key, config);
	config->locked = domain->locked;
}

int endpoint_create(struct domain *domain, const struct attributes *granted, size_t fclass,
		    struct object *parent, void *context, struct endpoint **created)
{
	struct endpoint *ep;

	if (granted->info.caps & (FI_TRIGGER | FI_COLLECTIVE) & ~domain->caps)
		return object_refuse(
			-FI_EINVAL,
			"FI_TRIGGER and FI_COLLECTIVE each need a domain that was opened with it");
	ep = object_new(&endpoint_class, parent, context);
	if (!ep)
		return -FI_ENOMEM;
	ep->fid = *domain->xfer_ops;
	ep->fid.fid = (struct fid){ fclass, context, &endpoint_class.ops };
	ep->fid.ops = &endpoint_ops;
	ep->fid.cm = &endpoint_cm_ops;
	endpoint_configure_in(domain, granted, &ep->config);
	ep->domain = domain;
	ep->type = granted->ep.type;
	ep->caps = granted->info.caps;
	ep->tx.op_flags = granted->tx.op_flags;
	ep->rx.op_flags = granted->rx.op_flags;
	ep->any_source = ep->caps & FI_DIRECTED_RECV && ep->type != FI_EP_MSG ? 0 : FI_ADDR_UNSPEC;
	ep->min_multi_recv = ENGINE_INJECT_LIMIT;
	TAILQ_INIT(&ep->members);
	*created = ep;
	return 0;
}

static int open_engine(struct endpoint *ep, const struct fi_info *info)
{
	int error = ep->type == FI_EP_MSG ? connection_create(ep, info->handle) : 0;

	if (error)
		return error;
	if (ep->config.name.version)
		return engine_open(&ep->config, &ep->engine);
	return take_name(ep, info->src_addr, info->src_addrlen);
}

int endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
		  void *context)
{
	struct domain *domain = (struct domain *)domain_fid;
	struct attributes granted;
	struct endpoint *ep;
	int error = info_accept(info, &granted);

	if (!error)
		error = endpoint_create(domain, &granted, FI_CLASS_EP, &domain->object, context,
					&ep);
	return error ? error : object_finish_open(ep, open_engine(ep, info), result);
}
