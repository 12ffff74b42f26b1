/*
 * The worker for libfabric providers. Its own argument is the provider's name. Under scripts/hosts,
 * BENCH_HOSTS may say what the network is for: "apart" puts the second rank on another host, "open"
 * only asks for it, and "quiet" gives each rank a peer there that has fallen silent.
 *
 * BENCH_ACCESS asks for RMA and atomics: "delivered" with FI_DELIVERY_COMPLETE, "plain" without.
 *
 * BENCH_ENDPOINT may be "connected", "datagram", "scalable" or "shared" (contexts). BENCH_WAIT may
 * be "blocking", for fi_cq_sread, or "one-core", which also puts both ranks on one CPU.
 *
 * BENCH_CALLS may be "iovecs", "wildcards", "multi-receive", "thread-safe", "auto-progress",
 * "device" or "two-queues" (FI_THREAD_COMPLETION, with a queue for each direction).
 */
#include <fcntl.h>
#include <rdma/fabric.h>
#include <rdma/fi_atomic.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "worker/access.h"
#include "worker/landing.h"
#include "worker/match.h"

struct transport {
	struct fid_ep *ep, *receiver; /* the same, unless it has contexts */
	struct fid_cq *cq, *send_cq;  /* the second only with two queues */
	fi_addr_t peer;
	size_t inject_size, in_flight, in_send_cq;
	bool blocks, calls_otherwise; /* than with one buffer on the host */
	uint64_t ignore;
	struct landing *landing;  /* with multi-receive buffers */
	struct fid_mr *on_device; /* all of device_memory() */
	struct fid *opened[10];   /* to close, from the last */
	size_t opened_count;
	struct fid_ep *named;
	struct fid_eq *eq;
	struct fid_av *av;
	struct fid_domain *domain;
	struct fid_fabric *fabric;
	struct fi_rma_iov target;
	struct memory exposed;
	struct fid_mr *mr;
	bool virtual_addresses;
};

#define MUST(call) must(call, #call)

static void must(ssize_t result, const char *call)
{
	if (result < 0)
		bench_fail("%s: %s", call, fi_strerror((int)-result));
}

static void fail_completion(struct transport *transport, ssize_t result)
{
	struct fi_cq_err_entry entry = { 0 };

	if (result == -FI_EAVAIL && fi_cq_readerr(transport->cq, &entry, 0) > 0)
		result = -entry.err;
	bench_fail("a transfer failed: %s", fi_strerror((int)-result));
}

static CLT_NOINLINE void read_send_queue(struct transport *transport)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t count = fi_cq_read(transport->send_cq, entries, WINDOW);

	if (count == -FI_EAGAIN)
		return;
	must(count, "a send");
	transport->in_send_cq -= (size_t)count;
	transport->in_flight -= (size_t)count;
}

CLT_INLINE void progress(struct transport *transport, bool blocks)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t count = blocks ? fi_cq_sread(transport->cq, entries, WINDOW, NULL, -1)
			       : fi_cq_read(transport->cq, entries, WINDOW);

	if (count > 0 && clt_unlikely(transport->landing))
		transport->in_flight -= landing_note(transport->landing, entries, (size_t)count);
	else if (count > 0)
		transport->in_flight -= (size_t)count;
	else if (clt_unlikely(count != -FI_EAGAIN))
		fail_completion(transport, count);
	else if (clt_unlikely(transport->in_send_cq))
		read_send_queue(transport);
}

CLT_INLINE bool must_retry(struct transport *transport, ssize_t result)
{
	if (clt_likely(result == 0))
		return false;
	if (result != -FI_EAGAIN)
		must(result, "posting a transfer");
	progress(transport, false);
	return true;
}

static void split(const void *buffer, size_t len, struct iovec pieces[PIECES])
{
	for (size_t i = 0; i < PIECES; i++)
		pieces[i] = (struct iovec){ (char *)buffer + len * i / PIECES,
					    len * (i + 1) / PIECES - len * i / PIECES };
}

/* Control words are on the host. A provider with FI_MR_HMEM takes no inject of device memory. */
static void post_with_device(struct transport *transport, bool sends, void *buffer, size_t len,
			     int tag)
{
	void *desc = tag == TAG_DATA ? fi_mr_desc(transport->on_device) : NULL;

	while (must_retry(transport, sends ? fi_tsend(transport->ep, buffer, len, desc,
						      transport->peer, tag, transport)
					   : fi_trecv(transport->receiver, buffer, len, desc,
						      FI_ADDR_UNSPEC, tag, 0, transport)))
		continue;
	transport->in_flight++;
}

