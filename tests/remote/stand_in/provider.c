/*
 * The networks, and the provider's objects. CLEAT_TEST_DEVICES may list the devices, with spaces
 * between. One whose name starts with "down" cannot be opened.
 */
#include <rdma/fi_cm.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "link/sockaddr.h"
#include "remote/stand_in/stand_in.h"

#define GETINFO_HIDDEN (1ULL << 60)
#define MR_NOCACHE (1ULL << 60)
#define MR_VERBS (FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)

enum {
	SOCKADDR_IB_SIZE = 48
};

static const struct network networks[] = {
	{ .name = "cxi",
	  .addr_format = FI_ADDR_CXI,
	  .name_size = 8,
	  .iov_limit = 1,
	  .inject_size = 192,
	  .tag_format = UINT64_MAX >> 16,
	  .mr_mode = FI_MR_PROV_KEY | FI_MR_ALLOCATED | FI_MR_ENDPOINT,
	  .longest_eager = 16 * CLT_KIB,
	  .longest_packet = SIZE_MAX },
	{ .name = "efa",
	  .opens_shm = true,
	  .addr_format = FI_ADDR_EFA,
	  .name_size = 32,
	  .iov_limit = 4,
	  .inject_size = 4 * CLT_KIB,
	  .tag_format = UINT64_MAX,
	  .mr_mode = MR_VERBS,
	  .longest_eager = 64 * CLT_KIB,
	  .longest_packet = 64 * CLT_KIB,
	  .least_api = FI_VERSION(1, 18),
	  .removal_ends_ops = true },
	{ .name = "verbs",
	  .is_under_rxm = true,
	  .addr_format = FI_SOCKADDR_IN,
	  .name_size = sizeof(struct sockaddr_in),
	  .iov_limit = 4,
	  .inject_size = 192,
	  .tag_format = UINT64_MAX >> 1,
	  .mr_mode = MR_VERBS,
	  .mr_flags = MR_NOCACHE,
	  .longest_eager = 128 * CLT_KIB,
	  .longest_packet = 128 * CLT_KIB,
	  .removal_ends_ops = true },
};

const struct network *network;

void breach(const char *rule)
{
	fprintf(stderr, "the stand-in for %s has a rule: %s\n", network->name, rule);
	abort();
}

void enter(struct device *device)
{
	require(!atomic_exchange(&device->is_entered, true), "one thread at a time in a domain");
}

ssize_t leave(struct device *device, ssize_t result)
{
	device->is_entered = false;
	return result;
}

static int close_region(fid_t fid)
{
	struct region *region = (struct region *)fid;
	struct device *device = region->device;

	enter(device);
	require(!region->users, "close no registration that an operation is using");
	device->region_count--;
	free(region);
	return (int)leave(device, 0);
}

static int register_region(fid_t domain, const void *buf, size_t len, uint64_t access,
			   uint64_t offset, uint64_t key, uint64_t flags, struct fid_mr **mr,
			   void *context)
{
	static struct fi_ops ops = { .size = sizeof(ops), .close = close_region };
	struct device *device = DEVICE_OF(domain, domain);
	struct region *region = malloc(sizeof(*region));

	require(region, "have memory to spare");
	require(network->mr_mode & FI_MR_LOCAL,
		"register nothing, since sends and receives ignore their descriptors");
	require(flags == network->mr_flags, "register with the flags that pass its cache by");
	*region = (struct region){ .mr = { .fid.ops = &ops, .mem_desc = region },
				   .device = device,
				   .start = buf,
				   .end = (const char *)buf + len,
				   .access = access };
	*mr = &region->mr;
	enter(device);
	device->region_count++;
	return (int)leave(device, 0);
}

static int insert_address(struct fid_av *av, const void *name, size_t count, fi_addr_t *addr,
			  uint64_t flags, void *context)
{
	struct device *device = DEVICE_OF(av, av);
	struct sockaddr_in place = { 0 };

	enter(device);
	require(count == 1 && device->address_count < MOST_ADDRESSES, "insert few addresses");
	memcpy(&place, name, PLACE_SIZE);
	*addr = device->address_count++;
	device->addresses[*addr].place = place;
	return (int)leave(device, fi_av_insert(device->tcp.av, &place, 1,
					       &device->addresses[*addr].tcp, 0, NULL));
}

static int remove_address(struct fid_av *av, fi_addr_t *addr, size_t count, uint64_t flags)
{
	struct device *device = DEVICE_OF(av, av);

	enter(device);
	require(device->addresses[*addr].place.sin_port, "remove an address only once");
	if (network->removal_ends_ops)
		transfers_forget(device, *addr);
	device->addresses[*addr].place.sin_port = 0;
	return (int)leave(device, 0);
}

static int get_name(fid_t ep, void *name, size_t *len)
{
	struct device *device = DEVICE_OF(ep, ep);

	require(*len >= network->name_size, "have room for its name");
	*len = network->name_size;
	memset(name, 0, *len);
	memcpy(name, &device->place, PLACE_SIZE);
	if (*len >= PLACE_SIZE + sizeof(device->name))
		memcpy((char *)name + PLACE_SIZE, device->name, sizeof(device->name));
	return 0;
}

