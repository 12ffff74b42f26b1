#include "provider/core/attributes.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "base/deprecated.h"
#include "base/log.h"
#include "engine/engine.h"
#include "provider/core/format.h"
#include "provider/core/settings.h"

#define KINDS (FI_MSG | FI_TAGGED)
#define DIRECTIONS (FI_SEND | FI_RECV)
#define ONE_SIDED_KINDS (FI_RMA | FI_ATOMIC)
#define ONE_SIDED_DIRECTIONS (FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define TX_CAPS                                                                                    \
	(KINDS | ONE_SIDED_KINDS | FI_SEND | FI_READ | FI_WRITE | FI_FENCE | FI_TRIGGER |          \
	 FI_NAMED_RX_CTX | FI_COLLECTIVE | FI_HMEM)
#define RX_CAPS                                                                                    \
	(KINDS | ONE_SIDED_KINDS | FI_RECV | FI_DIRECTED_RECV | FI_MULTI_RECV | FI_SOURCE |        \
	 FI_REMOTE_READ | FI_REMOTE_WRITE | FI_RMA_EVENT | FI_SOURCE_ERR | FI_TRIGGER |            \
	 FI_COLLECTIVE | FI_HMEM)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)
#define DOMAIN_CAPS (REACH | FI_SHARED_AV)
#define ALL_CAPS (TX_CAPS | RX_CAPS | DOMAIN_CAPS)

#define FREE_ORDERS                                                                                \
	(FI_ORDER_SAS | FI_ORDER_RAS | FI_ORDER_WAS | FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW |  \
	 FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)

#define PROTOCOL (1U << 31 | 0xc1ea7)     /* the top bit marks a provider's own */
#define ANY_TAG_FORMAT 0xaaaaaaaaaaaaaaaa /* 64 fields of one bit */

enum {
	PROGRESS_CONTROL_UNIFIED = 3, /* since libfabric 1.21 */
	DEFAULT_QUEUE_SIZE = 4096,
	MAX_QUEUE_SIZE = 1 << 24,
	MAX_OBJECTS = 1 << 16,
	MAX_REGIONS = 1 << 24,
	MAX_AUTH_KEY_SIZE = 4096,
};

/* In the fields that are checked, the most that a program may ask for. */
static const struct attributes offer = {
	.tx = {
		.op_flags = INFO_TX_OP_FLAGS,
		.msg_order = FREE_ORDERS | INFO_COSTLY_ORDERS,
		.inject_size = ENGINE_INJECT_LIMIT,
		.size = MAX_QUEUE_SIZE,
		.iov_limit = ENGINE_IOV_LIMIT,
		.rma_iov_limit = 1,
	},
	.rx = {
		.op_flags = INFO_RX_OP_FLAGS,
		.msg_order = FREE_ORDERS | INFO_COSTLY_ORDERS,
		.size = MAX_QUEUE_SIZE,
		.iov_limit = ENGINE_IOV_LIMIT,
	},
	.ep = {
		.protocol = PROTOCOL,
		.protocol_version = 1,
		.max_msg_size = ENGINE_MESSAGE_LIMIT,
		.max_order_raw_size = ENGINE_MESSAGE_LIMIT,
		.max_order_war_size = ENGINE_MESSAGE_LIMIT,
		.max_order_waw_size = ENGINE_MESSAGE_LIMIT,
		.tx_ctx_cnt = INFO_MAX_CONTEXTS,
		.rx_ctx_cnt = INFO_MAX_CONTEXTS,
		.auth_key_size = MAX_AUTH_KEY_SIZE,
	},
	.domain = {
		.name = (char *)PROVIDER_NAME,
		.mr_key_size = sizeof(uint64_t),
		.cq_data_size = sizeof(uint64_t),
		.cq_cnt = MAX_OBJECTS,
		.ep_cnt = MAX_OBJECTS,
		.tx_ctx_cnt = MAX_OBJECTS,
		.rx_ctx_cnt = MAX_OBJECTS,
		.max_ep_tx_ctx = INFO_MAX_CONTEXTS,
		.max_ep_rx_ctx = INFO_MAX_CONTEXTS,
		.max_ep_stx_ctx = MAX_OBJECTS,
		.max_ep_srx_ctx = MAX_OBJECTS,
		.cntr_cnt = MAX_OBJECTS,
		.mr_iov_limit = ENGINE_IOV_LIMIT,
		.caps = DOMAIN_CAPS,
		.max_err_data = CONNECTION_DATA_SIZE,
		.auth_key_size = MAX_AUTH_KEY_SIZE,
		.mr_cnt = MAX_REGIONS,
	},
	.fabric = { .name = (char *)PROVIDER_NAME },
};

