/* The collectives that only copy. */
#include "base/sys.h"
#include "ompi/coll/area.h"
#include "ompi/coll/data.h"
#include "ompi/coll/hosts.h"

enum {
	COPIED_PER_ADDED = 8, /* bytes, for the same gain from an area */
	BRUCK_RANKS = 16,     /* coll/tuned takes Bruck's algorithm only among so many, */
	BRUCK_LEN = 2048,     /* and for shorter pieces than this */
};

/* A buffer with a piece for each rank, or with is_single just the one. */
struct pieces {
	const void *base;
	int count;
	const ompi_datatype_t *type;
	bool is_single;
	const int *counts, *starts;
	ompi_datatype_t *const *types; /* with these, starts are in bytes */
};

#define SINGLE(at, number, of) (&(struct pieces){ at, number, of, .is_single = true })
#define EVEN(at, number, of) (&(struct pieces){ at, number, of, .is_single = false })
#define UNEVEN(at, numbers, places, of)                                                            \
	(&(struct pieces){ at, 0, of, .counts = (numbers), .starts = (places) })
#define NONE SINGLE(NULL, 0, MPI_BYTE)

/* What a side needs whose pieces are uneven or have gaps. The second walk is for the rank's own. */
struct walker {
	struct pieces pieces;
	unsigned me;
	bool is_walking[2];
	struct walk walks[2];
};

struct walked_call {
	struct coll_call call;
	struct walker send, receive;
};

CLT_INLINE ptrdiff_t extent_of(const ompi_datatype_t *type)
{
	return type->super.ub - type->super.lb;
}

CLT_INLINE size_t len_of(int count, const ompi_datatype_t *type)
{
	return count ? (size_t)count * type->super.size : 0;
}

/* One rank's piece. By integers, since the base may be MPI_BOTTOM. */
CLT_INLINE struct pieces piece_of(const struct pieces *all, unsigned rank)
{
	struct pieces one = { all->base, all->count, all->type, .is_single = true };
	ptrdiff_t offset = 0;

	if (all->types) {
		one.type = all->types[rank];
		offset = all->starts[rank];
	} else if (!all->is_single) {
		offset = (all->counts ? all->starts[rank] : (ptrdiff_t)rank * all->count) *
			 extent_of(all->type);
	}
	if (all->counts)
		one.count = all->counts[rank];
	one.base = (void *)((uintptr_t)all->base + (uintptr_t)offset);
	return one;
}

static void stop_walking(struct walker *walker, bool is_own)
{
	if (walker->is_walking[is_own])
		walk_end(&walker->walks[is_own]);
	walker->is_walking[is_own] = false;
}

static bool walk_piece(struct walker *walker, unsigned rank, struct buffer *buffer)
{
	struct pieces one = piece_of(&walker->pieces, rank);
	bool is_own = rank == walker->me;

	if (!one.count) {
		buffer_set_one(buffer, NULL, 0);
	} else if (datatype_is_contiguous(one.type, (size_t)one.count)) {
		datatype_set_contiguous(buffer, one.base, (size_t)one.count, one.type);
	} else {
		stop_walking(walker, is_own);
		walker->is_walking[is_own] = walk_begin(&walker->walks[is_own], buffer, one.base,
							(size_t)one.count, one.type);
		return walker->is_walking[is_own];
	}
	return true;
}

static bool walk_send(const struct coll_side *side, unsigned rank, struct buffer *buffer)
{
	return walk_piece(&CLT_CONTAINER(side, struct walked_call, call.send)->send, rank, buffer);
}

static bool walk_receive(const struct coll_side *side, unsigned rank, struct buffer *buffer)
{
	return walk_piece(&CLT_CONTAINER(side, struct walked_call, call.receive)->receive, rank,
			  buffer);
}

