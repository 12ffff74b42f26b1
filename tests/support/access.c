#include "support/access.h"

#include "base/util.h"

static void replace(struct endpoint *owner, const struct fid_mr *old, struct fid_mr *new)
{
	for (size_t i = 0; i < CLT_COUNT(owner->regions); i++) {
		if (owner->regions[i] == old) {
			owner->regions[i] = new;
			return;
		}
	}
	fail_msg("the endpoint has no place for that region");
}

struct fid_mr *region_keep(struct endpoint *owner, struct fid_mr *mr)
{
	replace(owner, NULL, mr);
	return mr;
}

struct fid_mr *region_open(struct endpoint *owner, const void *buf, size_t len, uint64_t access,
			   uint64_t key)
{
	struct fid_mr *mr;

	assert_ok(fi_mr_reg(owner->domain, buf, len, access, 0, key, 0, &mr, NULL));
	return region_keep(owner, mr);
}

void region_close(struct endpoint *owner, struct fid_mr *mr)
{
	replace(owner, mr, NULL);
	assert_ok(fi_close(&mr->fid));
}

void post_write(struct endpoint *from, const void *buf, size_t len, uint64_t offset, uint64_t key)
{
	POST(fi_write(from->ep, buf, len, NULL, from->peer, offset, key, (void *)buf));
}

void post_read(struct endpoint *from, void *buf, size_t len, uint64_t offset, uint64_t key)
{
	POST(fi_read(from->ep, buf, len, NULL, from->peer, offset, key, buf));
}

static int outcome(struct endpoint *from, const void *context, uint64_t flags)
{
	struct event event = await_event(from->tx);

	assert_ptr_equal(event.entry.op_context, context);
	assert_int_equal(event.entry.flags, flags);
	return event.entry.err;
}

int write_and_wait(struct endpoint *from, const void *buf, size_t len, uint64_t offset,
		   uint64_t key)
{
	post_write(from, buf, len, offset, key);
	return outcome(from, buf, FI_RMA | FI_WRITE);
}

int read_and_wait(struct endpoint *from, void *buf, size_t len, uint64_t offset, uint64_t key)
{
	post_read(from, buf, len, offset, key);
	return outcome(from, buf, FI_RMA | FI_READ);
}

int fetch_and_wait(struct endpoint *from, enum fi_op op, uint64_t operand, uint64_t *old,
		   uint64_t offset, uint64_t key)
{
	POST(fi_fetch_atomic(from->ep, &operand, 1, NULL, old, NULL, from->peer, offset, key,
			     FI_UINT64, op, old));
	return outcome(from, old, FI_ATOMIC | FI_READ);
}
