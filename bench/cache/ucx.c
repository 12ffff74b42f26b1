/* UCX's rcache, with no limits: that is its default, and its fastest. */
#include "cache/subject.h"

#include <limits.h>
#include <ucm/api/ucm.h>
#include <ucp/api/ucp_version.h>
#include <ucs/memory/rcache.h>
#include <unistd.h>

#include "common/measure.h"

/* Later versions take the alignment with each get. */
#define ALIGNMENT_IS_FIXED (UCP_API_VERSION < UCP_VERSION(1, 16))

static ucs_rcache_t *cache;
static size_t page_size;

static ucs_status_t register_region(void *context, ucs_rcache_t *rcache, void *arg,
				    ucs_rcache_region_t *region, uint16_t flags)
{
	count_registration();
	return UCS_OK;
}

static void deregister_region(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region)
{
}

static void describe_region(void *context, ucs_rcache_t *rcache, ucs_rcache_region_t *region,
			    char *text, size_t size)
{
	*text = '\0';
}

const char *subject_name(void)
{
	return "UCX " UCS_PP_MAKE_STRING(UCP_API_MAJOR) "." UCS_PP_MAKE_STRING(UCP_API_MINOR);
}

void subject_open(void)
{
	static const ucs_rcache_ops_t ops = { .mem_reg = register_region,
					      .mem_dereg = deregister_region,
					      .dump_region = describe_region };
	ucs_rcache_params_t params = { .region_struct_size = sizeof(ucs_rcache_region_t),
				       .ucm_events = UCM_EVENT_VM_UNMAPPED,
				       .ucm_event_priority = 1000,
				       .ops = &ops,
				       .max_regions = ULONG_MAX,
				       .max_size = SIZE_MAX,
				       .max_unreleased = 512 << 20 };
	ucs_status_t status;

	page_size = (size_t)getpagesize();
#if ALIGNMENT_IS_FIXED
	params.alignment = params.max_alignment = page_size;
#endif
	status = ucs_rcache_create(&params, "bench", NULL, &cache);
	if (status != UCS_OK)
		bench_fail("ucs_rcache_create: %s", ucs_status_string(status));
}

void subject_use(void *addr, size_t len)
{
	ucs_rcache_region_t *region;
#if ALIGNMENT_IS_FIXED
	ucs_status_t status =
		ucs_rcache_get(cache, addr, len, PROT_READ | PROT_WRITE, NULL, &region);
#else
	ucs_status_t status =
		ucs_rcache_get(cache, addr, len, page_size, PROT_READ | PROT_WRITE, NULL, &region);
#endif

	if (status != UCS_OK)
		bench_fail("ucs_rcache_get: %s", ucs_status_string(status));
	ucs_rcache_region_put(cache, region);
}

/* UCX trusts every buffer. */
void subject_use_vouched(void *addr, size_t len)
{
	subject_use(addr, len);
}
