#include "provider/ep/passive.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/core/attributes.h"
#include "provider/core/format.h"
#include "provider/ep/endpoint.h"

void connreq_free(struct connreq *connreq)
{
	clt_assert(clt_mutex_is_held(&connreq->fabric->lock));
	if (connreq->claim)
		*connreq->claim = NULL;
	else
		LIST_REMOVE(connreq, node);
	clt_table_remove(&connreq->fabric->handles, (uintptr_t)connreq);
	cm_conn_close(&connreq->conn);
	free(connreq);
}

/* If the message cannot be sent, the peer learns of the refusal when the transport closes. */
void connreq_reject(struct connreq *connreq, const void *data, size_t len)
{
	cm_conn_send_new(&connreq->conn, CM_REJECT, data, len);
	connreq_free(connreq);
}

static int connreq_close(struct fid *fid)
{
	struct fabric *fabric = ((struct connreq *)fid)->fabric;

	pthread_mutex_lock(&fabric->lock);
	connreq_reject((struct connreq *)fid, NULL, 0);
	pthread_mutex_unlock(&fabric->lock);
	return 0;
}

static struct fi_ops connreq_fid_ops = OBJECT_OPS(connreq_close, object_no_bind, object_no_control);

static struct fi_info *describe_request(const struct passive *pep, struct connreq *connreq)
{
	struct fi_info info = *pep->info;
	union formatted own, theirs;
	struct fi_info *copy;

	info.src_addr = &own;
	info.src_addrlen = format_write(info.addr_format, &pep->name, &own);
	info.dest_addr = &theirs;
	info.dest_addrlen = format_write(info.addr_format, &connreq->endpoint, &theirs);
	copy = fi_dupinfo(&info);
	if (copy)
		copy->handle = &connreq->fid;
	return copy;
}

static int post_event(struct passive *pep, struct connreq *connreq, const struct cm_msg *msg)
{
	const struct eq_event event = { .type = FI_CONNREQ,
					.fid = &pep->fid.fid,
					.info = describe_request(pep, connreq),
					.data = msg->data,
					.len = msg->len };
	int error = event.info ? eq_post(pep->eq, &event) : -FI_ENOMEM;

	if (error)
		fi_freeinfo(event.info);
	return error;
}

static int on_connreq(void *listener, const struct cm_msg *msg)
{
	struct passive *pep = listener;
	struct connreq *connreq = clt_alloc(sizeof(*connreq));
	int error;

	if (!connreq)
		return -FI_ENOMEM;
	*connreq = (struct connreq){ .fid = { FI_CLASS_CONNREQ, NULL, &connreq_fid_ops },
				     .fabric = pep->fabric,
				     .endpoint = msg->endpoint,
				     .passive_name = pep->name };
	LIST_INSERT_HEAD(&pep->connreqs, connreq, node);
	error = clt_table_set(&pep->fabric->handles, (uintptr_t)connreq, connreq);
	if (!error)
		error = cm_conn_open(&connreq->conn, pep->transport, NULL);
	if (!error) {
		cm_conn_set_peer(&connreq->conn, &msg->transport, msg->from);
		error = post_event(pep, connreq, msg);
	}
	if (error)
		connreq_free(connreq);
	return error;
}

/* By the table first, as programs keep an fi_info after its handle has gone. */
static struct fid *find_handle(const struct fabric *fabric, const struct fid *handle)
{
	struct fid *found = clt_table_get(&fabric->handles, (uintptr_t)handle);

	if (!found)
		clt_warn("the handle is no passive endpoint or unanswered request of this fabric");
	return found;
}

static bool is_listening(const struct passive *pep)
{
	return pep->transport && pep->transport->listener;
}

/* Others may be relying on the name. */
static bool is_known(const struct passive *pep)
{
	return is_listening(pep) || !LIST_EMPTY(&pep->services.list);
}

static int give_up_name(struct passive *pep, struct address *name)
{
	if (!pep->transport || is_known(pep))
		return object_refuse(
			-FI_EOPBADSTATE,
			"the passive endpoint listens, is a service, or has no name left");
	cm_transport_release(pep->transport);
	pep->transport = NULL;
	*name = pep->name;
	return 0;
}

int passive_hand_over(struct fabric *fabric, struct fid *handle, struct connreq **claim,
		      struct address *name)
{
	struct connreq *connreq = (struct connreq *)find_handle(fabric, handle);

	clt_assert(clt_mutex_is_held(&fabric->lock));
	if (!connreq)
		return -FI_EINVAL;
	if (passive_from(handle))
		return give_up_name(passive_from(handle), name);
	if (connreq->claim)
		return object_refuse(-FI_EINVAL, "another endpoint was opened for this request");
	LIST_REMOVE(connreq, node);
	connreq->claim = claim;
	*claim = connreq;
	*name = connreq->conn.transport->config.name;
	address_drop_name(name);
	return 0;
}

static int passive_reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t len)
{
	struct fabric *fabric = ((struct passive *)fid)->fabric;
	int error = cm_check_data(data, len);

	if (error)
		return error;
	pthread_mutex_lock(&fabric->lock);
	if (find_handle(fabric, handle) && handle->ops == &connreq_fid_ops)
		connreq_reject((struct connreq *)handle, data, len);
	else
		error = -FI_EINVAL;
	pthread_mutex_unlock(&fabric->lock);
	return error;
}

