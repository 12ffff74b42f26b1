#include "ompi/coll/hosts.h"

#include <ompi/mca/coll/base/coll_base_functions.h>

#include "base/sys.h"
#include "ompi/coll/area.h"

/* Open MPI knows only of its own job's processes for certain where they run. */
static bool is_one_job(ompi_group_t *group)
{
	for (int rank = 0; rank < group->grp_proc_count; rank++)
		if (ompi_group_get_proc_name(group, rank).jobid != OMPI_PROC_MY_NAME->jobid)
			return false;
	return true;
}

static bool any_has_hmem(ompi_group_t *group)
{
	for (int rank = 0; rank < group->grp_proc_count; rank++)
		if (pml_has_hmem(pml_addr_of(ompi_group_peer_lookup(group, rank))))
			return true;
	return false;
}

enum layout hosts_work_out_layout(struct module *module)
{
	ompi_group_t *group = module->host.comm->c_local_group;

	if (!is_one_job(group))
		return module->layout = LAYOUT_UNSUITED;
	if (ompi_group_have_remote_peers(group))
		return module->layout = LAYOUT_HOSTS;
	module->has_hmem = any_has_hmem(group);
	return module->layout = LAYOUT_ONE_HOST;
}

/* Open MPI always has the processes of this host at hand, and makes the others' on demand. */
static int first_on_this_host(ompi_communicator_t *comm)
{
	for (int rank = 0;; rank++) {
		ompi_proc_t *proc = ompi_group_peer_lookup_existing(comm->c_local_group, rank);

		if (rank == comm->c_my_rank ||
		    (proc && OPAL_PROC_ON_LOCAL_NODE(proc->super.proc_flags)))
			return rank;
	}
}

static void add_member(struct circle *circle, int rank, bool is_me)
{
	if (is_me)
		circle->me = circle->size;
	circle->ranks[circle->size++] = rank;
}

/*
 * One allocation holds host_of, then this host's ranks, then the leaders. The next component might
 * make communicators for its allgather, so this names an algorithm.
 */
static int find_leaders(struct module *module)
{
	ompi_communicator_t *comm = module->host.comm;
	size_t size = module->host.size, neighbours = (size_t)ompi_process_info.num_local_peers + 1;
	int *host_of = clt_alloc_raw((2 * size + neighbours) * sizeof(int));
	int leader = first_on_this_host(comm), error = MPI_ERR_NO_MEM;

	if (host_of)
		error = ompi_coll_base_allgather_intra_bruck(&leader, 1, MPI_INT, host_of, 1,
							     MPI_INT, comm, &module->base);
	if (error) {
		free(host_of);
		return error;
	}
	module->host_of = host_of;
	module->host = (struct circle){ .comm = comm, .ranks = host_of + size };
	module->leaders = (struct circle){ .comm = comm, .ranks = host_of + size + neighbours };
	for (int rank = 0; rank < (int)size; rank++) {
		int first = host_of[rank];

		if (first == leader)
			add_member(&module->host, rank, rank == comm->c_my_rank);
		host_of[rank] = first == rank ? (int)module->leaders.size : host_of[first];
		if (first == rank)
			add_member(&module->leaders, rank, rank == leader);
	}
	if (module->leaders.size == size)
		module->layout = LAYOUT_UNSUITED;
	return MPI_SUCCESS;
}

bool hosts_take_call(struct module *module, bool is_urgent, int *error)
{
	*error = MPI_SUCCESS;
	if (!module->host_of && (is_urgent || ++module->calls_without_leaders > area_calls_before))
		*error = find_leaders(module);
	return *error || (module->host_of && module->layout == LAYOUT_HOSTS);
}

/* Each part of a call takes the error so far, so that no rank waits for one that has failed. */
static int run_within_host(struct module *module, const struct coll_call *call, int error)
{
	if (!module->team)
		return messages_run(&module->host, call, error);
	if (error)
		coll_fail(module->team, -FI_ECONNRESET);
	return error ? error : area_run(module, call);
}

static unsigned member_of(const struct circle *circle, int rank)
{
	unsigned member = 0;

	while (circle->ranks[member] != rank)
		member++;
	return member;
}

/* A root stands in for its host's leader. */
static int run_among_leaders(struct module *module, struct coll_call call, int error)
{
	int *place = &module->leaders.ranks[module->host_of[call.root]], leader = *place;

	*place = (int)call.root;
	call.root = (unsigned)module->host_of[call.root];
	error = messages_run(&module->leaders, &call, error);
	*place = leader;
	return error;
}

int hosts_run(struct module *module, const struct coll_call *call)
{
	bool has_root = module->host_of[call->root] == (int)module->leaders.me;
	unsigned leader = has_root ? member_of(&module->host, (int)call->root) : 0;
	size_t len = call->op ? call->count * call->op->size : call->send.len;
	struct coll_side result = { .base = call->receive.base, .len = len };
	struct coll_call part = *call;
	char *sum = NULL;
	int error = MPI_SUCCESS;

	if (!module->team)
		area_note_call(module, 0, call->kind == COLL_ALLREDUCE);
	if (call->kind == COLL_REDUCE && !has_root && !module->host.me &&
	    !(result.base = sum = clt_alloc_raw(len)))
		return MPI_ERR_NO_MEM;
	if (call->kind != COLL_BROADCAST) {
		part.kind = COLL_REDUCE;
		part.root = leader;
		part.receive = result;
		error = run_within_host(module, &part, error);
	}
	part = (struct coll_call){ call->kind,        call->root,     .send = result,
				   .receive = result, .op = call->op, .count = call->count };
	if (module->host.me == leader)
		error = run_among_leaders(module, part, error);
	part.kind = COLL_BROADCAST;
	part.root = leader;
	if (call->kind != COLL_REDUCE)
		error = run_within_host(module, &part, error);
	free(sum);
	return error;
}
