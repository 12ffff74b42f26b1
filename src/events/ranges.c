struct range_node;
static void update_max_end(struct range_node *node);
#define RB_AUGMENT(node) update_max_end(node)

#include "events/ranges.h"

#include <errno.h>
#include <stdatomic.h>
#include <unistd.h>

size_t page_size(void)
{
	static atomic_size_t size;

	if (clt_unlikely(!size))
		size = getpagesize();
	return size;
}

struct range range_of_pages(uintptr_t addr, size_t len)
{
	size_t page = page_size();
	uintptr_t end = clt_align_up(addr + len, page);

	if (addr + len <= addr || end <= addr)
		return (struct range){ 0, 0 };
	return (struct range){ clt_align_down(addr, page), end };
}

int range_from_caller(const void *addr, size_t len, struct range *pages)
{
	*pages = range_of_pages((uintptr_t)addr, len);
	return addr && range_length(*pages) ? 0 : -EINVAL;
}

static uintptr_t max_end_of(const struct range_node *node)
{
	return node ? node->max_end : 0;
}

/* The tree's macros name only the nodes whose children changed, so this carries on upwards. */
static void update_max_end(struct range_node *node)
{
	for (; node; node = RB_PARENT(node, entry)) {
		uintptr_t below = clt_max(max_end_of(RB_LEFT(node, entry)),
					  max_end_of(RB_RIGHT(node, entry)));
		uintptr_t max_end = clt_max(node->range.end, below);

		if (node->max_end == max_end)
			return;
		node->max_end = max_end;
	}
}

/* Never 0, so that equal ranges can be in one tree. */
static int compare_starts(const struct range_node *a, const struct range_node *b)
{
	return a->range.start < b->range.start ? -1 : 1;
}

RB_PROTOTYPE(range_tree, range_node, entry, compare_starts)
/* NOLINTNEXTLINE(clang-analyzer-core.NullDereference): it cannot know the red-black rules */
RB_GENERATE(range_tree, range_node, entry, compare_starts)

void range_insert(struct range_tree *tree, struct range_node *node)
{
	node->max_end = node->range.end;
	RB_INSERT(range_tree, tree, node);
}

void range_remove(struct range_tree *tree, struct range_node *node)
{
	RB_REMOVE(range_tree, tree, node);
}

/* The leftmost node of the subtree that ends after the range starts decides. */
static struct range_node *first_below(struct range_node *node, struct range range)
{
	while (max_end_of(node) > range.start) {
		if (max_end_of(RB_LEFT(node, entry)) > range.start)
			node = RB_LEFT(node, entry);
		else if (node->range.start >= range.end)
			return NULL;
		else if (node->range.end > range.start)
			return node;
		else
			node = RB_RIGHT(node, entry);
	}
	return NULL;
}

struct range_node *range_first(const struct range_tree *tree, struct range range)
{
	return first_below(RB_ROOT(tree), range);
}

struct range_node *range_next(struct range_node *node, struct range range)
{
	for (;;) {
		struct range_node *child;

		if (max_end_of(RB_RIGHT(node, entry)) > range.start)
			return first_below(RB_RIGHT(node, entry), range);
		do {
			child = node;
			node = RB_PARENT(node, entry);
		} while (node && child == RB_RIGHT(node, entry));
		if (!node || node->range.start >= range.end)
			return NULL;
		if (node->range.end > range.start)
			return node;
	}
}
