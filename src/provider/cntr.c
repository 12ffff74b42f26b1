#include "provider/cntr.h"

#include <sched.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/unsupported.h"

enum {
	CNTR_EVENTS_BYTES = FI_CNTR_EVENTS_COMP + 1, /* newer than libfabric 1.17's headers */
	POLLS_BEFORE_YIELD = 256,
};

static struct counter *counter_of(struct fid_cntr *fid)
{
	return &((struct cntr *)fid)->counter;
}

static void drive(struct fid_cntr *fid)
{
	struct cntr *cntr = (struct cntr *)fid;

	roster_progress(&cntr->engines);
	if (atomic_load_explicit(&cntr->counts_region, memory_order_relaxed))
		roster_progress(&cntr->domain->targets);
}

static uint64_t cntr_read(struct fid_cntr *fid)
{
	drive(fid);
	return atomic_load(&counter_of(fid)->value);
}

static uint64_t cntr_readerr(struct fid_cntr *fid)
{
	drive(fid);
	return atomic_load(&counter_of(fid)->errors);
}

static int cntr_add(struct fid_cntr *fid, uint64_t value)
{
	counter_add(counter_of(fid), &counter_of(fid)->value, value);
	return 0;
}

static int cntr_adderr(struct fid_cntr *fid, uint64_t value)
{
	counter_add(counter_of(fid), &counter_of(fid)->errors, value);
	return 0;
}

static int cntr_set(struct fid_cntr *fid, uint64_t value)
{
	atomic_store(&counter_of(fid)->value, value);
	return 0;
}

static int cntr_seterr(struct fid_cntr *fid, uint64_t value)
{
	atomic_store(&counter_of(fid)->errors, value);
	return 0;
}

static int cntr_wait(struct fid_cntr *fid, uint64_t threshold, int timeout_ms)
{
	struct counter *counter = counter_of(fid);
	uint64_t errors = atomic_load(&counter->errors);
	uint64_t deadline = timeout_ms > 0 ? clt_now_ns() + (uint64_t)timeout_ms * 1000000 : 0;

	if (((struct cntr *)fid)->wait_obj == FI_WAIT_NONE) {
		clt_warn("a counter that was opened with FI_WAIT_NONE cannot be waited on");
		return -FI_EINVAL;
	}
	for (unsigned polls = 0; cntr_read(fid) < threshold; polls++) {
		if (atomic_load(&counter->errors) != errors)
			return -FI_EAVAIL;
		if (!timeout_ms || (deadline && clt_now_ns() >= deadline))
			return -FI_ETIMEDOUT;
		if (polls >= POLLS_BEFORE_YIELD)
			sched_yield();
	}
	return 0;
}

static int cntr_close(struct fid *fid)
{
	struct cntr *cntr = (struct cntr *)fid;
	int error = object_retire(&cntr->object, "counter");

	if (error)
		return error;
	roster_destroy(&cntr->engines);
	free(cntr);
	return 0;
}

static struct fi_ops cntr_fid_ops = OBJECT_OPS(cntr_close, object_no_bind, object_no_control);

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

struct cntr *cntr_from(struct fid *fid)
{
	return fid && fid->ops == &cntr_fid_ops ? (struct cntr *)fid : NULL;
}

static int check_attr(const struct fi_cntr_attr *attr)
{
	if (!attr || (unsigned)attr->events > CNTR_EVENTS_BYTES) {
		clt_warn("fi_cntr_open needs attributes with a valid kind of events");
		return -FI_EINVAL;
	}
	if (attr->wait_obj != FI_WAIT_NONE && attr->wait_obj != FI_WAIT_UNSPEC &&
	    attr->wait_obj != FI_WAIT_YIELD)
		return unsupported("a counter with a wait object that the program can see");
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
	cntr = clt_alloc(sizeof(*cntr));
	if (!cntr)
		return -FI_ENOMEM;
	cntr->fid = (struct fid_cntr){ { FI_CLASS_CNTR, context, &cntr_fid_ops }, &cntr_ops };
	cntr->counter.in_bytes = (unsigned)attr->events == CNTR_EVENTS_BYTES;
	cntr->counter.contended = domain->locked;
	cntr->engines.lock.needed = domain->locked;
	cntr->wait_obj = attr->wait_obj;
	cntr->domain = domain;
	object_init(&cntr->object, &domain->object);
	*result = &cntr->fid;
	return 0;
}
