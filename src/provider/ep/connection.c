#include "provider/ep/connection.h"

#include <stdlib.h>

#include "base/sys.h"
#include "provider/completion/triggers.h"
#include "provider/core/format.h"

static int look_up_peer(struct av_ops *av_ops, fi_addr_t ignored, struct address *address)
{
	const struct connection_end *end = CLT_CONTAINER(av_ops, struct connection_end, av_ops);

	if (atomic_load(&end->state) != CONNECTION_OPEN)
		return object_refuse(-FI_ENOTCONN, "the endpoint is not connected");
	*address = end->peer;
	return 0;
}

static void enter(struct connection_end *end, enum connection_state state)
{
	clt_assert(clt_mutex_is_held(fabric_lock_of(end->ep)));
	atomic_store(&end->state, state);
	atomic_fetch_add(&end->version, 1);
	if (state == CONNECTION_OVER)
		cm_conn_close(&end->conn);
}

/* The state changes first, since another thread may read the event and send at once. */
static int post_event(struct connection_end *end, enum connection_state state,
		      struct eq_event event)
{
	enum connection_state before = atomic_exchange(&end->state, state);
	int error;

	clt_assert(clt_mutex_is_held(fabric_lock_of(end->ep)));
	event.fid = &end->ep->fid.fid;
	error = eq_post(end->ep->eq, &event);
	enter(end, error ? before : state);
	return error;
}

static int post_shutdown(struct connection_end *end)
{
	return post_event(end, CONNECTION_OVER, (struct eq_event){ .type = FI_SHUTDOWN });
}

static struct connection_end *end_of(struct cm_conn *conn)
{
	return CLT_CONTAINER(conn, struct connection_end, conn);
}

static int on_error(struct cm_conn *conn, int error)
{
	if (end_of(conn)->state == CONNECTION_OPEN)
		return post_shutdown(end_of(conn));
	if (error == FI_ESHUTDOWN || error == FI_ECONNRESET)
		error = FI_ECONNREFUSED;
	return post_event(end_of(conn), CONNECTION_OVER, (struct eq_event){ .error = error });
}

/* Each step may run again, after a shortage in a later one. */
static int on_accept(struct connection_end *end, const struct cm_msg *msg)
{
	int error;

	end->peer = msg->endpoint;
	cm_conn_set_peer(&end->conn, &msg->transport, msg->from);
	error = cm_conn_send_new(&end->conn, CM_PROBE, NULL, 0);
	if (error == -FI_ENOMEM || error == -FI_EAGAIN)
		return -FI_ENOMEM;
	if (error)
		return on_error(&end->conn, -error);
	return post_event(
		end, CONNECTION_OPEN,
		(struct eq_event){ .type = FI_CONNECTED, .data = msg->data, .len = msg->len });
}

static int on_message(struct cm_conn *conn, const struct cm_msg *msg)
{
	struct connection_end *end = end_of(conn);
	int error = 0;

	end->peer_shut_down |= msg->kind == CM_SHUTDOWN;
	if (end->state == CONNECTION_REQUESTED && msg->kind == CM_ACCEPT)
		error = on_accept(end, msg);
	else if (end->state == CONNECTION_REQUESTED && msg->kind == CM_REJECT)
		error = post_event(end, CONNECTION_OVER,
				   (struct eq_event){ .error = FI_ECONNREFUSED,
						      .data = msg->data,
						      .len = msg->len });
	return end->peer_shut_down && end->state == CONNECTION_OPEN ? post_shutdown(end) : error;
}

static int open_conn(struct connection_end *end, const struct address *to, uint64_t number)
{
	clt_assert(!end->conn.transport);
	static const struct cm_conn_ops ops = { on_message, on_error };
	struct cm_transport *transport;
	int error = cm_transport_find(end->ep->eq, &end->ep->config, &transport);

	if (error)
		return error;
	error = cm_conn_open(&end->conn, transport, &ops);
	if (!error)
		cm_conn_set_peer(&end->conn, to, number);
	cm_transport_release(transport);
	return error;
}

/* Progress makes a failure that is known already reach a sleeper on the event queue. */
static int progress_or_close(struct connection_end *end, int error)
{
	if (error)
		cm_conn_close(&end->conn);
	else
		cm_transport_progress(end->conn.transport);
	return error;
}

static int send_connreq(struct connection_end *end, const void *data, size_t len)
{
	struct cm_msg msg;
	int error = open_conn(end, &end->shown_peer, 0);

	if (error)
		return error;
	cm_msg_init(&msg, CM_CONNREQ, &end->conn, data, len);
	msg.endpoint = *engine_name(end->ep->engine);
	error = cm_conn_send(&end->conn, &msg);
	if (!error)
		enter(end, CONNECTION_REQUESTED);
	return progress_or_close(end, error);
}

