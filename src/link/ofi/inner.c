#include "link/ofi/inner.h"

#include <cleat/cache.h>
#include <rdma/fi_cm.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

#include "backends/verbs_fork.h"
#include "base/assert.h"
#include "base/log.h"
#include "base/sys.h"
#include "ipc/socket.h"
#include "link/ofi/devices.h"
#include "link/sockaddr.h"

/* Neither is in libfabric's public headers. Both have had these values since before 1.17. */
#define GETINFO_HIDDEN (1ULL << 60) /* also list the providers that FI_PROVIDER leaves out */
#define MR_NOCACHE (1ULL << 60)     /* pass by the provider's own cache */

/*
 * Below this, efa turns the device's RDMA off or aborts. Nothing later is asked for, since
 * libfabric passes over a provider that was built for less, as a vendor's may be.
 */
#define API_VERSION FI_VERSION(1, 18)
#define RXM_SUFFIX ";ofi_rxm"

enum {
	MESSAGE_NEEDED = 512 * CLT_KIB,
	CQ_SIZE = 4096,
	COPIES_AFTER_UNCACHED = 256,
};

/* What is being looked for. */
struct query {
	const char *provider, *domain; /* domain may be NULL */
	struct address source;         /* inner_len is 0 if any will do */
	bool (*allows_tcp_on)(const char *interface, const struct sockaddr *address);
	char failure[128]; /* why the last entry that was tried did not open */
};

static bool is_provider(const struct fi_info *info, const char *name)
{
	const char *found = info->fabric_attr->prov_name;
	size_t len = strlen(name);

	return !strncasecmp(found, name, len) && (!found[len] || !strcmp(found + len, RXM_SUFFIX));
}

static bool is_tcp(const struct fi_info *info)
{
	return is_provider(info, "tcp") || is_provider(info, "net");
}

static bool has_socket_name(const struct fi_info *info)
{
	return info->addr_format == FI_SOCKADDR || info->addr_format == FI_SOCKADDR_IN ||
	       info->addr_format == FI_SOCKADDR_IN6;
}

static bool fits(const struct fi_info *info, const struct query *query)
{
	const struct address *source = &query->source;

	if (!is_provider(info, query->provider) || is_provider(info, "cleat") ||
	    (query->domain && strcmp(info->domain_attr->name, query->domain) != 0))
		return false;
	/* As a hint, the size would be all that was granted. */
	if (info->ep_attr->max_msg_size < MESSAGE_NEEDED)
		return false;
	/* verbs lists each port by its InfiniBand address too, which ours has no room for. */
	if (info->src_addrlen > sizeof(source->inner))
		return false;
	if (!has_socket_name(info))
		return !source->inner_len && info->caps & FI_REMOTE_COMM;
	if (!info->src_addr || (source->inner_len && source->inner_len != info->src_addrlen))
		return false;
	if (source->inner_len && !socket_is_any(source->inner))
		return socket_same_host(source->inner, info->src_addr);
	if (query->domain)
		return true;
	return socket_is_routable(info->src_addr) &&
	       (!is_tcp(info) || !query->allows_tcp_on ||
		query->allows_tcp_on(info->domain_attr->name, info->src_addr));
}

static bool is_layered(const struct fi_info *info)
{
	return strchr(info->fabric_attr->prov_name, ';');
}

/*
 * A provider's own reliable endpoint is faster than ofi_rxm over it, but is listed later. Every cxi
 * or efa device reaches every other. Those with IP addresses may lead to different networks, so all
 * ranks take the first.
 */
static unsigned merit_of(const struct fi_info *info)
{
	return 2 * !is_layered(info) +
	       (!has_socket_name(info) && device_is_near(info->domain_attr->name));
}

/* Of the best entries, it gives the one with the fewest endpoints on this host. NULL if none fits.
 */
static struct fi_info **choose(struct inner *inner, struct fi_info **list,
			       const struct query *query)
{
	struct fi_info **best = NULL, **entry;
	unsigned merit = 0;

	for (entry = list; *entry; entry = &(*entry)->next) {
		if (fits(*entry, query) && (!best || merit_of(*entry) > merit)) {
			best = entry;
			merit = merit_of(*entry);
		}
	}
	if (!best || has_socket_name(*best))
		return best;
	for (unsigned turn = 0;; turn++) {
		for (entry = best; *entry; entry = &(*entry)->next) {
			if (entry != best && (!fits(*entry, query) || merit_of(*entry) < merit))
				continue;
			inner->turn = device_take_turn((*entry)->domain_attr->name, turn);
			if (inner->turn != -EADDRINUSE)
				return entry;
		}
	}
}

