#include "provider/eq.h"

#include <bsd/sys/queue.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/fabric.h"
#include "provider/unsupported.h"

#define MAX_EVENT_SIZE CLT_MIB
#define NS_PER_MS 1000000

struct event {
	STAILQ_ENTRY(event) link;
	uint32_t type;
	size_t len;
	char bytes[];
};

struct eq {
	struct fid_eq fid;
	struct object object;
	int ready; /* an eventfd, readable while there are events; -1 under FI_WAIT_NONE */
	pthread_mutex_t lock;
	STAILQ_HEAD(, event) events;
};

static ssize_t eq_write(struct fid_eq *fid, uint32_t type, const void *buf, size_t len,
			uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;
	struct event *event;

	if (!buf || !len || len > MAX_EVENT_SIZE) {
		clt_warn("an event needs from 1 to %zu bytes", MAX_EVENT_SIZE);
		return -FI_EINVAL;
	}
	event = clt_alloc_raw(sizeof(*event) + len);
	if (!event)
		return -FI_ENOMEM;
	event->type = type;
	event->len = len;
	memcpy(event->bytes, buf, len);
	pthread_mutex_lock(&eq->lock);
	if (eq->ready >= 0 && STAILQ_EMPTY(&eq->events))
		eventfd_write(eq->ready, 1);
	STAILQ_INSERT_TAIL(&eq->events, event, link);
	pthread_mutex_unlock(&eq->lock);
	return (ssize_t)len;
}

static ssize_t take_first(struct eq *eq, uint32_t *type, void *buf, size_t room, uint64_t flags)
{
	struct event *event = STAILQ_FIRST(&eq->events);
	eventfd_t ignored;
	size_t len;

	if (!event)
		return -FI_EAGAIN;
	len = event->len;
	if (room < len)
		return -FI_ETOOSMALL;
	*type = event->type;
	memcpy(buf, event->bytes, len);
	if (!(flags & FI_PEEK)) {
		STAILQ_REMOVE_HEAD(&eq->events, link);
		free(event);
		if (eq->ready >= 0 && STAILQ_EMPTY(&eq->events))
			eventfd_read(eq->ready, &ignored);
	}
	return (ssize_t)len;
}

static ssize_t eq_read(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;
	ssize_t result;

	pthread_mutex_lock(&eq->lock);
	result = take_first(eq, type, buf, len, flags);
	pthread_mutex_unlock(&eq->lock);
	return result;
}

static int check_waitable(const struct eq *eq)
{
	if (eq->ready >= 0)
		return 0;
	clt_warn("the event queue was opened with FI_WAIT_NONE, so nothing can wait on it");
	return -FI_EINVAL;
}

static ssize_t eq_sread(struct fid_eq *fid, uint32_t *type, void *buf, size_t len, int timeout,
			uint64_t flags)
{
	struct eq *eq = (struct eq *)fid;
	struct pollfd ready = { .fd = eq->ready, .events = POLLIN };
	uint64_t start = clt_now_ns();
	ssize_t result = check_waitable(eq);

	if (result)
		return result;
	while ((result = eq_read(fid, type, buf, len, flags)) == -FI_EAGAIN) {
		int64_t left = timeout - (int64_t)((clt_now_ns() - start) / NS_PER_MS);

		if (timeout >= 0 && left <= 0)
			break;
		result = CLT_SYS(poll(&ready, 1, timeout < 0 ? -1 : (int)left));
		if (result < 0)
			return result == -EINTR ? -FI_EAGAIN : result;
	}
	return result;
}

/* Every control operation reports its failure by its result. */
static ssize_t eq_readerr(struct fid_eq *fid, struct fi_eq_err_entry *entry, uint64_t flags)
{
	return -FI_EAGAIN;
}

static const char *eq_strerror(struct fid_eq *fid, int error, const void *data, char *buf,
			       size_t len)
{
	return object_error_text(error, buf, len);
}

int eq_trywait(struct eq *eq)
{
	int error = check_waitable(eq);

	pthread_mutex_lock(&eq->lock);
	if (!error && !STAILQ_EMPTY(&eq->events))
		error = -FI_EAGAIN;
	pthread_mutex_unlock(&eq->lock);
	return error;
}

static int eq_control(struct fid *fid, int command, void *arg)
{
	struct eq *eq = (struct eq *)fid;

	switch (command) {
	case FI_GETWAITOBJ:
		*(enum fi_wait_obj *)arg = eq->ready >= 0 ? FI_WAIT_FD : FI_WAIT_NONE;
		return 0;
	case FI_GETWAIT:
		*(int *)arg = eq->ready;
		return check_waitable(eq);
	default:
		return object_no_control(fid, command, arg);
	}
}

static int eq_close(struct fid *fid)
{
	struct eq *eq = (struct eq *)fid;
	int error = object_retire(&eq->object, "event queue");

	if (error)
		return error;
	for (struct event *event = STAILQ_FIRST(&eq->events), *next; event; event = next) {
		next = STAILQ_NEXT(event, link);
		free(event);
	}
	if (eq->ready >= 0)
		close(eq->ready);
	pthread_mutex_destroy(&eq->lock);
	free(eq);
	return 0;
}

static struct fi_ops eq_fid_ops = OBJECT_OPS(eq_close, object_no_bind, eq_control);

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
	if (*slot) {
		clt_warn("an event queue is already bound");
		return -FI_EINVAL;
	}
	object_hold(&eq->object);
	*slot = eq;
	return 0;
}

void eq_detach(struct eq *eq)
{
	if (eq)
		object_release(&eq->object);
}

static int check_attr(const struct fi_eq_attr *attr)
{
	if (!attr) {
		clt_warn("fi_eq_open needs attributes");
		return -FI_EINVAL;
	}
	if (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
	    attr->wait_obj != FI_WAIT_FD)
		return unsupported("an event queue with a wait_obj other than none or FI_WAIT_FD");
	return object_check_flags("fi_eq_open", attr->flags, FI_WRITE | FI_AFFINITY);
}

int eq_open(struct fid_fabric *fabric_fid, struct fi_eq_attr *attr, struct fid_eq **result,
	    void *context)
{
	int error = check_attr(attr);
	struct eq *eq;

	if (error)
		return error;
	eq = clt_alloc(sizeof(*eq));
	if (!eq)
		return -FI_ENOMEM;
	eq->ready = -1;
	if (attr->wait_obj != FI_WAIT_NONE) {
		int ready = CLT_SYS(eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK));

		if (ready < 0) {
			free(eq);
			return ready;
		}
		eq->ready = ready;
	}
	eq->fid = (struct fid_eq){ { FI_CLASS_EQ, context, &eq_fid_ops }, &eq_ops };
	pthread_mutex_init(&eq->lock, NULL);
	STAILQ_INIT(&eq->events);
	object_init(&eq->object, &((struct fabric *)fabric_fid)->object);
	*result = &eq->fid;
	return 0;
}
