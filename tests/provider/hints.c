/* What fi_getinfo offers, and what it refuses. */
#include <dlfcn.h>
#include <rdma/fi_collective.h>
#include <rdma/fi_ext.h>
#include <rdma/providers/fi_prov.h>
#include <stdio.h>

#include "base/deprecated.h"
#include "provider/suite.h"

static char logged[512];

static int ask(struct fi_info *hints, uint32_t version, struct fi_info **info)
{
	int result = fi_getinfo(version, NULL, NULL, 0, hints, info);

	fi_freeinfo(hints);
	return result;
}

static struct fi_info *granted(struct fi_info *hints)
{
	struct fi_info *info;

	assert_ok(ask(hints, API_VERSION, &info));
	return info;
}

/* What is offered must also open and carry a message. */
static void use_and_free(struct fi_info *info)
{
	struct options options = { .info = info,
				   .av_type = info->domain_attr->av_type,
				   .bind_flags = FI_SELECTIVE_COMPLETION };
	struct endpoint *a, *b;

	open_pair(&options, &a, &b);
	fi_freeinfo(info);
	transfer(a, b, SMALL, 1);
}

static void expect_refusal(struct fi_info *hints, const char *what)
{
	struct fi_info *info;
	int result = ask(hints, API_VERSION, &info);

	if (result != -FI_ENODATA)
		fail_msg("hints with %s gave %d", what, result);
}

#define EXPECT_REFUSED(change)                                                                     \
	do {                                                                                       \
		struct fi_info *hints = default_hints();                                           \
                                                                                                   \
		hints->change;                                                                     \
		expect_refusal(hints, #change);                                                    \
	} while (0)

static void bare_hints_get_the_whole_offer(void **state)
{
	const uint64_t caps = FI_MSG | FI_TAGGED | FI_SEND | FI_RECV | FI_MULTI_RECV |
			      FI_DIRECTED_RECV | FI_LOCAL_COMM;
	struct fi_fabric_attr fabric = { .prov_name = (char *)"cleat" };
	struct fi_info *info;

	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0,
			     &(struct fi_info){ .fabric_attr = &fabric }, &info));
	assert_string_equal(info->fabric_attr->prov_name, "cleat");
	assert_non_null(info->fabric_attr->name);
	assert_non_null(info->domain_attr->name);
	assert_null(info->fabric_attr->fabric);
	assert_null(info->domain_attr->domain);
	assert_int_equal(info->caps & caps, caps);
	assert_int_equal(info->mode, 0);
	assert_int_equal(info->ep_attr->type, FI_EP_RDM);
	assert_true(info->ep_attr->max_msg_size > (size_t)1 << 32);
	assert_true(info->ep_attr->mem_tag_format >> 63);
	assert_true(info->tx_attr->msg_order & info->rx_attr->msg_order & FI_ORDER_SAS);
	assert_int_equal(info->tx_attr->inject_size, INJECT_LIMIT);
	assert_int_equal(info->tx_attr->iov_limit, IOV_LIMIT);
	assert_int_equal(info->rx_attr->iov_limit, IOV_LIMIT);
	assert_int_equal(info->domain_attr->cq_data_size, 8);
	use_and_free(info);
}

static void only_the_primary_capabilities_asked_for_are_given(void **state)
{
	struct fi_info *hints = default_hints(), *info;

	hints->caps = FI_MSG | FI_SEND;
	info = granted(hints);
	assert_int_equal(info->caps & (FI_MSG | FI_TAGGED | FI_DIRECTED_RECV | FI_SEND | FI_RECV),
			 FI_MSG | FI_SEND);
	assert_int_equal((info->tx_attr->caps | info->rx_attr->caps) & ~info->caps, 0);
	fi_freeinfo(info);
}

static struct fi_info *open_mpi_hints(void)
{
	struct fi_info *hints = default_hints();

	hints->caps = FI_TAGGED | FI_LOCAL_COMM | FI_REMOTE_COMM | FI_DIRECTED_RECV;
	hints->mode = FI_CONTEXT | FI_CONTEXT2;
	hints->tx_attr->msg_order = hints->rx_attr->msg_order = FI_ORDER_SAS;
	hints->tx_attr->op_flags = hints->rx_attr->op_flags = FI_COMPLETION;
	hints->domain_attr->threading = FI_THREAD_DOMAIN;
	hints->domain_attr->av_type = FI_AV_MAP;
	hints->domain_attr->resource_mgmt = FI_RM_ENABLED;
	hints->domain_attr->cq_data_size = 4;
	return hints;
}