static void flatten(const struct fi_info *info, struct attributes *flat)
{
	memset(flat, 0, sizeof(*flat));
	if (!info)
		return;
	flat->info = *info;
	if (info->tx_attr)
		flat->tx = *info->tx_attr;
	if (info->rx_attr)
		flat->rx = *info->rx_attr;
	if (info->ep_attr)
		flat->ep = *info->ep_attr;
	if (info->domain_attr)
		flat->domain = *info->domain_attr;
	if (info->fabric_attr)
		flat->fabric = *info->fabric_attr;
}

static bool at_most(const char *field, size_t asked, size_t most)
{
	if (asked > most)
		clt_warn("%s of %zu is not supported: the most is %zu", field, asked, most);
	return asked <= most;
}

static bool only_bits(const char *field, uint64_t asked, uint64_t offered, enum fi_type type)
{
	uint64_t refused = asked & ~offered;
	char names[384];

	if (refused)
		clt_warn("%s %#" PRIx64 " [%s] is not supported", field, refused,
			 fi_tostr_r(names, sizeof(names), &refused, type));
	return !refused;
}

static bool choice(const char *field, uint32_t asked, bool offered, enum fi_type type)
{
	char name[64];

	if (asked && !offered)
		clt_warn("%s %" PRIu32 " [%s] is not supported", field, asked,
			 fi_tostr_r(name, sizeof(name), &asked, type));
	return !asked || offered;
}

static bool our_name(const char *field, const char *asked)
{
	bool ours = !asked || !strcasecmp(asked, PROVIDER_NAME);

	if (!ours)
		clt_warn("%s \"%s\" is unknown: the only one is " PROVIDER_NAME, field, asked);
	return ours;
}

