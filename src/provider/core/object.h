/* What every fabric object has: a count of its users, one way to open and close, and defaults. */
#ifndef PROVIDER_CORE_OBJECT_H
#define PROVIDER_CORE_OBJECT_H

#include <rdma/fabric.h>
#include <rdma/fi_errno.h>
#include <stdatomic.h>

#include "base/assert.h"
#include "base/log.h"
#include "base/thread.h"

struct object {
	atomic_size_t users;
	struct object *parent;
};

/* Made by OBJECT_CLASS. An object's fid points at ops, and so leads here. */
struct object_class {
	struct fi_ops ops;
	size_t fclass, size, offset; /* of its struct object */
	const char *name;
	/* Both are optional. The second frees what the object holds, even if its open failed. */
	void (*before_close)(struct fid *fid);
	void (*destroy)(struct fid *fid);
};

/* Gives a zeroed object with its struct fid filled in, or NULL. It holds the parent, if any. */
void *object_new(struct object_class *class, struct object *parent, void *context);

/* Ends an open: closes the object after an error, or else stores it in the fid pointer at result.
 */
int object_finish_open(void *owner, int error, void *result);

/* Serves fi_close. Gives -FI_EBUSY, with nothing changed, while the object has users. */
int object_close(struct fid *fid);

struct object *object_of(struct fid *fid);
#define OBJECT_OF(owner) ((owner) ? &(owner)->object : NULL)

/* These two do nothing with NULL. */
void object_hold(struct object *object);
void object_release(struct object *object);

/* The object, if it is one of ours and of that class, or else NULL. */
void *object_as(struct fid *fid, size_t fclass);

/* Logs the reason and returns the error. */
#define object_refuse(error, reason) (clt_warn("%s", reason), (error))

/* Logs what was asked for and returns -FI_ENOSYS. */
int unsupported(const char *what);

/*
 * libfabric's wrappers call most table entries unchecked, so a call that we lack needs one too.
 * This defines a function that fits any table entry with an integer result, once cast to
 * void *. On x86-64 and AArch64 the caller removes its own arguments, and int and long share a
 * register.
 */
#define UNSUPPORTED(name, what)                                                                    \
	static long name(void)                                                                     \
	{                                                                                          \
		return unsupported(what);                                                          \
	}

/* Returns 0, or logs the flags that the call does not allow and returns -FI_EBADFLAGS. */
int object_check_flags(const char *call, uint64_t flags, uint64_t allowed);

/* Sets *len to the word's size, and gives -FI_ETOOSMALL if it was less or there is no buffer. */
int object_give_word(uint64_t word, void *value, size_t *len);

/* Serves fi_cq_strerror and fi_eq_strerror. */
const char *object_strerror(struct fid *fid, int error, const void *data, char *buf, size_t len);

int object_no_bind(struct fid *fid, struct fid *other, uint64_t flags);
int object_no_control(struct fid *fid, int command, void *arg);
int object_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context);

/* Serves fi_open_ops with this table, which the provider sets as it loads. */
extern const struct fi_cleat_ops *object_extension;
int object_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context);

/* Initialises a struct fi_ops. libfabric prints an object itself when tostr is NULL. */
#define OBJECT_OPS(close_fn, bind_fn, control_fn)                                                  \
	{                                                                                          \
		.size = sizeof(struct fi_ops), .close = (close_fn), .bind = (bind_fn),             \
		.control = (control_fn), .ops_open = object_ops_open, .ops_set = object_no_ops_set \
	}

/* The type begins with its fid, and has a member "object". The rest sets the name, and more. */
#define OBJECT_CLASS(type, kind, bind_fn, control_fn, ...)                                         \
	{                                                                                          \
		.ops = OBJECT_OPS(object_close, bind_fn, control_fn), .fclass = (kind),            \
		.size = sizeof(type), .offset = offsetof(type, object), .name = __VA_ARGS__        \
	}

#endif
