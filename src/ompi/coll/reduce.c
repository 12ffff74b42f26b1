/*
 * Barrier and the reductions. Whether a communicator has an area yet must not change the bits of a
 * sum, so until it has one its reductions go by messages that are grouped the same way.
 */
#include "ompi/coll/area.h"

#include <ompi/mca/coll/base/coll_base_functions.h>
#include <ompi/op/op.h>

#include "base/sys.h"
#include "ompi/coll/data.h"
#include "ompi/coll/hosts.h"

enum {
	ON_STACK = 1024,
	UNPACKED_SIZE = 16384, /* of the elements with gaps that are combined at a time */
	LONG_ALLREDUCE = 16384,
};

/* The elements that coll/coll.h sees are packed. */
struct operation {
	struct coll_op op;
	ompi_op_t *mpi;
	ompi_datatype_t *type;
	/* With gaps: the origins of two unpacked operands, with room for that many elements. */
	char *left, *right;
	size_t room;
	bool *lacked_memory;
};

static const struct operation *operation_of(const struct coll_op *op)
{
	return CLT_CONTAINER(op, const struct operation, op);
}

static bool is_predefined(const struct operation *operation)
{
	return ompi_op_is_intrinsic(operation->mpi) && ompi_datatype_is_predefined(operation->type);
}

static bool is_real(const ompi_datatype_t *type)
{
	unsigned kind = type->super.flags & OMPI_DATATYPE_FLAG_DATA_TYPE;

	return kind == OMPI_DATATYPE_FLAG_DATA_INT || kind == OMPI_DATATYPE_FLAG_DATA_FLOAT;
}

/*
 * op/avx's function of two buffers saturates these, and that of three wraps round. So that a sum
 * does not change when the area comes, they keep out of Open MPI's algorithms, which use the first.
 */
static bool is_narrow_sum(const ompi_op_t *op, const ompi_datatype_t *type)
{
	return op == MPI_SUM && type->super.size < sizeof(int32_t);
}

/* Open MPI has a function of three buffers only for its own operations. */
static void combine(const struct coll_op *op, const void *left, const void *right, void *out,
		    size_t count)
{
	const struct operation *operation = operation_of(op);

	if (op->works_in_place || (out != right && is_predefined(operation))) {
		ompi_3buff_op_reduce(operation->mpi, (void *)right, (void *)left, out, (int)count,
				     operation->type);
		return;
	}
	if (out != right)
		copy_out(out, right, count * op->size);
	ompi_op_reduce(operation->mpi, (void *)left, out, count, operation->type);
}

static void combine_unpacked(const struct coll_op *op, const void *left, const void *right,
			     void *out, size_t count)
{
	const struct operation *operation = operation_of(op);
	ompi_datatype_t *type = operation->type;

	for (size_t done = 0, some; done < count; done += some) {
		size_t at = done * op->size;

		some = clt_min(count - done, operation->room);
		if (!data_unpack(operation->left, some, type, (const char *)left + at) ||
		    !data_unpack(operation->right, some, type, (const char *)right + at))
			*operation->lacked_memory = true;
		ompi_op_reduce(operation->mpi, operation->left, operation->right, some, type);
		if (!data_pack((char *)out + at, operation->right, some, type))
			*operation->lacked_memory = true;
	}
}

CLT_INLINE size_t input_count(const struct module *module, const struct coll_call *call)
{
	if (call->kind != COLL_REDUCE_SCATTER)
		return call->count;
	return call->starts ? call->starts[module->host.size] : call->count * module->host.size;
}

static size_t output_count(const struct module *module, const struct coll_call *call)
{
	int me = module->host.comm->c_my_rank;

	if (call->starts)
		return call->starts[me + 1] - call->starts[me];
	return call->kind == COLL_REDUCE && call->root != (unsigned)me ? 0 : call->count;
}

/* Open MPI's algorithm for long ones has our grouping too, and moves far fewer bytes. */
static int allreduce_by_messages(struct module *module, const struct coll_call *call)
{
	const struct operation *operation = operation_of(call->op);

	if (call->count * call->op->size < LONG_ALLREDUCE || call->count < module->host.size ||
	    !is_predefined(operation) || operation->room ||
	    is_narrow_sum(operation->mpi, operation->type))
		return messages_run(&module->host, call, MPI_SUCCESS);
	return ompi_coll_base_allreduce_intra_redscat_allgather(
		call->send.base == call->receive.base ? MPI_IN_PLACE : call->send.base,
		call->receive.base, (int)call->count, operation->type, operation->mpi,
		module->host.comm, &module->base);
}

