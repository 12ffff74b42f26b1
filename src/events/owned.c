#include "events/owned.h"

#include <link.h>
#include <sys/auxv.h>

#include "events/mappings.h"
#include "events/monitor.h"
#include "events/raw.h"
#include "events/spans.h"

/* malloc makes at most 65,536 mappings of its own. Untouched storage costs no memory. */
static struct span storage[1 << 16];
static struct spans owned;

/* The heap may be in several mappings, as it is after a fork. */
static void add_heap(void)
{
	uintptr_t top = range_of_pages(RAW_SYSCALL(SYS_brk, 0) - 1, 1).end;
	struct range heap = { top, top };
	struct mapping below;

	while (!mappings_at(heap.start - 1, &below) && mapping_is_anonymous(&below))
		heap.start = below.range.start;
	owned_add(heap);
}

static void add_zeroed_data(void)
{
	const ElfW(Phdr) *headers = (const ElfW(Phdr) *)getauxval(AT_PHDR);
	size_t count = getauxval(AT_PHNUM);
	uintptr_t base = 0;

	for (size_t i = 0; i < count; i++) {
		uintptr_t start = base + headers[i].p_vaddr;

		/* This header comes first. Static programs lack it, and are left out. */
		if (headers[i].p_type == PT_PHDR)
			base = (uintptr_t)headers - headers[i].p_vaddr;
		if (headers[0].p_type == PT_PHDR && headers[i].p_type == PT_LOAD &&
		    headers[i].p_filesz)
			owned_add((struct range){ range_of_pages(start, headers[i].p_filesz).end,
						  range_of_pages(start, headers[i].p_memsz).end });
	}
}

void owned_restart(bool with_heap)
{
	struct mapping stack;

	clt_assert(monitor_is_held());
	spans_init(&owned, storage, CLT_COUNT(storage));
	add_zeroed_data();
	if (!mappings_at(getauxval(AT_RANDOM), &stack))
		owned_add(stack.range);
	if (with_heap)
		add_heap();
}

void owned_add(struct range pages)
{
	clt_assert(monitor_is_held());
	spans_add(&owned, pages, 0);
}

void owned_add_to_heap(struct range pages)
{
	clt_assert(monitor_is_held());
	if (!spans_extend(&owned, pages))
		owned_add(pages);
}

void owned_remove(struct range pages)
{
	clt_assert(monitor_is_held());
	spans_remove(&owned, pages);
}

struct range owned_at(uintptr_t addr)
{
	const struct span *span = spans_at(&owned, addr);

	clt_assert(monitor_is_held());
	return span ? span->node.range : (struct range){ 0, 0 };
}
