#include "provider/endpoint.h"

#include <inttypes.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/av.h"
#include "provider/cntr.h"
#include "provider/cq.h"
#include "provider/eq.h"
#include "provider/format.h"
#include "provider/info.h"
#include "provider/unsupported.h"

static int refuse(int error, const char *reason)
{
	clt_warn("%s", reason);
	return error;
}

static int bind_av(struct endpoint *ep, struct av *av)
{
	if (av->domain != ep->domain)
		return refuse(-FI_EDOMAIN, "the address vector belongs to another domain");
	if (ep->av)
		return refuse(-FI_EINVAL, "an address vector is already bound");
	object_hold(&av->object);
	ep->av = av;
	return 0;
}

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
		return refuse(-FI_EBADFLAGS, "bind a completion queue with FI_TRANSMIT or FI_RECV");
	if (cq->domain != ep->domain)
		return refuse(-FI_EDOMAIN, "the completion queue belongs to another domain");
	if ((flags & FI_TRANSMIT && ep->tx.cq) || (flags & FI_RECV && ep->rx.cq))
		return refuse(-FI_EINVAL, "that direction already has a completion queue");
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
		return refuse(-FI_EDOMAIN, "the counter belongs to another domain");
	for (uint64_t left = flags; left; left &= left - 1)
		if (ep->cntrs[counter_kind(left)])
			return refuse(-FI_EINVAL, "that kind of event already has a counter");
	for (uint64_t left = flags; left; left &= left - 1) {
		object_hold(&cntr->object);
		ep->cntrs[counter_kind(left)] = cntr;
	}
	return 0;
}

static int endpoint_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct endpoint *ep = (struct endpoint *)fid;

	if (ep->enabled)
		return refuse(-FI_EOPBADSTATE, "fi_ep_bind must come before fi_enable");
	if (av_from(other))
		return bind_av(ep, av_from(other));
	if (cq_from(other))
		return bind_cq(ep, cq_from(other), flags);
	if (cntr_from(other))
		return bind_cntr(ep, cntr_from(other), flags);
	if (eq_from(other))
		return eq_attach(eq_from(other), &ep->eq);
	return refuse(-FI_EINVAL, "an endpoint binds to cleat's own vectors, queues and counters");
}

static void open_side(struct side *side)
{
	side->bound = ENGINE_MESSAGE_LIMIT + 1;
	side->inject_bound = ENGINE_INJECT_LIMIT + 1;
}

/* From here on, reading the side's queue drives the engine. */
static int join_queue(struct endpoint *ep, const struct side *side)
{
	return side->cq ? roster_add(&side->cq->engines, ep->engine) : 0;
}

static int join_counters(struct endpoint *ep)
{
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		if (ep->cntrs[kind] && roster_add(&ep->cntrs[kind]->engines, ep->engine))
			return -FI_ENOMEM;
	return ep->caps & FI_RMA_EVENT ? roster_add(&ep->domain->targets, ep->engine) : 0;
}

static bool can_report(const struct endpoint *ep, const struct side *side, uint64_t direction)
{
	return !(ep->caps & direction) || side->cq || ep->cntrs[counter_kind(direction)];
}

static void bind_engine(struct endpoint *ep)
{
	struct engine_binding binding = {
		.directory = &ep->av->directory,
		.tx = ep->tx.cq ? &ep->tx.cq->queue : NULL,
		.rx = ep->rx.cq ? &ep->rx.cq->queue : NULL,
		.regions = &ep->domain->regions,
		.rights = ep->caps & REMOTE_RIGHTS,
		.report_source = ep->caps & FI_SOURCE,
	};

	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		binding.counters[kind] = ep->cntrs[kind] ? &ep->cntrs[kind]->counter : NULL;
	engine_bind(ep->engine, &binding);
	engine_set_min_multi_recv(ep->engine, ep->min_multi_recv);
	ep->enabled = true;
}

