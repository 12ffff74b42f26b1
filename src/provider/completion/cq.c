#include "provider/completion/cq.h"

#include <stdlib.h>
#include <string.h>

enum {
	MOST_EASY_READS = 32
};

/* Copies entries up to the first error. The size is a constant in every caller. */
CLT_INLINE size_t copy_entries(const struct completions *queue, void *buf, size_t size,
			       size_t count, fi_addr_t *sources)
{
	size_t copied;

	for (copied = 0; copied < count; copied++) {
		const struct completion *completion = completions_at(queue, copied);

		if (clt_unlikely(completion->error))
			break;
		completion_copy_entry((void *)((char *)buf + copied * size), &completion->entry,
				      size);
		if (sources)
			sources[copied] = completion->source;
	}
	return copied;
}

CLT_INLINE size_t copy_in_format(const struct cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	const struct completions *queue = &cq->queue;

	if (clt_likely(cq->format == FI_CQ_FORMAT_TAGGED))
		return copy_entries(queue, buf, sizeof(struct fi_cq_tagged_entry), count, sources);
	if (cq->format == FI_CQ_FORMAT_CONTEXT)
		return copy_entries(queue, buf, sizeof(struct fi_cq_entry), count, sources);
	if (cq->format == FI_CQ_FORMAT_MSG)
		return copy_entries(queue, buf, sizeof(struct fi_cq_msg_entry), count, sources);
	return copy_entries(queue, buf, sizeof(struct fi_cq_data_entry), count, sources);
}

/* A program whose sends keep its queue filled must still serve its peers, and see their deaths. */
CLT_INLINE bool owes_progress(struct cq *cq)
{
	uint8_t reads = atomic_load_explicit(&cq->easy_reads, memory_order_relaxed) + 1;

	atomic_store_explicit(&cq->easy_reads, reads, memory_order_relaxed);
	return !(reads % MOST_EASY_READS);
}

CLT_INLINE ssize_t read_entries(struct cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	size_t waiting, copied;

	/* A count of 0 wraps round, so such a read always makes progress. */
	if (count - 1 >= completions_count(&cq->queue) || owes_progress(cq)) {
		bool direct =
			cq->writes_direct && !sources && count && !completions_count(&cq->queue);

		if (direct)
			completions_begin_direct(&cq->queue, buf, count);
		progress_set_run(&cq->engines);
		if (direct && (copied = completions_end_direct(&cq->queue, buf)))
			return (ssize_t)copied;
		if (!completions_count(&cq->queue))
			return -FI_EAGAIN;
	}
	clt_lock(&cq->queue.lock);
	waiting = completions_count(&cq->queue);
	copied = copy_in_format(cq, buf, clt_min(count, waiting), sources);
	completions_drop(&cq->queue, copied);
	clt_unlock(&cq->queue.lock);
	if (clt_likely(copied) || !count)
		return (ssize_t)copied;
	return waiting ? -FI_EAVAIL : -FI_EAGAIN;
}

CLT_INLINE ssize_t poll_entries(struct cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	ssize_t result = read_entries(cq, buf, count, sources);

	if (result == -FI_EAGAIN)
		yield_policy_note_poll(&cq->yield_policy, &cq->engines);
	return result;
}

static CLT_FLATTEN ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return poll_entries((struct cq *)fid, buf, count, NULL);
}

static CLT_FLATTEN ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
				       fi_addr_t *sources)
{
	return poll_entries((struct cq *)fid, buf, count, sources);
}

/* A wait has its own way of giving up the core. */
static CLT_NOINLINE CLT_FLATTEN ssize_t read_in_wait(struct cq *cq, void *buf, size_t count,
						     fi_addr_t *sources)
{
	return read_entries(cq, buf, count, sources);
}

/* A blocking read. Any signal that no read had taken when it began ends it. */
struct reading {
	struct cq *cq;
	void *buf;
	size_t count, threshold;
	fi_addr_t *sources;
	unsigned seen;
	ssize_t result;
};