static int reduce_scatter_by_messages(struct module *module, const struct coll_call *call)
{
	size_t size = call->op->size, me = module->host.me;
	struct coll_call all = { COLL_ALLREDUCE, .send = call->send, .op = call->op,
				 .count = input_count(module, call) };
	size_t first = call->starts ? call->starts[me] : me * call->count;
	int error;

	all.receive.base = clt_alloc_raw(all.count * size);
	if (!all.receive.base)
		return MPI_ERR_NO_MEM;
	error = allreduce_by_messages(module, &all);
	if (!error)
		copy_out(call->receive.base, all.receive.base + first * size,
			 output_count(module, call) * size);
	free(all.receive.base);
	return error;
}

CLT_INLINE int run_packed(struct module *module, const struct coll_call *call)
{
	if (module->layout == LAYOUT_HOSTS)
		return hosts_run(module, call);
	if (clt_likely(module->team))
		return area_run(module, call);
	if (call->kind == COLL_REDUCE_SCATTER)
		return reduce_scatter_by_messages(module, call);
	return call->kind == COLL_ALLREDUCE ? allreduce_by_messages(module, call)
					    : messages_run(&module->host, call, MPI_SUCCESS);
}

/* Packs the whole input, and reduces that in place. */
static CLT_NOINLINE int run_with_gaps(struct module *module, struct coll_call call,
				      struct operation operation)
{
	_Alignas(CLT_CACHE_LINE) char on_stack[ON_STACK];
	const opal_datatype_t *layout = &operation.type->super;
	size_t count = input_count(module, &call),
	       len = clt_align_up(count * layout->size, CLT_CACHE_LINE);
	size_t extent = (size_t)(layout->ub - layout->lb), span;
	char *output = call.receive.base, *packed;
	bool lacked_memory = false;
	int error = MPI_SUCCESS;

	operation.room =
		layout->ub > layout->lb ? clt_min(clt_max(UNPACKED_SIZE / extent, 1), count) : 1;
	/* Each operand keeps its alignment, and has room for the gaps at its two ends. */
	span = clt_align_up(operation.room * extent * (layout->ub > layout->lb) +
				    (size_t)(layout->true_ub - layout->true_lb),
			    CLT_CACHE_LINE) +
	       CLT_CACHE_LINE;
	packed = len + 2 * span <= ON_STACK ? on_stack : clt_alloc_raw(len + 2 * span);
	if (!packed)
		return MPI_ERR_NO_MEM;
	operation.left = (char *)((uintptr_t)packed + len -
				  clt_align_down((size_t)layout->true_lb, CLT_CACHE_LINE));
	operation.right = (char *)((uintptr_t)operation.left + span);
	operation.op.combine = combine_unpacked;
	operation.lacked_memory = &lacked_memory;
	call.op = &operation.op;
	lacked_memory = !data_pack(packed, call.send.base, count, operation.type);
	call.send.base = call.receive.base = packed;
	if (!lacked_memory)
		error = run_packed(module, &call);
	if (!error && (lacked_memory ||
		       !data_unpack(output, output_count(module, &call), operation.type, packed)))
		error = MPI_ERR_NO_MEM;
	if (packed != on_stack)
		free(packed);
	return error;
}

/* Only this rank knows where its buffers are, so the call must go on as it would from the host. */
static CLT_NOINLINE int run_with_hmem(struct module *module, struct coll_call call)
{
	const struct buffer input =
		BUFFER_AT(call.send.base, input_count(module, &call) * call.op->size);
	const struct buffer output =
		BUFFER_AT(call.receive.base, output_count(module, &call) * call.op->size);
	char *copy;
	int error;

	if (!device_holds(&input) && !device_holds(&output))
		return run_packed(module, &call);
	call.send.base = call.receive.base = copy = clt_alloc_raw(input.len);
	if (!copy)
		return MPI_ERR_NO_MEM;
	error = device_gather(copy, &input) ? MPI_ERR_BUFFER : run_packed(module, &call);
	if (!error && device_scatter(&output, copy))
		error = MPI_ERR_BUFFER;
	free(copy);
	return error;
}