static CLT_NOINLINE void send_otherwise(struct transport *transport, const void *buffer, size_t len,
					int tag)
{
	bool inject = transport->landing && len <= transport->inject_size;
	struct iovec pieces[PIECES];
	ssize_t result;

	if (transport->on_device) {
		post_with_device(transport, true, (void *)buffer, len, tag);
		return;
	}
	split(buffer, len, pieces);
	do {
		if (inject)
			result = fi_inject(transport->ep, buffer, len, transport->peer);
		else if (transport->landing)
			result = fi_send(transport->ep, buffer, len, NULL, transport->peer,
					 transport);
		else
			result = fi_tsendv(transport->ep, pieces, NULL, PIECES, transport->peer,
					   tag, transport);
	} while (must_retry(transport, result));
	transport->in_flight += !inject;
}

static CLT_NOINLINE void recv_otherwise(struct transport *transport, void *buffer, size_t len,
					int tag)
{
	struct iovec pieces[PIECES];

	if (transport->on_device) {
		post_with_device(transport, false, buffer, len, tag);
		return;
	}
	if (transport->landing) {
		transport->in_flight += 1 - landing_expect(transport->landing, buffer);
		return;
	}
	split(buffer, len, pieces);
	while (must_retry(transport, fi_trecvv(transport->receiver, pieces, NULL, PIECES,
					       FI_ADDR_UNSPEC, tag, 0, transport)))
		continue;
	transport->in_flight++;
}

CLT_INLINE bool calls_otherwise(const struct transport *transport)
{
	return clt_unlikely(transport->calls_otherwise);
}

CLT_INLINE void transport_send(struct transport *transport, const void *buffer, size_t len, int tag,
			       bool alone)
{
	bool inject = len <= transport->inject_size;
	ssize_t result;

	if (calls_otherwise(transport)) {
		send_otherwise(transport, buffer, len, tag);
		return;
	}
	do
		result = inject ? fi_tinject(transport->ep, buffer, len, transport->peer, tag)
				: fi_tsend(transport->ep, buffer, len, NULL, transport->peer, tag,
					   transport);
	while (must_retry(transport, result));
	if (!inject) {
		transport->in_flight++;
		transport->in_send_cq += transport->send_cq != NULL;
	}
}

CLT_INLINE void transport_recv(struct transport *transport, void *buffer, size_t len, int tag,
			       bool alone)
{
	ssize_t result;

	if (calls_otherwise(transport)) {
		recv_otherwise(transport, buffer, len, tag);
		return;
	}
	do
		result = fi_trecv(transport->receiver, buffer, len, NULL, FI_ADDR_UNSPEC, tag,
				  transport->ignore, transport);
	while (must_retry(transport, result));
	transport->in_flight++;
}

CLT_INLINE void transport_wait_until(struct transport *transport, size_t count)
{
	while (transport->in_flight > count)
		progress(transport, transport->blocks);
}

CLT_INLINE void transport_wait(struct transport *transport)
{
	transport_wait_until(transport, 0);
}

static char *transport_expose(const struct rank *rank, size_t len)
{
	struct transport *transport = rank->transport;
	struct fi_rma_iov mine = { .len = len };

	transport->exposed = memory_create(len);
	MUST(fi_mr_reg(transport->domain, transport->exposed.bytes, len,
		       FI_REMOTE_READ | FI_REMOTE_WRITE, 0, 1, 0, &transport->mr, NULL));
	mine.addr = transport->virtual_addresses ? (uintptr_t)transport->exposed.bytes : 0;
	mine.key = fi_mr_key(transport->mr);
	memcpy(&transport->target, rank_swap(rank, &mine, sizeof(mine)), sizeof(mine));
	return transport->exposed.bytes;
}

static void transport_conceal(const struct rank *rank)
{
	MUST(fi_close(&rank->transport->mr->fid));
	memory_destroy(&rank->transport->exposed);
}