static void open_mpis_hints_are_met_at_every_api_version(void **state)
{
	const uint32_t versions[] = { FI_VERSION(1, 5), FI_VERSION(1, 9), API_VERSION };
	struct fi_info *info;

	for (size_t i = 0; i < CLT_COUNT(versions); i++) {
		assert_ok(ask(open_mpi_hints(), versions[i], &info));
		assert_int_equal(info->fabric_attr->api_version, versions[i]);
		assert_int_equal(info->mode, 0);
		assert_int_equal(info->tx_attr->op_flags, FI_COMPLETION);
		assert_int_equal(info->rx_attr->op_flags, FI_COMPLETION);
		assert_int_equal(info->domain_attr->av_type, FI_AV_MAP);
		assert_int_equal(info->domain_attr->resource_mgmt, FI_RM_ENABLED);
		use_and_free(info);
	}

	/* The running library may be newer than the headers that built the provider. */
	assert_ok(ask(open_mpi_hints(), fi_version(), &info));
	fi_freeinfo(info);
}

static void no_mode_is_demanded(void **state)
{
	struct fi_info *hints = default_hints(), *info;

	hints->mode = FI_CONTEXT | FI_MSG_PREFIX | FI_ASYNC_IOV | FI_RX_CQ_DATA;
	hints->domain_attr->mr_mode = FI_MR_LOCAL | FI_MR_ALLOCATED | FI_MR_ENDPOINT;
	info = granted(hints);
	assert_int_equal(info->mode | info->tx_attr->mode | info->rx_attr->mode, 0);
	assert_int_equal(info->domain_attr->mr_mode, 0);
	use_and_free(info);
}

static void each_threading_level_is_given_as_asked(void **state)
{
	for (enum fi_threading level = FI_THREAD_SAFE; level <= FI_THREAD_ENDPOINT; level++) {
		struct fi_info *hints = default_hints(), *info;

		hints->domain_attr->threading = level;
		info = granted(hints);
		assert_int_equal(info->domain_attr->threading, level);
		use_and_free(info);
	}
}

static void an_offer_serves_as_hints(void **state)
{
	struct fi_info *first = granted(default_hints());
	uint64_t caps = first->caps;
	struct fi_info *second = granted(first);

	assert_int_equal(second->caps, caps);
	use_and_free(second);
}

static void what_is_not_supported_is_refused(void **state)
{
	if (!dlopen("libcuda.so.1", RTLD_LAZY))
		EXPECT_REFUSED(caps |= FI_HMEM);
	EXPECT_REFUSED(caps |= FI_MULTICAST);
	EXPECT_REFUSED(caps |= (uint64_t)1 << 46);
	EXPECT_REFUSED(addr_format = FI_SOCKADDR_IB);
	EXPECT_REFUSED(tx_attr->caps = FI_MULTICAST);
	EXPECT_REFUSED(rx_attr->caps = FI_MULTICAST);
	EXPECT_REFUSED(tx_attr->op_flags = FI_MULTICAST);
	EXPECT_REFUSED(tx_attr->comp_order = CLT_FI_ORDER_STRICT);
	EXPECT_REFUSED(rx_attr->comp_order = CLT_FI_ORDER_STRICT);
	EXPECT_REFUSED(ep_attr->type = CLT_FI_EP_SOCK_STREAM);
	EXPECT_REFUSED(ep_attr->protocol = FI_PROTO_IWARP);
	EXPECT_REFUSED(domain_attr->threading = 99);
	EXPECT_REFUSED(domain_attr->av_type = 99);
	EXPECT_REFUSED(domain_attr->data_progress = 99);
	EXPECT_REFUSED(domain_attr->name = strdup("elsewhere"));
	EXPECT_REFUSED(fabric_attr->name = strdup("elsewhere"));
}

static void hints_past_a_limit_are_refused(void **state)
{
	EXPECT_REFUSED(tx_attr->inject_size = INJECT_LIMIT + 1);
	EXPECT_REFUSED(tx_attr->iov_limit = IOV_LIMIT + 1);
	EXPECT_REFUSED(rx_attr->iov_limit = IOV_LIMIT + 1);
	EXPECT_REFUSED(tx_attr->rma_iov_limit = 1000);
	EXPECT_REFUSED(ep_attr->max_msg_size = SIZE_MAX);
	EXPECT_REFUSED(ep_attr->tx_ctx_cnt = 1000000);
	EXPECT_REFUSED(domain_attr->cq_data_size = 9);
	EXPECT_REFUSED(domain_attr->mr_key_size = 9);
}

