/* Asks the kernel about this process's mappings, without allocating. */
#ifndef EVENTS_MAPPINGS_H
#define EVENTS_MAPPINGS_H

#include "events/ranges.h"

struct mapping {
	struct range range;
	uint64_t offset, inode;
	bool shared, accessible, executable;
};

/*
 * Private and without a file: only this process can remove its pages. An inaccessible mapping does
 * not count, since GPU drivers reserve addresses so, and put memory behind them unseen.
 */
static inline bool mapping_is_anonymous(const struct mapping *mapping)
{
	return !mapping->shared && !mapping->inode && mapping->accessible;
}

/* These need the monitor's lock. */
int mappings_open(void);
void mappings_close(void);

/* The first mapping that ends after the address, or -EFAULT. */
int mappings_next(uintptr_t addr, struct mapping *mapping);

/* The mapping that has the address, or -EFAULT. */
int mappings_at(uintptr_t addr, struct mapping *mapping);

/*
 * Visits the mappings in order until that gives true, or gives -EFAULT. The name is the start of
 * the file's, without its folder. This reads text, and so is slow.
 */
typedef bool mapping_visit_fn(const struct mapping *mapping, const char *name, void *context);
int mappings_search(mapping_visit_fn *visit, void *context);

/* These do not. Drops a descriptor that a parent left, which may be the program's by now. */
void mappings_reset(void);

/* Gives -EFAULT if any page of the range is not mapped. */
int mappings_check(struct range pages);

#endif
