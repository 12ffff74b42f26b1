/* Poll sets: which of several queues and counters are ready, with no waiting. */
#include <stdlib.h>

#include "base/sys.h"
#include "provider/completion/cntr.h"
#include "provider/completion/cq.h"
#include "provider/completion/wait_set.h"

struct polled {
	struct fid *fid;
	uint64_t value, errors; /* a counter's, at the last fi_poll that reported it */
	TAILQ_ENTRY(polled) node;
};

struct poll_set {
	struct fid_poll fid;
	struct object object;
	pthread_mutex_t lock;
	TAILQ_HEAD(, polled) members;
};

static bool is_ready(struct polled *member)
{
	struct cntr *cntr = cntr_from(member->fid);
	struct cq *cq = cq_from(member->fid);
	uint64_t value = member->value, errors = member->errors;

	if (cq) {
		progress_set_run(&cq->engines);
		return completions_count(&cq->queue);
	}
	cntr_drive(cntr);
	member->value = atomic_load(&cntr->counter.value);
	member->errors = atomic_load(&cntr->counter.errors);
	return member->value != value || member->errors != errors;
}

/* Members go to the back as they are polled, so that a short array starves none of them. */
static int poll_poll(struct fid_poll *fid, void **contexts, int room)
{
	struct poll_set *set = (struct poll_set *)fid;
	struct polled *first, *member;
	int count = 0;

	pthread_mutex_lock(&set->lock);
	first = TAILQ_FIRST(&set->members);
	for (member = first; member && count < room;) {
		if (is_ready(member))
			contexts[count++] = member->fid->context;
		TAILQ_REMOVE(&set->members, member, node);
		TAILQ_INSERT_TAIL(&set->members, member, node);
		member = TAILQ_FIRST(&set->members) == first ? NULL : TAILQ_FIRST(&set->members);
	}
	pthread_mutex_unlock(&set->lock);
	return count;
}

static int poll_add(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
	struct poll_set *set = (struct poll_set *)fid;
	struct polled *member;

	if (flags || (!cq_from(other) && !cntr_from(other)))
		return object_refuse(
			-FI_EINVAL,
			"a poll set takes cleat's completion queues and counters, with no flags");
	member = clt_alloc(sizeof(*member));
	if (!member)
		return -FI_ENOMEM;
	member->fid = other;
	object_hold(object_of(other));
	object_hold(&set->object);
	pthread_mutex_lock(&set->lock);
	TAILQ_INSERT_TAIL(&set->members, member, node);
	pthread_mutex_unlock(&set->lock);
	return 0;
}

static int poll_del(struct fid_poll *fid, struct fid *other, uint64_t flags)
{
	struct poll_set *set = (struct poll_set *)fid;
	struct polled *member;

	pthread_mutex_lock(&set->lock);
	TAILQ_FOREACH (member, &set->members, node)
		if (member->fid == other)
			break;
	if (member)
		TAILQ_REMOVE(&set->members, member, node);
	pthread_mutex_unlock(&set->lock);
	if (!member)
		return -FI_ENOENT;
	object_release(object_of(other));
	object_release(&set->object);
	free(member);
	return 0;
}

static struct object_class poll_class =
	OBJECT_CLASS(struct poll_set, FI_CLASS_POLL, object_no_bind, object_no_control, "poll set");
static struct fi_ops_poll poll_ops = { sizeof(struct fi_ops_poll), poll_poll, poll_add, poll_del };

int poll_set_open(struct fid_domain *domain_fid, struct fi_poll_attr *attr,
		  struct fid_poll **result)
{
	int error = object_check_flags("fi_poll_open", attr ? attr->flags : 0, 0);
	struct poll_set *set;

	if (error)
		return error;
	set = object_new(&poll_class, object_of(&domain_fid->fid), NULL);
	if (!set)
		return -FI_ENOMEM;
	set->fid.ops = &poll_ops;
	pthread_mutex_init(&set->lock, NULL);
	TAILQ_INIT(&set->members);
	*result = &set->fid;
	return 0;
}
