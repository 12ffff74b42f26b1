#include "provider/completion/wait_set.h"

#include <unistd.h>

#include "base/log.h"
#include "provider/completion/cntr.h"
#include "provider/completion/cq.h"
#include "provider/completion/eq.h"

struct wait_set {
	struct fid_wait fid;
	struct object object;
	struct waitable waitable;
	pthread_mutex_t lock; /* comes before its members' */
	LIST_HEAD(, waitable) members;
};

static struct wait_set *set_of(struct waitable *waitable)
{
	return CLT_CONTAINER(waitable, struct wait_set, waitable);
}

static bool set_is_ready(struct waitable *waitable)
{
	struct wait_set *set = set_of(waitable);
	struct waitable *member;
	bool ready = false;

	pthread_mutex_lock(&set->lock);
	LIST_FOREACH (member, &set->members, set_node)
		ready |= member->ops->is_ready(member);
	pthread_mutex_unlock(&set->lock);
	return ready;
}

static int set_arm(struct waitable *waitable)
{
	struct wait_set *set = set_of(waitable);
	struct waitable *member;
	int error = 0;

	pthread_mutex_lock(&set->lock);
	LIST_FOREACH (member, &set->members, set_node)
		error = error ? error : waitable_arm_external(member);
	pthread_mutex_unlock(&set->lock);
	return error;
}

static bool wait_is_over(void *waitable)
{
	return set_is_ready(waitable);
}

static int set_wait(struct fid_wait *fid, int timeout)
{
	struct waitable *waitable = &((struct wait_set *)fid)->waitable;

	return waitable_wait(waitable, wait_is_over, waitable, timeout);
}

static void set_destroy(struct fid *fid)
{
	waitable_destroy(&((struct wait_set *)fid)->waitable);
}

static struct object_class set_class =
	OBJECT_CLASS(struct wait_set, FI_CLASS_WAIT, object_no_bind, waitable_control, "wait set",
		     .destroy = set_destroy);
static struct fi_ops_wait set_ops = { sizeof(struct fi_ops_wait), set_wait };
static const struct waitable_ops set_waiting = { .is_ready = set_is_ready, .arm = set_arm };

int wait_set_open(struct fid_fabric *fabric_fid, struct fi_wait_attr *attr,
		  struct fid_wait **result)
{
	struct settings settings;
	struct wait_set *set;
	int error;

	if (!attr || attr->flags || attr->wait_obj == FI_WAIT_NONE || attr->wait_obj == FI_WAIT_SET)
		return object_refuse(
			-FI_EINVAL,
			"fi_wait_open needs attributes with a wait object of its own, and no "
			"flags");
	set = object_new(&set_class, object_of(&fabric_fid->fid), NULL);
	if (!set)
		return -FI_ENOMEM;
	set->fid.ops = &set_ops;
	pthread_mutex_init(&set->lock, NULL);
	provider_read_settings(&settings);
	error = waitable_init(&set->waitable, &set_waiting, attr->wait_obj, NULL, settings.spin_us);
	return object_finish_open(set, error, result);
}

static int watch_member(struct wait_set *set, struct waitable *member)
{
	int own = waitable_open(&set->waitable);
	int theirs = own < 0 ? own : waitable_open(member);

	return theirs < 0 ? theirs : watch_descriptor(own, theirs);
}

int wait_set_join(struct fid_wait *fid, struct waitable *member)
{
	struct wait_set *set = (struct wait_set *)fid;
	int error;

	if (!object_as((struct fid *)fid, FI_CLASS_WAIT))
		return object_refuse(-FI_EINVAL, "FI_WAIT_SET needs one of cleat's wait sets");
	error = watch_member(set, member);
	if (error)
		return error;
	object_hold(&set->object);
	member->set = set;
	pthread_mutex_lock(&set->lock);
	LIST_INSERT_HEAD(&set->members, member, set_node);
	pthread_mutex_unlock(&set->lock);
	alarm_ring(&set->waitable.alarm); /* so that a sleeper arms the newcomer too */
	return 0;
}

void wait_set_leave(struct waitable *member)
{
	struct wait_set *set = member->set;

	if (!set)
		return;
	pthread_mutex_lock(&set->lock);
	LIST_REMOVE(member, set_node);
	pthread_mutex_unlock(&set->lock);
	if (member->owner == getpid())
		unwatch_descriptor(set->waitable.fd, member->fd);
	member->set = NULL;
	object_release(&set->object);
}

struct waitable *waitable_from(struct fid *fid)
{
	if (cq_from(fid))
		return &cq_from(fid)->waitable;
	if (cntr_from(fid))
		return &cntr_from(fid)->waitable;
	if (eq_from(fid))
		return &eq_from(fid)->waitable;
	return object_as(fid, FI_CLASS_WAIT) ? &((struct wait_set *)fid)->waitable : NULL;
}

int fabric_trywait(struct fid_fabric *fid, struct fid **waited, int count)
{
	for (int i = 0; i < count; i++) {
		struct waitable *waitable = waitable_from(waited[i]);
		int error = waitable ? waitable_try(waitable) : -FI_EINVAL;

		if (!waitable)
			clt_warn("fi_trywait takes cleat's queues, counters and wait sets");
		if (error)
			return error;
	}
	return 0;
}
