/* Whether this pml carries the job, and its start and end. */
#include "ompi/pml/pml.h"

#include <glob.h>
#include <ompi/mca/bml/base/base.h>
#include <ompi/mca/pml/base/base.h>
#include <opal/mca/base/mca_base_pvar.h>
#if OMPI_MAJOR_VERSION >= 5
#include <opal/mca/accelerator/base/base.h>
#else
#include <opal/runtime/opal_params.h>
#endif

#include "base/settings.h"
#include "launch/launch.h"
#include "ompi/pml/agree.h"
#include "ompi/pml/calls.h"
#include "ompi/pml/communicator.h"
#include "ompi/pml/network.h"
#include "ompi/pml/peers.h"
#include "ompi/pml/probe.h"
#include "ompi/pml/request.h"
#include "ompi/pml/wait.h"

/* Priorities, beside those of Open MPI's own pmls. */
enum {
	BELOW_ALL = 0,
	ABOVE_ALL = 100
};

extern OMPI_DECLSPEC mca_pml_base_component_t mca_pml_cleat_component;

/* The pml that Open MPI has chosen. See agree.h. */
static struct chosen {
	mca_pml_base_component_t component;
	mca_pml_base_module_t module;
	bool may_give_way;
} chosen;

static bool has_declined;

/* A spawned job inherits its parent's variables with this prefix, and must take the same pml. */
#define DECLINED_VARIABLE "OMPI_MCA_pml_cleat_declined"

static bool parent_has_declined(void)
{
	return getenv("OMPI_PARENT_PORT") && getenv(DECLINED_VARIABLE);
}

/* UCX carries AMD's GPU memory, even under an Open MPI that knows nothing of it. */
static bool has_other_gpu(void)
{
#if OMPI_MAJOR_VERSION >= 5
	const char *name = opal_accelerator_base_selected_component.base_version.mca_component_name;

	if (*name && strcmp(name, "null") != 0 && strcmp(name, "cuda") != 0)
		return true;
#endif
	return launch_has_library("libamdhip64.");
}

/*
 * Open MPI 5.0 has loaded the driver by now if it means to use it, and 4.1 does so later. A program
 * that has CUDA's runtime may count on UCX to carry its memory.
 */
static bool has_cuda(void)
{
#if OMPI_MAJOR_VERSION < 5
	if (opal_cuda_support)
		return device_find_driver(true);
#endif
	return device_find_driver(launch_has_library("libcudart."));
}

static bool tolerates_faults(void)
{
#if OMPI_MAJOR_VERSION >= 5 && OPAL_ENABLE_FT_MPI
	return ompi_ftmpi_enabled;
#else
	return false;
#endif
}

static const char *from_environment(const char *variable)
{
	return getenv(variable);
}

static int open_engine(bool spans_hosts)
{
	struct engine_config config = { .name.version = ADDRESS_VERSION,
					.locked = pml.has_threads,
					.hmem = pml.hmem,
					.key = pml.settings.key,
					.tunables = pml.settings.tunables,
					.remote = pml.settings.remote,
					.has_rank = true,
					.rank = OMPI_PROC_MY_NAME->vpid,
					.complete = request_complete };
	int error;

	config.remote.wanted &= spans_hosts;
	config.tunables.buffered_size = PML_BUFFERED_SIZE;
	config.tunables.remote_buffered_size = PML_REMOTE_BUFFERED_SIZE;
	error = engine_open(&config, &pml.engine);
	if (error)
		return error;
	engine_bind(pml.engine, &(struct engine_binding){ .av_ops = &peers_av });
	return progress_set_add(&pml.progress_set, pml.engine);
}

static int stop(void)
{
	if (!pml.engine)
		return OMPI_SUCCESS;
	wait_hand_back();
	progress_set_remove(&pml.progress_set, pml.engine);
	progress_set_destroy(&pml.progress_set);
	engine_close(pml.engine);
	peers_forget_all();
	clt_pool_destroy(&requests.pool);
	pml = (struct pml){ 0 };
	return OMPI_SUCCESS;
}

