/*
 * An MPI buffer as the engine's. A datatype with gaps is packed straight into the link and unpacked
 * straight out of it, by walking the description that Open MPI made when it was committed.
 */
#ifndef OMPI_PML_DATATYPE_H
#define OMPI_PML_DATATYPE_H

#include "ompi/pml/pml.h"

enum {
	WALK_LEVELS = 4 /* of nested loops, beyond which a walk allocates */
};

/* Blocks of one size, a stride apart. */
struct run {
	uintptr_t at;
	size_t size, count;
	ptrdiff_t stride;
};

/* The outermost loop is over the datatype's count. */
struct loop {
	const dt_elem_desc_t *first;
	size_t left;      /* turns, with this one */
	uintptr_t origin; /* of this turn's displacements */
	ptrdiff_t extent;
};

struct walk {
	struct packer packer;
	struct run run; /* what is left of the one that is under way */
	size_t done;    /* bytes of its first block */
	bool is_cold;
	const dt_elem_desc_t *next;
	struct loop *loop, *loops; /* the innermost that is under way, and all */
	struct loop few_loops[WALK_LEVELS];
};

CLT_INLINE bool datatype_is_contiguous(const ompi_datatype_t *type, size_t count)
{
	uint16_t flags = type->super.flags;

	return clt_likely(flags & OPAL_DATATYPE_FLAG_NO_GAPS) ||
	       (flags & OPAL_DATATYPE_FLAG_CONTIGUOUS && count == 1) || !count || !type->super.size;
}

/* By integers, since the base may be MPI_BOTTOM. */
CLT_INLINE void datatype_set_contiguous(struct buffer *buffer, const void *base, size_t count,
					const ompi_datatype_t *type)
{
	buffer_set_one(buffer, (void *)((uintptr_t)base + (uintptr_t)type->super.true_lb),
		       count * type->super.size);
}

/* For one that is not contiguous. False if memory is short. */
bool walk_begin(struct walk *walk, struct buffer *buffer, const void *base, size_t count,
		const ompi_datatype_t *type);

/* For a walk that needs no end. */
void walk_begin_run(struct walk *walk, struct buffer *buffer, struct run run);

/* Passes over the next blocks and gives them: from 1 byte to len, and so many must be left. */
struct run walk_skip(struct walk *walk, size_t len);
void run_pack(char *packed, struct run run);
void run_unpack(const char *packed, struct run run);

static inline void walk_end(struct walk *walk)
{
	if (clt_unlikely(walk->loops != walk->few_loops))
		free(walk->loops);
}

#endif
