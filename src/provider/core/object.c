#include "provider/core/object.h"

#include <inttypes.h>
#include <rdma/fi_ext_cleat.h>
#include <stdio.h>
#include <string.h>

const struct fi_cleat_ops *object_extension;

void object_init(struct object *object, struct object *parent)
{
	atomic_init(&object->users, 0);
	object->parent = parent;
	object_hold(parent);
}

void object_hold(struct object *object)
{
	if (object)
		atomic_fetch_add(&object->users, 1);
}

void object_release(struct object *object)
{
	if (object)
		atomic_fetch_sub(&object->users, 1);
}

int object_retire(struct object *object, const char *kind)
{
	size_t users = atomic_load(&object->users);

	if (users) {
		clt_warn("cannot close the %s: it has %zu users that must close first", kind,
			 users);
		return -FI_EBUSY;
	}
	object_release(object->parent);
	return 0;
}

int object_check_flags(const char *call, uint64_t flags, uint64_t allowed)
{
	uint64_t refused = flags & ~allowed;
	char names[256];

	if (!refused)
		return 0;
	clt_warn("%s does not take the flags %#" PRIx64 " [%s]", call, refused,
		 fi_tostr_r(names, sizeof(names), &refused, FI_TYPE_OP_FLAGS));
	return -FI_EBADFLAGS;
}

const char *object_error_text(int error, char *buf, size_t len)
{
	const char *text = fi_strerror(error);

	if (!buf || !len)
		return text;
	snprintf(buf, len, "%s", text);
	return buf;
}

int object_no_bind(struct fid *fid, struct fid *other, uint64_t flags)
{
	clt_warn("binding an object of class %zu to one of class %zu is not supported",
		 other ? other->fclass : FI_CLASS_UNSPEC, fid->fclass);
	return -FI_ENOSYS;
}

int object_no_control(struct fid *fid, int command, void *arg)
{
	clt_warn("fi_control command %d is not supported on an object of class %zu", command,
		 fid->fclass);
	return -FI_ENOSYS;
}

int object_no_ops_set(struct fid *fid, const char *name, uint64_t flags, void *ops, void *context)
{
	clt_warn("fi_set_ops of \"%s\" is not supported", name ? name : "");
	return -FI_ENOSYS;
}

int object_ops_open(struct fid *fid, const char *name, uint64_t flags, void **ops, void *context)
{
	if (!name || strcmp(name, FI_CLEAT_OPS) != 0) {
		clt_warn("fi_open_ops of \"%s\" is not supported: the only one is " FI_CLEAT_OPS,
			 name ? name : "");
		return -FI_ENOSYS;
	}
	*ops = (void *)object_extension;
	return object_check_flags("fi_open_ops", flags, 0);
}
void *object_as(struct fid *fid, size_t fclass)
{
	bool is_ours =
		fid && fid->fclass == fclass && fid->ops && fid->ops->ops_open == object_ops_open;

	return is_ours ? fid : NULL;
}