/* Gives why the job cannot use this pml, or NULL. */
static const char *start(void)
{
	bool spans_hosts = (uint32_t)ompi_process_info.num_local_peers + 1 <
			   (uint32_t)ompi_process_info.num_procs;
	int error;

	if (tolerates_faults())
		return "the job asks for fault tolerance";
	if (parent_has_declined())
		return "the job was spawned by one that runs without Cleat";
	if (has_other_gpu())
		return "the job may send from GPU memory other than CUDA's";
	if (OPAL_ENABLE_HETEROGENEOUS_SUPPORT)
		return "this Open MPI converts data between kinds of processor";
	engine_read_settings(from_environment, &pml.settings);
	pml.settings.remote.allows_tcp_on = network_allows_tcp_on;
	/* Open MPI's own transports join all ranks of a host while they start, so we can too. */
	if (clt_setting_is_unset(getenv("FI_CLEAT_LINK_AHEAD")))
		pml.settings.tunables.link_ahead = ENGINE_LINK_AHEAD_LIMIT;
	pml.has_threads = requests.lock.needed = pml.progress_set.lock.needed =
		opal_using_threads();
	pml.hmem = has_cuda();
	clt_pool_init(&requests.pool, sizeof(struct pml_request));
	error = open_engine(spans_hosts);
	if (error)
		return strerror(-error);
	if (spans_hosts && !engine_name(pml.engine)->inner_len)
		return "the job spans hosts, and Cleat has no network";
	return NULL;
}

static void decline(const char *cause)
{
	launch_notice("%s, so the job runs on Open MPI's own transport.", cause);
	stop();
	has_declined = true;
	setenv(DECLINED_VARIABLE, "1", true);
}

static bool try_to_start(void)
{
	const char *cause = pml.engine || has_declined ? NULL : start();

	if (cause)
		decline(cause);
	return pml.engine;
}

/* Open MPI 5.0 gives a count of 0 when jobs meet, so communicator_add prepares for other jobs. */
static int add_procs(ompi_proc_t **procs, size_t count)
{
	int error = mca_pml_base_pml_check_selected(
		chosen.component.pmlm_version.mca_component_name, procs, count);

	if (!error)
		peers_link_ahead(procs, count);
	return error;
}

static int del_procs(ompi_proc_t **procs, size_t count)
{
	return OMPI_SUCCESS;
}

static int enable(bool enabled)
{
	wait_take_over();
	return OMPI_SUCCESS;
}

static int dump(ompi_communicator_t *comm, int verbose)
{
	engine_print_stats(pml.engine);
	return OMPI_SUCCESS;
}

static mca_pml_base_module_t module = {
	.pml_add_procs = add_procs,
	.pml_del_procs = del_procs,
	.pml_enable = enable,
	.pml_progress = pml_progress,
	.pml_add_comm = communicator_add,
	.pml_del_comm = communicator_remove,
	.pml_irecv_init = pml_irecv_init,
	.pml_isend_init = pml_isend_init,
	.pml_isend = pml_isend,
	.pml_send = pml_send,
	.pml_iprobe = pml_iprobe,
	.pml_probe = pml_probe,
	.pml_start = request_start_all,
	.pml_improbe = pml_improbe,
	.pml_mprobe = pml_mprobe,
	.pml_imrecv = pml_imrecv,
	.pml_mrecv = pml_mrecv,
	.pml_dump = dump,
	.pml_max_contextid = INT32_MAX,
	.pml_max_tag = INT_MAX,
#if OMPI_MAJOR_VERSION >= 5
	.pml_flags = MCA_PML_BASE_FLAG_SUPPORTS_EXT_CID,
#endif
};

/* Windows on one host use Open MPI's btls, which otherwise only ob1 would start. */
static mca_pml_base_module_t *initialize(int *priority, bool has_progress_threads, bool has_threads)
{
	if (!try_to_start() || mca_bml_base_init(has_progress_threads, has_threads) ||
	    peers_publish())
		return NULL;
	*priority = agree_is_possible() ? BELOW_ALL : ABOVE_ALL;
	module.pml_recv = pml.hmem ? pml_recv_hmem : pml_recv;
	module.pml_irecv = pml.hmem ? pml_irecv_hmem : pml_irecv;
	chosen.component = mca_pml_cleat_component;
	return &module;
}

/*
 * The chosen pml stays loaded. Its performance variables would read our part of a communicator as
 * its own, so they go, as those of a pml that is unloaded do.
 */
