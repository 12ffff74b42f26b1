#include "ompi/pml/datatype.h"

#include <opal/datatype/opal_datatype_internal.h>

#include "base/sys.h"

enum {
	COLD_SIZE = 2 * CLT_MIB, /* a longer message's buffer is unlikely to be in the caches */
	BLOCKS_AHEAD = 128,
};

/* Each function here is written once for both directions, and packs is always a constant. */
CLT_INLINE void move(bool packs, char *packed, uintptr_t at, size_t len)
{
	if (packs)
		copy_in(packed, (const void *)at, len);
	else
		copy_out((void *)at, packed, len);
}

/* Blocks of exactly that width, or with a size of up to twice the width. */
CLT_INLINE void move_short_blocks(bool packs, char *packed, struct run run, size_t width,
				  bool is_exact, bool is_cold)
{
	size_t size = is_exact ? width : run.size;

#pragma GCC unroll 4
	for (; run.count; run.count--, run.at += (uintptr_t)run.stride, packed += size) {
		char *to = packs ? packed : (char *)run.at;
		const char *from = packs ? (const char *)run.at : packed;

		if (is_cold)
			__builtin_prefetch((void *)(run.at + BLOCKS_AHEAD * (uintptr_t)run.stride),
					   1);
		if (is_exact)
			memcpy(to, from, width);
		else
			copy_ends(to, from, size, width);
	}
}

CLT_INLINE void move_few_blocks(bool packs, char *packed, struct run run)
{
	for (; run.count; run.count--, run.at += (uintptr_t)run.stride, packed += run.size)
		move(packs, packed, run.at, run.size);
}

CLT_INLINE void move_many_blocks(bool packs, char *packed, struct run run, bool is_cold)
{
	if (run.size == 8)
		move_short_blocks(packs, packed, run, 8, true, is_cold);
	else if (run.size == 4)
		move_short_blocks(packs, packed, run, 4, true, is_cold);
	else if (run.size == 16)
		move_short_blocks(packs, packed, run, 16, true, is_cold);
	else if (run.size == 1)
		move_short_blocks(packs, packed, run, 1, true, is_cold);
	else if (run.size < 4)
		move_short_blocks(packs, packed, run, 2, false, is_cold);
	else if (run.size < 8)
		move_short_blocks(packs, packed, run, 4, false, is_cold);
	else if (run.size < 16)
		move_short_blocks(packs, packed, run, 8, false, is_cold);
	else if (run.size <= 32)
		move_short_blocks(packs, packed, run, 16, false, is_cold);
	else if (run.size <= COPY_SHORT)
		move_short_blocks(packs, packed, run, 32, false, is_cold);
	else
		move_few_blocks(packs, packed, run);
}

static CLT_NOINLINE void pack_many(char *packed, const struct run *run)
{
	move_many_blocks(true, packed, *run, false);
}

static CLT_NOINLINE void unpack_many(char *packed, const struct run *run)
{
	move_many_blocks(false, packed, *run, false);
}

/* Each store fills only part of a line, so it has to wait for the rest to come from memory. */
static CLT_NOINLINE void unpack_cold(char *packed, const struct run *run)
{
	move_many_blocks(false, packed, *run, true);
}

/* An irregular type is a long list of runs with a block or two in each. */
CLT_INLINE void move_blocks(bool packs, char *packed, struct run run)
{
	if (run.count <= 2)
		move_few_blocks(packs, packed, run);
	else
		(packs ? pack_many : unpack_many)(
			packed, &(struct run){ run.at, run.size, run.count, run.stride });
}

static bool is_data(const dt_elem_desc_t *entry)
{
	return entry->elem.common.flags & OPAL_DATATYPE_FLAG_DATA;
}

CLT_INLINE struct run run_of(const dt_elem_desc_t *entry, uintptr_t origin)
{
	const ddt_elem_desc_t *elem = &entry->elem;

	return (struct run){ origin + (uintptr_t)elem->disp,
			     elem->blocklen * opal_datatype_local_sizes[elem->common.type],
			     elem->count, elem->extent };
}

/* A loop around a single block is a run. */
static void enter_loop(struct walk *walk, struct loop loop)
{
	const dt_elem_desc_t *first = loop.first;

	walk->next = first;
	if (is_data(first) && first->elem.count == 1 &&
	    first[1].elem.common.type == OPAL_DATATYPE_END_LOOP) {
		walk->run = run_of(first, loop.origin);
		walk->run.count = loop.left;
		walk->run.stride = loop.extent;
		walk->next++;
		loop.left = 1;
	}
	*walk->loop = loop;
}