/* These name a field once, for both the comparison and the log. */
#define AT_MOST(part, field) at_most(#part "_attr->" #field, asked->part.field, offer.part.field)
#define ONLY_BITS(part, field, type)                                                               \
	only_bits(#part "_attr->" #field, asked->part.field, offer.part.field, type)
#define EXACTLY(part, field, type)                                                                 \
	choice(#part "_attr->" #field, asked->part.field, asked->part.field == offer.part.field,   \
	       type)
#define UP_TO(part, field, last, type)                                                             \
	choice(#part "_attr->" #field, asked->part.field, asked->part.field <= (unsigned)(last),   \
	       type)

/* Programs often copy all their capabilities into each context, so those count as a whole. */
static uint64_t asked_caps(const struct attributes *asked)
{
	return asked->info.caps | asked->tx.caps | asked->rx.caps | asked->domain.caps;
}

static bool supports_contexts(const struct attributes *asked)
{
	return ONLY_BITS(tx, op_flags, FI_TYPE_OP_FLAGS) &&
	       ONLY_BITS(tx, msg_order, FI_TYPE_MSG_ORDER) &&
	       ONLY_BITS(tx, comp_order, FI_TYPE_MSG_ORDER) && AT_MOST(tx, inject_size) &&
	       AT_MOST(tx, size) && AT_MOST(tx, iov_limit) && AT_MOST(tx, rma_iov_limit) &&
	       ONLY_BITS(rx, op_flags, FI_TYPE_OP_FLAGS) &&
	       ONLY_BITS(rx, msg_order, FI_TYPE_MSG_ORDER) &&
	       ONLY_BITS(rx, comp_order, FI_TYPE_MSG_ORDER) && AT_MOST(rx, size) &&
	       AT_MOST(rx, iov_limit);
}

static bool supports_endpoint(const struct attributes *asked)
{
	return UP_TO(ep, type, FI_EP_RDM, FI_TYPE_EP_TYPE) &&
	       EXACTLY(ep, protocol, FI_TYPE_PROTOCOL) && AT_MOST(ep, protocol_version) &&
	       AT_MOST(ep, max_msg_size) && AT_MOST(ep, max_order_raw_size) &&
	       AT_MOST(ep, max_order_war_size) && AT_MOST(ep, max_order_waw_size) &&
	       (asked->ep.tx_ctx_cnt == FI_SHARED_CONTEXT || AT_MOST(ep, tx_ctx_cnt)) &&
	       (asked->ep.rx_ctx_cnt == FI_SHARED_CONTEXT || AT_MOST(ep, rx_ctx_cnt)) &&
	       AT_MOST(ep, auth_key_size);
}

static bool supports_domain(const struct attributes *asked)
{
	return our_name("domain_attr->name", asked->domain.name) &&
	       UP_TO(domain, threading, FI_THREAD_ENDPOINT, FI_TYPE_THREADING) &&
	       UP_TO(domain, control_progress, PROGRESS_CONTROL_UNIFIED, FI_TYPE_PROGRESS) &&
	       UP_TO(domain, data_progress, FI_PROGRESS_MANUAL, FI_TYPE_PROGRESS) &&
	       at_most("domain_attr->resource_mgmt", asked->domain.resource_mgmt, FI_RM_ENABLED) &&
	       UP_TO(domain, av_type, FI_AV_TABLE, FI_TYPE_AV_TYPE) &&
	       AT_MOST(domain, mr_key_size) && AT_MOST(domain, cq_data_size) &&
	       AT_MOST(domain, cq_cnt) && AT_MOST(domain, ep_cnt) && AT_MOST(domain, tx_ctx_cnt) &&
	       AT_MOST(domain, rx_ctx_cnt) && AT_MOST(domain, max_ep_tx_ctx) &&
	       AT_MOST(domain, max_ep_rx_ctx) && AT_MOST(domain, max_ep_stx_ctx) &&
	       AT_MOST(domain, max_ep_srx_ctx) && AT_MOST(domain, cntr_cnt) &&
	       AT_MOST(domain, mr_iov_limit) && ONLY_BITS(domain, caps, FI_TYPE_CAPS) &&
	       AT_MOST(domain, auth_key_size) && AT_MOST(domain, mr_cnt);
}

/*
 * libfabric has added these after the end of the 1.17 structure. Those that follow them ask for a
 * range of counter values, and ours have all 64 bits.
 */
struct later_domain_attr {
	size_t max_ep_auth_key; /* 1.20 */
	uint32_t max_group_id;  /* 2.0 */
};

/*
 * Only for hints, which fi_getinfo has brought to the layout of the running library, whose version
 * is at least the one asked for. Other calls pass on the program's own structure.
 */
static bool supports_later_fields(uint32_t version, const struct fi_domain_attr *domain)
{
	const size_t end = offsetof(struct fi_domain_attr, tclass) + sizeof(domain->tclass);
	struct later_domain_attr asked = { 0 };

	if (!domain || FI_VERSION_LT(version, FI_VERSION(1, 20)))
		return true;
	memcpy(&asked, (const char *)domain + clt_align_up(end, _Alignof(size_t)),
	       FI_VERSION_LT(version, FI_VERSION(2, 0)) ? sizeof(asked.max_ep_auth_key)
							: sizeof(asked));
	return at_most("domain_attr->max_ep_auth_key", asked.max_ep_auth_key, 0) &&
	       at_most("domain_attr->max_group_id", asked.max_group_id, 0);
}

/* A member is one address in a vector, with one queue of receives. */
static bool supports_collectives(const struct attributes *asked)
{
	bool suits = !(asked_caps(asked) & FI_COLLECTIVE) ||
		     (asked->ep.type != FI_EP_MSG && asked->ep.rx_ctx_cnt <= 1 &&
		      (asked->ep.tx_ctx_cnt <= 1 || asked->ep.tx_ctx_cnt == FI_SHARED_CONTEXT));

	if (!suits)
		clt_warn(INFO_UNFIT_FOR_COLLECTIVES);
	return suits;
}

/* Open MPI asks for it first in any job, and a host with another maker's GPU must not get it. */
static bool supports_hmem(const struct attributes *asked)
{
	if (!(asked_caps(asked) & FI_HMEM))
		return true;
	if (asked_caps(asked) & FI_COLLECTIVE)
		clt_warn("FI_HMEM does not go with FI_COLLECTIVE");
	else if (!device_find_driver(true))
		clt_warn("FI_HMEM needs NVIDIA's driver, libcuda.so.1");
	else
		return true;
	return false;
}

static bool supports(const struct attributes *asked)
{
	uint32_t format = asked->info.addr_format;

	return our_name("fabric_attr->name", asked->fabric.name) &&
	       only_bits("caps", asked_caps(asked), ALL_CAPS, FI_TYPE_CAPS) &&
	       choice("addr_format", format, format_is_supported(format), FI_TYPE_ADDR_FORMAT) &&
	       supports_endpoint(asked) && supports_contexts(asked) && supports_domain(asked) &&
	       supports_collectives(asked) && supports_hmem(asked);
}

bool info_is_supported(const struct fi_info *info)
{
	struct attributes asked;

	flatten(info, &asked);
	return supports(&asked);
}

/*
 * FI_SOURCE costs time, so it comes only on request. FI_REMOTE_COMM comes unless only FI_LOCAL_COMM
 * is asked for. Open MPI insists on it even on one host, so switching it off does not refuse it.
 */
static uint64_t grant_caps(const struct attributes *asked)
{
	uint64_t caps = asked_caps(asked) | FI_LOCAL_COMM;

	if (!(asked_caps(asked) & REACH) && provider_reaches_hosts())
		caps |= FI_REMOTE_COMM;
	if (!asked->info.caps)
		caps |= FI_DIRECTED_RECV;
	if (caps & FI_SOURCE_ERR)
		caps |= FI_SOURCE;
	if (!(caps & (KINDS | ONE_SIDED_KINDS | FI_COLLECTIVE)))
		caps |= KINDS | ONE_SIDED_KINDS;
	if (caps & (KINDS | FI_COLLECTIVE) && !(asked->info.caps & DIRECTIONS))
		caps |= DIRECTIONS;
	if (caps & ONE_SIDED_KINDS && !(asked->info.caps & ONE_SIDED_DIRECTIONS))
		caps |= ONE_SIDED_DIRECTIONS;
	return caps & FI_RECV ? caps | FI_MULTI_RECV : caps;
}

static uint64_t or_else(uint64_t asked, uint64_t fallback)
{
	return asked ? asked : fallback;
}

static void grant_domain(const struct fi_domain_attr *asked, struct fi_domain_attr *granted)
{
	granted->domain = asked->domain;
	granted->threading = or_else(asked->threading, FI_THREAD_SAFE);
	granted->control_progress = or_else(asked->control_progress, FI_PROGRESS_AUTO);
	granted->data_progress = or_else(asked->data_progress, FI_PROGRESS_MANUAL);
	granted->resource_mgmt = or_else(asked->resource_mgmt, FI_RM_ENABLED);
	granted->av_type = asked->av_type; /* FI_AV_UNSPEC says that both work */
	/* These two are whole modes from before version 1.5. No mode bit is needed. */
	if (asked->mr_mode == CLT_FI_MR_BASIC || asked->mr_mode == CLT_FI_MR_SCALABLE)
		granted->mr_mode = asked->mr_mode;
	granted->auth_key = asked->auth_key_size ? asked->auth_key : NULL;
	granted->auth_key_size = asked->auth_key_size;
	granted->tclass = asked->tclass;
}

static void grant(const struct attributes *asked, struct attributes *granted)
{
	uint64_t caps = grant_caps(asked);

	*granted = offer;
	granted->info = (struct fi_info){
		.caps = caps,
		.addr_format = asked->info.addr_format,
		.tx_attr = &granted->tx,
		.rx_attr = &granted->rx,
		.ep_attr = &granted->ep,
		.domain_attr = &granted->domain,
		.fabric_attr = &granted->fabric,
	};
	granted->tx.caps = caps & TX_CAPS;
	granted->tx.op_flags = asked->tx.op_flags;
	if (!((asked->tx.msg_order | asked->rx.msg_order) & INFO_COSTLY_ORDERS))
		granted->tx.msg_order = granted->rx.msg_order = FREE_ORDERS;
	granted->tx.size = or_else(asked->tx.size, DEFAULT_QUEUE_SIZE);
	granted->tx.tclass = asked->tx.tclass;
	granted->rx.caps = caps & RX_CAPS;
	granted->rx.op_flags = asked->rx.op_flags;
	granted->rx.size = clt_max(asked->rx.size, DEFAULT_QUEUE_SIZE);
	granted->ep.type = or_else(asked->ep.type, FI_EP_RDM);
	granted->ep.tx_ctx_cnt = or_else(asked->ep.tx_ctx_cnt, 1);
	granted->ep.rx_ctx_cnt = or_else(asked->ep.rx_ctx_cnt, 1);
	/* All 64 bits are matched under any mask, which serves every format. */
	granted->ep.mem_tag_format = or_else(asked->ep.mem_tag_format, ANY_TAG_FORMAT);
	granted->ep.auth_key = asked->ep.auth_key_size ? asked->ep.auth_key : NULL;
	granted->ep.auth_key_size = asked->ep.auth_key_size;
	granted->domain.caps = caps & DOMAIN_CAPS;
	grant_domain(&asked->domain, &granted->domain);
	granted->fabric.fabric = asked->fabric.fabric;
}

int info_accept(const struct fi_info *info, struct attributes *granted)
{
	struct attributes asked;

	if (!info) {
		clt_warn("an fi_info is needed, but NULL was given");
		return -FI_EINVAL;
	}
	flatten(info, &asked);
	if (!supports(&asked))
		return -FI_ENOSYS;
	grant(&asked, granted);
	return 0;
}

bool info_match_hints(uint32_t version, const struct fi_info *hints, struct attributes *asked,
		      struct attributes *granted)
{
	flatten(hints, asked);
	if (!supports(asked) || !supports_later_fields(version, asked->info.domain_attr))
		return false;
	if (FI_VERSION_LT(version, FI_VERSION(1, 5)) && !asked->domain.mr_mode)
		asked->domain.mr_mode = CLT_FI_MR_SCALABLE;
	grant(asked, granted);
	return true;
}

uint64_t info_key(const uint8_t *key, size_t size, uint64_t fallback)
{
	return key && size ? clt_hash_bytes(key, size) : fallback;
}