CLT_INLINE int run(struct module *module, enum coll_kind kind, const void *from, void *to,
		   size_t count, const size_t *starts, ompi_datatype_t *type, ompi_op_t *op,
		   int root)
{
	struct operation operation = { { combine, .size = type->super.size }, op, .type = type };
	struct coll_call call = { kind,
				  (unsigned)root,
				  .send.base = from == MPI_IN_PLACE ? to : (char *)from,
				  .receive.base = to,
				  .op = &operation.op,
				  .count = count,
				  .starts = starts };

	if (clt_unlikely(!(type->super.flags & OPAL_DATATYPE_FLAG_NO_GAPS) || type->super.true_lb))
		return run_with_gaps(module, call, operation);
	/* Such an element is stored once, after both its operands have been loaded. */
	operation.op.works_in_place =
		is_predefined(&operation) && (is_real(type) || is_narrow_sum(op, type));
	return clt_unlikely(pml.hmem) ? run_with_hmem(module, call) : run_packed(module, &call);
}

/* With true, the error says whether the call can go on. Two ranks have only one way to group. */
CLT_INLINE bool takes(struct module *module, enum coll_kind kind, size_t count,
		      const ompi_datatype_t *type, ompi_op_t *op, int *error)
{
	size_t len = count * type->super.size;

	*error = MPI_SUCCESS;
	if (clt_unlikely(!len || count > INT_MAX))
		return false;
	if (clt_likely(hosts_layout(module) == LAYOUT_ONE_HOST))
		return coll_takes_element(module->host.size, type->super.size) &&
		       (module->team || area_note_call(module, len, kind != COLL_REDUCE) ||
			module->host.size > 2 || is_narrow_sum(op, type));
	return module->layout == LAYOUT_HOSTS && kind != COLL_REDUCE_SCATTER &&
	       len <= HOSTS_LEN_LIMIT && coll_takes_element(COLL_MEMBER_LIMIT, type->super.size) &&
	       ompi_op_is_commute(op) && hosts_take_call(module, true, error);
}

int module_barrier(ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	static const struct coll_call barrier = { .kind = COLL_BARRIER };
	struct module *module = module_of(self);
	int error;

	if (hosts_layout(module) == LAYOUT_ONE_HOST &&
	    (module->team || area_note_call(module, 0, true)))
		return area_run(module, &barrier);
	if (module->layout == LAYOUT_HOSTS && hosts_take_call(module, false, &error)) {
		struct coll_call vote = messages_vote(&(bool){ true });

		return error ? error : hosts_run(module, &vote);
	}
	return PASS_ON(module, barrier, comm);
}

int module_allreduce(const void *from, void *to, int count, ompi_datatype_t *type, ompi_op_t *op,
		     ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	int error;

	if (!takes(module, COLL_ALLREDUCE, (size_t)count, type, op, &error))
		return PASS_ON(module, allreduce, from, to, count, type, op, comm);
	return error ? error
		     : run(module, COLL_ALLREDUCE, from, to, (size_t)count, NULL, type, op, 0);
}

int module_reduce(const void *from, void *to, int count, ompi_datatype_t *type, ompi_op_t *op,
		  int root, ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	int error;

	if (!takes(module, COLL_REDUCE, (size_t)count, type, op, &error))
		return PASS_ON(module, reduce, from, to, count, type, op, root, comm);
	return error ? error
		     : run(module, COLL_REDUCE, from, to, (size_t)count, NULL, type, op, root);
}

int module_reduce_scatter_block(const void *from, void *to, int count, ompi_datatype_t *type,
				ompi_op_t *op, ompi_communicator_t *comm,
				mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	int error;

	if (!takes(module, COLL_REDUCE_SCATTER, (size_t)count * module->host.size, type, op,
		   &error))
		return PASS_ON(module, reduce_scatter_block, from, to, count, type, op, comm);
	return run(module, COLL_REDUCE_SCATTER, from, to, (size_t)count, NULL, type, op, 0);
}

int module_reduce_scatter(const void *from, void *to, const int *counts, ompi_datatype_t *type,
			  ompi_op_t *op, ompi_communicator_t *comm, mca_coll_base_module_t *self)
{
	struct module *module = module_of(self);
	unsigned size = (unsigned)ompi_comm_size(comm);
	size_t starts[COLL_MEMBER_LIMIT + 1];
	int error;

	starts[0] = 0;
	for (unsigned rank = 0; size <= COLL_MEMBER_LIMIT && rank < size; rank++)
		starts[rank + 1] = starts[rank] + (size_t)counts[rank];
	if (size > COLL_MEMBER_LIMIT ||
	    !takes(module, COLL_REDUCE_SCATTER, starts[size], type, op, &error))
		return PASS_ON(module, reduce_scatter, from, to, counts, type, op, comm);
	return run(module, COLL_REDUCE_SCATTER, from, to, 0, starts, type, op, 0);
}
