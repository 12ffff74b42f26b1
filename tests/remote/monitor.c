/* Cleat's monitor under libfabric's own registration cache. */
#include <cleat/fabric.h>
#include <rdma/fi_ext.h>
#include <stdlib.h>
#include <string.h>

#include "coexist/ways.h"
#include "support/kernel.h"
#include "support/process.h"

static int import_another(void)
{
	static struct fi_ops_mem_monitor ops = { .size = sizeof(ops) };
	static struct fid_mem_monitor other = { .fid.fclass = FI_CLASS_MEM_MONITOR,
						.export_ops = &ops };
	struct fid *cache;
	int result;

	assert_ok(fi_open(API_VERSION, "mr_cache", NULL, 0, 0, &cache, NULL));
	result = fi_import_fid(cache, &other.fid, 0);
	assert_ok(fi_close(cache));
	return result;
}

static void come_second(struct process *parent)
{
	assert_ok(import_another());
	assert_int_equal(cleat_fabric_monitor(), -FI_EBUSY);
}

static void libfabric_takes_one_monitor(void **state)
{
	child_finish(child_start(come_second));
	assert_ok(cleat_fabric_monitor());
	assert_ok(cleat_fabric_monitor());
	assert_int_equal(import_another(), -FI_EBUSY);
}

static struct fi_info *find_verbs(const char *device)
{
	struct fi_info *hints = fi_allocinfo(), *info;

	hints->caps = FI_MSG | FI_RMA;
	hints->mode = FI_RX_CQ_DATA;
	hints->ep_attr->type = FI_EP_MSG;
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	hints->domain_attr->name = strdup(device);
	hints->fabric_attr->prov_name = strdup("verbs");
	assert_ok(fi_getinfo(API_VERSION, NULL, NULL, 0, hints, &info));
	fi_freeinfo(hints);
	return info;
}

static struct fid_mr *register_buffer(struct fid_domain *domain, char *buf)
{
	struct fid_mr *mr;

	assert_ok(fi_mr_reg(domain, buf, WAY_BYTES, FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL));
	return mr;
}

/* The first registration is held, so its key cannot come again but from the cache. */
static void verbs_reuses_only_registrations_that_kept_their_pages(void **state)
{
	const char *device = getenv("CLEAT_TEST_VERBS_DEVICE");
	struct fid_fabric *fabric;
	struct fid_domain *domain;
	struct fi_info *info;

	if (!device) {
		skip();
		return;
	}
	assert_ok(cleat_fabric_monitor());
	info = find_verbs(device);
	assert_ok(fi_fabric(info->fabric_attr, &fabric, NULL));
	assert_ok(fi_domain(fabric, info, &domain, NULL));
	for (const struct way *way = ways; way->name; way++) {
		char *buf = way->obtain();
		struct fid_mr *before = register_buffer(domain, buf), *after;

		way->remove(buf);
		refill(buf);
		after = register_buffer(domain, buf);
		if ((fi_mr_key(after) == fi_mr_key(before)) != (way == ways && !kernel_is_old()))
			fail_msg("after %s the cache gave the wrong answer", way->name);
		assert_ok(fi_close(&after->fid));
		assert_ok(fi_close(&before->fid));
	}
	assert_ok(fi_close(&domain->fid));
	assert_ok(fi_close(&fabric->fid));
	fi_freeinfo(info);
}

int main(void)
{
	const struct CMUnitTest tests[] = {
		cmocka_unit_test(libfabric_takes_one_monitor),
		cmocka_unit_test(verbs_reuses_only_registrations_that_kept_their_pages),
	};

	return cmocka_run_group_tests(tests, NULL, NULL);
}
