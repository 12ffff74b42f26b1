#include "provider/ep/scalable.h"

#include <rdma/fi_cm.h>
#include <unistd.h>

#include "base/log.h"
#include "provider/av/av.h"
#include "provider/completion/cq.h"
#include "provider/completion/eq.h"
#include "provider/core/format.h"

static struct context_slot *slot_of(struct scalable *sep, uint16_t context)
{
	clt_assert(clt_mutex_is_held(&sep->domain->fabric->lock) &&
		   context % ADDRESS_TX_CONTEXTS < INFO_MAX_CONTEXTS);
	return &sep->slots[context >= ADDRESS_TX_CONTEXTS][context % ADDRESS_TX_CONTEXTS];
}

/* A receive context with no queue or counter is driven by the transmit context of its index. */
static struct progress_set *progress_set_for_twin(const struct endpoint *tx,
						  const struct endpoint *rx)
{
	if (!tx->tx.cq || rx->rx.cq || rx->caps & FI_RMA_EVENT)
		return NULL;
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		if (rx->cntrs[kind])
			return NULL;
	return &tx->tx.cq->engines;
}

int scalable_join(struct endpoint *ep)
{
	struct scalable *sep = ep->scalable;
	uint16_t context = ep->config.name.context;
	const struct endpoint *tx, *rx;
	struct progress_set *set;
	int error;

	pthread_mutex_lock(&sep->domain->fabric->lock);
	slot_of(sep, context)->enabled = ep;
	tx = slot_of(sep, context | ADDRESS_TX_CONTEXTS)->enabled;
	rx = slot_of(sep, context % ADDRESS_TX_CONTEXTS)->enabled;
	set = tx && rx ? progress_set_for_twin(tx, rx) : NULL;
	error = set ? progress_set_add(set, rx->engine) : 0;
	pthread_mutex_unlock(&sep->domain->fabric->lock);
	return error;
}

void scalable_part(struct scalable *sep, uint16_t context)
{
	const struct endpoint *tx, *rx;

	pthread_mutex_lock(&sep->domain->fabric->lock);
	tx = slot_of(sep, context | ADDRESS_TX_CONTEXTS)->enabled;
	rx = slot_of(sep, context % ADDRESS_TX_CONTEXTS)->enabled;
	if (tx && rx && progress_set_for_twin(tx, rx))
		progress_set_remove(progress_set_for_twin(tx, rx), rx->engine);
	slot_of(sep, context)->enabled = NULL;
	pthread_mutex_unlock(&sep->domain->fabric->lock);
}

void scalable_leave(struct scalable *sep, uint16_t context)
{
	pthread_mutex_lock(&sep->domain->fabric->lock);
	*slot_of(sep, context) = (struct context_slot){ 0 };
	if (!context && sep->owner == getpid() && engine_open(&sep->config, &sep->first))
		clt_warn("the scalable endpoint cannot hold its name while receive context 0 is "
			 "closed");
	pthread_mutex_unlock(&sep->domain->fabric->lock);
}

static int give_engine(struct scalable *sep, struct endpoint *ep, uint16_t context)
{
	int error = 0;

	ep->config.name = sep->config.name;
	ep->config.name.context = context;
	ep->config.port_id = sep->config.port_id;
	ep->config.has_token = true;
	pthread_mutex_lock(&sep->domain->fabric->lock);
	if (slot_of(sep, context)->is_open) {
		error = object_refuse(-FI_EBUSY, "that context is already open");
	} else if (!context && sep->first) {
		ep->engine = sep->first;
		sep->first = NULL;
	} else {
		error = engine_open(&ep->config, &ep->engine);
	}
	if (!error) {
		slot_of(sep, context)->is_open = true;
		ep->scalable = sep;
	}
	pthread_mutex_unlock(&sep->domain->fabric->lock);
	return error;
}

/* Programs pass nearly empty attributes, so only flags and a size replace the endpoint's. */
static void take_attributes(const struct fi_tx_attr *tx, const struct fi_rx_attr *rx,
			    struct attributes *granted)
{
	if (tx && tx->op_flags)
		granted->tx.op_flags = tx->op_flags;
	if (tx && tx->size)
		granted->tx.size = tx->size;
	if (tx)
		granted->tx.msg_order |= tx->msg_order;
	if (rx && rx->op_flags)
		granted->rx.op_flags = rx->op_flags;
}

static int open_context(struct fid_ep *fid, bool transmits, int index, const struct fi_info *asked,
			struct fid_ep **result, void *context)
{
	struct scalable *sep = (struct scalable *)fid;
	size_t count = transmits ? sep->info->ep_attr->tx_ctx_cnt : sep->info->ep_attr->rx_ctx_cnt;
	struct attributes granted;
	struct endpoint *ep;
	int error = info_is_supported(asked) ? info_accept(sep->info, &granted) : -FI_ENOSYS;

