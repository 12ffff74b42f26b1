/*
 * The worker for libfabric providers. Its own argument is the provider's name. Under scripts/hosts,
 * BENCH_HOSTS may say what the network is for: "apart" puts the second rank on another host, "open"
 * only asks for it, and "quiet" gives each rank a peer there that has fallen silent.
 */
#include <fcntl.h>
#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_tagged.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "worker/match.h"

struct transport {
	struct fid_ep *ep;
	struct fid_cq *cq;
	fi_addr_t peer;
	size_t inject_size, in_flight;
	struct fid_av *av;
	struct fid_domain *domain;
	struct fid_fabric *fabric;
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

CLT_INLINE void progress(struct transport *transport)
{
	struct fi_cq_tagged_entry entries[WINDOW];
	ssize_t count = fi_cq_read(transport->cq, entries, WINDOW);

	if (count > 0)
		transport->in_flight -= (size_t)count;
	else if (clt_unlikely(count != -FI_EAGAIN))
		fail_completion(transport, count);
}

CLT_INLINE bool must_retry(struct transport *transport, ssize_t result)
{
	if (clt_likely(result == 0))
		return false;
	if (result != -FI_EAGAIN)
		must(result, "posting a transfer");
	progress(transport);
	return true;
}

CLT_INLINE void transport_send(struct transport *transport, const void *buffer, size_t len, int tag,
			       bool alone)
{
	bool inject = len <= transport->inject_size;
	ssize_t result;

	do
		result = inject ? fi_tinject(transport->ep, buffer, len, transport->peer, tag)
				: fi_tsend(transport->ep, buffer, len, NULL, transport->peer, tag,
					   transport);
	while (must_retry(transport, result));
	if (!inject)
		transport->in_flight++;
}

CLT_INLINE void transport_recv(struct transport *transport, void *buffer, size_t len, int tag,
			       bool alone)
{
	ssize_t result;

	do
		result = fi_trecv(transport->ep, buffer, len, NULL, FI_ADDR_UNSPEC, tag, 0,
				  transport);
	while (must_retry(transport, result));
	transport->in_flight++;
}

CLT_INLINE void transport_wait_until(struct transport *transport, size_t count)
{
	while (transport->in_flight > count)
		progress(transport);
}

CLT_INLINE void transport_wait(struct transport *transport)
{
	transport_wait_until(transport, 0);
}

static bool hosts_are(const char *use)
{
	const char *chosen = getenv("BENCH_HOSTS");

	return chosen && !strcmp(chosen, use);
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
	int result;

	if (!hints)
		bench_fail("out of memory");
	hints->caps = FI_TAGGED | (getenv("BENCH_HOSTS") ? FI_REMOTE_COMM : FI_LOCAL_COMM);
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = FI_ORDER_SAS;
	hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->mr_mode = FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->fabric_attr->prov_name = strdup(name);
	result = fi_getinfo(FI_VERSION(FI_MAJOR_VERSION, FI_MINOR_VERSION), NULL, NULL, 0, hints,
			    &info);
	fi_freeinfo(hints);
	if (result == -FI_ENODATA)
		exit(WORKER_UNAVAILABLE);
	must(result, "fi_getinfo");
	return first_unlayered(info);
}

static void open_endpoint(struct transport *transport, struct fi_info *info)
{
	struct fi_cq_attr cq_attr = { .format = FI_CQ_FORMAT_TAGGED, .wait_obj = FI_WAIT_NONE };
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE, .count = 2 };

	MUST(fi_fabric(info->fabric_attr, &transport->fabric, NULL));
	MUST(fi_domain(transport->fabric, info, &transport->domain, NULL));
	MUST(fi_cq_open(transport->domain, &cq_attr, &transport->cq, NULL));
	MUST(fi_av_open(transport->domain, &av_attr, &transport->av, NULL));
	MUST(fi_endpoint(transport->domain, info, &transport->ep, NULL));
	MUST(fi_ep_bind(transport->ep, &transport->cq->fid, FI_TRANSMIT | FI_RECV));
	MUST(fi_ep_bind(transport->ep, &transport->av->fid, 0));
	MUST(fi_enable(transport->ep));
	transport->inject_size = info->tx_attr->inject_size;
}

static void meet_peer(struct transport *transport, const struct rank *rank)
{
	char name[256];
	size_t len = sizeof(name);

	MUST(fi_getname(&transport->ep->fid, name, &len));
	if (fi_av_insert(transport->av, rank_swap(rank, name, len), 1, &transport->peer, 0, NULL) !=
	    1)
		bench_fail("the other rank's address was refused");
}

static void close_endpoint(struct transport *transport)
{
	MUST(fi_close(&transport->ep->fid));
	MUST(fi_close(&transport->av->fid));
	MUST(fi_close(&transport->cq->fid));
	MUST(fi_close(&transport->domain->fid));
	MUST(fi_close(&transport->fabric->fid));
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
		MESSAGE_PATTERNS, MATCH_PATTERNS, [PATTERN_RESIDENT] = measure_resident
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
	bench_pin((int)strtol(argv[2 + rank.index], NULL, 10));
	info = find_provider(argv[4]);
	rank.transport = &transport;
	rank.resident_base = resident_bytes();
	open_endpoint(&transport, info);
	if (hosts_are("quiet")) {
		meet_peer(&transport, &quiet);
		send_word(&transport, 0);
		recv_word(&transport);
	}
	meet_peer(&transport, &rank);
	rank_serve(&rank, patterns);
	close_endpoint(&transport);
	fi_freeinfo(info);
	return rank_join(&rank);
}
