#include "fuzz/mock.h"

#include <bsd/sys/queue.h>
#include <pthread.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <rdma/providers/fi_prov.h>
#include <stdlib.h>
#include <string.h>

#include "base/util.h"

enum {
	IOV_LIMIT = 4
};

struct work {
	TAILQ_ENTRY(work) node;
	struct iovec iov[IOV_LIMIT];
	size_t count, len;
	void *context;
	int error;
};

TAILQ_HEAD(work_list, work);

/* There is one endpoint at a time. */
static struct work_list receives = TAILQ_HEAD_INITIALIZER(receives);
static struct work_list landings = TAILQ_HEAD_INITIALIZER(landings);
static struct work_list finished = TAILQ_HEAD_INITIALIZER(finished);
static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;

bool (*mock_on_send)(const void *bytes, size_t len);

static void put(struct work_list *list, struct work *work)
{
	pthread_mutex_lock(&lock);
	TAILQ_INSERT_TAIL(list, work, node);
	pthread_mutex_unlock(&lock);
}

/* The oldest, or the one with that context. */
static struct work *take(struct work_list *list, const void *context)
{
	struct work *work;

	pthread_mutex_lock(&lock);
	TAILQ_FOREACH (work, list, node)
		if (!context || work->context == context)
			break;
	if (work)
		TAILQ_REMOVE(list, work, node);
	pthread_mutex_unlock(&lock);
	return work;
}

/* It reads every byte, so that AddressSanitizer checks them. */
static ssize_t post(struct work_list *list, const struct iovec *iov, size_t count, void *context)
{
	struct work *work = calloc(1, sizeof(*work));

	*work = (struct work){ .count = count, .context = context };
	for (size_t i = 0; i < count; i++) {
		if (list == &finished)
			free(memcpy(malloc(iov[i].iov_len + 1), iov[i].iov_base, iov[i].iov_len));
		work->iov[i] = iov[i];
		work->len += iov[i].iov_len;
	}
	put(list, work);
	return 0;
}

bool mock_deliver(const void *bytes, size_t len)
{
	struct work *work = take(&receives, NULL);

	if (!work)
		return false;
	work->len = clt_min(work->len, len);
	memcpy(work->iov[0].iov_base, bytes, work->len);
	put(&finished, work);
	return true;
}

bool mock_land(size_t shortfall)
{
	struct work *work = take(&landings, NULL);

	if (!work)
		return false;
	for (size_t i = 0; i < work->count; i++)
		memset(work->iov[i].iov_base, 1, work->iov[i].iov_len);
	work->len -= clt_min(work->len, shortfall);
	put(&finished, work);
	return true;
}

static ssize_t post_receive(struct fid_ep *ep, void *buf, size_t len, void *desc, fi_addr_t from,
			    void *context)
{
	return post(&receives, &(struct iovec){ buf, len }, 1, context);
}

static ssize_t post_send(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			 fi_addr_t to, void *context)
{
	return mock_on_send(iov->iov_base, iov->iov_len) ? post(&finished, iov, count, context)
							 : -FI_ECONNRESET;
}

static ssize_t post_landing(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			    fi_addr_t from, uint64_t tag, uint64_t ignore, void *context)
{
	return post(&landings, iov, count, context);
}

static ssize_t post_delivery(struct fid_ep *ep, const struct iovec *iov, void **desc, size_t count,
			     fi_addr_t to, uint64_t tag, void *context)
{
	return post(&finished, iov, count, context);
}

static ssize_t cancel(struct fid *ep, void *context)
{
	struct work *work = take(&landings, context);

	if (work) {
		work->error = FI_ECANCELED;
		put(&finished, work);
	}
	return 0;
}

static ssize_t read_error(struct fid_cq *cq, struct fi_cq_err_entry *entry, uint64_t flags)
{
	struct work *work = take(&finished, NULL);

	if (!work)
		return -FI_EAGAIN;
	*entry = (struct fi_cq_err_entry){ work->context, .len = work->len, .err = work->error };
	free(work);
	return 1;
}