static bool has_reached(struct cq *cq, size_t threshold)
{
	struct completions *queue = &cq->queue;
	bool reached;

	progress_set_run(&cq->engines);
	clt_lock(&queue->lock);
	reached = completions_count(queue) >= threshold;
	for (size_t i = 0; !reached && i < completions_count(queue); i++)
		reached = completions_at(queue, i)->error;
	clt_unlock(&queue->lock);
	return reached;
}

static bool take_signal(struct cq *cq, unsigned seen)
{
	unsigned signals = atomic_load(&cq->signals);

	if (signals != seen)
		atomic_store(&cq->signals_seen, signals);
	return signals != seen;
}

static bool try_reading(void *context)
{
	struct reading *reading = context;
	struct cq *cq = reading->cq;

	if (reading->threshold <= 1 || has_reached(cq, reading->threshold))
		reading->result = read_in_wait(cq, reading->buf, reading->count, reading->sources);
	return reading->result != -FI_EAGAIN || take_signal(cq, reading->seen);
}

/* The condition is itself the threshold, and no pointer. */
static ssize_t cq_sreadfrom(struct fid_cq *fid, void *buf, size_t count, fi_addr_t *sources,
			    const void *condition, int timeout)
{
	struct cq *cq = (struct cq *)fid;
	struct reading reading = { .cq = cq,
				   .buf = buf,
				   .count = count,
				   .threshold = cq->has_threshold
							? clt_min((size_t)condition, count)
							: 1,
				   .sources = sources,
				   .seen = atomic_load(&cq->signals_seen),
				   .result = -FI_EAGAIN };
	int error = waitable_check(&cq->waitable);

	if (!error)
		error = waitable_wait(&cq->waitable, try_reading, &reading, timeout);
	if (error && error != -FI_ETIMEDOUT && error != -FI_EINTR)
		return error;
	/* Short of its threshold, it takes what there is. */
	return reading.result == -FI_EAGAIN && reading.threshold > 1
		       ? read_in_wait(cq, buf, count, sources)
		       : reading.result;
}

static ssize_t cq_sread(struct fid_cq *fid, void *buf, size_t count, const void *condition,
			int timeout)
{
	return cq_sreadfrom(fid, buf, count, NULL, condition, timeout);
}

static int cq_signal(struct fid_cq *fid)
{
	struct cq *cq = (struct cq *)fid;
	int error = waitable_check(&cq->waitable);

	if (!error) {
		atomic_fetch_add(&cq->signals, 1);
		alarm_ring(&cq->waitable.alarm);
	}
	return error;
}

static struct cq *cq_of(struct waitable *waitable)
{
	return CLT_CONTAINER(waitable, struct cq, waitable);
}

static bool cq_is_ready(struct waitable *waitable)
{
	struct cq *cq = cq_of(waitable);

	return has_reached(cq, 1) || take_signal(cq, atomic_load(&cq->signals_seen));
}

static int cq_arm(struct waitable *waitable)
{
	struct cq *cq = cq_of(waitable);
	int error = waitable_arm_engines(waitable, &cq->engines, &cq->epoll);

	if (!error)
		completions_listen(&cq->queue, &waitable->alarm);
	return error;
}

static void cq_disarm(struct waitable *waitable)
{
	completions_listen(&cq_of(waitable)->queue, NULL);
}

/* The program's struct gains src_addr in version 1.20, which libfabric's wrapper presets. */
static void fill_error(struct cq *cq, const struct completion *completion,
		       struct fi_cq_err_entry *entry)
{
	struct address *unknown_source = completion_unknown_source(completion);
	size_t len = unknown_source ? format_write(cq->domain->addr_format, unknown_source,
						   &cq->unknown_source)
				    : 0;