	if (error)
		return error;
	if (index < 0 || (size_t)index >= count) {
		clt_warn("there is no context %d: the endpoint has %zu of that kind", index, count);
		return -FI_EINVAL;
	}
	take_attributes(asked->tx_attr, asked->rx_attr, &granted);
	granted.info.caps = (transmits ? granted.tx.caps : granted.rx.caps) | granted.domain.caps;
	error = endpoint_create(sep->domain, &granted,
				transmits ? FI_CLASS_TX_CTX : FI_CLASS_RX_CTX, &sep->object,
				context, &ep);
	if (error)
		return error;
	return object_finish_open(ep, give_engine(sep, ep, transmits * ADDRESS_TX_CONTEXTS + index),
				  result);
}

static int open_tx_context(struct fid_ep *fid, int index, struct fi_tx_attr *attr,
			   struct fid_ep **result, void *context)
{
	return open_context(fid, true, index, &(struct fi_info){ .tx_attr = attr }, result,
			    context);
}

static int open_rx_context(struct fid_ep *fid, int index, struct fi_rx_attr *attr,
			   struct fid_ep **result, void *context)
{
	return open_context(fid, false, index, &(struct fi_info){ .rx_attr = attr }, result,
			    context);
}

static int scalable_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct scalable *sep = (struct scalable *)fid;

	if (av_from(other))
		return av_attach(av_from(other), sep->domain, &sep->av);
	if (eq_from(other))
		return eq_attach(eq_from(other), &sep->eq);
	return object_refuse(-FI_EINVAL,
			     "queues and counters bind to a scalable endpoint's contexts");
}

/* Each context is enabled by itself. */
static int scalable_control(struct fid *fid, int command, void *arg)
{
	return command == FI_ENABLE ? 0 : object_no_control(fid, command, arg);
}

static int scalable_getname(struct fid *fid, void *bytes, size_t *len)
{
	const struct scalable *sep = (struct scalable *)fid;

	return format_export(sep->domain->addr_format, &sep->config.name, bytes, len);
}

static void scalable_destroy(struct fid *fid)
{
	struct scalable *sep = (struct scalable *)fid;

	services_withdraw_all(&sep->services);
	if (sep->first)
		engine_close(sep->first);
	object_release(OBJECT_OF(sep->av));
	object_release(OBJECT_OF(sep->eq));
	fi_freeinfo(sep->info);
}

UNSUPPORTED(not_scalable, "that call on a scalable endpoint")

static struct object_class scalable_class =
	OBJECT_CLASS(struct scalable, FI_CLASS_SEP, scalable_bind, scalable_control,
		     "scalable endpoint", .destroy = scalable_destroy);

static struct fi_ops_ep scalable_ops = {
	.size = sizeof(struct fi_ops_ep),
	.cancel = (void *)not_scalable,
	.getopt = endpoint_getopt,
	.setopt = endpoint_setopt,
	.tx_ctx = open_tx_context,
	.rx_ctx = open_rx_context,
	.rx_size_left = (void *)not_scalable,
	.tx_size_left = (void *)not_scalable,
};

static struct fi_ops_cm scalable_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = (void *)not_scalable,
	.getname = scalable_getname,
	.getpeer = (void *)not_scalable,
	.connect = (void *)not_scalable,
	.listen = (void *)not_scalable,
	.accept = (void *)not_scalable,
	.reject = (void *)not_scalable,
	.shutdown = (void *)not_scalable,
	.join = (void *)not_scalable,
};

static int take_name(struct scalable *sep, const struct fi_info *info, struct attributes *granted)
{
	int error;

	endpoint_configure_in(sep->domain, granted, &sep->config);
	error = endpoint_read_name(sep->domain->addr_format, info->src_addr, info->src_addrlen,
				   &sep->config);
	if (!error)
		error = engine_open(&sep->config, &sep->first);
	if (error)
		return error;
	sep->config.name = *engine_name(sep->first);
	sep->config.has_token = true;
	sep->owner = getpid();
	sep->info = fi_dupinfo(&granted->info);
	return sep->info ? 0 : -FI_ENOMEM;
}

int scalable_open(struct fid_domain *domain_fid, struct fi_info *info, struct fid_ep **result,
		  void *context)
{
	struct attributes granted;
	struct scalable *sep;
	int error = info_accept(info, &granted);

	if (error)
		return error;
	if (granted.ep.type == FI_EP_MSG || granted.ep.tx_ctx_cnt == FI_SHARED_CONTEXT ||
	    granted.ep.rx_ctx_cnt == FI_SHARED_CONTEXT)
		return unsupported(
			"a scalable endpoint that is connected, or has a shared context,");
	sep = object_new(&scalable_class, object_of(&domain_fid->fid), context);
	if (!sep)
		return -FI_ENOMEM;
	sep->fid.ops = &scalable_ops;
	sep->fid.cm = &scalable_cm_ops;
	sep->domain = (struct domain *)domain_fid;
	return object_finish_open(sep, take_name(sep, info, &granted), result);
}