static struct fi_info *look_up(const struct query *query)
{
	struct fi_tx_attr tx = { .msg_order = FI_ORDER_SAS };
	struct fi_rx_attr rx = { .msg_order = FI_ORDER_SAS };
	struct fi_ep_attr ep = { .type = FI_EP_RDM };
	struct fi_domain_attr domain = {
		.threading = FI_THREAD_DOMAIN,
		.data_progress = FI_PROGRESS_MANUAL,
		.resource_mgmt = FI_RM_ENABLED,
		.mr_mode = FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY |
			   FI_MR_ENDPOINT,
	};
	struct fi_fabric_attr fabric = { .prov_name = (char *)query->provider };
	/* Otherwise efa opens libfabric's shm too, with its file and its signal handlers. */
	uint64_t reach = strcasecmp(query->provider, "efa") ? 0 : FI_REMOTE_COMM;
	const struct fi_info hints = { .caps = FI_MSG | FI_TAGGED | reach,
				       .mode = FI_CONTEXT | FI_CONTEXT2,
				       .tx_attr = &tx,
				       .rx_attr = &rx,
				       .ep_attr = &ep,
				       .domain_attr = &domain,
				       .fabric_attr = &fabric };
	struct fi_info *list, *sized = libfabric.dupinfo(&hints);
	uint32_t version = clt_min(API_VERSION, libfabric.version());

	if (!sized || libfabric.getinfo(version, NULL, NULL, GETINFO_HIDDEN, sized, &list))
		list = NULL;
	libfabric.freeinfo(sized);
	return list;
}

/* efa refuses the flag, and keeps no cache for a user that registers its own buffers. */
int inner_register(struct inner *inner, void *addr, size_t len, unsigned access, struct fid_mr **mr)
{
	uint64_t uses = FI_SEND | (access & CLEAT_WRITE ? FI_RECV : 0), key;
	uint64_t flags = is_provider(inner->info, "efa") ? 0 : MR_NOCACHE;
	size_t key_size = inner->info->domain_attr->mr_key_size;
	int error = clt_random(&key, sizeof(key));

	if (key_size < sizeof(key))
		key &= (1ULL << 8 * key_size) - 1;
	return error ? error : fi_mr_reg(inner->domain, addr, len, uses, 0, key, flags, mr, NULL);
}

static int register_region(void *context, void *addr, size_t len, unsigned access, void **handle)
{
	struct inner *inner = context;
	int error = inner_register(inner, addr, len, access, (struct fid_mr **)handle);

	inner->has_missed = true;
	if (error || !(is_provider(inner->info, "verbs") || is_provider(inner->info, "efa")))
		return error;
	return verbs_show_to_children(addr, len);
}

static void deregister_region(void *inner, void *handle)
{
	fi_close(handle);
}

static int open_cache(struct inner *inner)
{
	const struct cleat_cache_attr attr = {
		.backend = { .reg = register_region, .dereg = deregister_region, .context = inner }
	};

	return inner->registers ? cleat_cache_open(&attr, &inner->cache) : 0;
}

static void note_miss(struct inner *inner)
{
	struct cleat_cache_stats stats = { 0 };
	uint64_t uncached = 0;

	cleat_cache_stats(inner->cache, &stats);
	for (size_t i = 0; i < CLT_COUNT(stats.uncached); i++)
		uncached += stats.uncached[i];
	if (uncached != inner->uncached)
		inner->copies_due = COPIES_AFTER_UNCACHED;
	inner->uncached = uncached;
	inner->has_missed = false;
}

int inner_hold(struct inner *inner, struct iovec buffer, unsigned access,
	       struct cleat_region **region)
{
	int error = cleat_cache_get(inner->cache, buffer.iov_base, buffer.iov_len, access, region);

	if (inner->has_missed)
		note_miss(inner);
	return error;
}

static int open_queue(struct inner *inner)
{
	struct fi_cq_attr attr = { .size = CQ_SIZE,
				   .format = FI_CQ_FORMAT_MSG,
				   .wait_obj = FI_WAIT_FD };

	if (!fi_cq_open(inner->domain, &attr, &inner->cq, NULL))
		return fi_control(&inner->cq->fid, FI_GETWAIT, &inner->wait_fd);
	inner->wait_fd = -1;
	attr.wait_obj = FI_WAIT_NONE;
	return fi_cq_open(inner->domain, &attr, &inner->cq, NULL);
}

static int open_endpoint(struct inner *inner)
{
	struct fi_av_attr av_attr = { .type = FI_AV_TABLE };
	size_t len = sizeof(inner->name.inner);
	int error = fi_av_open(inner->domain, &av_attr, &inner->av, NULL);

	if (!error)
		error = fi_endpoint(inner->domain, inner->info, &inner->ep, NULL);
	if (!error)
		error = fi_ep_bind(inner->ep, &inner->av->fid, 0);
	if (!error)
		error = fi_ep_bind(inner->ep, &inner->cq->fid, FI_TRANSMIT | FI_RECV);
	if (!error)
		error = fi_enable(inner->ep);
	if (!error)
		error = fi_getname(&inner->ep->fid, inner->name.inner, &len);
	inner->name.inner_len = len;
	return error;
}

