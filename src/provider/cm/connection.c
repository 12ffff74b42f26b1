#include "provider/cm/connection.h"

#include <stdlib.h>

#include "base/sys.h"
#include "provider/av/format.h"

static pthread_mutex_t *lock_of(const struct connection_end *end)
{
	return &end->ep->domain->fabric->lock;
}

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
	atomic_store(&end->state, state);
	atomic_fetch_add(&end->version, 1);
	if (state == CONNECTION_OVER)
		line_close(&end->line);
}

/* The state changes first, since another thread may read the event and send at once. */
static int announce(struct connection_end *end, enum connection_state state, struct news news)
{
	enum connection_state before = atomic_exchange(&end->state, state);
	int error;

	news.fid = &end->ep->fid.fid;
	error = eq_post(end->ep->eq, &news);
	enter(end, error ? before : state);
	return error;
}

static int announce_end(struct connection_end *end)
{
	return announce(end, CONNECTION_OVER, (struct news){ .type = FI_SHUTDOWN });
}

static struct connection_end *end_of(struct line *line)
{
	return CLT_CONTAINER(line, struct connection_end, line);
}

static int lose(struct line *line, int error)
{
	if (end_of(line)->state == CONNECTION_OPEN)
		return announce_end(end_of(line));
	if (error == FI_ESHUTDOWN || error == FI_ECONNRESET)
		error = FI_ECONNREFUSED;
	return announce(end_of(line), CONNECTION_OVER, (struct news){ .error = error });
}

/* Each step may run again, after a shortage in a later one. */
static int hear_acceptance(struct connection_end *end, const struct note *note)
{
	int error;

	end->peer = note->endpoint;
	line_direct(&end->line, &note->exchange, note->from);
	error = line_tell(&end->line, NOTE_PROBE, NULL, 0);
	if (error == -FI_ENOMEM || error == -FI_EAGAIN)
		return -FI_ENOMEM;
	if (error)
		return lose(&end->line, -error);
	return announce(
		end, CONNECTION_OPEN,
		(struct news){ .type = FI_CONNECTED, .data = note->data, .len = note->len });
}

static int hear(struct line *line, const struct note *note)
{
	struct connection_end *end = end_of(line);
	int error = 0;

	end->hung_up |= note->kind == NOTE_HANG_UP;
	if (end->state == CONNECTION_CALLING && note->kind == NOTE_ACCEPT)
		error = hear_acceptance(end, note);
	else if (end->state == CONNECTION_CALLING && note->kind == NOTE_REJECT)
		error = announce(end, CONNECTION_OVER,
				 (struct news){ .error = FI_ECONNREFUSED,
						.data = note->data,
						.len = note->len });
	return end->hung_up && end->state == CONNECTION_OPEN ? announce_end(end) : error;
}

static int open_line(struct connection_end *end, const struct address *to, uint64_t number)
{
	static const struct line_ops ops = { hear, lose };
	struct exchange *exchange;
	int error = exchange_find(end->ep->eq, &end->ep->config, &exchange);

	if (error)
		return error;
	error = line_open(&end->line, exchange, &ops);
	if (!error)
		line_direct(&end->line, to, number);
	exchange_release(exchange);
	return error;
}

/* An open line goes on. A sleeper on the queue hears of a failure that is known already. */
static int settle(struct connection_end *end, int error)
{
	if (error)
		line_close(&end->line);
	else
		exchange_progress(end->line.exchange);
	return error;
}

static int call(struct connection_end *end, const void *data, size_t len)
{
	struct note note;
	int error = open_line(end, &end->shown_peer, 0);

	if (error)
		return error;
	note_init(&note, NOTE_REQUEST, &end->line, data, len);
	note.endpoint = *engine_name(end->ep->engine);
	error = line_send(&end->line, &note);
	if (!error)
		enter(end, CONNECTION_CALLING);
	return settle(end, error);
}

static int answer(struct connection_end *end, const void *data, size_t len)
{
	struct caller *caller = end->caller;
	struct note note;
	int error = open_line(end, &caller->line.peer, caller->line.peer_number);

	if (error)
		return error;
	note_init(&note, NOTE_ACCEPT, &end->line, data, len);
	note.endpoint = *engine_name(end->ep->engine);
	error = line_tell(&end->line, NOTE_PROBE, NULL, 0);
	if (!error)
		error = line_send(&caller->line, &note);
	if (!error) {
		end->peer = end->shown_peer = caller->endpoint;
		caller_free(caller);
		error = announce(end, CONNECTION_OPEN, (struct news){ .type = FI_CONNECTED });
	}
	return settle(end, error);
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
		error = note_check_data(data, len);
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
	pthread_mutex_lock(lock_of(end));
	if (end->state == CONNECTION_NEW && !end->caller) {
		end->shown_peer = peer;
		error = call(end, data, len);
	} else {
		error = object_refuse(-FI_EISCONN, "an endpoint makes or accepts one connection");
	}
	pthread_mutex_unlock(lock_of(end));
	return error;
}

int connection_accept(struct fid_ep *fid, const void *data, size_t len)
{
	struct connection_end *end;
	int error = prepare(fid, data, len, &end);

	if (error)
		return error;
	pthread_mutex_lock(lock_of(end));
	error = end->caller
			? answer(end, data, len)
			: object_refuse(-FI_EOPBADSTATE, "the endpoint has no request to accept");
	pthread_mutex_unlock(lock_of(end));
	return error;
}

static void hang_up(struct connection_end *end)
{
	if (end->caller)
		caller_reject(end->caller, NULL, 0);
	if (end->state == CONNECTION_OPEN)
		line_tell(&end->line, NOTE_HANG_UP, NULL, 0);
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
	pthread_mutex_lock(lock_of(end));
	hang_up(end);
	if (end->state == CONNECTION_OPEN)
		error = announce_end(end);
	enter(end, CONNECTION_OVER);
	pthread_mutex_unlock(lock_of(end));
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
	pthread_mutex_lock(lock_of(end));
	error = passive_hand_over(ep->domain->fabric, handle, &end->caller, &ep->config.name);
	ep->config.port_id = address_has_port(&ep->config.name);
	if (end->caller)
		end->shown_name = end->caller->called;
	pthread_mutex_unlock(lock_of(end));
	return error;
}

void connection_destroy(struct connection_end *end)
{
	if (!end)
		return;
	pthread_mutex_lock(lock_of(end));
	hang_up(end);
	enter(end, CONNECTION_OVER);
	pthread_mutex_unlock(lock_of(end));
	if (end->ep->eq)
		eq_forget(end->ep->eq, &end->ep->fid.fid);
	free(end);
}