CLT_INLINE void transport_access(struct transport *transport, enum pattern pattern, void *buffer,
				 size_t len)
{
	static const uint64_t one = 1;
	uint64_t addr = transport->target.addr, key = transport->target.key;
	struct fid_ep *ep = transport->ep;
	ssize_t result;

	do {
		if (pattern == PATTERN_WRITE)
			result = fi_write(ep, buffer, len, NULL, transport->peer, addr, key,
					  transport);
		else if (pattern == PATTERN_READ)
			result = fi_read(ep, buffer, len, NULL, transport->peer, addr, key,
					 transport);
		else
			result = fi_fetch_atomic(ep, &one, 1, NULL, buffer, NULL, transport->peer,
						 addr, key, FI_UINT64, FI_SUM, transport);
	} while (must_retry(transport, result));
	transport->in_flight++;
}

static bool hosts_are(const char *use)
{
	return is_set("BENCH_HOSTS", use);
}

static bool endpoint_is(const char *kind)
{
	return is_set("BENCH_ENDPOINT", kind);
}

static void move_to_second_host(void)
{
	int host = open("/run/netns/10.77.0.2", O_RDONLY | O_CLOEXEC);

	if (host < 0 || setns(host, CLONE_NEWNET))
		bench_fail("this interface needs two hosts: run it under scripts/hosts");
	close(host);
}

/* ofi_rxm over a provider is listed before the provider's own endpoint, and is slower. */
static struct fi_info *first_unlayered(struct fi_info *list)
{
	struct fi_info *info = list;

	while (info && strchr(info->fabric_attr->prov_name, ';'))
		info = info->next;
	if (!info)
		exit(WORKER_UNAVAILABLE);
	info = fi_dupinfo(info);
	fi_freeinfo(list);
	return info;
}

/* Asks for as little as the loops need, so that every provider can take its quickest path. */
static struct fi_info *find_provider(const char *name)
{
	struct fi_info *hints = fi_allocinfo(), *info;
	const char *access = getenv("BENCH_ACCESS");
	int result;

	if (!hints)
		bench_fail("out of memory");
	hints->caps = FI_TAGGED | (getenv("BENCH_HOSTS") ? FI_REMOTE_COMM : 0);
	/* Only then does cleat leave the network shut. libfabric 1.17's shm lacks this bit. */
	if (!getenv("BENCH_HOSTS") && !strcmp(name, "cleat"))
		hints->caps |= FI_LOCAL_COMM;
	if (calls_use("multi-receive"))
		hints->caps |= FI_MSG | FI_MULTI_RECV;
	if (access)
		hints->caps |= FI_RMA | FI_ATOMIC;
	if (access && !strcmp(access, "delivered"))
		hints->tx_attr->op_flags = FI_DELIVERY_COMPLETE;
	hints->ep_attr->type = endpoint_is("connected")  ? FI_EP_MSG
			       : endpoint_is("datagram") ? FI_EP_DGRAM
							 : FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = calls_use("thread-safe")  ? FI_THREAD_SAFE
					: calls_use("two-queues") ? FI_THREAD_COMPLETION
								  : FI_THREAD_DOMAIN;
	if (calls_use("auto-progress"))
		hints->domain_attr->data_progress = FI_PROGRESS_AUTO;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	if (calls_use("device")) {
		hints->caps |= FI_HMEM;
		hints->domain_attr->mr_mode |= FI_MR_HMEM;
	}
	if (endpoint_is("shared"))
		hints->ep_attr->tx_ctx_cnt = hints->ep_attr->rx_ctx_cnt = FI_SHARED_CONTEXT;
	hints->fabric_attr->prov_name = strdup(name);
	result = fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints,
			    &info);
	fi_freeinfo(hints);
	if (result == -FI_ENODATA)
		exit(WORKER_UNAVAILABLE);
	must(result, "fi_getinfo");
	return first_unlayered(info);
}

#define OPEN(call, object)                                                                         \
	(MUST(call), transport->opened[transport->opened_count++] = &(object)->fid)