/* After a shortage of memory the sides stay shut, and another call finishes the job. */
static int enable(struct endpoint *ep)
{
	if (!ep->av)
		return refuse(-FI_ENOAV, "bind an address vector before fi_enable");
	if (!can_report(ep, &ep->tx, FI_SEND) || !can_report(ep, &ep->rx, FI_RECV))
		return refuse(-FI_ENOCQ,
			      "bind a queue or a counter for each direction before fi_enable");
	if (!ep->enabled)
		bind_engine(ep);
	if (join_queue(ep, &ep->tx) || join_queue(ep, &ep->rx) || join_counters(ep))
		return -FI_ENOMEM;
	if (ep->caps & FI_SEND)
		open_side(&ep->tx);
	if (ep->caps & FI_RECV)
		open_side(&ep->rx);
	ep->access_caps = ep->caps & ENGINE_ACCESS_FLAGS;
	return 0;
}

static int access_op_flags(struct endpoint *ep, int command, uint64_t *flags)
{
	uint64_t direction = flags ? *flags & (FI_TRANSMIT | FI_RECV) : 0;
	struct side *side = direction == FI_TRANSMIT ? &ep->tx : &ep->rx;
	uint64_t allowed = direction == FI_TRANSMIT ? INFO_TX_OP_FLAGS : INFO_RX_OP_FLAGS;
	int error;

	if (direction != FI_TRANSMIT && direction != FI_RECV)
		return refuse(-FI_EINVAL, "the flags must hold either FI_TRANSMIT or FI_RECV");
	if (command == FI_GETOPSFLAG) {
		*flags = side->op_flags;
		return 0;
	}
	error = object_check_flags("FI_SETOPSFLAG", *flags, allowed | direction);
	if (!error)
		side->op_flags = *flags & allowed;
	return error;
}

static int endpoint_control(struct fid *fid, int command, void *arg)
{
	struct endpoint *ep = (struct endpoint *)fid;

	switch (command) {
	case FI_ENABLE:
		return enable(ep);
	case FI_GETOPSFLAG:
	case FI_SETOPSFLAG:
		return access_op_flags(ep, command, arg);
	case FI_ALIAS:
		return unsupported("fi_ep_alias");
	default:
		return object_no_control(fid, command, arg);
	}
}

static ssize_t endpoint_cancel(struct fid *fid, void *context)
{
	struct endpoint *ep = (struct endpoint *)fid;

	return ep->enabled && context ? engine_cancel(ep->engine, context) : -FI_ENOENT;
}

/* An engine has one name for life, so a new name takes a new engine. NULL asks for any name. */
static int take_name(struct endpoint *ep, const void *bytes, size_t len)
{
	uint32_t format = ep->domain->addr_format;
	struct engine_config config = ep->config;
	struct engine *engine;
	int error = 0;

	if (bytes)
		error = format_read_own(format, bytes, len, &config.name);
	else
		format_unnamed(format, &config.name);
	if (error || (ep->engine && config.name.id == engine_name(ep->engine)->id))
		return error;
	config.port_id = address_has_port(&config.name);
	error = engine_open(&config, &engine);
	if (error)
		return error;
	if (ep->engine)
		engine_close(ep->engine);
	ep->engine = engine;
	return 0;
}

static int endpoint_setname(struct fid *fid, void *bytes, size_t len)
{
	struct endpoint *ep = (struct endpoint *)fid;

	if (ep->enabled)
		return refuse(-FI_EOPBADSTATE, "fi_setname must come before fi_enable");
	return bytes ? take_name(ep, bytes, len) : refuse(-FI_EINVAL, "the new name is NULL");
}

static int endpoint_getname(struct fid *fid, void *bytes, size_t *len)
{
	const struct endpoint *ep = (struct endpoint *)fid;
	bool fitted = format_export(ep->domain->addr_format, engine_name(ep->engine), bytes, len);

	return fitted ? 0 : -FI_ETOOSMALL;
}

/* One call, so that the lines of several processes do not mix. */
static void print_stats(struct engine *engine)
{
	struct engine_stats stats;

	engine_read_stats(engine, &stats);
#define STAT_FORMAT(name) " " #name "=%" PRIu64
#define STAT_VALUE(name) , stats.name
	dprintf(STDERR_FILENO, "cleat stats: pid=%d" ENGINE_STATS(STAT_FORMAT) "\n",
		getpid() ENGINE_STATS(STAT_VALUE));
}