static void withdraw_variables(const char *name)
{
	const mca_base_var_group_t *group;
	const mca_base_pvar_t *variable;

	if (mca_base_var_group_get(mca_base_var_group_find("ompi", "pml", name), &group))
		return;
	for (size_t i = 0; i < group->group_pvars.array_size; i++)
		if (!mca_base_pvar_get(((const int *)group->group_pvars.array_items)[i], &variable))
			((mca_base_pvar_t *)variable)->flags |= MCA_BASE_PVAR_FLAG_INVALID;
}

/* This stands in for the chosen pml's enable, which is the first call after the modex. */
static int take_over(bool enabled)
{
	/* A pml that wraps the chosen one may have come after us or before. */
	bool is_wrapped = mca_pml.pml_enable != take_over ||
			  !strcmp(chosen.component.pmlm_version.mca_component_name, "monitoring");

	chosen.may_give_way = false;
	if (!agree_on_cleat(!is_wrapped)) {
		decline(is_wrapped ? "Open MPI monitors or logs the job's messages"
				   : "not all ranks can use Cleat");
		return chosen.module.pml_enable(enabled);
	}
	if (mca_pml.pml_progress)
		opal_progress_unregister(mca_pml.pml_progress);
	chosen.component.pmlm_finalize();
	withdraw_variables(chosen.component.pmlm_version.mca_component_name);
	mca_pml_base_selected_component = mca_pml_cleat_component;
	mca_pml = module;
	/* A program may make communicators until that fails. */
	mca_pml.pml_max_contextid = chosen.module.pml_max_contextid;
	opal_progress_register(pml_progress);
	return enable(enabled);
}

/* Open MPI also calls this, and then close_component, as soon as it has chosen another pml. */
static int finalize(void)
{
	if (mca_pml.pml_enable != enable) {
		chosen = (struct chosen){ mca_pml_base_selected_component, mca_pml, true };
		mca_pml.pml_enable = take_over;
		return OMPI_SUCCESS;
	}
	if (pml.engine && pml.settings.print_stats)
		engine_print_stats(pml.engine);
	opal_progress_unregister(pml_progress);
	return stop();
}

static int close_component(void)
{
	return chosen.may_give_way ? OMPI_SUCCESS : stop();
}

static bool has_rdma_device(void)
{
	glob_t devices;
	bool any = !glob("/sys/class/{infiniband,cxi}/*", GLOB_BRACE, NULL, &devices);

	globfree(&devices);
	return any;
}

/* Whether a rank without Cleat is sure to choose ob1, given the list of pmls to consider. */
static bool ob1_will_win(const char *list)
{
	return (!list || !*list || (*list == '^' && !launch_lists(list + 1, "ob1"))) &&
	       !has_rdma_device();
}

/*
 * Open MPI registers every pml and then opens each, which loads the libraries of networks that the
 * job will not use. So this one starts first, and if it can, has those left unopened that cannot
 * win. A tool that only lists variables has no process name yet.
 */
static int take_the_lead(void)
{
	static const char others[] = "^cm,ucx,yalla";
	int index = mca_base_var_find("ompi", "pml", NULL, NULL);
	const char **list = NULL;

	if (OMPI_PROC_MY_NAME->vpid < OPAL_VPID_MAX && try_to_start() &&
	    !mca_base_var_get_value(index, &list, NULL, NULL) && list && ob1_will_win(*list))
		mca_base_var_set_value(index, others, sizeof(others), MCA_BASE_VAR_SOURCE_SET,
				       NULL);
	return OMPI_SUCCESS;
}

/* Open MPI chooses only among the names in this list. */
static int open_component(void)
{
	opal_pointer_array_add(&mca_pml_base_pml, strdup("cleat"));
	return OMPI_SUCCESS;
}

OMPI_DECLSPEC mca_pml_base_component_t mca_pml_cleat_component = {
	.pmlm_version = { COMPAT_PML_VERSION, .mca_component_name = "cleat",
			  .mca_register_component_params = take_the_lead,
			  .mca_open_component = open_component,
			  .mca_close_component = close_component },
	.pmlm_init = initialize,
	.pmlm_finalize = finalize,
};
