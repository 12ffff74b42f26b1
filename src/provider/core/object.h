/* What every fabric object has: a count of the objects that use it, and default operations. */
#ifndef PROVIDER_CORE_OBJECT_H
#define PROVIDER_CORE_OBJECT_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdatomic.h>

#include "base/log.h"
#include "base/util.h"

struct object {
	atomic_size_t users;
	struct object *parent;
};

/* Holds the parent, if there is one. */
void object_init(struct object *object, struct object *parent);

#define OBJECT_OF(owner) ((owner) ? &(owner)->object : NULL)

/* These two do nothing with NULL. */
void object_hold(struct object *object);
void object_release(struct object *object);

/* The first step of a close: -FI_EBUSY with nothing changed, or 0 with the parent released. */
int object_retire(struct object *object, const char *kind);

/* The object, if it is one of ours and of that class, or else NULL. */
void *object_as(struct fid *fid, size_t fclass);

/* Logs the reason and returns the error. */
#define object_refuse(error, reason) (clt_warn("%s", reason), (error))

/* Returns 0, or logs the flags that the call does not allow and returns -FI_EBADFLAGS. */
int object_check_flags(const char *call, uint64_t flags, uint64_t allowed);

/* Serves fi_cq_strerror and fi_eq_strerror. */
const char *object_error_text(int error, char *buf, size_t len);

int object_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int object_no_control(struct fid *fid, int command, void *arg);
int object_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

/* Serves fi_open_ops with this table, which the provider sets as it loads. */
extern const struct fi_cleat_ops *object_extension;
int object_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

/* Initialises a struct fi_ops. The core prints an object itself when tostr is NULL. */
#define OBJECT_OPS(close_fn, bind_fn, control_fn)                                                  \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_fn), .bind = (bind_fn),             \
		.control = (control_fn), .ops_open = object_ops_open,                              \
		.ops_set = object_no_ops_set,                                                      \
	}

#endif