/* The domain's attributes as libfabric 2.6 has them. */
struct newest_domain_attr {
	char of_1_17[offsetof(struct fi_domain_attr, tclass) + sizeof(uint32_t)];
	size_t max_ep_auth_key;
	uint32_t max_group_id;
	uint64_t max_cntr_value, max_err_cntr_value;
};

/* The running library may be too old to pass these versions on, so the provider is asked. */
static int ask_provider(uint32_t version, struct newest_domain_attr domain)
{
	struct fi_info hints = { .domain_attr = (void *)&domain }, *info = NULL;
	static struct fi_provider *provider;
	struct fi_provider *(*start)(void);
	Dl_info library;
	int result;

	if (!provider) {
		assert_true(dladdr(endpoint_open(NULL)->ep->fid.ops, &library));
		*(void **)&start = dlsym(dlopen(library.dli_fname, RTLD_NOW), "fi_prov_ini");
		provider = start();
	}
	result = provider->getinfo(version, NULL, NULL, 0, &hints, &info);
	fi_freeinfo(info);
	return result;
}

static void ask_for_later_fields(struct process *parent)
{
	const struct newest_domain_attr keys = { .max_ep_auth_key = 1 },
					groups = { .max_group_id = 1 };
	const struct newest_domain_attr counts = { .max_cntr_value = UINT64_MAX,
						   .max_err_cntr_value = UINT64_MAX };

	assert_int_equal(ask_provider(FI_VERSION(1, 20), keys), -FI_ENODATA);
	assert_int_equal(ask_provider(FI_VERSION(2, 6), keys), -FI_ENODATA);
	assert_int_equal(ask_provider(FI_VERSION(2, 0), groups), -FI_ENODATA);
	assert_int_equal(ask_provider(FI_VERSION(2, 6), groups), -FI_ENODATA);
	assert_ok(ask_provider(FI_VERSION(2, 6), counts));
	/* In these versions the bytes lie past the structure's end. */
	assert_ok(ask_provider(FI_VERSION(1, 19), keys));
	assert_ok(ask_provider(FI_VERSION(1, 22), groups));
}

static void hints_newer_than_our_headers_are_checked(void **state)
{
	child_finish(child_start(ask_for_later_fields));
}

static int log_is_enabled(const struct fi_provider *provider, enum fi_log_level level,
			  enum fi_log_subsys subsystem, uint64_t flags)
{
	return level == FI_LOG_WARN && strcmp(provider->name, "cleat") == 0;
}

static void keep_line(const struct fi_provider *provider, enum fi_log_level level,
		      enum fi_log_subsys subsystem, const char *function, int line,
		      const char *text)
{
	snprintf(logged, sizeof(logged), "%s", text);
}

static void ask_with_a_log(struct process *parent)
{
	static struct fi_ops_log ops = { sizeof(ops), .enabled = log_is_enabled, .log = keep_line };
	static struct fid_logging logging = { .ops = &ops };

	assert_ok(fi_import_log(API_VERSION, 0, &logging));
	EXPECT_REFUSED(caps |= FI_MULTICAST);
	assert_non_null(strstr(logged, "FI_MULTICAST"));
	EXPECT_REFUSED(tx_attr->inject_size = INJECT_LIMIT + 1);
	assert_non_null(strstr(logged, "inject_size"));
	assert_int_equal(fi_barrier(endpoint_open(NULL)->ep, 0, NULL), -FI_ENOSYS);
	assert_non_null(strcasestr(logged, "collective"));
}

static void a_refusal_is_named_in_the_log(void **state)
{
	child_finish(child_start(ask_with_a_log));
}

int hint_tests(void)
{
	const struct CMUnitTest tests[] = {
		TEST(bare_hints_get_the_whole_offer),
		TEST(only_the_primary_capabilities_asked_for_are_given),
		TEST(open_mpis_hints_are_met_at_every_api_version),
		TEST(no_mode_is_demanded),
		TEST(each_threading_level_is_given_as_asked),
		TEST(an_offer_serves_as_hints),
		TEST(what_is_not_supported_is_refused),
		TEST(hints_past_a_limit_are_refused),
		TEST(hints_newer_than_our_headers_are_checked),
		TEST(a_refusal_is_named_in_the_log),
	};

	return cmocka_run_group_tests_name("hints", tests, NULL, NULL);
}
