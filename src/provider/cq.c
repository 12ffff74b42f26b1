#include "provider/cq.h"

#include <stdlib.h>
#include <string.h>

#include "base/log.h"
#include "base/sys.h"
#include "provider/unsupported.h"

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

CLT_INLINE ssize_t read_entries(struct cq *cq, void *buf, size_t count, fi_addr_t *sources)
{
	size_t waiting, copied;

	/* A count of 0 wraps round, so such a read always makes progress. */
	if (count - 1 >= completions_count(&cq->queue)) {
		roster_progress(&cq->engines);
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

static CLT_FLATTEN ssize_t cq_read(struct fid_cq *fid, void *buf, size_t count)
{
	return read_entries((struct cq *)fid, buf, count, NULL);
}

static CLT_FLATTEN ssize_t cq_readfrom(struct fid_cq *fid, void *buf, size_t count,
				       fi_addr_t *sources)
{
	return read_entries((struct cq *)fid, buf, count, sources);
}

/*
 * The program's struct ends before err_data_size up to version 1.4, and gains src_addr in 1.20,
 * which libfabric's wrapper presets. No error has data, so a buffer that the program lends is kept
 * and reported as empty.
 */
static void fill_error(const struct completion *completion, uint32_t api_version,
		       struct fi_cq_err_entry *entry)
{
	bool has_size = FI_VERSION_GE(api_version, FI_VERSION(1, 5));

	memcpy(entry, &completion->entry, sizeof(completion->entry));
	entry->olen = completion->overflow;
	entry->err = completion->error;
	entry->prov_errno = completion->error;
	if (!has_size || !entry->err_data_size)
		entry->err_data = NULL;
	if (has_size)
		entry->err_data_size = 0;
}

static ssize_t cq_readerr(struct fid_cq *fid, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct cq *cq = (struct cq *)fid;
	struct completions *queue = &cq->queue;
	bool found;

	clt_lock(&queue->lock);
	found = completions_count(queue) && completions_at(queue, 0)->error;
	if (found) {
		fill_error(completions_at(queue, 0), cq->domain->fabric->fid.api_version, entry);
		completions_drop(queue, 1);
	}
	clt_unlock(&queue->lock);
	return found ? 1 : -FI_EAGAIN;
}

static const char *cq_strerror(struct fid_cq *fid, int error, const void *data, char *buf,
			       size_t len)
{
	return object_error_text(error, buf, len);
}

static int cq_close(struct fid *fid)
{
	struct cq *cq = (struct cq *)fid;
	int error = object_retire(&cq->object, "completion queue");

	if (error)
		return error;
	roster_destroy(&cq->engines);
	completions_destroy(&cq->queue);
	free(cq);
	return 0;
}

UNSUPPORTED(no_sread, "fi_cq_sread")
UNSUPPORTED(no_sreadfrom, "fi_cq_sreadfrom")
UNSUPPORTED(no_signal, "fi_cq_signal")

static struct fi_ops cq_fid_ops = OBJECT_OPS(cq_close, object_no_bind, object_no_control);

static struct fi_ops_cq cq_ops = {
	.size = sizeof(struct fi_ops_cq),
	.read = cq_read,
	.readfrom = cq_readfrom,
	.readerr = cq_readerr,
	.sread = (void *)no_sread,
	.sreadfrom = (void *)no_sreadfrom,
	.signal = (void *)no_signal,
	.strerror = cq_strerror,
};

struct cq *cq_from(struct fid *fid)
{
	return fid && fid->ops == &cq_fid_ops ? (struct cq *)fid : NULL;
}

static int check_attr(const struct fi_cq_attr *attr)
{
	if (!attr || attr->format > FI_CQ_FORMAT_TAGGED) {
		clt_warn("fi_cq_open needs attributes with a valid format");
		return -FI_EINVAL;
	}
	if (attr->wait_obj != FI_WAIT_NONE)
		return unsupported("a completion queue with a wait_obj other than FI_WAIT_NONE");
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
	cq = clt_alloc(sizeof(*cq));
	if (!cq || completions_init(&cq->queue, domain->locked)) {
		free(cq);
		return -FI_ENOMEM;
	}
	if (attr->format == FI_CQ_FORMAT_UNSPEC)
		attr->format = FI_CQ_FORMAT_CONTEXT;
	cq->fid = (struct fid_cq){ { FI_CLASS_CQ, context, &cq_fid_ops }, &cq_ops };
	cq->engines.lock.needed = domain->locked;
	cq->format = attr->format;
	cq->domain = domain;
	object_init(&cq->object, &domain->object);
	*result = &cq->fid;
	return 0;
}