/* Gives whether the side needs the walker. */
CLT_INLINE bool set_side(struct coll_side *side, struct walker *walker, const struct pieces *pieces,
			 unsigned me)
{
	const ompi_datatype_t *type = pieces->type;

	if (type && !pieces->counts && datatype_is_contiguous(type, (size_t)pieces->count)) {
		side->base = (char *)((uintptr_t)pieces->base + (uintptr_t)type->super.true_lb);
		side->len = (size_t)pieces->count * type->super.size;
		side->stride = pieces->is_single ? 0 : pieces->count * extent_of(type);
		return false;
	}
	walker->pieces = *pieces;
	walker->me = me;
	walker->is_walking[false] = walker->is_walking[true] = false;
	return true;
}

CLT_INLINE void end_side(const struct coll_side *side, struct walker *walker)
{
	if (side->piece) {
		stop_walking(walker, false);
		stop_walking(walker, true);
	}
}

CLT_INLINE int run(struct module *module, enum coll_kind kind, int root, bool in_place,
		   const struct pieces *send, const struct pieces *receive)
{
	struct walked_call walked;
	struct coll_call *call = &walked.call;
	int error;

	call->kind = kind;
	call->root = (unsigned)root;
	call->in_place = in_place;
	call->send.piece =
		set_side(&call->send, &walked.send, send, module->host.me) ? walk_send : NULL;
	call->receive.piece = set_side(&call->receive, &walked.receive, receive, module->host.me)
				      ? walk_receive
				      : NULL;
	error = area_run(module, call);
	end_side(&call->send, &walked.send);
	end_side(&call->receive, &walked.receive);
	return error;
}

/*
 * The length is that of each piece if all ranks know it, or else 0. Open MPI buffers no long piece,
 * so no program can rely on such a call not waiting.
 */
CLT_INLINE bool has_area(struct module *module, size_t len, bool waits_for_all)
{
	/* Open MPI's own algorithms send messages, which go from device to device. */
	return hosts_layout(module) == LAYOUT_ONE_HOST && !module->has_hmem &&
	       (module->team || area_note_call(module, len / COPIED_PER_ADDED,
					       waits_for_all || len > PML_REMOTE_BUFFERED_SIZE));
}

/*
 * Among many ranks with a core each, reading a line of every rank's is more than Open MPI's trees
 * ask of one.
 */
CLT_INLINE bool has_area_for_pieces(struct module *module, size_t len, bool waits_for_all)
{
	return has_area(module, len, waits_for_all) && !coll_is_large(module->team);
}

static int broadcast_by_hosts(struct module *module, void *base, size_t count,
			      ompi_datatype_t *type, int root)
{
	bool is_root = root == module->host.comm->c_my_rank;
	struct coll_side side = { .len = count * type->super.size };
	char *packed = NULL;
	int error = MPI_ERR_NO_MEM;

	if (datatype_is_contiguous(type, count) && !pml.hmem)
		side.base = (char *)((uintptr_t)base + (uintptr_t)type->super.true_lb);
	else if (!(side.base = packed = clt_alloc_raw(side.len)))
		return error;
	if (!packed || !is_root || data_pack(packed, base, count, type))
		error = hosts_run(module, &(struct coll_call){ COLL_BROADCAST, (unsigned)root,
							       .send = side, .receive = side });
	if (!error && packed && !is_root && !data_unpack(base, count, type, packed))
		error = MPI_ERR_NO_MEM;
	free(packed);
	return error;
}

/* Open MPI drops an empty call at some ranks and not at others, so none of these may count it. */
int module_bcast(void *base, int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
		 mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	size_t len = len_of(count, type);
	int error;

	if (!len)
		return MPI_SUCCESS;
	/* The root's copy into the area is one that Open MPI does not make of a long message. */
	if (has_area(module, len, false) &&
	    (len <= COLL_STAGED_LIMIT || !coll_is_large(module->team)))
		return run(module, COLL_BROADCAST, root, false, SINGLE(base, count, type),
			   SINGLE(base, count, type));
	if (module->layout == LAYOUT_HOSTS && len <= HOSTS_LEN_LIMIT &&
	    hosts_take_call(module, false, &error))
		return error ? error : broadcast_by_hosts(module, base, (size_t)count, type, root);
	return PASS_ON(module, bcast, base, count, type, root, comm);
}

