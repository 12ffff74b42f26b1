#include "provider/completion/eq.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/cm/cm_transport.h"

#define MAX_EVENT_SIZE CLT_MIB

/* One that the program wrote has no fid, and its bytes are the whole entry. */
struct event {
	TAILQ_ENTRY(event) node;
	struct news news;
	char bytes[];
};

int eq_post(struct eq *eq, const struct news *news)
{
	struct event *event = clt_alloc_raw(sizeof(*event) + news->len);

	if (!event)
		return -FI_ENOMEM;
	event->news = *news;
	if (news->len)
		memcpy(event->bytes, news->data, news->len);
	pthread_mutex_lock(&eq->lock);
	TAILQ_INSERT_TAIL(&eq->events, event, node);
	pthread_mutex_unlock(&eq->lock);
	alarm_ring(&eq->waitable.alarm);
	return 0;
}

void eq_forget(struct eq *eq, const struct fid *fid)
{
	struct event *event, *next;

	pthread_mutex_lock(&eq->lock);
	TAILQ_FOREACH_SAFE (event, &eq->events, node, next) {
		if (event->news.fid == fid) {
			TAILQ_REMOVE(&eq->events, event, node);
			fi_freeinfo(event->news.info);
			free(event);
		}
	}
	pthread_mutex_unlock(&eq->lock);
}

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	int error;

	if (!buf || !len || len > MAX_EVENT_SIZE) {
		clt_warn("an event needs from 1 to %zu bytes", MAX_EVENT_SIZE);
		return -FI_EINVAL;
	}
	error = eq_post((struct eq *)fid, &(struct news){ .type = type, .data = buf, .len = len });
	return error ? error : (ssize_t)len;
}

/* Connection data is cut to the room that there is. */
static ssize_t copy_event(const struct event *event, void *buf, size_t room)
{
	const struct news *news = &event->news;
	const struct fi_eq_cm_entry entry = { news->fid, news->info };
	size_t head = news->fid ? sizeof(entry) : 0;

	if (news->error)
		return -FI_EAVAIL;
	if (room < (news->fid ? head : news->len))
		return -FI_ETOOSMALL;
	room = clt_min(room - head, news->len);
	memcpy(buf, &entry, head);
	memcpy((char *)buf + head, event->bytes, room);
	return (ssize_t)(head + room);
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;
	struct event *event;
	ssize_t result;

	exchanges_progress(eq);
	pthread_mutex_lock(&eq->lock);
	event = TAILQ_FIRST(&eq->events);
	result = event ? copy_event(event, buf, len) : -FI_EAGAIN;
	if (result > 0)
		*type = event->news.type;
	if (result > 0 && !(flags & FI_PEEK)) {
		TAILQ_REMOVE(&eq->events, event, node);
		free(event);
	}
	pthread_mutex_unlock(&eq->lock);
	return result;
}

struct reading {
	struct fid_eq *fid;
	uint32_t *type;
	void *buf;
	size_t len;
	uint64_t flags;
	ssize_t result;
};

static bool try_reading(void *context)
{
	struct reading *reading = context;

	reading->result =
		eq_read(reading->fid, reading->type, reading->buf, reading->len, reading->flags);
	return reading->result != -FI_EAGAIN;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct waitable *waitable = &((struct eq *)fid)->waitable;
	struct reading reading = { fid, type, buf, len, flags, -FI_EAGAIN };
	int error = waitable_check(waitable);

	if (!error)
		error = waitable_wait(waitable, try_reading, &reading, timeout);
	return error && error != -FI_ETIMEDOUT && error != -FI_EINTR ? error : reading.result;
}

static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;
	struct event *event;
	bool found;

	pthread_mutex_lock(&eq->lock);
	event = TAILQ_FIRST(&eq->events);
	found = event && event->news.error;
	if (found) {
		entry->fid = event->news.fid;
		entry->context = event->news.fid->context;
		entry->data = 0;
		entry->err = entry->prov_errno = event->news.error;
		fabric_give_error_data(eq->fabric, event->bytes, event->news.len, &entry->err_data,
				       &entry->err_data_size);
	}
	if (found && !(flags & FI_PEEK)) {
		TAILQ_REMOVE(&eq->events, event, node);
		free(eq->last_error);
		eq->last_error = event;
	}
	pthread_mutex_unlock(&eq->lock);
	return found ? (ssize_t)sizeof(*entry) : -FI_EAGAIN;
}

static const char *eq_strerror(struct fid_eq *fid, int error, const void *data, char *buf,
			       size_t len)
{
	return object_error_text(error, buf, len);
}

static bool eq_has_news(struct waitable *waitable)
{
	struct eq *eq = CLT_CONTAINER(waitable, struct eq, waitable);
	bool news;

	exchanges_progress(eq);
	pthread_mutex_lock(&eq->lock);
	news = !TAILQ_EMPTY(&eq->events);
	pthread_mutex_unlock(&eq->lock);
	return news;
}

static int eq_arm(struct waitable *waitable)
{
	struct eq *eq = CLT_CONTAINER(waitable, struct eq, waitable);

	return waitable_arm_engines(waitable, &eq->engines, &eq->epoll);
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	return waitable_control(&((struct eq *)fid)->waitable, fid, command, arg);
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = (struct eq *)fid;
	int error = object_retire(&eq->object, "event queue");

	if (error)
		return error;
	waitable_destroy(&eq->waitable);
	eq_forget(eq, NULL);
	progress_set_destroy(&eq->engines);
	free(eq->last_error);
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = OBJECT_OPS(eq_close, object_no_bind, eq_control);
static const struct waitable_ops eq_waiting = { .has_news = eq_has_news, .arm = eq_arm };

static struct fi_ops_eq eq_ops = {
	.size = sizeof(struct fi_ops_eq),
	.read = eq_read,
	.readerr = eq_readerr,
	.write = eq_write,
	.sread = eq_sread,
	.strerror = eq_strerror,
};

struct eq *eq_from(struct fid *fid)
{
	return fid && fid->ops == &eq_fid_ops ? (struct eq *)fid : NULL;
}

int eq_attach(struct eq *eq, struct eq **slot)
{
	if (*slot)
		return object_refuse(-FI_EINVAL, "an event queue is already bound");
	object_hold(&eq->object);
	*slot = eq;
	return 0;
}

int eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **result,
	    void *context)
{
	int error = attr ? object_check_flags("fi_eq_open", attr->flags, FI_WRITE | FI_AFFINITY)
			 : object_refuse(-FI_EINVAL, "fi_eq_open needs attributes");
	struct eq *eq;

	if (error)
		return error;
	eq = clt_alloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
	eq->fabric = (struct fabric *)fabric_fid;
	eq->engines.lock.needed = true;
	pthread_mutex_init(&eq->lock, NULL);
	TAILQ_INIT(&eq->events);
	/* Events are rare, so a wait for one does not spin. */
	error = waitable_init(&eq->waitable, &eq_waiting, attr->wait_obj, attr->wait_set, 0);
	if (error) {
		free(eq);
		return error;
	}
	object_init(&eq->object, &eq->fabric->object);
	*result = &eq->fid;
	return 0;
}