/* Moves whole runs for as long as they fit. Leaves one in walk->run, unless nothing is left. */
CLT_INLINE size_t move_runs(bool packs, struct walk *walk, char *packed, size_t len)
{
	const dt_elem_desc_t *entry = walk->next;
	struct loop *loop = walk->loop;
	uintptr_t origin = loop->origin;
	size_t left = len;

	do {
		if (clt_likely(is_data(entry))) {
			struct run run = run_of(entry++, origin);

			if (clt_unlikely(run.count * run.size > left)) {
				walk->run = run;
				break;
			}
			move_blocks(packs, packed + len - left, run);
			left -= run.count * run.size;
		} else if (entry->elem.common.type == OPAL_DATATYPE_LOOP) {
			walk->loop = loop + 1;
			enter_loop(walk, (struct loop){ entry + 1, entry->loop.loops, origin,
							entry->loop.extent });
			return len - left;
		} else if (--loop->left) {
			origin = loop->origin += (uintptr_t)loop->extent;
			entry = loop->first;
		} else {
			clt_assert(loop > walk->loops);
			origin = (--loop)->origin;
			entry++;
		}
	} while (left);
	walk->next = entry;
	walk->loop = loop;
	return len - left;
}

/* Passes over some of walk->run: whole blocks, or a part of one. */
CLT_INLINE struct run take_part(struct walk *walk, size_t len)
{
	struct run *run = &walk->run, part = *run;
	size_t count = 0;

	if (walk->done || len < run->size) {
		part = (struct run){ run->at + walk->done, clt_min(len, run->size - walk->done), 1,
				     0 };
		walk->done += part.size;
		count = walk->done == run->size;
		walk->done = count ? 0 : walk->done;
	} else {
		count = part.count = run->count * run->size <= len ? run->count : len / run->size;
	}
	run->at += count * (uintptr_t)run->stride;
	run->count -= count;
	return part;
}

CLT_INLINE size_t move_part(bool packs, struct walk *walk, char *packed, size_t len)
{
	struct run part = take_part(walk, len);

	if (!packs && walk->is_cold)
		unpack_cold(packed, &part);
	else
		move_blocks(packs, packed, part);
	return part.count * part.size;
}

CLT_INLINE void find_run(struct walk *walk)
{
	char nothing;

	while (!walk->run.count)
		move_runs(true, walk, &nothing, 0);
}

struct run walk_skip(struct walk *walk, size_t len)
{
	find_run(walk);
	return take_part(walk, len);
}

static struct iovec next_block(struct packer *packer, size_t most)
{
	struct walk *walk = CLT_CONTAINER(packer, struct walk, packer);
	struct run part;

	find_run(walk);
	part = take_part(walk, clt_min(most, walk->run.size));
	return (struct iovec){ (void *)part.at, part.size };
}

void run_pack(char *packed, struct run run)
{
	move_blocks(true, packed, run);
}

void run_unpack(const char *packed, struct run run)
{
	move_blocks(false, (char *)packed, run);
}

CLT_INLINE void walk_on(bool packs, struct packer *packer, char *packed, size_t len)
{
	struct walk *walk = CLT_CONTAINER(packer, struct walk, packer);

	for (size_t at = 0; at < len;)
		at += walk->run.count ? move_part(packs, walk, packed + at, len - at)
				      : move_runs(packs, walk, packed + at, len - at);
}

static void pack(struct packer *packer, size_t offset, void *to, size_t len)
{
	walk_on(true, packer, to, len);
}

static void unpack(struct packer *packer, size_t offset, const void *from, size_t len)
{
	walk_on(false, packer, (char *)from, len);
}

CLT_INLINE void set_up(struct walk *walk, struct buffer *buffer, uintptr_t a_byte, size_t len)
{
	walk->packer = (struct packer){ pack, unpack, MEMORY_HOST, (void *)a_byte, next_block };
	walk->done = walk->run.count = 0;
	walk->is_cold = len > COLD_SIZE;
	buffer->len = len;
	buffer->count = 0;
	buffer->packer = &walk->packer;
}

void walk_begin_run(struct walk *walk, struct buffer *buffer, struct run run)
{
	set_up(walk, buffer, run.at, run.count * run.size);
	walk->run = run;
}

bool walk_begin(struct walk *walk, struct buffer *buffer, const void *base, size_t count,
		const ompi_datatype_t *type)
{
	const opal_datatype_t *layout = &type->super;
	ptrdiff_t extent = layout->ub - layout->lb;
	size_t levels = layout->loops + 1; /* the same bound as Open MPI's own */

	walk->loops = clt_likely(levels <= WALK_LEVELS)
			      ? walk->few_loops
			      : clt_alloc_raw(levels * sizeof(struct loop));
	if (!walk->loops)
		return false;
	set_up(walk, buffer, (uintptr_t)base + (uintptr_t)layout->true_lb, count * layout->size);
	walk->loop = walk->loops;
	if (layout->flags & OPAL_DATATYPE_FLAG_CONTIGUOUS)
		walk->run = (struct run){ (uintptr_t)base + (uintptr_t)layout->true_lb,
					  layout->size, count, extent };
	else
		enter_loop(walk,
			   (struct loop){ layout->opt_desc.desc, count, (uintptr_t)base, extent });
	return true;
}