static int passive_listen(struct fid_pep *fid)
{
	struct passive *pep = (struct passive *)fid;
	int error = 0;

	if (!pep->eq)
		return object_refuse(-FI_ENOEQ, "bind an event queue before fi_listen");
	pthread_mutex_lock(&pep->fabric->lock);
	if (!pep->transport)
		error = object_refuse(-FI_EOPBADSTATE, "an endpoint has taken this one's name");
	else if (!is_listening(pep))
		error = cm_transport_join(pep->transport, pep->eq);
	if (!error)
		pep->transport->listener = pep;
	pthread_mutex_unlock(&pep->fabric->lock);
	return error;
}

/* NULL asks for any name. */
static int take_name(struct passive *pep, const void *bytes, size_t len)
{
	struct engine_config config = pep->config;
	struct cm_transport *transport;
	int error = endpoint_read_name(pep->info->addr_format, bytes, len, &config);

	if (error || (pep->transport && config.name.id == pep->name.id))
		return error;
	error = cm_transport_open(&config, &transport);
	if (error)
		return error;
	if (pep->transport)
		cm_transport_release(pep->transport);
	transport->on_connreq = on_connreq;
	pep->transport = transport;
	pep->name = *engine_name(transport->engine);
	return 0;
}

static int passive_setname(struct fid *fid, void *bytes, size_t len)
{
	struct passive *pep = (struct passive *)fid;

	if (is_known(pep))
		return object_refuse(-FI_EOPBADSTATE,
				     "fi_setname must come before listening and registering");
	return bytes ? take_name(pep, bytes, len)
		     : object_refuse(-FI_EINVAL, "the new name is NULL");
}

static int passive_getname(struct fid *fid, void *bytes, size_t *len)
{
	const struct passive *pep = (struct passive *)fid;

	return format_export(pep->info->addr_format, &pep->name, bytes, len);
}

static int passive_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	struct passive *pep = (struct passive *)fid;
	struct eq *eq = eq_from(other);

	if (!eq || eq->fabric != pep->fabric)
		return object_refuse(-FI_EINVAL,
				     "a passive endpoint binds to an event queue of its fabric");
	return eq_attach(eq, &pep->eq);
}

/* Requests wait in memory without a limit, so the backlog is only a hint. */
static int passive_control(struct fid *fid, int command, void *arg)
{
	return command == FI_BACKLOG ? 0 : object_no_control(fid, command, arg);
}

/* A request that an endpoint has claimed keeps the transport open until it is answered. */
static void passive_destroy(struct fid *fid)
{
	struct passive *pep = (struct passive *)fid;
	struct connreq *connreq, *next;

	services_withdraw_all(&pep->services);
	pthread_mutex_lock(&pep->fabric->lock);
	LIST_FOREACH_SAFE (connreq, &pep->connreqs, node, next)
		connreq_reject(connreq, NULL, 0);
	if (pep->transport) {
		pep->transport->listener = NULL;
		cm_transport_leave(pep->transport);
		cm_transport_release(pep->transport);
	}
	clt_table_remove(&pep->fabric->handles, (uintptr_t)pep);
	pthread_mutex_unlock(&pep->fabric->lock);
	if (pep->eq)
		eq_forget(pep->eq, fid);
	object_release(OBJECT_OF(pep->eq));
	fi_freeinfo(pep->info);
}

UNSUPPORTED(not_passive, "that call on a passive endpoint")

static struct object_class passive_class =
	OBJECT_CLASS(struct passive, FI_CLASS_PEP, passive_bind, passive_control,
		     "passive endpoint", .destroy = passive_destroy);

static struct fi_ops_cm passive_cm_ops = {
	.size = sizeof(struct fi_ops_cm),
	.setname = passive_setname,
	.getname = passive_getname,
	.getpeer = (void *)not_passive,
	.connect = (void *)not_passive,
	.listen = passive_listen,
	.accept = (void *)not_passive,
	.reject = passive_reject,
	.shutdown = (void *)not_passive,
	.join = (void *)not_passive,
};

static int set_up(struct passive *pep, const struct fi_info *info, struct attributes *granted)
{
	struct settings settings;
	int error;

	provider_read_settings(&settings);
	settings.remote.group = pep->fabric;
	endpoint_configure(
		granted, &settings,
		info_key(granted->domain.auth_key, granted->domain.auth_key_size, settings.key),
		&pep->config);
	granted->fabric.prov_name = (char *)PROVIDER_NAME;
	granted->fabric.api_version = pep->fabric->fid.api_version;
	pep->info = fi_dupinfo(&granted->info);
	if (!pep->info)
		return -FI_ENOMEM;
	pthread_mutex_lock(&pep->fabric->lock);
	error = clt_table_set(&pep->fabric->handles, (uintptr_t)pep, pep);
	pthread_mutex_unlock(&pep->fabric->lock);
	return error ? error : take_name(pep, info->src_addr, info->src_addrlen);
}

int passive_open(struct fid_fabric *fabric_fid, struct fi_info *info, struct fid_pep **result,
		 void *context)
{
	struct attributes granted;
	struct passive *pep;
	int error = info_accept(info, &granted);

	if (error)
		return error;
	if (info->ep_attr && info->ep_attr->type && info->ep_attr->type != FI_EP_MSG)
		return object_refuse(-FI_EINVAL, "a passive endpoint's type is FI_EP_MSG");
	granted.ep.type = FI_EP_MSG;
	pep = object_new(&passive_class, object_of(&fabric_fid->fid), context);
	if (!pep)
		return -FI_ENOMEM;
	pep->fid.ops = &engineless_ops;
	pep->fid.cm = &passive_cm_ops;
	pep->fabric = (struct fabric *)fabric_fid;
	return object_finish_open(pep, set_up(pep, info, &granted), result);
}