/* 0 if a success comes next. */
static ssize_t state_of_queue(void)
{
	const struct work *first;
	ssize_t state;

	pthread_mutex_lock(&lock);
	first = TAILQ_FIRST(&finished);
	/* NOLINTNEXTLINE(clang-analyzer-unix.Malloc): it cannot follow TAILQ_REMOVE. */
	state = !first ? -FI_EAGAIN : first->error ? -FI_EAVAIL : 0;
	pthread_mutex_unlock(&lock);
	return state;
}

static ssize_t read_queue(struct fid_cq *cq, void *entries, size_t count)
{
	struct fi_cq_msg_entry *entry = entries;
	struct fi_cq_err_entry whole;
	size_t read = 0;

	for (; read < count; read++) {
		ssize_t state = state_of_queue();

		if (state || read_error(cq, &whole, 0) != 1)
			return read ? (ssize_t)read : state;
		entry[read] = (struct fi_cq_msg_entry){ whole.op_context, 0, whole.len };
	}
	return (ssize_t)read;
}

static int succeed(void)
{
	return 0;
}

static int close_endpoint(struct fid *ep)
{
	struct work *work;

	while ((work = take(&receives, NULL)) || (work = take(&landings, NULL)) ||
	       (work = take(&finished, NULL)))
		free(work);
	return 0;
}

static int get_name(struct fid *ep, void *name, size_t *len)
{
	memset(name, 1, *len = MOCK_NAME_SIZE);
	return 0;
}

static int insert(struct fid_av *av, const void *names, size_t count, fi_addr_t *addrs,
		  uint64_t flags, void *context)
{
	*addrs = 0;
	return 1;
}

static struct fi_ops plain = { sizeof(plain), .close = (void *)succeed };

static int open_av(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
		   void *context)
{
	static struct fi_ops_av ops = { sizeof(ops), .insert = insert, .remove = (void *)succeed };
	static struct fid_av av = { { .ops = &plain }, &ops };

	*opened = &av;
	return 0;
}

static int open_cq(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **opened,
		   void *context)
{
	static struct fi_ops_cq ops = { sizeof(ops), .read = read_queue, .readerr = read_error };
	static struct fid_cq cq = { { .ops = &plain }, &ops };

	*opened = &cq;
	return attr->wait_obj == FI_WAIT_NONE ? 0 : -FI_ENOSYS;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
			 void *context)
{
	static struct fi_ops own = { sizeof(own), close_endpoint, (void *)succeed,
				     .control = (void *)succeed };
	static struct fi_ops_ep ops = { sizeof(ops), .cancel = cancel };
	static struct fi_ops_cm cm = { sizeof(cm), .getname = get_name };
	static struct fi_ops_msg msg = { sizeof(msg), .recv = post_receive, .sendv = post_send };
	static struct fi_ops_tagged tagged = { sizeof(tagged), .recvv = post_landing,
					       .sendv = post_delivery };
	static struct fid_ep ep = { { .ops = &own }, &ops, &cm, &msg, .tagged = &tagged };

	*opened = &ep;
	return 0;
}

static int register_memory(struct fid *domain, const void *buf, size_t len, uint64_t access,
			   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **opened,
			   void *context)
{
	static struct fid_mr mr = { .fid.ops = &plain };

	*opened = &mr;
	return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
		       void *context)
{
	static struct fi_ops_domain ops = { sizeof(ops), open_av, open_cq,
					    .endpoint = open_endpoint };
	static struct fi_ops_mr mr = { sizeof(mr), .reg = register_memory };
	static struct fid_domain domain = { { .ops = &plain }, &ops, &mr };

	*opened = &domain;
	return 0;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context)
{
	static struct fi_ops_fabric ops = { sizeof(ops), .domain = open_domain };
	static struct fid_fabric fabric = { .fid.ops = &plain, .ops = &ops };

	*opened = &fabric;
	return 0;
}

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **found)
{
	struct fi_info *info = *found = fi_allocinfo();

	info->caps = FI_MSG | FI_TAGGED | FI_REMOTE_COMM;
	info->ep_attr->max_msg_size = SIZE_MAX;
	info->tx_attr->iov_limit = info->rx_attr->iov_limit = IOV_LIMIT;
	info->domain_attr->name = strdup("mock");
	info->fabric_attr->name = strdup("mock");
	return 0;
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	static struct fi_provider provider = { .name = "mock",
					       .getinfo = get_info,
					       .fabric = open_fabric };

	provider.fi_version = fi_version();
	return &provider;
}
