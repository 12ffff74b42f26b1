/* Regions and one-sided operations in a line each. They go to the endpoint's peer. */
#ifndef TESTS_SUPPORT_ACCESS_H
#define TESTS_SUPPORT_ACCESS_H

#include <rdma/fi_atomic.h>
#include <rdma/fi_rma.h>

#include "support/endpoint.h"

#define ONE_SIDED (FI_RMA | FI_ATOMIC)
#define ANY_ACCESS (FI_REMOTE_READ | FI_REMOTE_WRITE)

/* The region closes with its endpoint, unless region_close comes first. */
struct fid_mr *region_open(struct endpoint *owner, const void *buf, size_t len, uint64_t access,
			   uint64_t key);
struct fid_mr *region_keep(struct endpoint *owner, struct fid_mr *mr);
void region_close(struct endpoint *owner, struct fid_mr *mr);

/* These post an operation, with its buffer as its context. */
void post_write(struct endpoint *from, const void *buf, size_t len, uint64_t offset, uint64_t key);
void post_read(struct endpoint *from, void *buf, size_t len, uint64_t offset, uint64_t key);

/* These wait for it too, and give its error number or 0. */
int write_and_wait(struct endpoint *from, const void *buf, size_t len, uint64_t offset,
		   uint64_t key);
int read_and_wait(struct endpoint *from, void *buf, size_t len, uint64_t offset, uint64_t key);
int fetch_and_wait(struct endpoint *from, enum fi_op op, uint64_t operand, uint64_t *old,
		   uint64_t offset, uint64_t key);

#endif
