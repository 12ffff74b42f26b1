#include "provider/cm/passive.h"

#include <rdma/fi_cm.h>
#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/av/format.h"
#include "provider/ep/endpoint.h"
#include "provider/info.h"
#include "provider/unsupported.h"

void caller_free(struct caller *caller)
{
	if (caller->claim)
		*caller->claim = NULL;
	else
		LIST_REMOVE(caller, node);
	clt_table_remove(&caller->fabric->handles, (uintptr_t)caller);
	line_close(&caller->line);
	free(caller);
}

/* If the note cannot go, the caller learns of the refusal when the exchange closes. */
void caller_reject(struct caller *caller, const void *data, size_t len)
{
	line_tell(&caller->line, NOTE_REJECT, data, len);
	caller_free(caller);
}

static int caller_close(struct fid *fid)
{
	struct fabric *fabric = ((struct caller *)fid)->fabric;

	pthread_mutex_lock(&fabric->lock);
	caller_reject((struct caller *)fid, NULL, 0);
	pthread_mutex_unlock(&fabric->lock);
	return 0;
}

static struct fi_ops caller_fid_ops = OBJECT_OPS(caller_close, object_no_bind, object_no_control);

static struct fi_info *describe_request(const struct passive *pep, struct caller *caller)
{
	struct fi_info info = *pep->info;
	union formatted own, theirs;
	struct fi_info *copy;

	info.src_addr = &own;
	info.src_addrlen = format_write(info.addr_format, &pep->name, &own);
	info.dest_addr = &theirs;
	info.dest_addrlen = format_write(info.addr_format, &caller->endpoint, &theirs);
	copy = fi_dupinfo(&info);
	if (copy)
		copy->handle = &caller->fid;
	return copy;
}

static int announce(struct passive *pep, struct caller *caller, const struct note *note)
{
	const struct news news = { .type = FI_CONNREQ,
				   .fid = &pep->fid.fid,
				   .info = describe_request(pep, caller),
				   .data = note->data,
				   .len = note->len };
	int error = news.info ? eq_post(pep->eq, &news) : -FI_ENOMEM;

	if (error)
		fi_freeinfo(news.info);
	return error;
}

static int hear_request(void *listener, const struct note *note)
{
	struct passive *pep = listener;
	struct caller *caller = clt_alloc(sizeof(*caller));
	int error;

	if (!caller)
		return -FI_ENOMEM;
	*caller = (struct caller){ .fid = { FI_CLASS_CONNREQ, NULL, &caller_fid_ops },
				   .fabric = pep->fabric,
				   .endpoint = note->endpoint,
				   .called = pep->name };
	LIST_INSERT_HEAD(&pep->callers, caller, node);
	error = clt_table_set(&pep->fabric->handles, (uintptr_t)caller, caller);
	if (!error)
		error = line_open(&caller->line, pep->exchange, NULL);
	if (!error) {
		line_direct(&caller->line, &note->exchange, note->from);
		error = announce(pep, caller, note);
	}
	if (error)
		caller_free(caller);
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
	return pep->exchange && pep->exchange->listener;
}

/* Others may be relying on the name. */
static bool is_known(const struct passive *pep)
{
	return is_listening(pep) || !LIST_EMPTY(&pep->services.list);
}

static int give_up_name(struct passive *pep, struct address *name)
{
	if (!pep->exchange || is_known(pep))
		return object_refuse(
			-FI_EOPBADSTATE,
			"the passive endpoint listens, is a service, or has no name left");
	exchange_release(pep->exchange);
	pep->exchange = NULL;
	*name = pep->name;
	return 0;
}

int passive_hand_over(struct fabric *fabric, struct fid *handle, struct caller **claim,
		      struct address *name)
{
	struct caller *caller = (struct caller *)find_handle(fabric, handle);

	if (!caller)
		return -FI_EINVAL;
	if (passive_from(handle))
		return give_up_name(passive_from(handle), name);
	if (caller->claim)
		return object_refuse(-FI_EINVAL, "another endpoint was opened for this request");
	LIST_REMOVE(caller, node);
	caller->claim = claim;
	*claim = caller;
	*name = caller->line.exchange->config.name;
	address_drop_name(name);
	return 0;
}

static int passive_reject(struct fid_pep *fid, struct fid *handle, const void *data, size_t len)
{
	struct fabric *fabric = ((struct passive *)fid)->fabric;
	int error = note_check_data(data, len);

	if (error)
		return error;
	pthread_mutex_lock(&fabric->lock);
	if (find_handle(fabric, handle) && handle->ops == &caller_fid_ops)
		caller_reject((struct caller *)handle, data, len);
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
	if (!pep->exchange)
		error = object_refuse(-FI_EOPBADSTATE, "an endpoint has taken this one's name");
	else if (!is_listening(pep))
		error = exchange_join(pep->exchange, pep->eq);
	if (!error)
		pep->exchange->listener = pep;
	pthread_mutex_unlock(&pep->fabric->lock);
	return error;
}

/* NULL asks for any name. */
static int take_name(struct passive *pep, const void *bytes, size_t len)
{
	struct engine_config config = pep->config;
	struct exchange *exchange;
	int error = endpoint_read_name(pep->info->addr_format, bytes, len, &config);

	if (error || (pep->exchange && config.name.id == pep->name.id))
		return error;
	error = exchange_open(&config, &exchange);
	if (error)
		return error;
	if (pep->exchange)
		exchange_release(pep->exchange);
	exchange->hear_request = hear_request;
	pep->exchange = exchange;
	pep->name = *engine_name(exchange->engine);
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

/* A request that an endpoint has claimed keeps the exchange open until it is answered. */
static int passive_close(struct fid *fid)
{
	struct passive *pep = (struct passive *)fid;
	struct caller *caller, *next;

	services_withdraw_all(&pep->services);
	pthread_mutex_lock(&pep->fabric->lock);
	LIST_FOREACH_SAFE (caller, &pep->callers, node, next)
		caller_reject(caller, NULL, 0);
	if (pep->exchange) {
		pep->exchange->listener = NULL;
		exchange_leave(pep->exchange);
		exchange_release(pep->exchange);
	}
	clt_table_remove(&pep->fabric->handles, (uintptr_t)pep);
	pthread_mutex_unlock(&pep->fabric->lock);
	if (pep->eq)
		eq_forget(pep->eq, fid);
	object_release(OBJECT_OF(pep->eq));
	object_retire(&pep->object, "passive endpoint");
	fi_freeinfo(pep->info);
	free(pep);
	return 0;
}

UNSUPPORTED(not_passive, "that call on a passive endpoint")

static struct fi_ops passive_fid_ops = OBJECT_OPS(passive_close, passive_bind, passive_control);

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

struct passive *passive_from(struct fid *fid)
{
	return fid && fid->ops == &passive_fid_ops ? (struct passive *)fid : NULL;
}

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
	pep = clt_alloc(sizeof(*pep));
	if (!pep)
		return -FI_ENOMEM;
	pep->fid = (struct fid_pep){ { FI_CLASS_PEP, context, &passive_fid_ops },
				     &engineless_ops,
				     &passive_cm_ops };
	pep->fabric = (struct fabric *)fabric_fid;
	object_init(&pep->object, &pep->fabric->object);
	error = set_up(pep, info, &granted);
	if (error)
		passive_close(&pep->fid.fid);
	else
		*result = &pep->fid;
	return error;
}
