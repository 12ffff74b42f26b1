/* The transport's own buffers, and those that it borrows from the program. */
#include "link/ofi/state.h"

#include <cleat/cache.h>
#include <stdlib.h>

#include "base/log.h"
#include "base/sys.h"

enum {
	MOST_SPARE = 64
};

/* Not zeroed, so that only the pages in use are resident. */
static struct packet *allocate(size_t size)
{
	size_t whole = clt_align_up(offsetof(struct packet, head) + size, CLT_CACHE_LINE);
	struct packet *packet =
		clt_fault("aligned_alloc") ? NULL : aligned_alloc(CLT_CACHE_LINE, whole);

	if (packet)
		memset(packet, 0, offsetof(struct packet, head));
	return packet;
}

static struct packet *create(struct ofi *ofi)
{
	struct packet *packet = allocate(ofi->packet_size);
	int error;

	if (!packet || !ofi->inner.registers)
		return packet;
	error = inner_register(&ofi->inner, &packet->head, ofi->packet_size,
			       CLEAT_READ | CLEAT_WRITE, &packet->mr);
	if (!error)
		return packet;
	clt_warn("cannot register a packet buffer (%s): see ulimit -l", libfabric.strerror(-error));
	free(packet);
	return NULL;
}

struct packet *packet_get(struct ofi *ofi)
{
	struct inner_op *op = TAILQ_FIRST(&ofi->spare);
	struct packet *packet = op ? packet_of(op) : create(ofi);

	clt_assert(!op == !ofi->spare_count);
	if (!packet)
		return NULL;
	if (op) {
		TAILQ_REMOVE(&ofi->spare, op, node);
		ofi->spare_count--;
	}
	op = &packet->op;
	op->done = op->is_filling = false;
	op->count = 1;
	op->iov[0] = (struct iovec){ &packet->head, ofi->packet_size };
	op->desc[0] = packet->mr ? fi_mr_desc(packet->mr) : NULL;
	return packet;
}

struct packet *packet_copy(const struct packet *packet)
{
	struct packet *copy = allocate(packet->op.len);

	if (copy) {
		copy->is_copy = true;
		copy->op.len = packet->op.len;
		memcpy(&copy->head, &packet->head, packet->op.len);
	}
	return copy;
}

static void packet_destroy(struct packet *packet)
{
	if (packet->mr)
		fi_close(&packet->mr->fid);
	free(packet);
}

bool inner_op_borrow(struct inner_op *op, struct iovec buffer, unsigned access)
{
	struct inner *inner = &op->peer->ofi->inner;
	struct cleat_region *region = NULL;
	int error = inner->cache ? inner_hold(inner, buffer, access, &region) : 0;

	clt_assert(clt_lock_is_held(&op->peer->ofi->lock) && op->count < INNER_IOV_LIMIT);
	if (error) {
		clt_info("cannot register %zu bytes (%s); they will be copied", buffer.iov_len,
			 libfabric.strerror(-error));
		return false;
	}
	op->iov[op->count] = buffer;
	op->desc[op->count] = region ? fi_mr_desc(cleat_region_handle(region)) : NULL;
	op->region[op->count++] = region;
	op->peer->borrowed += !op->borrows;
	op->borrows = true;
	return true;
}

void inner_op_give_back(struct inner_op *op)
{
	if (!op->borrows)
		return;
	clt_assert(op->peer->borrowed && (!op->owner || op->peer->ofi->owned));
	for (size_t i = 0; i < op->count; i++) {
		if (op->region[i])
			cleat_cache_put(op->peer->ofi->inner.cache, op->region[i]);
		op->region[i] = NULL;
	}
	op->peer->ofi->owned -= op->owner != 0;
	op->owner = 0;
	op->borrows = false;
	op->peer->borrowed--;
}

void inner_op_revoke(struct inner_op *op)
{
	for (size_t i = 0; i < op->count; i++)
		if (op->region[i])
			cleat_cache_invalidate(op->peer->ofi->inner.cache, op->iov[i].iov_base,
					       op->iov[i].iov_len);
	inner_op_give_back(op);
}

/* The latest to be used is the next, as it is still in the processor's cache. */
void inner_op_free(struct ofi *ofi, struct inner_op *op)
{
	inner_op_give_back(op);
	if (op->kind == INNER_BULK_RECV || op->kind == INNER_BULK_SEND ||
	    op->kind == INNER_REST_SEND) {
		free(op->sink);
		clt_pool_put(&ofi->bulk_ops, op);
	} else if (packet_of(op)->is_copy || ofi->spare_count == MOST_SPARE) {
		packet_destroy(packet_of(op));
	} else {
		TAILQ_INSERT_HEAD(&ofi->spare, op, node);
		ofi->spare_count++;
	}
}

void inner_ops_free(struct ofi *ofi, struct inner_op_list *list)
{
	struct inner_op *op, *next;

	TAILQ_FOREACH_SAFE (op, list, node, next)
		inner_op_free(ofi, op);
	TAILQ_INIT(list);
}

void packets_destroy(struct ofi *ofi)
{
	struct inner_op *op, *next;

	inner_ops_free(ofi, &ofi->receives);
	inner_ops_free(ofi, &ofi->filling);
	inner_ops_free(ofi, &ofi->abandoned);
	for (size_t i = 0; i < CLT_COUNT(ofi->failed) && ofi->failed[i]; i++)
		inner_op_free(ofi, ofi->failed[i]);
	TAILQ_FOREACH_SAFE (op, &ofi->spare, node, next)
		packet_destroy(packet_of(op));
	clt_pool_destroy(&ofi->bulk_ops);
}
