/* Address vectors. A map is a table too: an fi_addr_t is always an index. */
#ifndef PROVIDER_AV_AV_H
#define PROVIDER_AV_AV_H

#include "provider/core/domain.h"

/*
 * The lock covers everything below it, at every threading level: endpoints that run on different
 * threads may share a vector. It comes after an engine's. Engines remember what they look up until
 * the version changes, so no message takes it.
 */
struct av {
	struct fid_av fid;
	struct object object;
	struct domain *domain;
	struct av_ops av_ops;
	_Atomic uint64_t version;
	unsigned context_bits;  /* at the top of an fi_addr_t */
	struct named_av *named; /* has the entries, if the vector has a name */
	bool is_read_only;

	struct clt_lock lock;
	struct av_entry *entries;
	size_t capacity, end;       /* no entry from end on is in use */
	size_t holes, first_hole;   /* unused entries before end; none lies before first_hole */
	struct clt_table by_source; /* address_source() to the index + 1 of its oldest entry */
};

int av_open(struct fid_domain *domain_fid, struct fi_av_attr *attr, struct fid_av **result,
	    void *context);

#define av_from(fid) ((struct av *)object_as(fid, FI_CLASS_AV))

/* Binds the vector into the empty slot of an object of that domain, and holds it. */
int av_attach(struct av *av, const struct domain *domain, struct av **slot);

#endif
