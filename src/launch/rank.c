/*
 * Puts Cleat ahead of the other providers in fi_getinfo's list, and hides none of them.
 *
 * libfabric ranks providers by a fixed list of names, and any other name last. Its only setting,
 * FI_PROVIDER, takes the rest away from programs that name them or need what Cleat lacks. So this
 * second provider registers under a name that is early in the list, and answers with Cleat's own
 * entries. Should libfabric drop that name, Cleat is ranked last again and nothing else changes.
 */
#include <glob.h>
#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <rdma/providers/fi_prov.h>

#include "launch/launch.h"
#include "link/ofi/devices.h"
#include "link/ofi/kallsyms.h"

/* Only efa, psm, psm2 and opx come earlier, and each of those needs its own hardware. */
#define BORROWED_NAME "usnic"
#define ITS_DEVICES "/sys/class/infiniband/usnic_*"

static struct fi_provider provider;

static int get_info(uint32_t version, const char *node, const char *service, uint64_t flags,
		    const struct fi_info *hints, struct fi_info **result)
{
	struct fi_info named = hints ? *hints : (struct fi_info){ 0 };
	struct fi_fabric_attr fabric =
		named.fabric_attr ? *named.fabric_attr : (struct fi_fabric_attr){ 0 };
	int error;

	/* libfabric labels the entries with our name and version, and fi_fabric goes by the label.
	 */
	__atomic_store_n(&provider.name, "cleat", __ATOMIC_RELAXED);
	if (fabric.prov_name)
		return -FI_ENODATA;
	fabric.prov_name = (char *)"cleat";
	named.fabric_attr = &fabric;
	error = fi_getinfo(version, node, service, flags, &named, result);
	for (struct fi_info *entry = error ? NULL : *result; entry; entry = entry->next) {
		__atomic_store_n(&provider.version, entry->fabric_attr->prov_version,
				 __ATOMIC_RELAXED);
		free(entry->fabric_attr->prov_name);
		entry->fabric_attr->prov_name = NULL;
	}
	return error;
}

static int open_no_fabric(struct fi_fabric_attr *attr, struct fid_fabric **fabric, void *context)
{
	return -FI_ENODATA;
}

static bool has_device(const char *pattern)
{
	glob_t devices;
	bool any = !glob(pattern, GLOB_BRACE, NULL, &devices);

	globfree(&devices);
	return any;
}

static bool are_equal(const char *variable, const char *other)
{
	const char *value = getenv(variable), *other_value = getenv(other);

	return value && other_value && !strcmp(value, other_value);
}

/* Open MPI's mpirun gives FI_PROVIDER_PATH only to its own host, and all hosts must agree. */
static bool other_hosts_lack_cleat(void)
{
	return getenv("OMPI_COMM_WORLD_SIZE") &&
	       !are_equal("OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE");
}

/* Under Slurm, MPICH's own launcher may have started the ranks from a step of its own. */
static bool is_on_one_host(void)
{
	return getenv("MPI_LOCALNRANKS")
		       ? are_equal("PMI_SIZE", "MPI_LOCALNRANKS")
		       : are_equal("SLURM_STEP_NUM_TASKS", "SLURM_STEP_TASKS_PER_NODE");
}

static void say_if_unused(void)
{
	const char *choice = getenv("FI_PROVIDER");

	if (launch_has_library("libopen-pal"))
		return;
	if (!launch_admits(choice))
		launch_notice("the setting FI_PROVIDER=%s is kept, so this job runs without Cleat",
			      choice);
	else if (launch_has_library("libmpi") && is_on_one_host() && !getenv("MPIR_CVAR_NOLOCAL") &&
		 !getenv("I_MPI_FABRICS"))
		launch_notice("MPICH keeps its own shared memory within a host. "
			      "See --mpich-nolocal in man cleat.");
}

struct fi_provider *fi_prov_ini(void);

FI_EXT_INI
{
	say_if_unused();
	/* MPICH asks every provider. */
	if (!has_device(VERBS_DEVICES))
		kallsyms_hide_from_libfabric();
	if (has_device(ITS_DEVICES) || other_hosts_lack_cleat())
		return NULL;
	/* Of two providers with one name, libfabric takes the later version. */
	provider = (struct fi_provider){ .name = BORROWED_NAME,
					 .version = UINT32_MAX,
					 .fi_version = fi_version(),
					 .getinfo = get_info,
					 .fabric = open_no_fabric };
	return &provider;
}