static void leave_queue(struct endpoint *ep, const struct side *side)
{
	if (side->cq)
		roster_remove(&side->cq->engines, ep->engine);
}

static int endpoint_close(struct fid *fid)
{
	struct endpoint *ep = (struct endpoint *)fid;
	int error = object_retire(&ep->object, "endpoint");

	if (error)
		return error;
	leave_queue(ep, &ep->tx);
	leave_queue(ep, &ep->rx);
	roster_remove(&ep->domain->targets, ep->engine);
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		if (ep->cntrs[kind])
			roster_remove(&ep->cntrs[kind]->engines, ep->engine);
	if (ep->enabled && ep->domain->settings.print_stats)
		print_stats(ep->engine);
	engine_close(ep->engine);
	object_release(ep->tx.cq ? &ep->tx.cq->object : NULL);
	object_release(ep->rx.cq ? &ep->rx.cq->object : NULL);
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		object_release(ep->cntrs[kind] ? &ep->cntrs[kind]->object : NULL);
	object_release(ep->av ? &ep->av->object : NULL);
	eq_detach(ep->eq);
	free(ep);
	return 0;
}

UNSUPPORTED(no_context, "a scalable endpoint (fi_tx_context, fi_rx_context)")
UNSUPPORTED(no_size_left, "the room left in a queue (fi_tx_size_left, fi_rx_size_left)")
UNSUPPORTED(no_connection, "a connection (fi_connect, fi_listen, fi_accept, fi_reject, "
			   "fi_shutdown, fi_getpeer)")
UNSUPPORTED(no_join, "fi_join")

static struct fi_ops endpoint_fid_ops = OBJECT_OPS(endpoint_close, endpoint_bind, endpoint_control);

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
	.getpeer = (void *)no_connection,
	.connect = (void *)no_connection,
	.listen = (void *)no_connection,
	.accept = (void *)no_connection,
	.reject = (void *)no_connection,
	.shutdown = (void *)no_connection,
	.join = (void *)no_join,
};

static void configure(struct endpoint *ep, struct domain *domain, const struct attributes *granted,
		      void *context)
{
	ep->fid = (struct fid_ep){
		.fid = { FI_CLASS_EP, context, &endpoint_fid_ops },
		.ops = &endpoint_ops,
		.cm = &endpoint_cm_ops,
		.msg = &endpoint_msg_ops,
		.rma = &endpoint_rma_ops,
		.tagged = &endpoint_tagged_ops,
		.atomic = &endpoint_atomic_ops,
		.collective = &unsupported_collective_ops,
	};
	ep->config = (struct engine_config){
		.locked = domain->locked,
		.key = info_key(granted->ep.auth_key, granted->ep.auth_key_size, domain->key),
		.ordered = granted->tx.msg_order & INFO_COSTLY_ORDERS,
		.queue_size = granted->tx.size,
		.tunables = domain->settings.tunables,
		.remote = domain->settings.remote,
	};
	ep->config.remote.wanted &= !!(granted->info.caps & FI_REMOTE_COMM);
	ep->domain = domain;
	ep->caps = granted->info.caps;
	ep->tx.op_flags = granted->tx.op_flags;
	ep->rx.op_flags = granted->rx.op_flags;
	ep->any_source = ep->caps & FI_DIRECTED_RECV ? 0 : FI_ADDR_UNSPEC;
	ep->min_multi_recv = ENGINE_INJECT_LIMIT;
}

int endpoint_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
		  void *context)
{
	struct domain *domain = (struct domain *)domain_fid;
	struct attributes granted;
	struct endpoint *ep;
	int error = info_accept(info, &granted);

	if (error)
		return error;
	ep = clt_alloc(sizeof(*ep));
	if (!ep)
		return -FI_ENOMEM;
	configure(ep, domain, &granted, context);
	error = take_name(ep, info->src_addr, info->src_addrlen);
	if (error) {
		free(ep);
		return error;
	}
	object_init(&ep->object, &domain->object);
	*result = &ep->fid;
	return 0;
}