static int send_accept(struct connection_end *end, const void *data, size_t len)
{
	struct connreq *connreq = end->connreq;
	struct cm_msg msg;
	int error = open_conn(end, &connreq->conn.peer, connreq->conn.peer_number);

	if (error)
		return error;
	cm_msg_init(&msg, CM_ACCEPT, &end->conn, data, len);
	msg.endpoint = *engine_name(end->ep->engine);
	error = cm_conn_send_new(&end->conn, CM_PROBE, NULL, 0);
	if (!error)
		error = cm_conn_send(&connreq->conn, &msg);
	if (!error) {
		end->peer = end->shown_peer = connreq->endpoint;
		connreq_free(connreq);
		error = post_event(end, CONNECTION_OPEN, (struct eq_event){ .type = FI_CONNECTED });
	}
	return progress_or_close(end, error);
}

static int find_end(struct fid_ep *fid, struct connection_end **end)
{
	*end = endpoint_from(&fid->fid)->connection;
	return *end ? 0 : object_refuse(-FI_ENOSYS, "only an FI_EP_MSG endpoint has a connection");
}

/* Connecting and accepting enable an endpoint. */
static int prepare(struct fid_ep *fid, const void *data, size_t len, struct connection_end **end)
{
	int error = find_end(fid, end);

	if (!error)
		error = cm_check_data(data, len);
	return error ? error : endpoint_enable((*end)->ep);
}

int connection_connect(struct fid_ep *fid, const void *bytes, const void *data, size_t len)
{
	struct connection_end *end;
	struct address peer;
	int error = prepare(fid, data, len, &end);

	if (error)
		return error;
	if (!bytes)
		return object_refuse(-FI_EINVAL, "fi_connect needs an address");
	error = format_read(end->ep->domain->addr_format, bytes,
			    format_size(end->ep->domain->addr_format, bytes), &peer);
	if (error)
		return error;
	pthread_mutex_lock(fabric_lock_of(end->ep));
	if (end->state == CONNECTION_NEW && !end->connreq) {
		end->shown_peer = peer;
		error = send_connreq(end, data, len);
	} else {
		error = object_refuse(-FI_EISCONN, "an endpoint makes or accepts one connection");
	}
	pthread_mutex_unlock(fabric_lock_of(end->ep));
	return error;
}

int connection_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct connection_end *end;
	int error = prepare(fid, data, len, &end);

	if (error)
		return error;
	pthread_mutex_lock(fabric_lock_of(end->ep));
	error = end->connreq
			? send_accept(end, data, len)
			: object_refuse(-FI_EOPBADSTATE, "the endpoint has no request to accept");
	pthread_mutex_unlock(fabric_lock_of(end->ep));
	return error;
}

static void tell_peer_of_end(struct connection_end *end)
{
	if (end->connreq)
		connreq_reject(end->connreq, NULL, 0);
	if (end->state == CONNECTION_OPEN)
		cm_conn_send_new(&end->conn, CM_SHUTDOWN, NULL, 0);
}

int connection_shutdown(struct fid_ep *fid, uint64_t flags)
{
	struct connection_end *end;
	int error = find_end(fid, &end);

	if (!error)
		error = object_check_flags("fi_shutdown", flags, 0);
	if (error)
		return error;
	triggers_cancel(end->ep->domain, end->ep->engine, NULL); /* or they could fire, and fail */
	pthread_mutex_lock(fabric_lock_of(end->ep));
	tell_peer_of_end(end);
	if (end->state == CONNECTION_OPEN)
		error = post_shutdown(end);
	enter(end, CONNECTION_OVER);
	pthread_mutex_unlock(fabric_lock_of(end->ep));
	if (end->ep->enabled)
		engine_disconnect(end->ep->engine);
	return error;
}

int connection_getpeer(struct fid_ep *fid, void *bytes, size_t *len)
{
	struct connection_end *end;
	int error = find_end(fid, &end);

	if (error)
		return error;
	if (atomic_load(&end->state) != CONNECTION_OPEN)
		return -FI_ENOTCONN;
	return format_export(end->ep->domain->addr_format, &end->shown_peer, bytes, len);
}

int connection_create(struct endpoint *ep, struct fid *handle)
{
	struct connection_end *end = clt_alloc(sizeof(*end));
	int error;

	if (!end)
		return -FI_ENOMEM;
	end->ep = ep;
	end->av_ops = (struct av_ops){ &end->version, look_up_peer, .reverse = av_no_reverse };
	atomic_init(&end->version, 1);
	ep->connection = end;
	if (!handle)
		return 0;
	pthread_mutex_lock(fabric_lock_of(end->ep));
	error = passive_hand_over(ep->domain->fabric, handle, &end->connreq, &ep->config.name);
	ep->config.port_id = address_has_port(&ep->config.name);
	if (end->connreq)
		end->shown_name = end->connreq->passive_name;
	pthread_mutex_unlock(fabric_lock_of(end->ep));
	return error;
}

void connection_destroy(struct connection_end *end)
{
	if (!end)
		return;
	pthread_mutex_lock(fabric_lock_of(end->ep));
	tell_peer_of_end(end);
	enter(end, CONNECTION_OVER);
	pthread_mutex_unlock(fabric_lock_of(end->ep));
	if (end->ep->eq)
		eq_forget(end->ep->eq, &end->ep->fid.fid);
	free(end);
}
