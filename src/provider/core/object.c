#include "provider/core/object.h"

#include <inttypes.h>
#include <rdma/fi_ext_cleat.h>
#include <stdio.h>
#include <string.h>

#include "base/sys.h"

const struct fi_cleat_ops *object_extension;

static const struct object_class *class_of(const struct fid *fid)
{
	clt_assert(fid->ops->close == object_close);
	return CLT_CONTAINER(fid->ops, struct object_class, ops);
}

struct object *object_of(struct fid *fid)
{
	return (struct object *)((char *)fid + class_of(fid)->offset);
}

void *object_new(struct object_class *class, struct object *parent, void *context)
{
	struct fid *fid = clt_alloc(class->size);

	if (!fid)
		return NULL;
	*fid = (struct fid){ class->fclass, context, &class->ops };
	object_of(fid)->parent = parent;
	object_hold(parent);
	return fid;
}

int object_finish_open(void *owner, int error, void *result)
{
	if (error)
		object_close(owner);
	else
		memcpy(result, &owner, sizeof(owner));
	return error;
}

void object_hold(struct object *object)
{
	if (object)
		atomic_fetch_add(&object->users, 1);
}

void object_release(struct object *object)
{
	clt_assert(!object || atomic_load(&object->users));
	if (object)
		atomic_fetch_sub(&object->users, 1);
}

int object_close(struct fid *fid)
{
	const struct object_class *class = class_of(fid);
	size_t users;

	if (class->before_close)
		class->before_close(fid);
	users = atomic_load(&object_of(fid)->users);
	if (users) {
		clt_warn("cannot close the %s: it has %zu users that must close first", class->name,
			 users);
		return -FI_EBUSY;
	}
	if (class->destroy)
		class->destroy(fid);
	object_release(object_of(fid)->parent);
	free(fid);
	return 0;
}

int unsupported(const char *what)
{
	clt_warn("%s is not supported", what);
	return -FI_ENOSYS;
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

int object_give_word(uint64_t word, void *value, size_t *len)
{
	size_t room = value ? *len : 0;

	*len = sizeof(word);
	if (room < sizeof(word))
		return -FI_ETOOSMALL;
	memcpy(value, &word, sizeof(word));
	return 0;
}

const char *object_strerror(struct fid *fid, int error, const void *data, char *buf, size_t len)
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