static int open_objects(struct inner *inner)
{
	int error = libfabric.fabric(inner->info->fabric_attr, &inner->fabric, NULL);

	if (error == -FI_EINVAL && is_layered(inner->info) && getenv("FI_PROVIDER"))
		clt_warn("FI_PROVIDER hides the provider under %s: add \"%.*s;cleat\" to it",
			 inner->info->fabric_attr->prov_name,
			 (int)strcspn(inner->info->fabric_attr->prov_name, ";"),
			 inner->info->fabric_attr->prov_name);
	if (!error)
		error = fi_domain(inner->fabric, inner->info, &inner->domain, NULL);
	if (!error)
		error = open_queue(inner);
	if (!error)
		error = open_endpoint(inner);
	return error ? error : open_cache(inner);
}

/* Takes the entry. */
static int try_entry(struct inner *inner, struct fi_info *info, struct query *query)
{
	int error;

	inner->info = info;
	inner->is_tcp = is_tcp(info);
	/* cxi does not ask. Its sends and receives ignore descriptors, and map each buffer anew. */
	inner->registers = info->domain_attr->mr_mode & FI_MR_LOCAL;
	inner->is_rxm = is_layered(info);
	inner->removal_ends_ops = inner->is_rxm || is_provider(info, "efa");
	inner->has_socket_name = has_socket_name(info);
	if (query->source.inner_len)
		socket_set_port(info->src_addr, query->source.id);
	error = open_objects(inner);
	if (!error) {
		clt_info("other hosts are reached through %s on %s", info->fabric_attr->prov_name,
			 info->domain_attr->name);
		return 0;
	}
	snprintf(query->failure, sizeof(query->failure), "cannot open %s on %s: %s",
		 info->fabric_attr->prov_name, info->domain_attr->name, libfabric.strerror(-error));
	clt_warn("%s", query->failure);
	inner_stop(inner);
	inner_close(inner);
	return error;
}

/* A device may be broken. What fails tcp is a shortage, and no reason to take another interface. */
static int try_provider(struct inner *inner, struct query *query)
{
	struct fi_info *list = look_up(query), **entry;
	int error = -FI_ENODATA;
	bool may_go_on = true;

	while (may_go_on && (entry = choose(inner, &list, query))) {
		struct fi_info *info = *entry;

		*entry = info->next;
		info->next = NULL;
		may_go_on = !is_tcp(info);
		error = try_entry(inner, info, query);
		may_go_on &= error && error != -FI_EADDRINUSE;
	}
	libfabric.freeinfo(list);
	return error;
}

/* One endpoint speaks for the host: that with the first turn on tcp. */
static void report_tcp(struct inner *inner, const struct query *query)
{
	inner->turn = device_take_turn("tcp", 0);
	if (inner->turn != -EADDRINUSE)
		clt_gave_up("this host has an RDMA device, but reaches others through tcp: %s. "
			    "Set FI_CLEAT_INNER=tcp if that is meant",
			    *query->failure
				    ? query->failure
				    : "libfabric offers no cxi or efa, and no verbs with an "
				      "IP address");
}

/* Before libfabric 1.18, tcp's own reliable endpoint was a provider of its own. */
static const char *true_name(const char *provider)
{
	return !strcasecmp(provider, "tcp") && FI_VERSION_LT(libfabric.version(), FI_VERSION(1, 18))
		       ? "net"
		       : provider;
}

/* An address that the program gave comes before the setting. */
static void apply_interface(struct query *query, const char *interface)
{
	struct address *source = &query->source;

	if (!*interface || (source->inner_len && !socket_is_any(source->inner)))
		return;
	if (!socket_of_interface(interface, source))
		query->domain = interface;
}

int inner_open(struct inner *inner, const struct net_config *config, const struct address *source)
{
	static const char *const fastest_first[] = { "cxi", "efa", "verbs", "tcp", NULL };
	static const char *const without_verbs[] = { "cxi", "tcp", NULL };
	const char *const named[] = { config->provider, NULL };
	const char *const *name = *config->provider         ? named
				  : devices_include_verbs() ? fastest_first
							    : without_verbs;
	struct query query = { .source = source ? *source : (struct address){ 0 },
			       .allows_tcp_on = config->allows_tcp_on };
	int error = -FI_ENODATA;

	inner->turn = -1;
	if (!libfabric_load())
		return error;
	apply_interface(&query, config->interface);
	for (; *name && error && error != -FI_EADDRINUSE; name++) {
		query.provider = true_name(*name);
		error = try_provider(inner, &query);
	}
	if (inner->is_tcp && !*config->provider && !*config->interface && !source &&
	    devices_are_active())
		report_tcp(inner, &query);
	return error;
}

/* Every libfabric object starts with its fid. */
static void close_object(void *object)
{
	if (object)
		fi_close(object);
}

void inner_stop(struct inner *inner)
{
	close_object(inner->ep);
	inner->ep = NULL;
}

void inner_close(struct inner *inner)
{
	clt_assert(!inner->ep);
	if (inner->cache)
		cleat_cache_close(inner->cache);
	close_object(inner->av);
	close_object(inner->cq);
	close_object(inner->domain);
	close_object(inner->fabric);
	if (inner->info) {
		libfabric.freeinfo(inner->info);
		if (inner->turn >= 0)
			clt_socket_close(inner->turn);
	}
	*inner = (struct inner){ .turn = -1 };
}
