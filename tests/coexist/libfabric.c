/*
 * libfabric starts its monitor only for a device, and has no callback. But its verbs provider
 * gives the same key for as long as its cache believes that the pages are the same.
 */
#include "coexist/neighbour.h"

#include <err.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_errno.h>
#include <stdlib.h>
#include <string.h>

#include "coexist/ways.h"

static struct fid_fabric *fabric;
static struct fid_domain *domain;
static uint64_t key_before;

static void check(int error, const char *call)
{
	if (error)
		errx(1, "%s: %s", call, fi_strerror(-error));
}

bool neighbour_start(void)
{
	const char *device = getenv("CLEAT_TEST_VERBS_DEVICE");
	struct fi_info *hints, *info;

	if (!device)
		return false;
	hints = fi_allocinfo();
	hints->ep_attr->type = FI_EP_MSG;
	hints->fabric_attr->prov_name = strdup("verbs");
	hints->domain_attr->name = strdup(device);
	hints->domain_attr->mr_mode =
		FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY;
	check(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info), "fi_getinfo");
	check(fi_fabric(info->fabric_attr, &fabric, NULL), "fi_fabric");
	check(fi_domain(fabric, info, &domain, NULL), "fi_domain");
	fi_freeinfo(info);
	fi_freeinfo(hints);
	return true;
}

/* Writes the bytes that it found back over libc's entry points. */
void neighbour_stop(void)
{
	check(fi_close(&domain->fid), "closing the domain");
	check(fi_close(&fabric->fid), "closing the fabric");
}

static uint64_t key_of(char *buffer)
{
	struct fid_mr *mr;
	uint64_t key;

	check(fi_mr_reg(domain, buffer, WAY_BYTES, FI_REMOTE_WRITE, 0, 0, 0, &mr, NULL),
	      "fi_mr_reg");
	key = fi_mr_key(mr);
	check(fi_close(&mr->fid), "closing the region");
	return key;
}

void neighbour_before(char *buffer)
{
	key_before = key_of(buffer);
}

void neighbour_after(char *buffer)
{
	if (key_of(buffer) != key_before)
		neighbour_saw(buffer, WAY_BYTES);
}
