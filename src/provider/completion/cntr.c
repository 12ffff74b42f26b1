#include "provider/completion/cntr.h"

#include "provider/completion/progress_thread.h"
#include "provider/completion/wait_set.h"

enum {
	CNTR_EVENTS_BYTES = FI_CNTR_EVENTS_COMP + 1, /* newer than libfabric 1.17's headers */
};

static void run_triggers(struct cntr *cntr)
{
	if (clt_unlikely(atomic_load_explicit(&cntr->domain->triggers.count, memory_order_relaxed)))
		triggers_run(cntr->domain);
}

void cntr_drive(struct cntr *cntr)
{
	progress_set_run(&cntr->engines);
	if (atomic_load_explicit(&cntr->counts_region, memory_order_relaxed))
		progress_set_run(&cntr->domain->targets);
	run_triggers(cntr);
}

static uint64_t see(_Atomic uint64_t *field, _Atomic uint64_t *seen)
{
	uint64_t value = atomic_load(field);

	if (value != atomic_load_explicit(seen, memory_order_relaxed))
		atomic_store_explicit(seen, value, memory_order_relaxed);
	return value;
}

static uint64_t read_value(struct cntr *cntr)
{
	cntr_drive(cntr);
	return see(&cntr->counter.value, &cntr->value_seen);
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	struct cntr *cntr = (struct cntr *)fid;

	yield_policy_note_poll(&cntr->yield_policy, &cntr->engines);
	return read_value(cntr);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	struct cntr *cntr = (struct cntr *)fid;

	cntr_drive(cntr);
	return see(&cntr->counter.errors, &cntr->errors_seen);
}

static int change(struct fid_cntr *fid, void (*how)(struct counter *, _Atomic uint64_t *, uint64_t),
		  bool errors, uint64_t value)
{
	struct cntr *cntr = (struct cntr *)fid;

	how(&cntr->counter, errors ? &cntr->counter.errors : &cntr->counter.value, value);
	run_triggers(cntr);
	return 0;
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, counter_add, false, value);
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, counter_add, true, value);
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, counter_set, false, value);
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	return change(fid, counter_set, true, value);
}

struct counting {
	struct cntr *cntr;
	uint64_t threshold, errors;
	int result;
};

static bool is_counted(void *context)
{
	struct counting *counting = context;

	if (read_value(counting->cntr) >= counting->threshold)
		return true;
	if (atomic_load(&counting->cntr->counter.errors) != counting->errors)
		counting->result = -FI_EAVAIL;
	return counting->result;
}

/* Also under FI_WAIT_NONE, which programs such as fabtests rely on. */
static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout)
{
	struct cntr *cntr = (struct cntr *)fid;
	struct counting counting = { cntr, threshold, atomic_load(&cntr->counter.errors), 0 };
	int error = waitable_wait(&cntr->waitable, is_counted, &counting, timeout);

	return error ? error : counting.result;
}

static bool cntr_is_ready(struct waitable *waitable)
{
	struct cntr *cntr = CLT_CONTAINER(waitable, struct cntr, waitable);
	uint64_t value = cntr->value_seen, errors = cntr->errors_seen;
	bool counted = read_value(cntr) != value;

	return see(&cntr->counter.errors, &cntr->errors_seen) != errors || counted;
}

static int cntr_arm(struct waitable *waitable)
{
	struct cntr *cntr = CLT_CONTAINER(waitable, struct cntr, waitable);
	int error = waitable_arm_engines(waitable, &cntr->engines, &cntr->epoll);

	if (!error && atomic_load(&cntr->counts_region))
		error = waitable_arm_engines(waitable, &cntr->domain->targets, &cntr->target_epoll);
	if (!error)
		atomic_fetch_or(&cntr->counter.listeners, COUNTER_SLEEPER);
	return error;
}

static void cntr_disarm(struct waitable *waitable)
{
	atomic_fetch_and(&CLT_CONTAINER(waitable, struct cntr, waitable)->counter.listeners,
			 ~COUNTER_SLEEPER);
}

static void cntr_before_close(struct fid *fid)
{
	triggers_finish(((struct cntr *)fid)->domain);
}

static void cntr_destroy(struct fid *fid)
{
	struct cntr *cntr = (struct cntr *)fid;

	clt_assert(!cntr->engines.count && TAILQ_EMPTY(&cntr->triggers.waiting));
	wait_set_leave(&cntr->waitable); /* or the set's sleeper could arm target_epoll again */
	epoll_set_stop(&cntr->target_epoll);
	waitable_destroy(&cntr->waitable);
	progress_set_destroy(&cntr->engines);
}

static struct object_class cntr_class =
	OBJECT_CLASS(struct cntr, FI_CLASS_CNTR, object_no_bind, waitable_control, "counter",
		     .before_close = cntr_before_close, .destroy = cntr_destroy);

/* Programs take an interrupted wait for a failure. */
static const struct waitable_ops cntr_waiting = {
	.is_ready = cntr_is_ready, .arm = cntr_arm, .disarm = cntr_disarm, .outlasts_signals = true
};

static struct fi_ops_cntr cntr_ops = {
	.size = sizeof(struct fi_ops_cntr),
	.read = cntr_read,
	.readerr = cntr_readerr,
	.add = cntr_add,
	.set = cntr_set,
	.wait = cntr_wait,
	.adderr = cntr_adderr,
	.seterr = cntr_seterr,
};

static int check_attr(const struct fi_cntr_attr *attr)
{
	if (!attr || (unsigned)attr->events > CNTR_EVENTS_BYTES)
		return object_refuse(-FI_EINVAL,
				     "fi_cntr_open needs attributes with a valid kind of events");
	return object_check_flags("fi_cntr_open", attr->flags, 0);
}

int cntr_open(struct fid_domain *domain_fid, struct fi_cntr_attr *attr, struct fid_cntr **result,
	      void *context)
{
	struct domain *domain = (struct domain *)domain_fid;
	int error = check_attr(attr);
	struct cntr *cntr;

	if (error)
		return error;
	cntr = object_new(&cntr_class, &domain->object, context);
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid.ops = &cntr_ops;
	cntr->counter.in_bytes = (unsigned)attr->events == CNTR_EVENTS_BYTES;
	cntr->counter.contended = domain->locked;
	cntr->engines.lock.needed = domain->locked;
	cntr->counter.sleeper = &cntr->waitable.alarm;
	cntr->counter.triggers =
		domain->progress_thread ? progress_thread_alarm(domain->progress_thread) : NULL;
	TAILQ_INIT(&cntr->triggers.waiting);
	cntr->domain = domain;
	error = waitable_init(&cntr->waitable, &cntr_waiting, attr->wait_obj, attr->wait_set,
			      domain->settings.spin_us);
	return object_finish_open(cntr, error, result);
}