CLT_INLINE int gather(struct module *module, const struct pieces *send,
		      const struct pieces *receive, int root)
{
	if ((unsigned)root != module->host.me)
		return run(module, COLL_GATHER, root, false, send, NONE);
	if (send->base == MPI_IN_PLACE)
		return run(module, COLL_GATHER, root, true, NONE, receive);
	return run(module, COLL_GATHER, root, false, send, receive);
}

int module_gather(const void *from, int send_count, ompi_datatype_t *send_type, void *to, int count,
		  ompi_datatype_t *type, int root, ompi_communicator_t *comm,
		  mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	size_t len = from == MPI_IN_PLACE ? len_of(count, type) : len_of(send_count, send_type);

	if (!len)
		return MPI_SUCCESS;
	if (!has_area_for_pieces(module, len, false))
		return PASS_ON(module, gather, from, send_count, send_type, to, count, type, root,
			       comm);
	return gather(module, SINGLE(from, send_count, send_type), EVEN(to, count, type), root);
}

int module_gatherv(const void *from, int send_count, ompi_datatype_t *send_type, void *to,
		   const int *counts, const int *starts, ompi_datatype_t *type, int root,
		   ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);

	if (!has_area(module, 0, false))
		return PASS_ON(module, gatherv, from, send_count, send_type, to, counts, starts,
			       type, root, comm);
	return gather(module, SINGLE(from, send_count, send_type), UNEVEN(to, counts, starts, type),
		      root);
}

CLT_INLINE int scatter(struct module *module, const struct pieces *send,
		       const struct pieces *receive, int root)
{
	if ((unsigned)root != module->host.me)
		return run(module, COLL_SCATTER, root, false, NONE, receive);
	if (receive->base == MPI_IN_PLACE)
		return run(module, COLL_SCATTER, root, true, send, NONE);
	return run(module, COLL_SCATTER, root, false, send, receive);
}

int module_scatter(const void *from, int send_count, ompi_datatype_t *send_type, void *to,
		   int count, ompi_datatype_t *type, int root, ompi_communicator_t *comm,
		   mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	size_t len = to == MPI_IN_PLACE ? len_of(send_count, send_type) : len_of(count, type);

	if (!len)
		return MPI_SUCCESS;
	if (!has_area_for_pieces(module, len, false))
		return PASS_ON(module, scatter, from, send_count, send_type, to, count, type, root,
			       comm);
	return scatter(module, EVEN(from, send_count, send_type), SINGLE(to, count, type), root);
}

int module_scatterv(const void *from, const int *counts, const int *starts,
		    ompi_datatype_t *send_type, void *to, int count, ompi_datatype_t *type,
		    int root, ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);

	if (!has_area(module, 0, false))
		return PASS_ON(module, scatterv, from, counts, starts, send_type, to, count, type,
			       root, comm);
	return scatter(module, UNEVEN(from, counts, starts, send_type), SINGLE(to, count, type),
		       root);
}

CLT_INLINE int allgather(struct module *module, const struct pieces *send,
			 const struct pieces *receive)
{
	bool in_place = send->base == MPI_IN_PLACE;
	struct pieces own = in_place ? piece_of(receive, module->host.me) : *send;

	return run(module, COLL_ALLGATHER, 0, in_place, &own, receive);
}

int module_allgather(const void *from, int send_count, ompi_datatype_t *send_type, void *to,
		     int count, ompi_datatype_t *type, ompi_communicator_t *comm,
		     mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);

	if (!len_of(count, type))
		return MPI_SUCCESS;
	if (!has_area_for_pieces(module, len_of(count, type), true))
		return PASS_ON(module, allgather, from, send_count, send_type, to, count, type,
			       comm);
	return allgather(module, SINGLE(from, send_count, send_type), EVEN(to, count, type));
}

/*
 * coll/tuned picks its algorithm by the size of the send type, which may differ between ranks, and
 * then hangs. In place, it goes by the bytes that all receive.
 */