static int close_object(fid_t fid)
{
	struct device *device = fid->context;

	if (fid == &device->ep.fid) {
		if (device->place.sin_port)
			presence_set(&device->place, false);
		fi_close(&device->tcp.ep->fid);
		if (device->tcp.tagged_ep)
			fi_close(&device->tcp.tagged_ep->fid);
		transfers_end(device);
		return 0;
	}
	if (fid == &device->av.fid)
		return fi_close(&device->tcp.av->fid);
	if (fid == &device->cq.fid)
		return fi_close(&device->tcp.cq->fid);
	require(!device->region_count, "close every registration before its domain");
	if (fid == &device->domain.fid)
		return fi_close(&device->tcp.domain->fid);
	fi_close(&device->tcp.fabric->fid);
	fi_freeinfo(device->tcp.info);
	free(device);
	return 0;
}

static int bind_object(fid_t ep, fid_t object, uint64_t flags)
{
	struct device *device = ep->context;

	return fi_ep_bind(device->tcp.ep,
			  object == &device->av.fid ? &device->tcp.av->fid : &device->tcp.cq->fid,
			  flags);
}

static void open_tagged_endpoint(struct device *device)
{
	struct sockaddr_in *source = device->tcp.info->src_addr, name;
	struct fid_ep **ep = &device->tcp.tagged_ep;
	size_t len = sizeof(name);

	source->sin_port = 0;
	require(!fi_endpoint(device->tcp.domain, device->tcp.info, ep, NULL) &&
			!fi_ep_bind(*ep, &device->tcp.av->fid, 0) &&
			!fi_ep_bind(*ep, &device->tcp.cq->fid, FI_TRANSMIT | FI_RECV) &&
			!fi_enable(*ep) && !fi_getname(&(*ep)->fid, &name, &len),
		"have tcp to run over");
	presence_set_tagged_port(&device->place, name.sin_port);
}

static int control_object(fid_t fid, int command, void *argument)
{
	struct device *device = fid->context;
	size_t len = sizeof(device->place);
	int error;

	if (command == FI_GETWAIT)
		return fi_control(&device->tcp.cq->fid, command, argument);
	error = fi_enable(device->tcp.ep);
	if (!error)
		error = fi_getname(&device->tcp.ep->fid, &device->place, &len);
	if (error)
		return error;
	presence_set(&device->place, true);
	open_tagged_endpoint(device);
	return 0;
}

static struct fid fid_of(struct device *device)
{
	static struct fi_ops ops = { .size = sizeof(ops),
				     .close = close_object,
				     .bind = bind_object,
				     .control = control_object };

	return (struct fid){ .context = device, .ops = &ops };
}

static int open_vector(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **av,
		       void *context)
{
	static struct fi_ops_av ops = { .insert = insert_address, .remove = remove_address };
	struct device *device = DEVICE_OF(domain, domain);
	int error = fi_av_open(device->tcp.domain, attr, &device->tcp.av, NULL);

	device->av = (struct fid_av){ .fid = fid_of(device), .ops = &ops };
	*av = error ? NULL : &device->av;
	return error;
}

static int open_queue(struct fid_domain *domain, struct fi_cq_attr *attr, struct fid_cq **cq,
		      void *context)
{
	struct device *device = DEVICE_OF(domain, domain);
	int error = fi_cq_open(device->tcp.domain, attr, &device->tcp.cq, NULL);

	device->cq = (struct fid_cq){ .fid = fid_of(device), .ops = &queue_ops };
	*cq = error ? NULL : &device->cq;
	return error;
}

static int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **ep,
			 void *context)
{
	static struct fi_ops_ep ops = { .cancel = transfers_cancel };
	static struct fi_ops_cm cm = { .getname = get_name };
	struct device *device = DEVICE_OF(domain, domain);
	int error;

	if (info->addr_format == FI_SOCKADDR_IN)
		memcpy(device->tcp.info->src_addr, info->src_addr, info->src_addrlen);
	error = fi_endpoint(device->tcp.domain, device->tcp.info, &device->tcp.ep, NULL);
	device->ep = (struct fid_ep){ .fid = fid_of(device),
				      .ops = &ops,
				      .cm = &cm,
				      .msg = &message_ops,
				      .tagged = &tagged_ops };
	*ep = error ? NULL : &device->ep;
	return error;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **domain,
		       void *context)
{
	static struct fi_ops_domain ops = { .av_open = open_vector,
					    .cq_open = open_queue,
					    .endpoint = open_endpoint };
	static struct fi_ops_mr mr = { .reg = register_region };
	struct device *device = DEVICE_OF(fabric, fabric);
	int error;

	require(info->addr_format != FI_SOCKADDR_IB, "take no entry whose name has no room");
	require(info->fabric_attr->api_version >= clt_min(network->least_api, fi_version()),
		"ask for an API version with the device's RDMA");
	if (!strncmp(info->domain_attr->name, "down", 4))
		return -FI_ENETDOWN;
	snprintf(device->name, sizeof(device->name), "%s", info->domain_attr->name);
	error = fi_domain(device->tcp.fabric, device->tcp.info, &device->tcp.domain, NULL);
	device->domain = (struct fid_domain){ .fid = fid_of(device), .ops = &ops, .mr = &mr };
	*domain = error ? NULL : &device->domain;
	return error;
}