	clt_assert(clt_lock_is_held(&cq->queue.lock));
	memcpy(entry, &completion->entry, sizeof(completion->entry));
	entry->olen = completion->overflow;
	entry->err = completion->error;
	entry->prov_errno = completion->error;
	fabric_give_error_data(cq->domain->fabric, &cq->unknown_source, len, &entry->err_data,
			       &entry->err_data_size);
	free(unknown_source);
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct cq *cq = (struct cq *)fid;
	struct completions *queue = &cq->queue;
	bool found;

	clt_lock(&queue->lock);
	found = completions_count(queue) && completions_at(queue, 0)->error;
	if (found) {
		fill_error(cq, completions_at(queue, 0), entry);
		completions_drop(queue, 1);
	}
	clt_unlock(&queue->lock);
	return found ? 1 : -FI_EAGAIN;
}

static void cq_destroy(struct fid *fid)
{
	struct cq *cq = (struct cq *)fid;

	clt_assert(!cq->engines.count);
	waitable_destroy(&cq->waitable);
	progress_set_destroy(&cq->engines);
	completions_destroy(&cq->queue);
}

static struct object_class cq_class =
	OBJECT_CLASS(struct cq, FI_CLASS_CQ, object_no_bind, waitable_control, "completion queue",
		     .destroy = cq_destroy);
static const struct waitable_ops cq_waiting = { .is_ready = cq_is_ready,
						.arm = cq_arm,
						.disarm = cq_disarm };

#define CQ_OPS(reader)                                                                             \
	{                                                                                          \
		.size = sizeof(struct fi_ops_cq), .read = (reader), .readfrom = cq_readfrom,       \
		.readerr = cq_readerr, .sread = cq_sread, .sreadfrom = cq_sreadfrom,               \
		.signal = cq_signal, .strerror = (void *)object_strerror                           \
	}

static struct fi_ops_cq cq_ops = CQ_OPS(cq_read);

static ssize_t cq_read_one(struct fid_cq *fid, void *buf, size_t count)
{
	fid->ops = &cq_ops;
	return fi_cq_read(fid, buf, clt_min(count, 1));
}

/* A table of its own spares every other read a test. */
void cq_single_out(struct cq *cq, const void *context)
{
	static struct fi_ops_cq read_one_ops = CQ_OPS(cq_read_one);

	if (completions_put_first(&cq->queue, context))
		cq->fid.ops = &read_one_ops;
}

void cq_admit_other_threads(struct cq *cq)
{
	if (cq && !cq->queue.lock.needed) {
		cq->queue.lock.needed = true;
		cq->writes_direct = false;
	}
}

static int check_attr(const struct fi_cq_attr *attr)
{
	if (!attr || attr->format > FI_CQ_FORMAT_TAGGED)
		return object_refuse(-FI_EINVAL, "fi_cq_open needs attributes with a valid format");
	if (attr->flags & FI_PEER)
		return unsupported("FI_PEER");
	return object_check_flags("fi_cq_open", attr->flags, FI_AFFINITY);
}

int cq_open(struct fid_domain *domain_fid, struct fi_cq_attr *attr, struct fid_cq **result,
	    void *context)
{
	struct domain *domain = (struct domain *)domain_fid;
	int error = check_attr(attr);
	struct cq *cq;

	if (error)
		return error;
	cq = object_new(&cq_class, &domain->object, context);
	if (!cq)
		return -FI_ENOMEM;
	if (completions_init(&cq->queue, domain->locked))
		return object_finish_open(cq, -FI_ENOMEM, result);
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid.ops = &cq_ops;
	cq->engines.lock.needed = domain->locked;
	cq->format = attr->format;
	cq->writes_direct = cq->format == FI_CQ_FORMAT_TAGGED && !cq->queue.lock.needed;
	cq->domain = domain;
	cq->has_threshold = attr->wait_cond == FI_CQ_COND_THRESHOLD;
	error = waitable_init(&cq->waitable, &cq_waiting, attr->wait_obj, attr->wait_set,
			      domain->settings.spin_us);
	return object_finish_open(cq, error, result);
}