int module_allgatherv(const void *from, int send_count, ompi_datatype_t *send_type, void *to,
		      const int *counts, const int *starts, ompi_datatype_t *type,
		      ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	const struct pieces *all = UNEVEN(to, counts, starts, type);
	struct pieces own;
	int error = MPI_SUCCESS;

	if (!type->super.size)
		return MPI_SUCCESS;
	if (has_area_for_pieces(module, 0, true))
		return allgather(module, SINGLE(from, send_count, send_type), all);
	own = piece_of(all, (unsigned)ompi_comm_rank(comm));
	if (from != MPI_IN_PLACE)
		error = ompi_datatype_sndrcv(from, send_count, send_type, (void *)own.base,
					     own.count, type);
	return error ? error
		     : PASS_ON(module, allgatherv, MPI_IN_PLACE, 0, type, to, counts, starts, type,
			       comm);
}

CLT_INLINE int alltoall(struct module *module, const struct pieces *send,
			const struct pieces *receive)
{
	bool in_place = send->base == MPI_IN_PLACE;
	struct pieces sent = in_place ? *receive : *send;

	return run(module, COLL_ALLTOALL, 0, in_place, &sent, receive);
}

/* Bruck's algorithm in Open MPI 4.1 lays out both buffers by the send type. */
static int pass_on_alltoall(struct module *module, const void *from, int send_count,
			    ompi_datatype_t *send_type, void *to, int count, ompi_datatype_t *type,
			    ompi_communicator_t *comm)
{
	int ranks = ompi_comm_size(comm), error;
	size_t len = len_of(count, type);
	ptrdiff_t gap;
	char *copy;

	if (OMPI_MAJOR_VERSION >= 5 || ranks < BRUCK_RANKS || !len || len >= BRUCK_LEN ||
	    from == MPI_IN_PLACE || send_type == type)
		return PASS_ON(module, alltoall, from, send_count, send_type, to, count, type,
			       comm);
	copy = clt_alloc_raw((size_t)opal_datatype_span(&type->super, (size_t)ranks * count, &gap));
	if (!copy)
		return MPI_ERR_NO_MEM;
	error = ompi_datatype_sndrcv(from, ranks * send_count, send_type, copy - gap, ranks * count,
				     type);
	if (!error)
		error = PASS_ON(module, alltoall, copy - gap, count, type, to, count, type, comm);
	free(copy);
	return error;
}

int module_alltoall(const void *from, int send_count, ompi_datatype_t *send_type, void *to,
		    int count, ompi_datatype_t *type, ompi_communicator_t *comm,
		    mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);

	if (!has_area_for_pieces(module, len_of(count, type), true))
		return pass_on_alltoall(module, from, send_count, send_type, to, count, type, comm);
	return alltoall(module, EVEN(from, send_count, send_type), EVEN(to, count, type));
}

int module_alltoallv(const void *from, const int *send_counts, const int *send_starts,
		     ompi_datatype_t *send_type, void *to, const int *counts, const int *starts,
		     ompi_datatype_t *type, ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);

	if (!has_area(module, 0, true))
		return PASS_ON(module, alltoallv, from, send_counts, send_starts, send_type, to,
			       counts, starts, type, comm);
	return alltoall(module, UNEVEN(from, send_counts, send_starts, send_type),
			UNEVEN(to, counts, starts, type));
}

int module_alltoallw(const void *from, const int *send_counts, const int *send_starts,
		     ompi_datatype_t *const *send_types, void *to, const int *counts,
		     const int *starts, ompi_datatype_t *const *types, ompi_communicator_t *comm,
		     mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);

	if (!has_area(module, 0, true))
		return PASS_ON(module, alltoallw, from, send_counts, send_starts, send_types, to,
			       counts, starts, types, comm);
	return alltoall(module,
			&(struct pieces){ from, .counts = send_counts, .starts = send_starts,
					  .types = send_types },
			&(struct pieces){ to, .counts = counts, .starts = starts, .types = types });
}
