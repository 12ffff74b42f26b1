/* Which windows are ours, and making and freeing them. */
#include "ompi/osc/window.h"

#include <ompi/mca/coll/coll.h>
#include <ompi/mca/osc/base/base.h>
#include <opal/mca/btl/base/base.h>
#include <stdlib.h>
#if OMPI_MAJOR_VERSION >= 5
#include <ompi/instance/instance.h>
#endif

/* Open MPI's own priorities: pt2pt 10, ucx 60, sm 100, and rdma 101 in 4.1 or 20 in 5.0. */
enum {
	BELOW_RDMA = 15,
	ABOVE_RDMA = 30,
};

#if OMPI_MAJOR_VERSION >= 5
typedef const char info_text;

static bool has_network_btl(uint32_t flags)
{
	mca_btl_base_selected_module_t *item;

	OPAL_LIST_FOREACH(item, &mca_btl_base_modules_initialized, mca_btl_base_selected_module_t)
	{
		const char *name = item->btl_component->btl_version.mca_component_name;

		if ((item->btl_module->btl_flags & flags) == flags && strcmp(name, "self") != 0 &&
		    strcmp(name, "sm") != 0)
			return true;
	}
	return false;
}

/*
 * This osc/rdma takes any window, even one that it has no network for. It is the better one if it
 * reaches some target without that target's help: through shared memory, or by a network's atomics.
 * But it declines at each rank whose memory is on a device. The ranks must all agree.
 */
static int priority_on(ompi_communicator_t *comm, bool is_on_device)
{
	bool has_neighbours = ompi_group_count_local_peers(comm->c_local_group) > 1;
	struct {
		int is_direct, is_on_device;
	} any = { !ompi_group_have_remote_peers(comm->c_local_group) ||
			  has_network_btl(has_neighbours ? 0 : MCA_BTL_FLAGS_ATOMIC_FOPS),
		  is_on_device };

	if (comm->c_coll->coll_allreduce(MPI_IN_PLACE, &any, 2, MPI_INT, MPI_LOR, comm,
					 comm->c_coll->coll_allreduce_module))
		return BELOW_RDMA;
	return any.is_direct && !any.is_on_device ? BELOW_RDMA : ABOVE_RDMA;
}
#else
typedef char info_text;

/* This osc/rdma declines unless one btl with atomics reaches every rank. */
static int priority_on(ompi_communicator_t *comm, bool is_on_device)
{
	return BELOW_RDMA;
}
#endif

static int query(ompi_win_t *win, void **base, size_t size, int disp_unit,
		 ompi_communicator_t *comm, opal_info_t *info, int flavor)
{
	if (flavor == MPI_WIN_FLAVOR_SHARED || !pml.engine)
		return -1;
	return priority_on(comm, flavor == MPI_WIN_FLAVOR_CREATE && osc_is_on_device(*base));
}

