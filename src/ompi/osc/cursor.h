/* A place among the bytes that a datatype describes, which moves through them in their order. */
#ifndef OMPI_OSC_CURSOR_H
#define OMPI_OSC_CURSOR_H

#include "ompi/osc/device.h"

/* A buffer as MPI's calls name one. */
struct osc_buffer {
	const void *base;
	size_t count;
	ompi_datatype_t *type;
};

static inline size_t osc_buffer_len(struct osc_buffer buffer)
{
	return buffer.type->super.size * buffer.count;
}

/* One block, from the lowest byte of a buffer that is not empty to its highest. */
static inline struct run osc_buffer_span(struct osc_buffer buffer)
{
	const opal_datatype_t *type = &buffer.type->super;
	ptrdiff_t last = (ptrdiff_t)(buffer.count - 1) * (type->ub - type->lb);

	return (struct run){ (uintptr_t)buffer.base + type->true_lb + (last < 0 ? last : 0),
			     type->true_ub - type->true_lb + labs(last), 1, 0 };
}

struct osc_cursor {
	ompi_datatype_t *type; /* retained; NULL if the bytes are adjacent, and need no walk */
	uintptr_t next;
	struct walk walk;
};

/* A buffer with no type is empty. False if memory is short, and it may be closed even then. */
static inline bool osc_cursor_open(struct osc_cursor *cursor, struct osc_buffer buffer)
{
	struct buffer unused;

	cursor->type = NULL;
	cursor->next = (uintptr_t)buffer.base + (buffer.type ? buffer.type->super.true_lb : 0);
	if (!buffer.type || datatype_is_contiguous(buffer.type, buffer.count))
		return true;
	if (!walk_begin(&cursor->walk, &unused, buffer.base, buffer.count, buffer.type))
		return false;
	cursor->type = buffer.type;
	OMPI_DATATYPE_RETAIN(cursor->type);
	return true;
}

static inline void osc_cursor_close(struct osc_cursor *cursor)
{
	if (!cursor->type)
		return;
	walk_end(&cursor->walk);
	OMPI_DATATYPE_RELEASE(cursor->type);
}

/* In these three, len is not 0, and that many bytes are left. This one may give fewer. */
static inline struct run osc_cursor_skip(struct osc_cursor *cursor, size_t len)
{
	if (cursor->type)
		return walk_skip(&cursor->walk, len);
	cursor->next += len;
	return (struct run){ cursor->next - len, len, 1, 0 };
}

static inline bool osc_cursor_move_hmem(struct osc_cursor *cursor, char *packed, size_t len,
					bool write)
{
	struct buffer memory = { .len = len, .packer = &cursor->walk.packer };

	if (!cursor->type)
		memory = BUFFER_AT(osc_cursor_skip(cursor, len).at, len);
	return osc_device_move(&memory, packed, write);
}

/* Both give false if a copy from or to a device fails. */
static inline bool osc_cursor_read(struct osc_cursor *cursor, char *to, size_t len)
{
	if (clt_unlikely(pml.hmem))
		return osc_cursor_move_hmem(cursor, to, len, false);
	if (cursor->type)
		cursor->walk.packer.pack(&cursor->walk.packer, 0, to, len);
	else
		memmove(to, (char *)osc_cursor_skip(cursor, len).at, len);
	return true;
}

static inline bool osc_cursor_write(struct osc_cursor *cursor, const char *from, size_t len)
{
	if (clt_unlikely(pml.hmem))
		return osc_cursor_move_hmem(cursor, (char *)from, len, true);
	if (cursor->type)
		cursor->walk.packer.unpack(&cursor->walk.packer, 0, from, len);
	else
		memmove((char *)osc_cursor_skip(cursor, len).at, from, len);
	return true;
}

#endif