static void open_domain(struct transport *transport, struct fi_info *info)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = 2 };

	transport->blocks = getenv("BENCH_WAIT");
	cq_attr.wait_obj = transport->blocks ? FI_WAIT_UNSPEC : FI_WAIT_NONE;
	OPEN(fi_fabric(info->fabric_attr, &transport->fabric, NULL), transport->fabric);
	OPEN(fi_domain(transport->fabric, info, &transport->domain, NULL), transport->domain);
	OPEN(fi_cq_open(transport->domain, &cq_attr, &transport->cq, NULL), transport->cq);
	if (calls_use("two-queues"))
		OPEN(fi_cq_open(transport->domain, &cq_attr, &transport->send_cq, NULL),
		     transport->send_cq);
	OPEN(fi_av_open(transport->domain, &av_attr, &transport->av, NULL), transport->av);
	transport->inject_size = info->tx_attr->inject_size;
	transport->virtual_addresses = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR;
}

/* A libfabric that was built without CUDA may offer FI_HMEM all the same. */
static void register_device_memory(struct transport *transport)
{
	const struct fi_mr_attr attr = { .mr_iov = &(struct iovec){ device_memory(),
								    DEVICE_MEMORY_SIZE },
					 .iov_count = 1,
					 .access = FI_SEND | FI_RECV,
					 .iface = FI_HMEM_CUDA,
					 .device.cuda = device_number() };
	int result = fi_mr_regattr(transport->domain, &attr, 0, &transport->on_device);

	if (result == -FI_ENOSYS)
		exit(WORKER_UNAVAILABLE);
	OPEN(result, transport->on_device);
}

static void enable(struct transport *transport, struct fid_ep *ep, uint64_t directions)
{
	if (transport->send_cq && directions & FI_TRANSMIT) {
		MUST(fi_ep_bind(ep, &transport->send_cq->fid, FI_TRANSMIT));
		directions &= ~FI_TRANSMIT;
	}
	if (directions)
		MUST(fi_ep_bind(ep, &transport->cq->fid, directions));
	MUST(fi_enable(ep));
}

static void open_plain(struct transport *transport, struct fi_info *info)
{
	struct fid_stx *stx = NULL;

	if (endpoint_is("shared")) {
		OPEN(fi_stx_context(transport->domain, info->tx_attr, &stx, NULL), stx);
		OPEN(fi_srx_context(transport->domain, info->rx_attr, &transport->receiver, NULL),
		     transport->receiver);
	}
	OPEN(fi_endpoint(transport->domain, info, &transport->ep, NULL), transport->ep);
	MUST(fi_ep_bind(transport->ep, transport->eq ? &transport->eq->fid : &transport->av->fid,
			0));
	if (stx) {
		MUST(fi_ep_bind(transport->ep, &stx->fid, 0));
		MUST(fi_ep_bind(transport->ep, &transport->receiver->fid, 0));
	} else {
		transport->receiver = transport->ep;
	}
	enable(transport, transport->ep, FI_TRANSMIT | FI_RECV);
	transport->named = transport->ep;
}

static void open_scalable(struct transport *transport, struct fi_info *info)
{
	OPEN(fi_scalable_ep(transport->domain, info, &transport->named, NULL), transport->named);
	MUST(fi_scalable_ep_bind(transport->named, &transport->av->fid, 0));
	OPEN(fi_tx_context(transport->named, 0, NULL, &transport->ep, NULL), transport->ep);
	OPEN(fi_rx_context(transport->named, 0, NULL, &transport->receiver, NULL),
	     transport->receiver);
	enable(transport, transport->ep, FI_TRANSMIT);
	enable(transport, transport->receiver, FI_RECV);
	MUST(fi_enable(transport->named));
}

static void open_endpoint(struct transport *transport, struct fi_info *info)
{
	open_domain(transport, info);
	(endpoint_is("scalable") ? open_scalable : open_plain)(transport, info);
}

static void *swap_names(struct fid *own, const struct rank *rank)
{
	char name[256];
	size_t len = sizeof(name);

	MUST(fi_getname(own, name, &len));
	return rank_swap(rank, name, len);
}

static void meet_peer(struct transport *transport, const struct rank *rank)
{
	if (fi_av_insert(transport->av, swap_names(&transport->named->fid, rank), 1,
			 &transport->peer, 0, NULL) != 1)
		bench_fail("the other rank's address was refused");
}

static struct fi_info *await_event(struct transport *transport)
{
	struct fi_eq_cm_entry entry;
	uint32_t event;

	MUST(fi_eq_sread(transport->eq, &event, &entry, sizeof(entry), -1, 0));
	return entry.info;
}