static int attach(ompi_win_t *win, void *base, size_t len)
{
	if (win->w_flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return MPI_ERR_RMA_FLAVOR;
	osc_enter();
	return osc_leave(osc_exposed_add(&osc_window_of(win)->exposed, base, len));
}

static int detach(ompi_win_t *win, const void *base)
{
	if (win->w_flavor != MPI_WIN_FLAVOR_DYNAMIC)
		return MPI_ERR_RMA_FLAVOR;
	osc_enter();
	return osc_leave(osc_exposed_remove(&osc_window_of(win)->exposed, base));
}

static void destroy(struct osc_window *window)
{
	struct osc_peer *peer, *next;

	SLIST_FOREACH_SAFE(peer, &window->known, entry, next)
	free(peer);
	if (window->comm)
		ompi_comm_free(&window->comm);
	if (window->win->w_flavor == MPI_WIN_FLAVOR_ALLOCATE)
		free(window->base);
	window->win->w_osc_module = NULL;
	free(window->exposed.ranges);
	free(window->received);
	free(window->peers);
	free(window->shapes);
	free(window);
}

/* Open MPI keeps the handle after an error, so only an error that the program can mend is given. */
static int free_window(ompi_win_t *win)
{
	struct osc_window *window = osc_window_of(win);

	osc_enter();
	osc_quiesce(window);
	osc_stop_serving(window);
	osc_leave(0);
	destroy(window);
	return OMPI_SUCCESS;
}

static info_text *set_no_locks(opal_infosubscriber_t *subscriber, info_text *key, info_text *value)
{
	struct osc_window *window = osc_window_of(CLT_CONTAINER(subscriber, ompi_win_t, super));

	window->no_locks = opal_str_to_bool(value);
	return (info_text *)(window->no_locks ? "true" : "false");
}

/* The windows that the program has not freed must leave the pml before their communicators do. */
static int finalize(void)
{
	osc_enter();
	osc_stop_serving_all();
	return osc_leave(OMPI_SUCCESS);
}

#if OMPI_MAJOR_VERSION >= 5
static bool finalizes_early;

static void finalize_early(void)
{
	finalizes_early = false;
	finalize();
}
#endif

static int start_serving(struct osc_window *window)
{
	osc_enter();
#if OMPI_MAJOR_VERSION >= 5
	/* 5.0 finalizes the osc components after the communicators. */
	if (!finalizes_early)
		ompi_mpi_instance_append_finalize(finalize_early);
	finalizes_early = true;
#endif
	return osc_leave(osc_start_serving(window));
}

static int expose(struct osc_window *window, void **base, size_t size, opal_info_t *info)
{
	size_t alignment = CLT_CACHE_LINE;

	if (window->win->w_flavor == MPI_WIN_FLAVOR_DYNAMIC)
		return OMPI_SUCCESS;
	if (window->win->w_flavor == MPI_WIN_FLAVOR_ALLOCATE) {
#if OMPI_MAJOR_VERSION >= 5
		ompi_osc_base_set_memory_alignment(info, &alignment);
#endif
		if (posix_memalign(base, alignment, size))
			return MPI_ERR_NO_MEM;
	}
	window->base = *base;
	return osc_exposed_add(&window->exposed, *base, size);
}

/* If one rank has failed, all do. */
static int exchange_shapes(struct osc_window *window, struct osc_shape own)
{
	ompi_communicator_t *comm = window->comm;
	int error = comm->c_coll->coll_allgather(&own, sizeof(own), MPI_BYTE, window->shapes,
						 sizeof(own), MPI_BYTE, comm,
						 comm->c_coll->coll_allgather_module);

	for (int rank = 0; rank < ompi_comm_size(comm) && !error; rank++)
		error = window->shapes[rank].error;
	return error;
}

static int open_window(struct osc_window *window, void **base, struct osc_shape shape,
		       ompi_communicator_t *comm, opal_info_t *info)
{
	int error;

	window->shapes = calloc(ompi_comm_size(comm), sizeof(*window->shapes));
	window->peers = calloc(ompi_comm_size(comm), sizeof(struct osc_peer *));
	window->received = malloc(OSC_FRAGMENT_SIZE);
	if (!window->shapes || !window->peers || !window->received)
		return MPI_ERR_NO_MEM;
	error = ompi_comm_dup(comm, &comm);
	if (error)
		return error;
	window->comm = comm;
	shape.error = expose(window, base, shape.size, info);
	error = start_serving(window);
	shape.error = shape.error ?: error;
	error = exchange_shapes(window, shape);
	if (error) {
		osc_enter();
		osc_stop_serving(window);
		osc_leave(0);
	}
	return error;
}

static int select_window(ompi_win_t *win, void **base, size_t size, int disp_unit,
			 ompi_communicator_t *comm, opal_info_t *info, int flavor, int *model)
{
	struct osc_window *window = malloc(sizeof(*window));
	int error;

	if (!window)
		return MPI_ERR_NO_MEM;
	*window = (struct osc_window){
		.module = { .osc_win_attach = attach,
			    .osc_win_detach = detach,
			    .osc_free = free_window },
		.win = win,
		.unsent = TAILQ_HEAD_INITIALIZER(window->unsent),
		.messages = TAILQ_HEAD_INITIALIZER(window->messages),
		.waiting = TAILQ_HEAD_INITIALIZER(window->waiting),
	};
	osc_set_operations(&window->module);
	osc_set_synchronization(&window->module);
	error = open_window(window, base,
			    (struct osc_shape){ .size = size, .disp_unit = disp_unit }, comm, info);
	if (error) {
		destroy(window);
		return error;
	}
	win->w_osc_module = &window->module;
	opal_infosubscribe_subscribe(&win->super, (info_text *)"no_locks", (info_text *)"false",
				     set_no_locks);
	*model = MPI_WIN_UNIFIED;
	return OMPI_SUCCESS;
}

static int init(bool progress_threads, bool mpi_threads)
{
	return OMPI_SUCCESS;
}

OMPI_DECLSPEC ompi_osc_base_component_t mca_osc_cleat_component = {
	.osc_version = { OMPI_OSC_BASE_VERSION_3_0_0, .mca_component_name = "cleat" },
	.osc_init = init,
	.osc_query = query,
	.osc_select = select_window,
	.osc_finalize = finalize,
};
