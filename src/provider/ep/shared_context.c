#include "provider/ep/shared_context.h"

#include "provider/av/av.h"
#include "provider/completion/cntr.h"
#include "provider/completion/cq.h"

struct stx {
	struct fid_stx fid;
	struct object object;
};

static struct object_class stx_class = OBJECT_CLASS(struct stx, FI_CLASS_STX_CTX, object_no_bind,
						    object_no_control, "shared transmit context");

int stx_open(struct fid_domain *domain_fid, struct fi_tx_attr *attr, struct fid_stx **result,
	     void *context)
{
	struct stx *stx;

	if (!info_is_supported(&(struct fi_info){ .tx_attr = attr }))
		return -FI_ENOSYS;
	stx = object_new(&stx_class, object_of(&domain_fid->fid), context);
	if (!stx)
		return -FI_ENOMEM;
	stx->fid.ops = &engineless_ops;
	*result = &stx->fid;
	return 0;
}

static int no_lookup(struct av_ops *av_ops, fi_addr_t addr, struct address *address)
{
	return object_refuse(-FI_ENOAV,
			     "a shared context knows no address until a member is enabled");
}

/*
 * What ends with no message, as a cancelled receive does, goes to the oldest member's queue. That
 * member's binding also says whether completion is selective.
 */
static void follow_first_member(struct endpoint *srx)
{
	static const _Atomic uint64_t constant = UINT64_MAX;
	static struct av_ops nobody = { &constant, no_lookup, .reverse = av_no_reverse };
	const struct endpoint *first = TAILQ_FIRST(&srx->members);

	engine_bind(srx->engine,
		    &(struct engine_binding){
			    .av_ops = first && first->av ? &first->av->av_ops : &nobody,
			    .rx = first && first->rx.cq ? &first->rx.cq->queue : NULL,
			    .regions = &srx->domain->regions,
			    .postpone = srx->caps & FI_TRIGGER ? triggers_postpone : NULL,
			    .owner = srx->domain });
	if (first && first->rx.forced_flags != srx->rx.forced_flags)
		srx->rx.forced_flags = first->rx.forced_flags;
}

int srx_open(struct fid_domain *domain_fid, struct fi_rx_attr *attr, struct fid_ep **result,
	     void *context)
{
	struct domain *domain = (struct domain *)domain_fid;
	uint64_t asked = attr && attr->caps ? attr->caps : domain->caps;
	struct attributes granted;
	struct endpoint *srx;
	int error = info_accept(&(struct fi_info){ .rx_attr = attr }, &granted);

	if (error)
		return error;
	granted.info.caps = FI_MSG | FI_TAGGED | FI_RECV | FI_MULTI_RECV |
			    (asked & (FI_DIRECTED_RECV | FI_TRIGGER)) | (domain->caps & FI_HMEM);
	error = endpoint_create(domain, &granted, FI_CLASS_SRX_CTX, &domain->object, context, &srx);
	if (error)
		return error;
	/* Members with different queues may belong to different threads. */
	srx->config.locked = domain->has_threads;
	error = engine_open(&srx->config, &srx->engine);
	if (!error) {
		srx->rx.forced_flags = FI_COMPLETION | (srx->caps & FI_HMEM);
		follow_first_member(srx);
		endpoint_allow_transfers(srx);
	}
	return object_finish_open(srx, error, result);
}

int shared_context_bind(struct endpoint *ep, struct fid *context)
{
	struct endpoint *srx = context->fclass == FI_CLASS_SRX_CTX ? endpoint_from(context) : NULL;
	struct object *object = object_as(context, context->fclass) ? object_of(context) : NULL;

	if (!object || object->parent != &ep->domain->object)
		return object_refuse(-FI_EDOMAIN, "the shared context belongs to another domain");
	if (srx ? ep->srx != NULL : ep->stx != NULL)
		return object_refuse(-FI_EINVAL, "a shared context of that kind is already bound");
	object_hold(object);
	if (srx)
		ep->srx = srx;
	else
		ep->stx = object;
	return 0;
}

/* A receive that any thread posts may complete at once, on the member whose message it takes. */
static void admit_other_threads(struct endpoint *ep)
{
	cq_admit_other_threads(ep->tx.cq);
	cq_admit_other_threads(ep->rx.cq);
	for (size_t kind = 0; kind < COUNTER_KINDS; kind++)
		if (ep->cntrs[kind] && !ep->cntrs[kind]->counter.contended)
			ep->cntrs[kind]->counter.contended = true;
}

int srx_join(struct endpoint *ep)
{
	struct endpoint *srx = ep->srx, *first;
	bool agrees;

	if (!srx)
		return 0;
	if (ep->domain->has_threads)
		admit_other_threads(ep);
	pthread_mutex_lock(fabric_lock_of(ep));
	first = TAILQ_FIRST(&srx->members);
	agrees = !first || first->av == ep->av;
	if (agrees) {
		engine_join_srx(ep->engine, srx->engine);
		TAILQ_INSERT_TAIL(&srx->members, ep, member_node);
	}
	if (!first)
		follow_first_member(srx);
	pthread_mutex_unlock(fabric_lock_of(ep));
	return agrees ? 0
		      : object_refuse(-FI_EINVAL, "the members of a shared receive context must "
						  "have the same address vector");
}

void srx_leave(struct endpoint *ep)
{
	if (!ep->srx || !ep->enabled)
		return;
	pthread_mutex_lock(fabric_lock_of(ep));
	TAILQ_REMOVE(&ep->srx->members, ep, member_node);
	follow_first_member(ep->srx);
	pthread_mutex_unlock(fabric_lock_of(ep));
}