/* The first rank calls the second. */
static void connect_ranks(struct transport *transport, struct fi_info *info,
			  const struct rank *rank)
{
	struct fi_eq_attr attr = { .wait_obj = FI_WAIT_UNSPEC };
	struct fid_pep *pep;
	void *other;

	open_domain(transport, info);
	OPEN(fi_eq_open(transport->fabric, &attr, &transport->eq, NULL), transport->eq);
	OPEN(fi_passive_ep(transport->fabric, info, &pep, NULL), pep);
	MUST(fi_pep_bind(pep, &transport->eq->fid, 0));
	MUST(fi_listen(pep));
	other = swap_names(&pep->fid, rank);
	info = rank->index ? await_event(transport) : fi_dupinfo(info);
	open_plain(transport, info);
	fi_freeinfo(info);
	MUST(rank->index ? fi_accept(transport->ep, NULL, 0)
			 : fi_connect(transport->ep, other, NULL, 0));
	await_event(transport);
}

static void close_endpoint(struct transport *transport)
{
	while (transport->opened_count)
		MUST(fi_close(transport->opened[--transport->opened_count]));
}

static double process_time_ns(void)
{
	struct timespec time;

	clock_gettime(CLOCK_PROCESS_CPUTIME_ID, &time);
	return (double)time.tv_sec * 1e9 + (double)time.tv_nsec;
}

/* The provider's threads count too. The traffic before it leaves the link as busy as it gets. */
static double measure_blocked(const struct rank *rank, const struct point *point)
{
	const unsigned silence_us = 200000;
	uint64_t start;
	double used;

	measure_messages(rank, &(struct point){ .size = 8, .budget_ns = point->budget_ns / 8 });
	if (rank->index) {
		usleep(silence_us);
		send_word(rank->transport, 0);
		return 0;
	}
	start = bench_now_ns();
	used = process_time_ns();
	recv_word(rank->transport);
	return (process_time_ns() - used) / (double)(bench_now_ns() - start) * 100;
}

static _Noreturn void be_quiet_peer(struct rank *rank)
{
	struct transport transport = { 0 };
	char byte;

	alarm(0);
	move_to_second_host();
	open_endpoint(&transport, find_provider(rank->argv[4]));
	meet_peer(&transport, rank);
	send_word(&transport, recv_word(&transport));
	while (read(rank->sibling, &byte, 1) > 0)
		continue;
	_exit(0);
}

int main(int argc, char **argv)
{
	static measure_fn *const patterns[PATTERN_COUNT] = {
		MESSAGE_PATTERNS, MATCH_PATTERNS, ACCESS_PATTERNS,
		[PATTERN_RESIDENT] = measure_resident, [PATTERN_BLOCKED] = measure_blocked
	};
	struct rank rank = rank_fork(argc, argv, 1);
	struct transport transport = { 0 };
	struct rank quiet = rank;
	struct fi_info *info;

	if (hosts_are("apart") && rank.index)
		move_to_second_host();
	if (hosts_are("quiet") && (quiet = rank_fork(argc, argv, 1)).index) {
		close(rank.sibling);
		be_quiet_peer(&quiet);
	}
	/* Forking has pinned it afresh. */
	bench_pin(
		(int)strtol(argv[is_set("BENCH_WAIT", "one-core") ? 2 : 2 + rank.index], NULL, 10));
	if (calls_use("device"))
		device_start(rank.index);
	info = find_provider(argv[4]);
	rank.transport = &transport;
	rank.resident_base = resident_bytes();
	if (endpoint_is("connected"))
		connect_ranks(&transport, info, &rank);
	else
		open_endpoint(&transport, info);
	if (hosts_are("quiet")) {
		meet_peer(&transport, &quiet);
		send_word(&transport, 0);
		recv_word(&transport);
	}
	if (!endpoint_is("connected"))
		meet_peer(&transport, &rank);
	transport.calls_otherwise =
		calls_use("iovecs") || calls_use("multi-receive") || calls_use("device");
	if (calls_use("device"))
		register_device_memory(&transport);
	transport.ignore = calls_use("wildcards") ? UINT32_MAX : 0;
	if (calls_use("multi-receive"))
		transport.landing = landing_open(transport.receiver);
	rank_serve(&rank, patterns);
	close_endpoint(&transport);
	free(transport.landing);
	fi_freeinfo(info);
	return rank_join(&rank);
}