static int try_wait(struct fid_fabric *fabric, struct fid **fids, int count)
{
	struct device *device = DEVICE_OF(fabric, fabric);
	struct fid *cq = &device->tcp.cq->fid;

	enter(device);
	return (int)leave(device, transfers_have_completions(device)
					  ? -FI_EAGAIN
					  : fi_trywait(device->tcp.fabric, &cq, 1));
}

static struct fi_info *find_tcp(void)
{
	struct fi_info *hints = fi_allocinfo(), *list = NULL, *info;

	hints->caps = FI_MSG | FI_TAGGED;
	hints->addr_format = FI_SOCKADDR_IN;
	hints->ep_attr->type = FI_EP_RDM;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
	hints->fabric_attr->prov_name = strdup(fi_version() == FI_VERSION(1, 17) ? "net" : "tcp");
	fi_getinfo(FI_VERSION(1, 17), NULL, NULL, GETINFO_HIDDEN, hints, &list);
	for (info = list; info; info = info->next)
		if (!strchr(info->fabric_attr->prov_name, ';') &&
		    socket_is_routable(info->src_addr))
			break;
	require(info, "have tcp to run over");
	info = fi_dupinfo(info);
	fi_freeinfo(list);
	fi_freeinfo(hints);
	return info;
}

static int open_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	static struct fi_ops_fabric ops = { .domain = open_domain, .trywait = try_wait };
	struct device *device = calloc(1, sizeof(*device));

	require(device, "have memory to spare");
	TAILQ_INIT(&device->ops);
	device->tcp.info = find_tcp();
	require(!fi_fabric(device->tcp.info->fabric_attr, &device->tcp.fabric, NULL),
		"have tcp to run over");
	device->fabric = (struct fid_fabric){ .fid = fid_of(device), .ops = &ops };
	*fabric = &device->fabric;
	return 0;
}

static void set_name_format(struct fi_info *info, uint32_t format, size_t size)
{
	info->addr_format = format;
	if (format == FI_SOCKADDR_IN)
		return;
	free(info->src_addr);
	info->src_addr = calloc(1, size);
	info->src_addrlen = size;
}

static struct fi_info *describe(const struct fi_info *tcp, const char *device, size_t len)
{
	struct fi_info *info = fi_dupinfo(tcp);

	free(info->fabric_attr->prov_name);
	free(info->domain_attr->name);
	/* libfabric appends this provider's own name. */
	info->fabric_attr->prov_name = network->is_under_rxm ? strdup(network->name) : NULL;
	info->domain_attr->name = strndup(device, len);
	info->domain_attr->mr_mode = network->mr_mode;
	info->caps = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_LOCAL_COMM | FI_REMOTE_COMM;
	info->tx_attr->iov_limit = info->rx_attr->iov_limit = network->iov_limit;
	info->tx_attr->inject_size = network->inject_size;
	info->ep_attr->mem_tag_format = network->tag_format;
	info->ep_attr->max_msg_size = CLT_KIB * CLT_MIB;
	set_name_format(info, network->addr_format, network->name_size);
	return info;
}

/* verbs lists each port by its InfiniBand address too. */
static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **list)
{
	const char *wanted = hints && hints->fabric_attr ? hints->fabric_attr->prov_name : NULL;
	const char *device = getenv("CLEAT_TEST_DEVICES") ?: "only";
	struct fi_info *tcp;

	if (!wanted || strcmp(wanted, network->name) != 0 || !*device ||
	    network->mr_mode & ~hints->domain_attr->mr_mode)
		return -FI_ENODATA;
	require(!network->opens_shm ||
			(hints->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM)) == FI_REMOTE_COMM,
		"ask only for other hosts");
	tcp = find_tcp();
	for (size_t len; (len = strcspn(device, " ")); device += len + !!device[len]) {
		if (network->is_under_rxm) {
			*list = describe(tcp, device, len);
			set_name_format(*list, FI_SOCKADDR_IB, SOCKADDR_IB_SIZE);
			list = &(*list)->next;
		}
		*list = describe(tcp, device, len);
		list = &(*list)->next;
	}
	fi_freeinfo(tcp);
	return 0;
}

/* Of two providers with one name, libfabric takes that with the higher version. */
FI_EXT_INI
{
	static struct fi_provider provider = { .version = UINT32_MAX,
					       .getinfo = get_info,
					       .fabric = open_fabric };
	const char *name = getenv("CLEAT_TEST_NETWORK") ?: "";

	for (size_t i = 0; i < CLT_COUNT(networks); i++)
		if (!strcmp(name, networks[i].name))
			network = &networks[i];
	if (!network)
		return NULL;
	provider.name = network->is_under_rxm ? "ofi_rxm" : network->name;
	provider.fi_version = fi_version();
	return &provider;
}
